"""Reading an .npz file of the published schema into a Graph, checking every value; and writing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.formats.fast_zip import zipfile
from pipeline.formats.npz_archive import CHUNK_BYTES, Archive, StoredArray, open_archive
from pipeline.formats.npz_schema import (
    COMMON_SHAPES,
    EXECUTIONS,
    STRUCTURE_KEYS,
    Arrays,
    check_shapes,
    detect_kind,
    is_bare_program,
    required_keys,
)
from pipeline.graph import opcodes
from pipeline.graph.configs import LAYOUT_WIDTH, Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph, Kind, distinct_edges
from pipeline.graph.ties import find_ties, layout_values
from pipeline.support.arrays import Floats, Ints, parse_numbers
from pipeline.support.errors import InputError
from pipeline.support.files import replace_atomically

_DEFLATE_LEVEL = 4  # lower levels are hardly faster on layouts, and make far larger files
_NO_CONFIGS = {
    "node_config_ids": np.zeros(0),
    "node_config_feat": np.zeros((0, 0, LAYOUT_WIDTH)),
}


def read_npz(path: Path, expected: Kind | None = None) -> Graph:
    """Read a layout or a tile file. Unless a kind is `expected`, it may be a bare program."""
    with open_archive(path) as archive:
        if not expected and is_bare_program(archive.keys):
            return _read_bare_program(archive)
        stored = _open_arrays(archive, expected)
        arrays = _zero_runtimes(stored)  # unless the file has its own
        layouts = stored.pop("node_config_feat", None)  # too large to be read at once
        arrays |= {key: array.read() for key, array in stored.items()}
        layout_chunks = _read_layout_chunks(layouts) if layouts else None
        return graph_from_arrays(arrays, layout_chunks)


def read_mapping(given: Mapping[str, Any]) -> Graph:
    """Make a graph of arrays in memory, which have the keys of a file and are checked like one."""
    if is_bare_program(set(given)):
        given = {**given, **_NO_CONFIGS}
    keys = set(given)
    kind = detect_kind(keys, None)
    arrays = {}
    for key in required_keys(kind, keys):
        if key not in keys:
            raise InputError(f"the array '{key}' is missing; docs/data.md lists the keys")
        arrays[key] = parse_numbers(given[key], f"'{key}'")
    check_shapes(kind, {key: values.shape for key, values in arrays.items()})
    layout_chunks = None
    if kind == "tile":  # the graph keeps this array, and the caller may reuse it
        arrays["config_feat"] = arrays["config_feat"].copy()
    else:
        layout_chunks = _split_into_chunks(arrays["node_config_feat"])
    return graph_from_arrays(_zero_runtimes(arrays) | arrays, layout_chunks)


def read_with_configs(path: Path, configs: Configs, runtime: Floats) -> Graph:
    """Read the file's graph with other configs, which is far quicker than reading its own."""
    with open_archive(path) as archive:
        stored = _open_arrays(archive, None)
        arrays = {key: stored[key].read() for key in [*STRUCTURE_KEYS, EXECUTIONS] if key in stored}
        node_feat, opcode, edges = _parse_structure(arrays)
        executions = _parse_executions(arrays)
        return Graph(node_feat, opcode, edges, configs, runtime, executions=executions)


def read_runtime(path: Path, expected: Kind, *, normalised: bool = True) -> Floats:
    """Read the file's labels alone, which is far quicker than reading its configs."""
    with open_archive(path) as archive:
        stored = _open_arrays(archive, expected)
        labels = _zero_runtimes(stored)
        labels |= {key: array.read() for key, array in stored.items() if "runtime" in key}
        if not normalised:
            labels.pop("config_runtime_normalizers", None)
        return _parse_runtime(labels)


def count_configs(path: Path, kind: Kind) -> int:
    """Read the file's number of configs from its headers."""
    with open_archive(path) as archive:
        stored = _open_arrays(archive, kind)
        return stored["config_feat" if kind == "tile" else "node_config_feat"].shape[0]


def write_graph(path: Path, graph: Graph) -> None:
    """Write a graph in the published schema, where a runtime of 0 means unmeasured."""
    arrays = {
        "node_feat": graph.node_feat,
        "node_opcode": graph.opcode.astype(np.uint8),
        "edge_index": graph.edges,
        "config_runtime": np.nan_to_num(graph.runtime),
    }
    if graph.executions is not None:
        arrays[EXECUTIONS] = graph.executions
    configs = graph.configs
    if isinstance(configs, LayoutConfigs):
        arrays["node_config_ids"] = configs.nodes
        arrays["node_splits"] = np.array([[0, len(graph.opcode)]])
        write_npz(path, arrays, layouts=configs)
    else:
        arrays["config_feat"] = configs.bounds
        arrays["config_runtime_normalizers"] = np.ones(len(configs))
        write_npz(path, arrays)


def write_npz(path: Path, arrays: Arrays, layouts: LayoutConfigs | None = None) -> None:
    """Write the arrays, and `layouts` as `node_config_feat`."""
    with (
        replace_atomically(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=_DEFLATE_LEVEL) as archive,
    ):
        for key, values in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
        if layouts is not None:
            _write_layouts(archive, layouts)


def graph_from_arrays(arrays: Arrays, chunks: Iterator[NDArray[Any]] | None = None) -> Graph:
    """Check and convert well-shaped arrays. `chunks` stands in for `node_config_feat`."""
    node_feat, opcode, edges = _parse_structure(arrays)
    runtime = _parse_runtime(arrays)
    configs: LayoutConfigs | TileConfigs
    if "config_feat" in arrays:
        configs = TileConfigs(_parse_floats(arrays, "config_feat"), np.ones(len(runtime), np.int64))
    else:
        sites = _parse_ids(arrays, "node_config_ids", bound=len(opcode))
        if len(np.unique(sites)) < len(sites):
            raise InputError("node_config_ids lists a node twice")
        configs = find_ties(sites, chunks or [arrays["node_config_feat"]])
    return Graph(node_feat, opcode, edges, configs, runtime, executions=_parse_executions(arrays))


def _write_layouts(archive: zipfile.ZipFile, layouts: LayoutConfigs) -> None:
    """Write `node_config_feat` a few configs at a time, since all of it can take gigabytes."""
    config_count = len(layouts)
    site_count = len(layouts.nodes)
    bytes_per_config = 4 * LAYOUT_WIDTH * max(site_count, 1)
    configs_per_chunk = CHUNK_BYTES // bytes_per_config + 1
    chunk_starts = range(configs_per_chunk, config_count, configs_per_chunk)
    as_floats = replace(layouts, options=layouts.options.astype("<f4"))
    shape = (config_count, site_count, LAYOUT_WIDTH)
    with archive.open("node_config_feat.npy", "w", force_zip64=True) as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        for rows in np.split(np.arange(config_count), chunk_starts):
            member.write(as_floats.take(rows).expand().tobytes())


def _read_bare_program(archive: Archive) -> Graph:
    archive.require_whole_listing()
    stored = {key: archive.open_array(key) for key in COMMON_SHAPES if key in archive.keys}
    check_shapes("layout", {key: array.shape for key, array in stored.items()})
    return read_mapping({key: array.read() for key, array in stored.items()})


def _open_arrays(archive: Archive, expected: Kind | None) -> dict[str, StoredArray]:
    """Open the file's arrays, and check their shapes and limits from their headers alone."""
    if any(key.endswith(".npz") for key in archive.keys):
        raise InputError("this is an archive of .npz files that is not yet unpacked; unpack it")
    kind = detect_kind(archive.keys, expected)
    if "config_runtime" not in archive.keys:
        archive.require_whole_listing()
    stored = {key: archive.open_array(key) for key in required_keys(kind, archive.keys)}
    check_shapes(kind, {key: array.shape for key, array in stored.items()})
    return stored


def _zero_runtimes(arrays: Mapping[str, StoredArray | NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return the `config_runtime` of a file in which no config was measured."""
    configs = arrays["config_feat" if "config_feat" in arrays else "node_config_feat"]
    return {"config_runtime": np.zeros(configs.shape[0])}


def _read_layout_chunks(layouts: StoredArray) -> Iterator[NDArray[Any]]:
    """Yield `node_config_feat` a few configs at a time."""
    if not layouts.fortran_order:
        yield from layouts.read_chunks()
        return
    # Fortran order scatters each config over the whole file, so this one form is held, as int8.
    whole = np.concatenate([layout_values(chunk) for chunk in layouts.read_chunks()]).T
    for start in range(0, len(whole), 64):
        yield np.ascontiguousarray(whole[start : start + 64])


def _split_into_chunks(layouts: NDArray[Any]) -> Iterator[NDArray[Any]]:
    configs_per_chunk = CHUNK_BYTES // max(layouts[:1].nbytes, 1) + 1
    for start in range(0, len(layouts), configs_per_chunk):
        yield layouts[start : start + configs_per_chunk]


def _parse_structure(arrays: Arrays) -> tuple[Floats, Ints, Ints]:
    """Return the node features, the opcodes and the distinct edges."""
    node_feat = _parse_floats(arrays, "node_feat")
    opcode = _parse_ids(arrays, "node_opcode", bound=256)
    opcode[opcode >= len(opcodes.NAMES)] = 0  # an opcode newer than the dataset is "unknown"
    edges = _parse_ids(arrays, "edge_index", bound=len(opcode)).reshape(-1, 2)
    return node_feat, opcode, distinct_edges(edges, len(opcode))


def _parse_executions(arrays: Arrays) -> Floats | None:
    counts = arrays.get(EXECUTIONS)
    if counts is None:
        return None
    if not ((counts >= 0) & (counts < 2.0**64)).all():
        raise InputError(f"'{EXECUTIONS}' holds a count that is negative, NaN or too large")
    return counts.astype(np.float64)


def _parse_floats(arrays: Arrays, key: str) -> Floats:
    """Return a table as float32, in which each value must be finite."""
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(arrays[key], np.float32)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(f"'{key}' is NaN or infinite at row {row}, column {column}")
    return values


def _parse_ids(arrays: Arrays, key: str, bound: int) -> Ints:
    """Return an array as int64. Each value must be a whole number from 0 to `bound` - 1."""
    values = arrays[key]
    valid = (values >= 0) & (values < bound)
    if values.dtype.kind == "f":
        valid &= values == np.floor(values)
    if not valid.all():
        raise InputError(f"'{key}' holds {values[~valid][0]}, out of the range 0 to {bound - 1}")
    return values.astype(np.int64)


def _parse_runtime(arrays: Arrays) -> Floats:
    """Return the runtimes, divided by their normalisers if any, with NaN for the unmeasured."""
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
