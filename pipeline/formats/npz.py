"""The published .npz schema: reading it into a Graph, with every value checked."""

import zipfile
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.formats.npz_archive import CHUNK_BYTES, Archive, Member, open_archive
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LAYOUT_WIDTH, TILE_WIDTH, Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph, Kind, distinct_edges
from pipeline.graph.ties import find_ties, layout_values
from pipeline.support.arrays import Floats, Ints, numbers
from pipeline.support.errors import InputError
from pipeline.support.files import replacing

# The dataset's largest graph has 43,615 nodes, and its longest file 100,040 configs.
LIMITS = {"nodes": 1_000_000, "edges": 10_000_000, "configs": 5_000_000}

EXECUTIONS = "node_executions"  # our one addition to the schema; see `Graph.executions`

Arrays = Mapping[str, NDArray[Any]]

# A name stands for a size that must be the same wherever it occurs.
_Shapes = dict[str, tuple[int | str, ...]]
_COMMON: _Shapes = {
    "node_feat": ("nodes", columns.WIDTH),
    "node_opcode": ("nodes",),
    "edge_index": ("edges", 2),
    "config_runtime": ("configs",),
    EXECUTIONS: ("nodes",),
}
_OUTLINE = ["node_feat", "node_opcode", "edge_index"]
_SHAPES: dict[Kind, _Shapes] = {
    "layout": _COMMON
    | {
        "node_config_ids": ("configurable nodes",),
        "node_config_feat": ("configs", "configurable nodes", LAYOUT_WIDTH),
    },
    "tile": _COMMON
    | {"config_feat": ("configs", TILE_WIDTH), "config_runtime_normalizers": ("configs",)},
}


_NO_CONFIGS = {
    "node_config_ids": np.zeros(0),
    "node_config_feat": np.zeros((0, 0, LAYOUT_WIDTH)),
}


def read_npz(path: Path, expected: Kind | None = None) -> Graph:
    with open_archive(path) as archive:
        if not expected and _is_bare(archive.keys):
            archive.require_whole_listing()
            members = {key: archive.member(key) for key in _COMMON if key in archive.keys}
            _check_shapes("layout", {key: member.shape for key, member in members.items()})
            return read_mapping({key: member.read() for key, member in members.items()})
        members = _members(archive, expected)
        unmeasured, streamed = _unmeasured(members), members.pop("node_config_feat", None)
        arrays = unmeasured | {key: each.read() for key, each in members.items()}
        return graph_from_arrays(arrays, _by_config(streamed) if streamed else None)


def read_mapping(given: Mapping[str, Any]) -> Graph:
    """From arrays in memory, with the keys of a file and checked like one."""
    given = {**given, **_NO_CONFIGS} if _is_bare(set(given)) else given
    keys, arrays = set(given), {}
    kind = _kind(keys, None)
    for key in _wanted(kind, keys):
        if key not in keys:
            raise InputError(f"the array '{key}' is missing; docs/data.md lists the keys")
        arrays[key] = numbers(given[key], f"'{key}'")
    _check_shapes(kind, {key: values.shape for key, values in arrays.items()})
    if kind == "tile":  # the graph keeps this array, and the caller may reuse it
        arrays["config_feat"] = arrays["config_feat"].copy()
    rows = arrays.get("node_config_feat", np.zeros(0))
    step = CHUNK_BYTES // max(rows[:1].nbytes, 1) + 1
    chunks = (rows[first : first + step] for first in range(0, len(rows), step))
    return graph_from_arrays(_unmeasured(arrays) | arrays, chunks)


def read_with(path: Path, configs: Configs, runtime: Floats) -> Graph:
    """The file's graph with other configs, which is far quicker than reading its own."""
    with open_archive(path) as archive:
        members = _members(archive, None)
        arrays = {key: members[key].read() for key in [*_OUTLINE, EXECUTIONS] if key in members}
        return Graph(*_outline(arrays), configs, runtime, executions=_executions(arrays))


def read_runtime(path: Path, expected: Kind, *, normalised: bool = True) -> Floats:
    """The file's labels alone, which is far quicker than reading its configs."""
    with open_archive(path) as archive:
        members = _members(archive, expected)
        labels = {key: member.read() for key, member in members.items() if "runtime" in key}
        labels = _unmeasured(members) | labels
        return _runtime(labels if normalised else {"config_runtime": labels["config_runtime"]})


def write_graph(path: Path, graph: Graph, effort: int = 6) -> None:
    """In the published schema, where a runtime of 0 is unmeasured."""
    arrays = {
        "node_feat": graph.node_feat,
        "node_opcode": graph.opcode.astype(np.uint8),
        "edge_index": graph.edges,
        "config_runtime": np.nan_to_num(graph.runtime),
    }
    if graph.executions is not None:
        arrays[EXECUTIONS] = graph.executions
    if isinstance(configs := graph.configs, LayoutConfigs):
        splits = np.array([[0, len(graph.opcode)]])
        more = {"node_config_ids": configs.nodes, "node_splits": splits}
        write_npz(path, arrays | more, configs, effort)
    else:
        more = {"config_feat": configs.bounds, "config_runtime_normalizers": np.ones(len(configs))}
        write_npz(path, arrays | more, effort=effort)


def write_npz(
    path: Path, arrays: Arrays, layouts: LayoutConfigs | None = None, effort: int = 6
) -> None:
    """`layouts` becomes `node_config_feat`, a few configs at a time. `effort` is zlib's level."""
    with (
        replacing(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=effort) as archive,
    ):
        for key, values in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
        if layouts is None:
            return
        shape = (len(layouts), len(layouts.nodes), LAYOUT_WIDTH)
        step = CHUNK_BYTES // (4 * LAYOUT_WIDTH * max(shape[1], 1)) + 1
        as_floats = replace(layouts, options=layouts.options.astype("<f4"))
        with archive.open("node_config_feat.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for rows in np.split(np.arange(shape[0]), range(step, shape[0], step)):
                member.write(as_floats.take(rows).expand().tobytes())


def graph_from_arrays(arrays: Arrays, chunks: Iterator[NDArray[Any]] | None = None) -> Graph:
    """Check and convert well-shaped arrays. `chunks` stands in for `node_config_feat`."""
    node_feat, opcode, edges = _outline(arrays)
    runtime = _runtime(arrays)
    configs: LayoutConfigs | TileConfigs
    if "config_feat" in arrays:
        configs = TileConfigs(_finite(arrays, "config_feat"), np.ones(len(runtime), np.int64))
    else:
        sites = _ids(arrays, "node_config_ids", len(opcode))
        if len(np.unique(sites)) < len(sites):
            raise InputError("node_config_ids lists a node twice")
        configs = find_ties(sites, chunks or [arrays["node_config_feat"]])
    return Graph(node_feat, opcode, edges, configs, runtime, executions=_executions(arrays))


def _executions(arrays: Arrays) -> Floats | None:
    if (counts := arrays.get(EXECUTIONS)) is None:
        return None
    if not ((counts >= 0) & (counts < 2.0**64)).all():
        raise InputError(f"'{EXECUTIONS}' holds a count that is negative, NaN or too large")
    return counts.astype(np.float64)


def _outline(arrays: Arrays) -> tuple[Floats, Ints, Ints]:
    node_feat, opcode = _finite(arrays, "node_feat"), _ids(arrays, "node_opcode", 256)
    opcode[opcode >= len(opcodes.NAMES)] = 0  # an opcode newer than the dataset is "unknown"
    edges = _ids(arrays, "edge_index", len(opcode)).reshape(-1, 2)
    return node_feat, opcode, distinct_edges(edges, len(opcode))


def check_limits(sizes: Mapping[str, int]) -> None:
    for name, limit in LIMITS.items():
        if sizes.get(name, 0) > limit:
            raise InputError(f"it has {sizes[name]:,} {name}; the limit is {limit:,}")


def _members(archive: Archive, expected: Kind | None) -> dict[str, Member]:
    """The file's arrays, with shapes and limits checked from their headers alone."""
    if any(key.endswith(".npz") for key in archive.keys):
        raise InputError("this is an archive of .npz files that is not yet unpacked; unpack it")
    kind = _kind(archive.keys, expected)
    if "config_runtime" not in archive.keys:
        archive.require_whole_listing()
    members = {key: archive.member(key) for key in _wanted(kind, archive.keys)}
    _check_shapes(kind, {key: member.shape for key, member in members.items()})
    return members


def _is_bare(keys: Set[str]) -> bool:
    return keys >= set(_OUTLINE) and not any("config" in key for key in keys)


def _kind(keys: Set[str], expected: Kind | None) -> Kind:
    layout = {"node_config_feat", "node_config_ids"} & keys
    tile = {"config_feat", "config_runtime_normalizers"} & keys
    kind: Kind = "layout" if layout else "tile" if tile else expected or "layout"
    if expected not in (None, kind):
        raise InputError(f"this is a {kind} file in a {expected} folder; move it")
    return kind


def _wanted(kind: Kind, keys: Set[str]) -> list[str]:
    """Candidates that were not measured need no runtimes."""
    wanted = [key for key in _SHAPES[kind] if "runtime" not in key or "config_runtime" in keys]
    return [key for key in wanted if key != EXECUTIONS or key in keys]


def _check_shapes(kind: Kind, shapes: Mapping[str, tuple[int, ...]]) -> None:
    sizes: dict[str, int] = {}
    for key, shape in shapes.items():
        pattern = _SHAPES[kind][key]
        if key == "edge_index" and shape == (0,):
            continue
        wanted = tuple(
            sizes.setdefault(axis, size) if isinstance(axis, str) else axis
            for axis, size in zip(pattern, shape, strict=False)
        )
        if len(shape) != len(pattern) or shape != wanted:
            described = ", ".join(f"{sizes[a]} {a}" if a in sizes else str(a) for a in pattern)
            raise InputError(f"'{key}' has shape {shape}, but should have ({described})")
    check_limits(sizes)
    if not sizes["nodes"]:
        raise InputError("the graph has no nodes")
    if sizes.get("configurable nodes", 0) > sizes["nodes"]:
        raise InputError("node_config_ids lists more nodes than the graph has")


def _unmeasured(arrays: Mapping[str, Member | NDArray[Any]]) -> dict[str, NDArray[Any]]:
    configs = arrays["config_feat" if "config_feat" in arrays else "node_config_feat"]
    return {"config_runtime": np.zeros(configs.shape[0])}


def _by_config(member: Member) -> Iterator[NDArray[Any]]:
    if not member.fortran_order:
        yield from member.chunks()
        return
    # Fortran order scatters each config over the whole file, so this one form is held, as int8.
    whole = np.concatenate([layout_values(chunk) for chunk in member.chunks()]).T
    for start in range(0, len(whole), 64):
        yield np.ascontiguousarray(whole[start : start + 64])


def _finite(arrays: Arrays, key: str) -> Floats:
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(arrays[key], np.float32)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(f"'{key}' is NaN or infinite at row {row}, column {column}")
    return values


def _ids(arrays: Arrays, key: str, bound: int) -> Ints:
    values = arrays[key]
    valid = (values >= 0) & (values < bound)
    if values.dtype.kind == "f":
        valid &= values == np.floor(values)
    if not valid.all():
        raise InputError(f"'{key}' holds {values[~valid][0]}, out of the range 0 to {bound - 1}")
    return values.astype(np.int64)


def _runtime(arrays: Arrays) -> Floats:
    runtime = arrays["config_runtime"].astype(np.float64)
    if not (np.isfinite(runtime) & (runtime >= 0)).all():
        raise InputError("'config_runtime' is negative, NaN or infinite; did it overflow int32?")
    measured = runtime > 0
    runtime[~measured] = np.nan
    if "config_runtime_normalizers" in arrays:
        normaliser = arrays["config_runtime_normalizers"][measured]
        if not (np.isfinite(normaliser) & (normaliser > 0)).all():
            raise InputError("'config_runtime_normalizers' must be positive and finite")
        runtime[measured] /= normaliser
    return runtime
