"""A program's layout search space, built as the dataset's autotuner built its own.

The autotuner is not public; these rules are what its files show.

- Every convolution and dot is a site, and every reshape that changes a shape.
- A product's option orders two named axes of each of its three tensors: 8 options. Plain matrix
  products and grouped convolutions have a ninth, which leaves some tensors to the compiler.
- A reshape's options are the pairs of layouts under which it moves no data, or it is left free.
- Sites are tied if they have the same options, and their tensors pad less in the same orders.

Options that cannot fit a core's memory are left out, since the files hold no failed run.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, permutations, product
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from pipeline.features.dots import Axes, Shape, read_operands
from pipeline.features.example import COLUMN, CONTRACTED, ROW
from pipeline.features.filler import ranks
from pipeline.features.settings import Tpu
from pipeline.features.tensors import tensors_of, tile_padding
from pipeline.graph import opcodes
from pipeline.graph.columns import BATCH_GROUPS, FEATURE_GROUPS, MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH, Configs, LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.ties import encode_options
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError

DRAWS = 1000
_TPU = Tpu(lanes=128, sublanes=8, least_rows=2, packs_rows=False, step_bytes=1)
_MOST_BYTES = 12 * 2**30  # of one tensor; a core of a TPU v3 has 16 GiB
# These have a ninth option: the orders that pad less in those slots, and the others left free.
_FIXED_SLOTS = {"matrices": (0,), "feature groups": (0, 1), "batch groups": (1,)}
_NAMED = ((ROW, COLUMN), (ROW, CONTRACTED), (CONTRACTED, COLUMN))  # per slot

Option = tuple[Axes, Axes, Axes]  # output, first operand, second operand; minor axis first
_FREE: Option = ((), (), ())


class NoChoiceError(InputError):
    """A command that reads many programs leaves such a one out."""


class Site(NamedTuple):
    options: tuple[Option, ...]
    preferred: tuple[Axes, ...]  # the orders that pad less
    too_large: frozenset[Axes] = frozenset()  # output orders


def with_candidates(graph: Graph, count: int = DRAWS, seed: int = 0) -> Graph:
    """The graph with `count` configs: the compiler's own choice, all -1, and then uniform draws."""
    sites = dict(_sites(graph))
    if not sites:
        raise NoChoiceError(
            "the program has no convolution, dot or reshape, so no layout to choose"
        )
    groups: dict[object, list[int]] = {}
    for number, site in enumerate(sites.values()):
        groups.setdefault((site.options, site.preferred), []).append(number)

    rng, listed = np.random.default_rng(seed), list(sites.values())
    group, tables, choices = np.empty(len(sites), np.int64), [], []
    for number, members in enumerate(groups.values()):
        group[members], options = number, listed[members[0]].options
        too_large = frozenset().union(*(listed[each].too_large for each in members))
        drawn = _rows([each for each in options if each[0] not in too_large])
        rows = np.vstack([_rows([_FREE]), drawn])
        _, first, option = np.unique(encode_options(rows[None])[0], True, True)
        tables.append(rows[first])
        choices.append(option[np.append(0, 1 + rng.integers(len(drawn), size=count - 1))])
    configs = LayoutConfigs(
        nodes=np.array(list(sites)),
        group=group,
        options=np.vstack(tables),
        option_counts=np.array(list(map(len, tables))),
        choices=np.array(choices, np.uint8),
        counts=np.ones(count, np.int64),
    )
    return replace(graph, configs=configs, runtime=np.full(count, np.nan))


def or_candidates(graph: Graph) -> Graph:
    """A bare program gets the candidates that `tpurank candidates` writes by default."""
    if len(graph.configs):
        return graph
    if graph.kind == "tile":
        raise InputError("the kernel has no configs; give its tile sizes as config_feat")
    return with_candidates(graph)


def with_legal_options(graph: Graph) -> Configs:
    """Its configs. After each group's own options come the others that all its sites may take."""
    if not isinstance(configs := graph.configs, LayoutConfigs):
        return configs
    legal = {node: {_FREE, *site.options} for node, site in _sites(graph)}
    shared: dict[int, set[Option]] = {}
    for node, group in zip(configs.nodes.tolist(), configs.group.tolist(), strict=True):
        own = legal.get(node, {_FREE})
        shared[group] = shared.get(group, own) & own
    tables = np.split(configs.options, configs.option_start[1:-1])
    for group, options in shared.items():
        rows, held = _rows(sorted(options)), tables[group]
        tables[group] = np.vstack([held, rows[~(rows[:, None] == held).all(axis=2).any(axis=1)]])
    counts = np.array(list(map(len, tables)))
    choices = configs.choices.astype(np.min_scalar_type(counts.max()), copy=False)
    return replace(configs, options=np.vstack(tables), option_counts=counts, choices=choices)


def _sites(graph: Graph) -> Iterator[tuple[int, Site]]:
    rank, nodes = ranks(graph.node_feat), np.flatnonzero(opcodes.IS_CONFIGURABLE[graph.opcode])
    operands = read_operands(graph, rank)
    tensors = tensors_of(graph, rank, np.column_stack([nodes, operands.rows[nodes]]))
    for number, node in enumerate(nodes.tolist()):
        own = tensors[number]
        shapes = tuple(
            tuple(shape[layout >= 0].astype(int).tolist())
            for shape, layout in zip(own.shape, own.layout, strict=True)
        )
        if graph.opcode[node] != opcodes.RESHAPE:
            roles = tuple(map(tuple, operands.role[node].tolist()))
            yield node, _product(_form(graph, node, shapes), shapes, roles, float(own.itemsize[0]))
        elif shapes[0] != shapes[1]:
            yield node, Site((_FREE, *_bitcasts(shapes[0], shapes[1])), ())


def _form(graph: Graph, node: int, shapes: tuple[Shape, ...]) -> str:
    if graph.opcode[node] == opcodes.DOT:
        return "matrices" if all(len(shape) == 2 for shape in shapes) else "dot"
    if graph.node_feat[node, FEATURE_GROUPS] > 1:
        return "feature groups"
    return "batch groups" if graph.node_feat[node, BATCH_GROUPS] > 1 else "convolution"


@cache
def _product(
    form: str, shapes: tuple[Shape, ...], roles: tuple[Axes, ...], itemsize: float
) -> Site:
    named = []
    for shape, role, wanted in zip(shapes, roles, _NAMED, strict=True):
        # Of several axes with one role, the last is named. A vector has no order to choose.
        last = {role[axis]: axis for axis in range(len(shape))}
        pair = tuple(last[each] for each in wanted if each in last)
        named.append(pair if len(pair) == 2 else ())
    # Where both orders pad alike, the last axis is minor, or the features of a convolution's input.
    usual = [tuple(sorted(pair, reverse=True)) for pair in named]
    usual[1] = usual[1] if form in ("matrices", "dot") else named[1][::-1]
    preferred = tuple(
        min(pair, pair[::-1], key=partial(_padded, shape))
        for shape, pair in zip(shapes, usual, strict=True)
    )
    outputs, lhs, rhs = (sorted({pair, pair[::-1]}) for pair in named)
    options: tuple[Option, ...] = tuple(product(outputs, lhs, rhs))
    if fixed := _FIXED_SLOTS.get(form):
        first, second, third = (each * (slot in fixed) for slot, each in enumerate(preferred))
        options, preferred = (*options, (first, second, third)), ()
    worse = max(outputs, key=partial(_padded, shapes[0]))
    needed = [itemsize * _padded(shapes[0], each) for each in outputs]
    return Site(options, preferred, frozenset([worse] * (min(needed) < _MOST_BYTES < max(needed))))


def _padded(shape: Shape, order: Axes) -> float:
    """The elements that a tensor takes with those two axes minor."""
    if not order:
        return prod(shape)
    minor, second = np.array(shape, float)[list(order)]
    return round(prod(shape) * float(tile_padding(minor, second, np.array(4), _TPU)))


@cache
def _bitcasts(output: Shape, operand: Shape) -> tuple[Option, ...]:
    """Each choice of the simpler tensor's two minor axes, if the other tensor can follow it."""
    simple, other = sorted([output, operand], key=lambda s: (len(s) - s.count(1), len(s)))
    found = set[Option]()
    for minor in [*permutations(range(len(simple)), 2), ()]:
        if found and not minor:  # the usual order, only for want of another
            break
        layout = _completed(simple, minor)
        if (followed := _follow(simple, layout, len(minor), other)) is not None:
            pair = layout, _completed(other, followed)
            found.add((*(pair if simple == output else pair[::-1]), ()))
    return tuple(sorted(found))


def _completed(shape: Shape, minor: Axes) -> Axes:
    """The other axes follow in the usual order, with those of size 1 last."""
    rest = [axis for axis in reversed(range(len(shape))) if axis not in minor]
    return (*minor, *sorted(rest, key=lambda axis: shape[axis] == 1))


def _follow(shape: Shape, layout: Axes, chosen: int, other: Shape) -> Axes | None:
    """The order of `other`'s axes that has the elements where `layout` has them, if there is one.

    The shapes split into blocks of equal size, and a block's axes must stay together, in order.
    """
    ends, other_ends = (list(accumulate(each, mul)) for each in (shape, other))
    bounds = sorted({*ends, 1} & {*other_ends, 1})

    def axes_of(block: int, sizes: Shape, ends: list[int]) -> list[int]:
        inside = np.searchsorted(bounds, ends) == block
        return [axis for axis in reversed(range(len(sizes))) if inside[axis] and sizes[axis] > 1]

    followed: list[int] = []
    ones = [axis for axis, size in enumerate(other) if size == 1]
    left = [axis for place, axis in enumerate(layout) if shape[axis] > 1 or place < chosen]
    while left:
        if shape[left[0]] == 1:  # it pads a whole tile, so the other needs such an axis there too
            if not ones:
                return None
            followed.append(ones.pop(0))
            del left[0]
            continue
        block = int(np.searchsorted(bounds, ends[left[0]]))
        own = axes_of(block, shape, ends)
        if left[: len(own)] != own:
            return None
        followed += axes_of(block, other, other_ends)
        del left[: len(own)]
    return tuple(followed)


def _rows(options: list[Option]) -> Ints:
    slots = [[*axes, *[-1] * (MAX_RANK - len(axes))] for option in options for axes in option]
    return np.array(slots, np.int8).reshape(-1, LAYOUT_WIDTH)
