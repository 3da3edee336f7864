"""What a layout costs in memory: padding to 8 x 128 tiles. And where operands come from."""

import numpy as np

from pipeline.arrays import Floats
from pipeline.features.origins import KINDS
from pipeline.features.tensors import along, compact_padding
from pipeline.features.views import Choices, Columns, Nodes
from pipeline.graph.configs import LayoutConfigs

_SMALLEST_SHARE = 1e-7


def node_columns(nodes: Nodes) -> Columns:
    output = nodes.tensors[:, 0]
    sizes = along(output.shape, output.layout[:, :2], 1)
    return {
        "bytes": np.log1p(output.nbytes),
        "multiply_adds": np.log1p(nodes.multiply_adds),
        "work_share": np.log(nodes.work + _SMALLEST_SHARE),
        "minor_sizes": np.log(sizes),
        "padding": np.log(compact_padding(sizes[:, 0], sizes[:, 1])),
        "operand_origin": _origins(nodes),
    }


def layout_columns(choices: Choices) -> Columns:
    tensors, axes, sizes = choices.tensors, choices.minor_axes, choices.minor_sizes
    padding = np.log(choices.padding)
    swapped = np.log(compact_padding(sizes[..., 1], sizes[..., 0]))
    by_slot = {  # each (rows, 3)
        "given": choices.given,
        "minor_size": np.log(sizes[..., 0]),
        "second_size": np.log(sizes[..., 1]),
        "padding": padding,
        "padded_bytes": np.log1p(tensors.nbytes) + padding,
        "padding_over_swapped": (padding - swapped) * (axes[..., 1] >= 0),
        "needless_padding": padding - np.log(choices.least_padding),
        "minor_moved": axes[..., 0] != tensors.layout[..., 0],
        "second_moved": axes[..., 1] != tensors.layout[..., 1],
    }
    outputs = {f"output_{name}": values[:, 0] for name, values in by_slot.items()}
    return outputs | {f"operand_{name}": values[:, 1:] for name, values in by_slot.items()}


def _origins(nodes: Nodes) -> Floats:
    """(kept, 2 x kinds) per operand and kind of origin: 1 if the nearest is one, 0.5 if any is."""
    found = np.zeros((len(nodes.rank), 2, len(KINDS)))
    if (origins := nodes.origins) and isinstance(nodes.graph.configs, LayoutConfigs):
        at = nodes.graph.configs.nodes[origins.site], origins.slot - 1, origins.kind
        np.maximum.at(found, at, np.where(origins.nearer, 0.5, 1))
    return found[nodes.rows].reshape(len(nodes.rows), 2 * len(KINDS))
