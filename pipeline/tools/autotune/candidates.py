"""A program's layout search space, built as the dataset's autotuner built its own.

The autotuner is not public; these rules are what its files show.

- Every convolution and dot is a site, and every reshape that changes a shape.
- A product's option orders two named axes of each of its three tensors: 8 options. Plain matrix
  products and grouped convolutions have a ninth, which leaves some tensors to the compiler.
- A reshape's options are the pairs of layouts under which it moves no data, or it is left free.
- Sites are tied if they have the same options, and their tensors pad less in the same orders.

Options that cannot fit a core's memory are left out, since the files hold no failed run.

On the eleven public files that the rules were read from, they find at least 99 % of each file's
options, and 75 to 91 % of the options that they find are in the file.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from pipeline.features.dots import read_operands
from pipeline.features.example import COLUMN, CONTRACTED, ROW
from pipeline.features.filler import ranks
from pipeline.features.product_shapes import Axes, Shape
from pipeline.features.settings import Tpu
from pipeline.features.tensors import tensors_of, tile_padding
from pipeline.graph import opcodes
from pipeline.graph.columns import BATCH_GROUPS, FEATURE_GROUPS, MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH, Configs, LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.ties import encode_options
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.tools.autotune.bitcasts import bitcast_layouts

_DEFAULT_COUNT = 1000
_TPU = Tpu(lanes=128, sublanes=8, least_rows=2, packs_rows=False, step_bytes=1)
_MAX_TENSOR_BYTES = 12 * 2**30  # a core of a TPU v3 has 16 GiB
# These have a ninth option: the orders that pad less in those slots, and the others left free.
_FIXED_SLOTS = {"matrices": (0,), "feature groups": (0, 1), "batch groups": (1,)}
_NAMED_ROLES = ((ROW, COLUMN), (ROW, CONTRACTED), (CONTRACTED, COLUMN))  # per slot

Option = tuple[Axes, Axes, Axes]  # output, first operand, second operand; minor axis first
_FREE: Option = ((), (), ())


class NoChoiceError(InputError):
    """The program has no layout to choose. A command that reads many programs leaves it out."""


class Site(NamedTuple):
    options: tuple[Option, ...]
    preferred: tuple[Axes, ...]  # per slot, the order that pads less
    too_large: frozenset[Axes] = frozenset()  # orders in which the output does not fit
    operation: object = None  # equal for products of the same form, shapes and roles


def draw_candidates(graph: Graph, count: int = _DEFAULT_COUNT, seed: int = 0) -> Graph:
    """Return the graph with `count` configs: the compiler's choice, all -1, then uniform draws."""
    site_by_node = _find_sites(graph)
    if not site_by_node:
        raise NoChoiceError(
            "the program has no convolution, dot or reshape, so no layout to choose"
        )
    return _draw_configs(
        graph, site_by_node, lambda site: (site.options, site.preferred), count, seed
    )


def draw_product_candidates(graph: Graph, nodes: Iterable[int]) -> Graph:
    """Return the graph with configs for just those products, of which only equal ones are tied.

    The dataset's rule would tie nearly all the plain matrix products of a program.
    """
    all_sites = _find_sites(graph)
    site_by_node = {node: all_sites[node] for node in nodes}
    return _draw_configs(graph, site_by_node, lambda site: site.operation, _DEFAULT_COUNT, seed=0)


def _draw_configs(
    graph: Graph,
    site_by_node: dict[int, Site],
    tie_key: Callable[[Site], object],
    count: int,
    seed: int,
) -> Graph:
    sites = list(site_by_node.values())
    rng = np.random.default_rng(seed)
    group_of_site = np.empty(len(sites), np.int64)
    tables = []
    choices = []
    for group, members in enumerate(_find_tied_groups(sites, tie_key)):
        group_of_site[members] = group
        table, drawn = _draw_options([sites[member] for member in members], count, rng)
        tables.append(table)
        choices.append(drawn)
    configs = LayoutConfigs(
        nodes=np.array(list(site_by_node)),
        group=group_of_site,
        options=np.vstack(tables),
        option_counts=np.array([len(table) for table in tables]),
        choices=np.array(choices, np.uint8),
        counts=np.ones(count, np.int64),
    )
    return replace(graph, configs=configs, runtime=np.full(count, np.nan))


def ensure_candidates(graph: Graph) -> Graph:
    """Give a graph without configs those that `tpurank candidates` writes by default."""
    if len(graph.configs):
        return graph
    if graph.kind == "tile":
        raise InputError("the kernel has no configs; give its tile sizes as config_feat")
    return draw_candidates(graph)


def with_legal_options(graph: Graph) -> Configs:
    """Return the graph's configs, with more options that none of them chooses.

    After each group's options from the file come the others that all its sites may take.
    """
    configs = graph.configs
    if not isinstance(configs, LayoutConfigs):
        return configs
    legal_by_node = {node: {_FREE, *site.options} for node, site in _find_sites(graph).items()}
    legal_by_group: dict[int, set[Option]] = {}
    for node, group in zip(configs.nodes.tolist(), configs.group.tolist(), strict=True):
        legal = legal_by_node.get(node, {_FREE})
        legal_by_group[group] = legal_by_group.get(group, legal) & legal

    tables = np.split(configs.options, configs.option_start[1:-1])
    for group, legal in legal_by_group.items():
        legal_rows = _to_rows(sorted(legal))
        is_in_file = (legal_rows[:, None] == tables[group]).all(axis=2).any(axis=1)
        tables[group] = np.vstack([tables[group], legal_rows[~is_in_file]])
    counts = np.array([len(table) for table in tables])
    choices = configs.choices.astype(np.min_scalar_type(counts.max()), copy=False)
    return replace(configs, options=np.vstack(tables), option_counts=counts, choices=choices)


def _find_tied_groups(sites: Sequence[Site], tie_key: Callable[[Site], object]) -> list[list[int]]:
    """Return the numbers of each group's sites."""
    groups: dict[object, list[int]] = {}
    for number, site in enumerate(sites):
        groups.setdefault(tie_key(site), []).append(number)
    return list(groups.values())


def _draw_options(sites: Sequence[Site], count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return a tied group's table of options (options, 18), and each config's row of it."""
    too_large: set[Axes] = set()
    for site in sites:
        too_large |= site.too_large
    fitting = [option for option in sites[0].options if option[0] not in too_large]
    rows = _to_rows([_FREE, *fitting])  # a reshape's options have _FREE a second time
    codes = encode_options(rows[None])[0]
    _, distinct, place_in_table = np.unique(codes, return_index=True, return_inverse=True)
    drawn = np.append(0, 1 + rng.integers(len(fitting), size=count - 1))
    return rows[distinct], place_in_table[drawn]


def _find_sites(graph: Graph) -> dict[int, Site]:
    """Return the sites by their nodes' rows."""
    rank = ranks(graph.node_feat)
    nodes = np.flatnonzero(opcodes.IS_CONFIGURABLE[graph.opcode])
    operands = read_operands(graph, rank)
    all_tensors = tensors_of(graph, rank, np.column_stack([nodes, operands.rows[nodes]]))
    sites = {}
    for number, node in enumerate(nodes.tolist()):
        tensors = all_tensors[number]  # the output and the two operands
        shapes = tuple(
            tuple(shape[layout >= 0].astype(int).tolist())
            for shape, layout in zip(tensors.shape, tensors.layout, strict=True)
        )
        if graph.opcode[node] != opcodes.RESHAPE:
            form = _product_form(graph, node, shapes)
            roles = tuple(tuple(role) for role in operands.role[node].tolist())
            sites[node] = _build_product_site(form, shapes, roles, float(tensors.itemsize[0]))
        elif shapes[0] != shapes[1]:
            sites[node] = _build_reshape_site(shapes[0], shapes[1])
    return sites


def _product_form(graph: Graph, node: int, shapes: tuple[Shape, ...]) -> str:
    if graph.opcode[node] == opcodes.DOT:
        return "matrices" if all(len(shape) == 2 for shape in shapes) else "dot"
    if graph.node_feat[node, FEATURE_GROUPS] > 1:
        return "feature groups"
    return "batch groups" if graph.node_feat[node, BATCH_GROUPS] > 1 else "convolution"


@cache
def _build_reshape_site(output: Shape, operand: Shape) -> Site:
    options = [_FREE]
    for output_layout, operand_layout in bitcast_layouts(output, operand):
        options.append((output_layout, operand_layout, ()))
    return Site(tuple(options), preferred=())


@cache
def _build_product_site(
    form: str, shapes: tuple[Shape, ...], roles: tuple[Axes, ...], itemsize: float
) -> Site:
    named_axes = [
        _find_named_axes(len(shape), axis_roles, named_roles)
        for shape, axis_roles, named_roles in zip(shapes, roles, _NAMED_ROLES, strict=True)
    ]
    output_orders, lhs_orders, rhs_orders = (sorted({axes, axes[::-1]}) for axes in named_axes)
    options = tuple(product(output_orders, lhs_orders, rhs_orders))
    preferred = _preferred_orders(form, shapes, named_axes)
    too_large = _too_large_orders(shapes[0], output_orders, itemsize)
    operation = (form, shapes, roles, itemsize)
    if form not in _FIXED_SLOTS:
        return Site(options, preferred, too_large, operation)
    output, lhs, rhs = (
        order if slot in _FIXED_SLOTS[form] else () for slot, order in enumerate(preferred)
    )
    return Site(
        (*options, (output, lhs, rhs)), preferred=(), too_large=too_large, operation=operation
    )


def _find_named_axes(rank: int, axis_roles: Axes, named_roles: Axes) -> Axes:
    """Return the two axes that an option orders, or none for a vector.

    Of several axes with one role, the last is named.
    """
    last_axis = {axis_roles[axis]: axis for axis in range(rank)}
    axes = tuple(last_axis[role] for role in named_roles if role in last_axis)
    return axes if len(axes) == 2 else ()


def _preferred_orders(
    form: str, shapes: tuple[Shape, ...], named_axes: Sequence[Axes]
) -> tuple[Axes, ...]:
    """Return, per slot, the order of the named axes that pads less.

    Where both orders pad equally, the last axis is minor, or the features of a convolution's input.
    """
    usual_orders = [tuple(sorted(axes, reverse=True)) for axes in named_axes]
    if form not in ("matrices", "dot"):
        usual_orders[1] = named_axes[1][::-1]
    return tuple(
        min(order, order[::-1], key=partial(_padded_size, shape))
        for shape, order in zip(shapes, usual_orders, strict=True)
    )


def _too_large_orders(shape: Shape, orders: Sequence[Axes], itemsize: float) -> frozenset[Axes]:
    """Return the order in which a tensor does not fit a core's memory, if it fits in the other."""
    nbytes = [itemsize * _padded_size(shape, order) for order in orders]
    if min(nbytes) < _MAX_TENSOR_BYTES < max(nbytes):
        return frozenset([max(orders, key=partial(_padded_size, shape))])
    return frozenset()


def _padded_size(shape: Shape, order: Axes) -> float:
    """Return how many elements a tensor takes up with those two axes minor."""
    if not order:
        return prod(shape)
    minor, second = np.array(shape, float)[list(order)]
    return round(prod(shape) * float(tile_padding(minor, second, np.array(4), _TPU)))


def _to_rows(options: Sequence[Option]) -> Ints:
    """Return the options as rows (options, 18) of `node_config_feat`, with -1 as the filler."""
    slots = []
    for option in options:
        for axes in option:
            filler = [-1] * (MAX_RANK - len(axes))
            slots.append([*axes, *filler])
    return np.array(slots, np.int8).reshape(-1, LAYOUT_WIDTH)
