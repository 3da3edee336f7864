"""How a tile size divides the tensor it covers.

Tile bounds follow the physical axis order, major first, and count the last two axes in blocks of
8 and 128. The columns here list axes minor first, so that they line up between ranks.
"""

import numpy as np

from pipeline.arrays import Floats
from pipeline.features.example import Example
from pipeline.features.tensors import LANES, SUBLANES, Tensors, along
from pipeline.features.views import Columns
from pipeline.graph.columns import MAX_RANK

_BLOCK = np.array([LANES, SUBLANES, 1, 1, 1, 1])
_KERNEL_BOUNDS, _OUTPUT_BOUNDS = slice(0, 6), slice(8, 14)


def tile_columns(example: Example) -> Columns:
    bounds, tensors = example.tiles.bounds, example.sites.tensors
    output = _cover(bounds[:, _OUTPUT_BOUNDS], tensors[0, 0])
    kernel = _cover(bounds[:, _KERNEL_BOUNDS], tensors[-1, 2])
    return (
        {f"output_{name}": values for name, values in output.items()}
        | {f"kernel_{name}": values for name, values in kernel.items()}
        | {"all_tiles": output["tiles"] + kernel["tiles"]}
    )


def _cover(bounds: Floats, tensor: Tensors) -> Columns:
    extent = np.ceil(along(tensor.shape, tensor.layout, 1) / _BLOCK).astype(np.float32)  # (6,)
    position = (bounds > 0).sum(axis=1, keepdims=True) - 1 - np.arange(MAX_RANK)
    tile = along(bounds, position.clip(min=-1), 0)  # (configs, 6)
    tile = np.where(tile >= 1, tile, extent)  # an axis without a bound is covered whole
    count = np.ceil(extent / tile)
    log_tile, log_count = np.log(tile), np.log(count)
    return {
        "tile": log_tile,
        "count": log_count,
        "remainder": count - extent / tile,  # the empty part of the last tile
        "volume": log_tile.sum(axis=1),
        "tiles": log_count.sum(axis=1),
        "waste": (log_tile + log_count - np.log(extent)).sum(axis=1),
    }
