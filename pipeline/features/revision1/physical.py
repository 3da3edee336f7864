"""What a layout costs in memory: padding to 8 x 128 tiles, and copies between unlike layouts."""

import numpy as np

from pipeline.arrays import Floats, ranges
from pipeline.features.tensors import along, padding_factor
from pipeline.features.views import Choices, Columns, Nodes

_SMALLEST_SHARE = 1e-7


def node_columns(nodes: Nodes) -> Columns:
    output = nodes.tensors[:, 0]
    sizes = along(output.shape, output.layout[:, :2], 1)
    return {
        "bytes": np.log1p(output.nbytes),
        "multiply_adds": np.log1p(nodes.multiply_adds),
        "work_share": np.log(nodes.work + _SMALLEST_SHARE),
        "minor_sizes": np.log(sizes),
        "padding": np.log(padding_factor(sizes[:, 0], sizes[:, 1])),
    }


def layout_columns(choices: Choices) -> Columns:
    tensors, axes = choices.tensors, choices.minor_axes
    sizes = along(tensors.shape, axes, 1)  # (rows, 3, 2)
    minor, second = sizes[..., 0], sizes[..., 1]
    padding = np.log(padding_factor(minor, second))
    by_slot = {  # each (rows, 3)
        "given": choices.given,
        "minor_size": np.log(minor),
        "second_size": np.log(second),
        "padding": padding,
        "padded_bytes": np.log1p(tensors.nbytes) + padding,
        # A convolution or dot can only swap two axes, so this compares it with its alternative.
        "padding_over_swapped": (padding - np.log(padding_factor(second, minor)))
        * (axes[..., 1] >= 0),
        "minor_moved": axes[..., 0] != tensors.layout[..., 0],
        "second_moved": axes[..., 1] != tensors.layout[..., 1],
    }
    mismatch = _mismatch(choices)
    return (
        {f"output_{name}": values[:, 0] for name, values in by_slot.items()}
        | {f"operand_{name}": values[:, 1:] for name, values in by_slot.items()}
        | {"output_mismatch": mismatch[:, 0], "operand_mismatch": mismatch[:, 1:]}
    )


def _mismatch(choices: Choices) -> Floats:
    """(rows, 3) the share of the sites feeding a slot whose output has another minor axis.

    The output slot is compared with whatever feeds the first operand.
    """
    links = choices.example.sites.links
    first = np.searchsorted(links[:, 0], choices.site)
    count = np.searchsorted(links[:, 0], choices.site, side="right") - first
    row = np.repeat(np.arange(len(count)), count)
    _, slot, source = links[ranges(first, count)].T
    arriving = Choices(choices.example, source, choices.config[row]).minor_axes[:, 0, 0]
    shares = []
    for compared, fed in enumerate([1, 1, 2]):
        at = row[slot == fed]
        differs = choices.minor_axes[at, compared, 0] != arriving[slot == fed]
        feeding = np.bincount(at, minlength=len(count))
        shares.append(np.bincount(at, differs, len(count)) / feeding.clip(min=1))
    return np.column_stack(shares)
