"""Layout producers and copy edges: where each operand's layout comes from, however far away.

A layout travels through elementwise operations unchanged, and through a transpose with its axes
renumbered. Its *producer* is a configurable node, a parameter, or some other operation.

A configurable producer makes a *copy edge*: where its two ends choose unlike layouts, the tensor is
copied. That a search kept both ends is no discount, as each may be fast beside another partner.
"""

from dataclasses import asdict
from functools import partial

import numpy as np

from pipeline.features.example import (
    OTHER,
    PARAMETER,
    PRODUCER_KINDS,
    PRODUCT,
    RESHAPE,
    Choices,
    Example,
    Operands,
    Producers,
)
from pipeline.features.settings import FeatureSettings
from pipeline.features.tensors import along, tile_padding
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.propagation import propagate
from pipeline.support.arrays import Floats, Ints, distinct_rows

COPY_COLUMNS = (  # of `copy_rows`
    *("minor_differs", "second_differs", "given", "source_given", "both_given"),
    *("source_moved", "moved", "is_convolution", "is_dot", "is_reshape", "from_reshape", "is_rhs"),
    *("is_nearest", "is_second_nearest", "is_adjacent", "is_transposed"),
    *("distance", "rank", "byte_share", "padding_saved", "source_padding", "padding"),
    *("source_rejected", "rejected", "search_evidence"),
)
COPY_WIDTH = len(COPY_COLUMNS)

_ENTERS = opcodes.table("parameter get-tuple-element infeed")
_TAKES_ANY_LAYOUT = opcodes.table("broadcast constant iota rng")
_TRANSPOSE = opcodes.ID["transpose"]
_AXES = np.arange(columns.MAX_RANK)
_DIGITS, _MAPS = columns.MAX_RANK**_AXES, columns.MAX_RANK**columns.MAX_RANK


def trace_producers(
    graph: Graph, rank: Ints, operands: Operands, features: FeatureSettings
) -> Producers:
    """Tied sites count as one producer only with `frequency`, as ties depend on the candidates."""
    configs, opcode = graph.configs, graph.opcode
    assert isinstance(configs, LayoutConfigs)
    identity = np.zeros(len(rank), np.int64)  # 0 for a node that is not configurable
    own = configs.group if features.uses("frequency") else np.arange(len(configs.group))
    identity[configs.nodes] = own + 1
    kind = np.where(_ENTERS[opcode], PARAMETER, OTHER)
    kind[configs.nodes] = np.where(opcodes.IS_PRODUCT[opcode[configs.nodes]], PRODUCT, RESHAPE)
    passes = (opcodes.PRESERVES_LAYOUT[opcode] | (opcode == _TRANSPOSE)) & (identity == 0)
    sources = np.flatnonzero(~passes & ~_TAKES_ANY_LAYOUT[opcode] | (identity > 0))
    consumer, operand = graph.edges.T

    rows = operands.rows[configs.nodes].ravel()  # at 2 x site + slot - 1
    either = np.flatnonzero(operands.interchangeable[configs.nodes].repeat(2))  # order is arbitrary
    (given,) = np.nonzero(rows >= 0)
    # A label is a producer's identity, its kind, and the map of its axes.
    target, distance, label = propagate(
        graph.edges[passes[consumer] & (rank[consumer] == rank[operand])],
        rows[np.concatenate([given, either ^ 1])],
        sources,
        (identity * len(PRODUCER_KINDS) + kind)[sources] * _MAPS + _AXES @ _DIGITS,
        relabel=partial(_transposed, graph, rank),
        **asdict(features.trace),
    )
    found = np.column_stack([np.concatenate([given, either])[target], distance, label])
    found = found[distinct_rows(found)[0]]
    place, distance, label = found[np.lexsort(found.T[::-1])].T
    level = place * (distance.max(initial=0) + 1) + distance
    source, axes = np.divmod(label, _MAPS)
    group_of = np.full(len(own) + 1, -1)
    group_of[own + 1] = configs.group
    return Producers(
        site=place // 2,
        slot=place % 2 + 1,
        kind=source % len(PRODUCER_KINDS),
        group=group_of[source // len(PRODUCER_KINDS)],
        source=source // len(PRODUCER_KINDS) - 1,
        identity=own,
        distance=distance,
        nearer=np.searchsorted(level, level) - np.searchsorted(place, place),
        axes=(axes[:, None] // _DIGITS % columns.MAX_RANK).astype(np.int8),
    )


def _transposed(graph: Graph, rank: Ints, nodes: Ints, labels: Ints) -> Ints:
    """A transpose's axis i is its operand's axis `dimensions[i]`."""
    if (turned := graph.opcode[nodes] == _TRANSPOSE).any():
        nodes, (source, mapped) = nodes[turned], np.divmod(labels[turned], _MAPS)
        listed = graph.node_feat[nodes, columns.DIMENSIONS]
        inverse = np.where(rank[nodes, None] > _AXES, listed, _AXES).argsort(axis=1, kind="stable")
        before = mapped[:, None] // _DIGITS % columns.MAX_RANK
        labels[turned] = source * _MAPS + np.take_along_axis(inverse, before, axis=1) @ _DIGITS
    return labels


def copy_edges(example: Example) -> Ints:
    """The rows of `sites.producers` that are configurable, those with the same ends together."""
    if example.sites.producers is None:
        return np.zeros(0, np.int64)
    edges = np.flatnonzero(example.sites.producers.group >= 0)
    return edges[np.lexsort(edge_ends(example, edges).T)]


def edge_ends(example: Example, edges: Ints) -> Ints:
    """(edges, 3) the consumer's group, its slot, and the producer's group."""
    producers = example.producers
    group = example.layouts.group[producers.site[edges]]
    return np.column_stack([group, producers.slot[edges], producers.group[edges]])


def copy_rows(example: Example, edges: Ints, config: Ints) -> tuple[Floats, Ints, Floats]:
    """For (edge, config) rows: columns of about unit size, both ends' minor axes, two cost terms.

    The terms are the operand's share of the bytes if the ends' minor axes differ, and in any case.
    """
    producers, configs = example.producers, example.layouts
    row, slot, source = np.arange(len(edges)), producers.slot[edges], producers.group[edges]
    choices, axes = Choices(example, producers.site[edges], config), producers.axes[edges]
    tensor, wanted = choices.tensors[row, slot], choices.minor_axes[row, slot]
    made_by = configs.option_start[source] + configs.choices[source, config]
    named = configs.options[made_by, :2]
    source_given, given = named[:, 0] >= 0, choices.given[row, slot]
    made = np.where(source_given[:, None], along(axes, named, -1), tensor.layout[:, :2])
    differs, nbytes = made != wanted, choices.byte_share[row, slot]
    paddings = [
        np.log(tile_padding(minor, second, tensor.itemsize, choices.tpu)) / 2
        for minor, second in (along(tensor.shape, each, 1).T for each in (made, wanted))
    ]

    rejected = np.zeros((len(row), 3))
    if evidence := example.search_evidence:
        by_slot = np.stack([example.frequencies.rejected((each,)) for each in range(3)])
        ends = np.column_stack([by_slot[0, made_by], by_slot[slot, choices.option]])
        rejected = evidence * np.column_stack([ends, np.ones(len(row))])
    opcode, nearer = example.sites.opcode[choices.site], producers.nearer[edges]
    flags = [
        *(differs[:, 0], differs[:, 1], given, source_given, given & source_given),
        *(made[:, 0] != tensor.layout[:, 0], wanted[:, 0] != tensor.layout[:, 0]),
        *(opcode == opcodes.CONVOLUTION, opcode == opcodes.DOT, opcode == opcodes.RESHAPE),
        *(producers.kind[edges] == RESHAPE, slot == 2, nearer == 0, nearer == 1),
        *(producers.distance[edges] == 0, (axes != _AXES).any(axis=1)),
    ]
    sizes = [
        np.log1p(producers.distance[edges]) - 1,
        (tensor.layout >= 0).sum(axis=1) - 3,
        np.log(nbytes + 1e-7) / 3 + 2,
        paddings[0] - paddings[1],
    ]
    table = np.column_stack([2.0 * np.column_stack(flags) - 1, *sizes, *paddings, rejected])
    terms = nbytes[:, None] * np.column_stack([differs[:, 0], np.ones(len(row))])
    return table.clip(-5, 5).astype(np.float32), np.hstack([made, wanted]), terms
