"""The `alignment` columns: the exact sizes of a kernel's tensors, and how its tiles divide them.

Hardware moves and multiplies whole blocks, so a size of 1,000 can be far slower than 1,024, and a
tile that divides its axis needs no masked last step. The log of a size shows neither.
"""

import numpy as np

from pipeline.features.example import CONTRACTED, Columns, Example
from pipeline.features.tensors import take_axes
from pipeline.features.tile_sizes import PRODUCT, TILED, compute_covers
from pipeline.support.arrays import Floats

_AXES = 2  # the minor ones, which are stored in blocks
_LARGEST_ALIGNMENT = 2**10


def tile_columns(example: Example) -> Columns:
    sites = example.sites
    where = {"output": (TILED, 0), "lhs": (PRODUCT, 1), "rhs": (PRODUCT, 2)}
    of_kernel = {}
    for name, place in where.items():
        tensor = sites.tensors[place]
        minor_axes = tensor.layout[:_AXES]
        sizes = take_axes(tensor.shape, minor_axes, 1)
        of_kernel[f"{name}_size"] = np.log(sizes)
        of_kernel[f"{name}_alignment"] = _alignment(sizes)
        of_kernel[f"{name}_contracts"] = take_axes(sites.role[place], minor_axes, 0) == CONTRACTED
    columns = {name: np.tile(row, (len(example.configs), 1)) for name, row in of_kernel.items()}

    output, kernel = compute_covers(example)
    for name, cover in [("output", output), ("kernel", kernel)]:
        columns[f"{name}_divides"] = cover.divides[:, :_AXES]
    return columns


def _alignment(sizes: Floats) -> Floats:
    """Return how often 2 divides each size."""
    return np.log2(np.gcd(sizes.astype(np.int64), _LARGEST_ALIGNMENT))
