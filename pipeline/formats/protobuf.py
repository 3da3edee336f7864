"""Protobufs: telling the four kinds and text apart, and turning runs into published arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from pipeline.formats.hlo import Module, summarised
from pipeline.formats.hlo_schema import dynamic_dimension, message_class
from pipeline.formats.npz import EXECUTIONS, Arrays, check_limits, graph_from_arrays
from pipeline.formats.npz_archive import describe_impostor
from pipeline.formats.programs.calls import inlined
from pipeline.formats.programs.loops import executions
from pipeline.formats.programs.parsing import serialized_modules
from pipeline.formats.programs.sharding import for_one_device
from pipeline.formats.unpacking import read_unpacked, unpacked_stem
from pipeline.graph import columns
from pipeline.graph.configs import LAYOUT_WIDTH, SLOTS, TILE_WIDTH
from pipeline.graph.graph import ExactDimensions, Graph
from pipeline.graph.ties import layout_values
from pipeline.support.errors import InputError, lacks_memory
from pipeline.support.progress import log

MAX_BYTES = 2**31 - 1  # protobuf's own limit
IN_A_DUMP = re.compile(r"\.before_optimizations\b.*")  # ends the name of a program that XLA dumped


@dataclass(frozen=True)
class Converted:
    name: str
    arrays: Arrays  # the published schema, but for `node_config_feat`, which is int8
    graph: Graph


def read_protobuf(path: Path, *, as_written: bool = False) -> list[Converted]:
    """Every module in the file. Several are named after the file and a kernel, or a number.

    A program is partitioned and inlined, unless it is wanted `as_written`.
    """
    with _naming(path):
        modules, stem = _modules(path), IN_A_DUMP.sub("", unpacked_stem(path))
        converted: dict[str, Converted] = {}
        for number, tuning in enumerate(modules):
            name = stem if len(modules) == 1 else f"{stem}_{tuning.fingerprint or number:x}"
            name = f"{name}-{number}" if name in converted else name
            converted[name] = _converted(name, tuning, as_written=as_written)
        return list(converted.values())


def read_lowered(lowered: Any) -> Graph:
    """What `jax.jit(f).lower(...)` returns."""
    module = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    return _converted("", _parsed(module)[0]).graph


def _converted(name: str, tuning: Any, *, as_written: bool = False) -> Converted:
    has_runs = _is_of_the_dataset(tuning)
    proto, counts = (tuning.module, {}) if as_written or has_runs else _as_it_runs(tuning.module)
    module = Module(proto)
    is_tile = has_runs and any(run.HasField("op_config") for run in tuning.runs)
    with np.errstate(over="ignore"):  # graph_from_arrays refuses what overflows
        runs = _tile_runs(tuning) if is_tile else _layout_runs(tuning, module)
        arrays = {**module.arrays(), **runs, **counts}
    graph = replace(graph_from_arrays(arrays), exact=module.exact_dimensions())
    return Converted(name, arrays, graph)


def _is_of_the_dataset(tuning: Any) -> bool:
    """Its runs name nodes by their rows, so such a module stays as it is.

    A compiled HloProto parses as tuning data too, with its buffer assignment as one untimed run.
    """
    is_timed = len(tuning.runs) > 1 or any(run.profile.compute_time_ns for run in tuning.runs)
    return bool(is_timed or tuning.config_index_to_node or tuning.fingerprint)


def _as_it_runs(proto: Any) -> tuple[Any, Arrays]:
    """The module, and how often its nodes run."""
    Module(proto)  # which names any ID that is missing
    for node in (node for each in proto.computations for node in each.instructions):
        if min(node.shape.dimensions, default=0) < 0:
            raise dynamic_dimension(f"the instruction {node.name}")
    try:
        proto = inlined(for_one_device(proto))
        counts = executions(proto)
    except (LookupError, ValueError, TypeError, RecursionError, DecodeError) as error:
        raise InputError(f"its calls or loops are malformed ({error!r})") from None
    return proto, {EXECUTIONS: counts} if (counts != 1).any() else {}


def with_exact_dimensions(graph: Graph, path: Path) -> Graph:
    """`graph` with what its protobuf adds. The protobuf is optional, so a bad one only warns."""
    try:
        return replace(graph, exact=_exact_dimensions(graph, path))
    except InputError as error:
        log.warning("%s. Dimensions are inferred from shapes instead.", error)
        return graph


def _exact_dimensions(graph: Graph, path: Path) -> ExactDimensions:
    with _naming(path):
        module = Module(_modules(path)[0].module)
        if not (
            np.array_equal(module.opcode(), graph.opcode)
            and np.array_equal(module.edges(), graph.edges)
            and np.array_equal(module.shapes(), graph.node_feat[:, columns.SHAPE])
        ):
            raise InputError("not the same graph as the .npz file of that name")
        return module.exact_dimensions()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _modules(path: Path) -> list[Any]:
    """The file as a list of ModuleTuningData."""
    content = read_unpacked(path, MAX_BYTES)
    if impostor := describe_impostor(content[:512]):
        raise InputError(impostor)
    if content.startswith(b"PK\x03\x04"):
        raise InputError("this is a zip or .npz file, and no protobuf; unpack it first")
    if found := _parsed(content):
        return found
    if programs := serialized_modules(content):
        return [_parsed(each)[0] for each in programs]
    if b"\0" not in content[:4096] and content[:4096].isascii():
        raise InputError(
            "this text is neither StableHLO nor HLO; docs/autotuning.md lists the forms"
        )
    raise InputError(
        "truncated, or neither MLIR bytecode nor a ModuleTuningData, TuningData, HloProto or "
        "HloModuleProto protobuf"
    )


def _parsed(content: bytes) -> list[Any]:
    """The wire format names no type, so the right one is that whose modules have instructions.

    An empty instruction takes two bytes in a file and 150 in memory, so an outline comes first.
    """
    for name in ("ModuleTuningData", "TuningData", "HloProto", "HloModuleProto"):
        try:
            if _within_limits(_modules_as(name, content, outline=True)):
                modules = _modules_as(name, content, outline=False)
                if all(c.instructions[0].opcode for m in modules for c in m.module.computations):
                    return modules
        except DecodeError as error:
            if lacks_memory(error):
                raise MemoryError from None
    return []


def _modules_as(name: str, content: bytes, *, outline: bool) -> Any:
    message = message_class(name, outline=outline).FromString(content)
    if name.endswith("TuningData"):
        return message.modules if name == "TuningData" else [message]
    module = message.hlo_module if name == "HloProto" else message
    return [message_class("ModuleTuningData", outline=outline)(module=module)]


def _within_limits(modules: Any) -> bool:
    """False if a module or a computation is empty. Too large a one raises InputError."""
    for tuning in modules:
        computations = tuning.module.computations
        if not computations or not all(each.instructions for each in computations):
            return False
        nodes = sum(len(each.instructions) for each in computations)
        check_limits({"nodes": nodes, "configs": len(tuning.runs)})
    return bool(modules)


def _layout_runs(tuning: Any, module: Module) -> Arrays:
    runs = [
        run
        for run in tuning.runs
        if run.HasField("module_config") and run.HasField("profile") and not run.error
    ]
    if not any(run.is_default for run in runs):  # as the official extractor has it
        runs = []
    sites = np.array(tuning.config_index_to_node, np.uint64).astype(np.int64)
    if any(len(run.module_config.layout_config.nodes) != len(sites) for run in runs):
        raise InputError(f"a run does not configure the module's {len(sites)} configurable nodes")
    layouts = np.empty((len(runs), len(sites), LAYOUT_WIDTH), np.int8)
    for layout, run in zip(layouts, runs, strict=True):
        slots = np.full((len(sites), SLOTS, columns.MAX_RANK), -1)
        for site, node in enumerate(run.module_config.layout_config.nodes):
            for slot, tensor in enumerate(node.tensors[:SLOTS]):
                slots[site, slot, : len(tensor.dims)] = tensor.dims[: columns.MAX_RANK]
        layout[:] = layout_values(slots).reshape(layout.shape)
    return {
        "node_config_ids": sites,
        "node_config_feat": layouts,
        "config_runtime": np.array([run.profile.compute_time_ns for run in runs], np.int64),
        "node_splits": module.splits(),
    }


def _tile_runs(tuning: Any) -> Arrays:
    runs = [run for run in tuning.runs if not run.error and run.profile.compute_time_ns > 1]
    default = next((run.profile.compute_time_ns for run in runs if run.is_default), None)
    if default is None or len(tuning.runs) < 2:
        runs = []
    rows = []
    for run in runs:
        sizes = run.op_config.tile_size_config
        for bounds in (sizes.kernel_bounds, sizes.output_bounds, sizes.input_bounds):
            rows.append(summarised(bounds, 6) if bounds else [0.0] * 8)
    return {
        "config_feat": np.array(rows, np.float32).reshape(-1, TILE_WIDTH),
        "config_runtime": np.array([run.profile.compute_time_ns for run in runs], np.int64),
        "config_runtime_normalizers": np.full(len(runs), default or 1, np.int64),
    }
