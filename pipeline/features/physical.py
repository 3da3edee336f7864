"""The `physical` columns: bytes, multiply-adds and tile padding, and operands' producers."""

import numpy as np

from pipeline.features.example import PRODUCER_KINDS, Choices, Columns, Nodes
from pipeline.features.tensors import take_axes, tile_padding
from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Floats

_SMALLEST_SHARE = 1e-7


def node_columns(nodes: Nodes) -> Columns:
    output = nodes.tensors[:, 0]
    sizes = take_axes(output.shape, output.layout[:, :2], 1)
    return {
        "bytes": np.log1p(output.nbytes),
        "multiply_adds": np.log1p(nodes.multiply_adds),
        "work_share": np.log(nodes.work + _SMALLEST_SHARE),
        "minor_sizes": np.log(sizes),
        "padding": np.log(tile_padding(sizes[:, 0], sizes[:, 1], output.itemsize, nodes.tpu)),
        "operand_producer": _producer_kinds(nodes),
    }


def layout_columns(choices: Choices) -> Columns:
    tensors = choices.tensors
    axes = choices.minor_axes
    sizes = choices.minor_sizes
    padding = np.log(choices.padding)
    swapped = np.log(choices.padding_with(sizes[..., 1], sizes[..., 0]))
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
    return split_by_slot(by_slot)


def split_by_slot(by_slot: Columns) -> Columns:
    """Split (rows, 3) blocks into all the output's columns, and then all the operands'."""
    outputs = {f"output_{name}": values[:, 0] for name, values in by_slot.items()}
    operands = {f"operand_{name}": values[:, 1:] for name, values in by_slot.items()}
    return outputs | operands


def _producer_kinds(nodes: Nodes) -> Floats:
    """Return (kept, 2 x kinds) which kinds of producer each operand has.

    A kind has 1 if one of the operand's nearest producers is of it, and 0.5 if a farther one is.
    """
    kinds = np.zeros((len(nodes.rank), 2, len(PRODUCER_KINDS)))
    producers = nodes.producers
    configs = nodes.graph.configs
    if producers and isinstance(configs, LayoutConfigs):
        index = (configs.nodes[producers.site], producers.slot - 1, producers.kind)
        np.maximum.at(kinds, index, np.where(producers.nearer, 0.5, 1))
    return kinds[nodes.rows].reshape(len(nodes.rows), 2 * len(PRODUCER_KINDS))
