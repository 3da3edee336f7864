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
from pipeline.features.settings import FeatureSettings, Tpu
from pipeline.features.tensors import Tensors, take_axes, tile_padding
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS, LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.propagation import propagate
from pipeline.support.arrays import Bools, Floats, Ints, distinct_rows

_FLAG_COLUMNS = (
    "minor_differs",
    "second_differs",
    "given",
    "source_given",
    "both_given",
    "source_moved",
    "moved",
    "is_convolution",
    "is_dot",
    "is_reshape",
    "from_reshape",
    "is_rhs",
    "is_nearest",
    "is_second_nearest",
    "is_adjacent",
    "is_transposed",
)
COPY_COLUMNS = (  # those of `copy_rows`, in order
    *_FLAG_COLUMNS,
    "distance",
    "rank",
    "byte_share",
    "padding_saved",
    "source_padding",
    "padding",
    "source_rejected",
    "rejected",
    "search_evidence",
)
COPY_WIDTH = len(COPY_COLUMNS)

_IS_INPUT = opcodes.lookup_table("parameter", "get-tuple-element", "infeed")
_TAKES_ANY_LAYOUT = opcodes.lookup_table("broadcast", "constant", "iota", "rng")
_TRANSPOSE = opcodes.ID["transpose"]

# An axis map gives a tensor's number for each of its producer's axes. It is packed as 6 digits.
_AXES = np.arange(columns.MAX_RANK)
_PLACE_VALUES = columns.MAX_RANK**_AXES
_AXIS_MAPS = columns.MAX_RANK**columns.MAX_RANK


def trace_producers(
    graph: Graph, rank: Ints, operands: Operands, features: FeatureSettings
) -> Producers:
    """Find the producers of every site's operands.

    Tied sites count as one producer only with `frequency`, as ties depend on the candidates.
    """
    configs = graph.configs
    assert isinstance(configs, LayoutConfigs)
    identity = configs.group if features.uses("frequency") else np.arange(len(configs.group))
    sources, source_labels, carrying_edges = _label_sources(graph, configs, rank, identity)
    target_slots, target_nodes = _operand_slots(operands, configs.nodes)
    target, distance, label = propagate(
        carrying_edges,
        targets=target_nodes,
        sources=sources,
        labels=source_labels,
        relabel=partial(_renumber_transposed_axes, graph, rank),
        **asdict(features.trace),
    )
    site_slot, distance, label = _sort_distinct(target_slots[target], distance, label)

    producer, axes = _unpack_labels(label)
    identity_plus_one, kind = np.divmod(producer, len(PRODUCER_KINDS))
    group_of = np.full(len(identity) + 1, -1)
    group_of[identity + 1] = configs.group
    # The rows are sorted, so a slot's nearer producers lie between its first row and the first
    # row of the same distance.
    slot_and_distance = site_slot * (distance.max(initial=0) + 1) + distance
    first_at_distance = np.searchsorted(slot_and_distance, slot_and_distance)
    return Producers(
        site=site_slot // 2,
        slot=site_slot % 2 + 1,
        kind=kind,
        group=group_of[identity_plus_one],
        source=identity_plus_one - 1,
        identity=identity,
        distance=distance,
        nearer=first_at_distance - np.searchsorted(site_slot, site_slot),
        axes=axes.astype(np.int8),
    )


def _label_sources(
    graph: Graph, configs: LayoutConfigs, rank: Ints, identity: Ints
) -> tuple[Ints, Ints, Ints]:
    """Return the nodes that produce a layout, their labels, and the edges that pass a layout on.

    A label holds a producer's identity plus 1 (0 if it is no site), its kind, and an axis map.
    """
    opcode = graph.opcode
    identity_plus_one = np.zeros(len(opcode), np.int64)
    identity_plus_one[configs.nodes] = identity + 1
    is_site = identity_plus_one > 0
    kind = np.where(_IS_INPUT[opcode], PARAMETER, OTHER)
    kind[configs.nodes] = np.where(opcodes.IS_PRODUCT[opcode[configs.nodes]], PRODUCT, RESHAPE)

    passes_layout = (opcodes.PRESERVES_LAYOUT[opcode] | (opcode == _TRANSPOSE)) & ~is_site
    sources = np.flatnonzero(is_site | ~(passes_layout | _TAKES_ANY_LAYOUT[opcode]))
    producer = identity_plus_one[sources] * len(PRODUCER_KINDS) + kind[sources]
    consumer, operand = graph.edges.T
    carries_layout = passes_layout[consumer] & (rank[consumer] == rank[operand])
    return sources, _pack_labels(producer, _AXES), graph.edges[carries_layout]


def _operand_slots(operands: Operands, sites: Ints) -> tuple[Ints, Ints]:
    """Return the sites' operand slots, numbered `2 * site + slot - 1`, and the nodes in them.

    Where the order of a site's operands is arbitrary, both of them are listed for both slots.
    """
    node_in_slot = operands.rows[sites].ravel()
    filled = np.flatnonzero(node_in_slot >= 0)
    interchangeable = np.flatnonzero(operands.interchangeable[sites].repeat(2))
    other_slot = interchangeable ^ 1
    slots = np.concatenate([filled, interchangeable])
    return slots, node_in_slot[np.concatenate([filled, other_slot])]


def _sort_distinct(slot: Ints, distance: Ints, label: Ints) -> Ints:
    """Return (3, rows) the distinct triples, sorted by slot, then distance, then label."""
    rows = np.column_stack([slot, distance, label])
    first, _ = distinct_rows(rows)
    rows = rows[first]
    return rows[np.lexsort(rows.T[::-1])].T


def _pack_labels(producer: Ints, axis_map: Ints) -> Ints:
    return producer * _AXIS_MAPS + axis_map @ _PLACE_VALUES


def _unpack_labels(labels: Ints) -> tuple[Ints, Ints]:
    producer, packed_map = np.divmod(labels, _AXIS_MAPS)
    return producer, packed_map[:, None] // _PLACE_VALUES % columns.MAX_RANK


def _renumber_transposed_axes(graph: Graph, rank: Ints, nodes: Ints, labels: Ints) -> Ints:
    """Update the axis maps of the labels that arrive at a transpose.

    A transpose's axis i is its operand's axis `dimensions[i]`.
    """
    is_transpose = graph.opcode[nodes] == _TRANSPOSE
    if is_transpose.any():
        transposes = nodes[is_transpose]
        dimensions = graph.node_feat[transposes, columns.DIMENSIONS]
        permutation = np.where(rank[transposes, None] > _AXES, dimensions, _AXES)
        inverse = permutation.argsort(axis=1, kind="stable")
        producer, axis_map = _unpack_labels(labels[is_transpose])
        labels[is_transpose] = _pack_labels(producer, np.take_along_axis(inverse, axis_map, axis=1))
    return labels


def find_copy_edges(example: Example) -> Ints:
    """Return the configurable rows of `sites.producers`, those with the same ends together."""
    if example.sites.producers is None:
        return np.zeros(0, np.int64)
    edges = np.flatnonzero(example.sites.producers.group >= 0)
    return edges[np.lexsort(edge_ends(example, edges).T)]


def edge_ends(example: Example, edges: Ints) -> Ints:
    """Return (edges, 3) the consumer's group, its slot, and the producer's group."""
    producers = example.producers
    consumer_group = example.layouts.group[producers.site[edges]]
    return np.column_stack([consumer_group, producers.slot[edges], producers.group[edges]])


def describe_copies(example: Example, edges: Ints, config: Ints) -> tuple[Floats, Ints, Floats]:
    """Describe copy edges, each under one config. Returns three arrays:

    - (rows, COPY_COLUMNS) columns of about unit size;
    - (rows, 4) the two minor axes that the producer makes, and those that the consumer wants;
    - (rows, 2) cost terms: the operand's share of the bytes if the ends' minor axes differ, and
      that share in any case.
    """
    producers = example.producers
    configs = example.layouts
    row = np.arange(len(edges))

    # The consumer's end.
    slot = producers.slot[edges]
    choices = Choices(example, producers.site[edges], config)
    tensor = choices.tensors[row, slot]
    given = choices.given[row, slot]
    wanted = choices.minor_axes[row, slot]
    byte_share = choices.byte_share[row, slot]

    # The producer's end, in the consumer's axis numbers.
    source_group = producers.group[edges]
    source_option = configs.option_start[source_group] + configs.choices[source_group, config]
    source_axes = configs.options[source_option, :2]
    source_given = source_axes[:, 0] >= 0
    axis_map = producers.axes[edges]
    made = np.where(
        source_given[:, None], take_axes(axis_map, source_axes, -1), tensor.layout[:, :2]
    )

    differs = made != wanted
    opcode = example.sites.opcode[choices.site]
    distance = producers.distance[edges]
    flags: dict[str, Bools] = {
        "minor_differs": differs[:, 0],
        "second_differs": differs[:, 1],
        "given": given,
        "source_given": source_given,
        "both_given": given & source_given,
        "source_moved": made[:, 0] != tensor.layout[:, 0],
        "moved": wanted[:, 0] != tensor.layout[:, 0],
        "is_convolution": opcode == opcodes.CONVOLUTION,
        "is_dot": opcode == opcodes.DOT,
        "is_reshape": opcode == opcodes.RESHAPE,
        "from_reshape": producers.kind[edges] == RESHAPE,
        "is_rhs": slot == 2,
        "is_nearest": producers.nearer[edges] == 0,
        "is_second_nearest": producers.nearer[edges] == 1,
        "is_adjacent": distance == 0,
        "is_transposed": (axis_map != _AXES).any(axis=1),
    }
    source_padding = _half_log_padding(tensor, made, choices.tpu)
    padding = _half_log_padding(tensor, wanted, choices.tpu)
    table = np.column_stack(
        [
            2.0 * np.column_stack([flags[name] for name in _FLAG_COLUMNS]) - 1,
            np.log1p(distance) - 1,
            (tensor.layout >= 0).sum(axis=1) - 3,  # the rank
            np.log(byte_share + 1e-7) / 3 + 2,
            source_padding - padding,
            source_padding,
            padding,
            _rejection_columns(choices, slot, source_option),
        ]
    )
    terms = byte_share[:, None] * np.column_stack([differs[:, 0], np.ones(len(edges))])
    return table.clip(-5, 5).astype(np.float32), np.hstack([made, wanted]), terms


def _half_log_padding(tensor: Tensors, minor_axes: Ints, tpu: Tpu) -> Floats:
    minor, second = take_axes(tensor.shape, minor_axes, 1).T
    return np.log(tile_padding(minor, second, tensor.itemsize, tpu)) / 2


def _rejection_columns(choices: Choices, slot: Ints, source_option: Ints) -> Floats:
    """Return (rows, 3) how surely a search rejected each end's layout, and the evidence of one."""
    evidence = choices.example.search_evidence
    if not evidence:
        return np.zeros((len(slot), 3))
    frequencies = choices.example.frequencies
    rejected = np.stack([frequencies.rejected((i,)) for i in range(SLOTS)])  # (3, options)
    return evidence * np.column_stack(
        [rejected[0, source_option], rejected[slot, choices.option], np.ones(len(slot))]
    )
