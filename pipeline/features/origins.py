"""Where each operand's layout comes from, however many hops away.

A layout travels through elementwise operations unchanged, and through a transpose with its axes
renumbered. It starts at a configurable node, a parameter, or some other operation.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Bools, Ints, distinct_rows, ranges, starts
from pipeline.features.operands import Operands
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph

KINDS = ("product", "reshape", "parameter", "other")
PRODUCT, RESHAPE, PARAMETER, OTHER = range(len(KINDS))

_DEEPEST = 64
_NEAREST, _MOST = 3, 8  # a node keeps its nearest few origins, so that a hub costs no more
_ENTERS = opcodes.table("parameter get-tuple-element infeed")
_TAKES_ANY_LAYOUT = opcodes.table("broadcast constant iota rng")
_TRANSPOSE = opcodes.ID["transpose"]
_DIGITS = columns.MAX_RANK ** np.arange(columns.MAX_RANK)
_MAPS = columns.MAX_RANK**columns.MAX_RANK


@dataclass(frozen=True)
class Origins:
    """One row per origin of an operand of a site."""

    site: Ints
    slot: Ints  # 1 or 2
    kind: Ints
    group: Ints  # -1 unless it is configurable
    distance: Ints  # the operations in between
    nearer: Ints  # how many of this operand's origins are
    axes: Ints  # (rows, 6) the operand's number for each of the origin's axes


def trace_origins(graph: Graph, rank: Ints, operands: Operands, *, tied: bool) -> Origins:
    """With `tied`, the sites of one group are one origin. Groups depend on the candidates."""
    configs = graph.configs
    assert isinstance(configs, LayoutConfigs)
    identity = configs.group if tied else np.arange(len(configs.group))
    held = _spread(graph, configs, rank, identity)
    group_of = np.full(len(identity) + 1, -1)
    group_of[identity + 1] = configs.group
    rows = operands.rows[configs.nodes]  # (sites, 2)
    either = np.flatnonzero(operands.interchangeable[configs.nodes])  # their order is arbitrary
    site, slot = np.nonzero(rows >= 0)
    operand = np.concatenate([rows[site, slot], rows[either, 1], rows[either, 0]])
    site = np.concatenate([site, either, either])
    slot = np.concatenate([slot, 0 * either, 0 * either + 1])

    first = np.searchsorted(held[:, 0], operand)
    count = np.searchsorted(held[:, 0], operand, side="right") - first
    found = np.column_stack(
        [np.repeat(2 * site + slot, count), held[ranges(first, count), 1:]]
    )  # operand, distance, origin
    found = found[distinct_rows(found)[0]]
    found = found[np.lexsort(found.T[::-1])]
    place, distance, origin = found.T
    level = place * (_DEEPEST + 1) + distance
    source, axes = np.divmod(origin, _MAPS)
    return Origins(
        site=place // 2,
        slot=place % 2 + 1,
        kind=source % len(KINDS),
        group=group_of[source // len(KINDS)],
        distance=distance,
        nearer=np.searchsorted(level, level) - np.searchsorted(place, place),
        axes=(axes[:, None] // _DIGITS % columns.MAX_RANK).astype(np.int8),
    )


def _spread(graph: Graph, configs: LayoutConfigs, rank: Ints, identity: Ints) -> Ints:
    """Rows of (node, distance, origin), by node. An origin is its identity, kind and axis map."""
    size, opcode = len(rank), graph.opcode
    kind = np.where(_ENTERS[opcode], PARAMETER, OTHER)
    kind[configs.nodes] = np.where(opcodes.IS_PRODUCT[opcode[configs.nodes]], PRODUCT, RESHAPE)
    group = np.full(size, -1)
    group[configs.nodes] = identity
    passable = (opcodes.PRESERVES_LAYOUT[opcode] | (opcode == _TRANSPOSE)) & (group < 0)
    needed, edges = _towards_sites(graph, rank, passable, group >= 0)
    consumer, leaving = edges[:, 0], np.bincount(edges[:, 1], minlength=size)
    first_edge = starts(leaving)

    node = np.flatnonzero(needed & (~passable & ~_TAKES_ANY_LAYOUT[opcode] | (group >= 0)))
    origin = ((group[node] + 1) * len(KINDS) + kind[node]) * _MAPS
    origin += np.arange(columns.MAX_RANK) @ _DIGITS
    radix = (len(identity) + 1) * len(KINDS) * _MAPS
    levels, held = [(node, origin)], np.zeros(size, np.int64)
    seen: set[int] = set()
    while len(node) and len(levels) <= _DEEPEST:
        fan_out = leaving[node]
        node, origin = consumer[ranges(first_edge[node], fan_out)], origin.repeat(fan_out)
        if (turned := opcode[node] == _TRANSPOSE).any():
            origin[turned] = _transposed(origin[turned], graph, node[turned], rank)
        keys = set((node * radix + origin)[held[node] < _NEAREST].tolist()) - seen
        seen |= keys
        node, origin = np.divmod(np.fromiter(keys, np.int64, len(keys)), radix)
        np.add.at(held, node, 1)
        # Too many at one distance are all dropped: choosing some would go by row numbers.
        few = held[node] <= _MOST
        levels.append((node := node[few], origin := origin[few]))
    distance = np.arange(len(levels)).repeat([len(nodes) for nodes, _ in levels])
    node, origin = map(np.concatenate, zip(*levels, strict=True))
    rows = np.column_stack([node, distance, origin])
    return rows[np.argsort(rows[:, 0], kind="stable")]


def _towards_sites(graph: Graph, rank: Ints, passable: Bools, is_site: Bools) -> tuple[Bools, Ints]:
    """The nodes whose layouts can reach a site, and the edges on the way, sorted by operand."""
    consumer, operand = graph.edges.T
    carrying = np.flatnonzero(passable[consumer])
    edges = graph.edges[carrying[rank[consumer[carrying]] == rank[operand[carrying]]]]
    entering = np.bincount(edges[:, 0], minlength=len(rank))
    first_edge, needed = starts(entering), np.zeros_like(passable)
    reached = operand[is_site[consumer]]
    for _ in range(_DEEPEST + 1):
        if not len(new := np.unique(reached[~needed[reached]])):
            break
        needed[new] = True
        reached = edges[ranges(first_edge[new], entering[new]), 1]
    edges = edges[needed[edges[:, 0]]]
    return needed, edges[np.argsort(edges[:, 1], kind="stable")]


def _transposed(origin: Ints, graph: Graph, nodes: Ints, rank: Ints) -> Ints:
    """A transpose's axis i is its operand's axis `dimensions[i]`."""
    axes = np.arange(columns.MAX_RANK)
    dimensions = np.where(
        axes < rank[nodes, None], graph.node_feat[nodes, columns.DIMENSIONS], axes
    )
    source, mapped = np.divmod(origin, _MAPS)
    before = mapped[:, None] // _DIGITS % columns.MAX_RANK
    after = np.take_along_axis(dimensions.argsort(axis=1, kind="stable"), before, axis=1)
    return source * _MAPS + after @ _DIGITS
