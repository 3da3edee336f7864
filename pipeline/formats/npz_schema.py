"""The published .npz schema: which arrays a file has, their shapes, and limits on their sizes."""

from collections.abc import Mapping, Set
from typing import Any

from numpy.typing import NDArray

from pipeline.graph import columns
from pipeline.graph.configs import LAYOUT_WIDTH, TILE_WIDTH
from pipeline.graph.graph import Kind
from pipeline.support.errors import InputError

# The dataset's largest graph has 43,615 nodes, and its longest file 100,040 configs.
LIMITS = {"nodes": 1_000_000, "edges": 10_000_000, "configs": 5_000_000}

EXECUTIONS = "node_executions"  # our one addition to the schema; see `Graph.executions`

Arrays = Mapping[str, NDArray[Any]]

STRUCTURE_KEYS = ("node_feat", "node_opcode", "edge_index")  # the graph, without any configs

# A name stands for a size that must be the same wherever it occurs.
_Shapes = dict[str, tuple[int | str, ...]]
COMMON_SHAPES: _Shapes = {
    "node_feat": ("nodes", columns.WIDTH),
    "node_opcode": ("nodes",),
    "edge_index": ("edges", 2),
    "config_runtime": ("configs",),
    EXECUTIONS: ("nodes",),
}
_SHAPES: dict[Kind, _Shapes] = {
    "layout": {
        **COMMON_SHAPES,
        "node_config_ids": ("configurable nodes",),
        "node_config_feat": ("configs", "configurable nodes", LAYOUT_WIDTH),
    },
    "tile": {
        **COMMON_SHAPES,
        "config_feat": ("configs", TILE_WIDTH),
        "config_runtime_normalizers": ("configs",),
    },
}


def is_bare_program(keys: Set[str]) -> bool:
    """Tell whether the arrays describe a graph, but no configs or runtimes."""
    return keys >= set(STRUCTURE_KEYS) and not any("config" in key for key in keys)


def detect_kind(keys: Set[str], expected: Kind | None) -> Kind:
    """Tell a layout file from a tile file by its keys, and raise if it is not as `expected`."""
    kind: Kind
    if "node_config_feat" in keys or "node_config_ids" in keys:
        kind = "layout"
    elif "config_feat" in keys or "config_runtime_normalizers" in keys:
        kind = "tile"
    else:
        kind = expected or "layout"
    if expected not in (None, kind):
        raise InputError(f"this is a {kind} file in a {expected} folder; move it")
    return kind


def required_keys(kind: Kind, keys: Set[str]) -> list[str]:
    """Return the arrays that must be read from a file that has `keys`."""
    left_out = set()
    if "config_runtime" not in keys:  # its candidates were not measured
        left_out |= {"config_runtime", "config_runtime_normalizers"}
    if EXECUTIONS not in keys:
        left_out.add(EXECUTIONS)
    return [key for key in _SHAPES[kind] if key not in left_out]


def check_shapes(kind: Kind, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise unless the shapes fit the schema, each other and the limits."""
    sizes: dict[str, int] = {}  # each named size, as the first array with that axis has it
    for key, shape in shapes.items():
        if key == "edge_index" and shape == (0,):
            continue
        pattern = _SHAPES[kind][key]
        expected = tuple(
            sizes.setdefault(axis, size) if isinstance(axis, str) else axis
            for axis, size in zip(pattern, shape, strict=False)
        )
        if len(shape) != len(pattern) or shape != expected:
            axes = [f"{sizes[axis]} {axis}" if axis in sizes else str(axis) for axis in pattern]
            raise InputError(f"'{key}' has shape {shape}, but should have ({', '.join(axes)})")
    check_limits(sizes)
    if not sizes["nodes"]:
        raise InputError("the graph has no nodes")
    if sizes.get("configurable nodes", 0) > sizes["nodes"]:
        raise InputError("node_config_ids lists more nodes than the graph has")


def check_limits(sizes: Mapping[str, int]) -> None:
    for name, limit in LIMITS.items():
        if sizes.get(name, 0) > limit:
            raise InputError(f"it has {sizes[name]:,} {name}; the limit is {limit:,}")
