"""Reading graphs from four kinds of protobuf, and from the programs that jaxlib can parse."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from pipeline.formats.hlo import Module
from pipeline.formats.hlo_schema import all_instructions, dynamic_dimension_error, message_class
from pipeline.formats.npz import graph_from_arrays
from pipeline.formats.npz_archive import describe_impostor
from pipeline.formats.npz_schema import EXECUTIONS, Arrays
from pipeline.formats.programs.calls import inline_calls
from pipeline.formats.programs.loops import count_executions
from pipeline.formats.programs.parsing import parse_programs
from pipeline.formats.programs.sharding import partition_for_one_device
from pipeline.formats.protobuf_limits import MODULE_PATHS, holds_modules
from pipeline.formats.tuning_runs import convert_layout_runs, convert_tile_runs
from pipeline.formats.unpacking import read_unpacked, unpacked_stem
from pipeline.graph import columns
from pipeline.graph.graph import ExactDimensions, Graph
from pipeline.support.errors import InputError, lacks_memory
from pipeline.support.progress import log

MAX_BYTES = 2**31 - 1  # protobuf's own limit
IN_A_DUMP = re.compile(r"\.before_optimizations\b.*")  # ends the name of a program that XLA dumped


@dataclass(frozen=True)
class ConvertedModule:
    name: str
    arrays: Arrays  # the published schema, but for `node_config_feat`, which is int8
    graph: Graph


def read_protobuf(path: Path, *, as_written: bool = False) -> list[ConvertedModule]:
    """Read every module in the file. Several are named after the file and a kernel, or a number.

    A program is partitioned and inlined, unless it is wanted `as_written`.
    """
    with _name_file_in_errors(path):
        tunings = _read_tuning_data(path)
        stem = IN_A_DUMP.sub("", unpacked_stem(path))
        by_name: dict[str, ConvertedModule] = {}
        for number, tuning in enumerate(tunings):
            name = stem if len(tunings) == 1 else f"{stem}_{tuning.fingerprint or number:x}"
            if name in by_name:
                name += f"-{number}"
            by_name[name] = _convert_module(name, tuning, as_written=as_written)
        return list(by_name.values())


def read_lowered(lowered: Any) -> Graph:
    """Make a graph of what `jax.jit(f).lower(...)` returns."""
    serialized = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    tuning = _parse_protobuf(serialized)[0]
    return _convert_module("", tuning).graph


def with_exact_dimensions(graph: Graph, path: Path) -> Graph:
    """Add to `graph` what only its protobuf has. That file is optional, so a bad one only warns."""
    try:
        return replace(graph, exact=_read_exact_dimensions(graph, path))
    except InputError as error:
        log.warning("%s. Dimensions are inferred from shapes instead.", error)
        return graph


def _convert_module(name: str, tuning: Any, *, as_written: bool = False) -> ConvertedModule:
    """Convert one ModuleTuningData to the published arrays and to a graph."""
    is_from_dataset = _is_from_dataset(tuning)
    execution_arrays: Arrays = {}
    if as_written or is_from_dataset:  # the dataset's runs name nodes by rows, so none may move
        proto = tuning.module
    else:
        proto, execution_arrays = _prepare_program(tuning.module)
    module = Module(proto)
    is_tile = is_from_dataset and any(run.HasField("op_config") for run in tuning.runs)
    with np.errstate(over="ignore"):  # graph_from_arrays refuses what overflows
        run_arrays = convert_tile_runs(tuning) if is_tile else convert_layout_runs(tuning, module)
        arrays = {**module.arrays(), **run_arrays, **execution_arrays}
    graph = replace(graph_from_arrays(arrays), exact=module.exact_dimensions())
    return ConvertedModule(name, arrays, graph)


def _is_from_dataset(tuning: Any) -> bool:
    """Tell real tuning data from a user's program.

    A compiled HloProto parses as tuning data too, with its buffer assignment as one untimed run.
    """
    is_timed = len(tuning.runs) > 1 or any(run.profile.compute_time_ns for run in tuning.runs)
    return bool(is_timed or tuning.config_index_to_node or tuning.fingerprint)


def _prepare_program(proto: Any) -> tuple[Any, Arrays]:
    """Partition and inline a user's program.

    Return the new module, and an array of how often its nodes run unless they all run once.
    """
    Module(proto)  # this raises with the name of any ID that is missing
    for node in all_instructions(proto):
        if min(node.shape.dimensions, default=0) < 0:
            raise dynamic_dimension_error(f"the instruction {node.name}")
    try:
        prepared = inline_calls(partition_for_one_device(proto))
        counts = count_executions(prepared)
    except (LookupError, ValueError, TypeError, RecursionError, DecodeError) as error:
        raise InputError(f"its calls or loops are malformed ({error!r})") from None
    if (counts == 1).all():
        return prepared, {}
    return prepared, {EXECUTIONS: counts}


def _read_exact_dimensions(graph: Graph, path: Path) -> ExactDimensions:
    with _name_file_in_errors(path):
        module = Module(_read_tuning_data(path)[0].module)
        is_same_graph = (
            np.array_equal(module.opcode(), graph.opcode)
            and np.array_equal(module.edges(), graph.edges)
            and np.array_equal(module.shapes(), graph.node_feat[:, columns.SHAPE])
        )
        if not is_same_graph:
            raise InputError("not the same graph as the .npz file of that name")
        return module.exact_dimensions()


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _read_tuning_data(path: Path) -> list[Any]:
    """Read a file of any supported form as a list of ModuleTuningData."""
    content = read_unpacked(path, MAX_BYTES)
    if impostor := describe_impostor(content[:512]):
        raise InputError(impostor)
    if content.startswith(b"PK\x03\x04"):
        raise InputError("this is a zip or .npz file, and no protobuf; unpack it first")
    if tunings := _parse_protobuf(content):
        return tunings
    if programs := parse_programs(content):
        return [_parse_protobuf(program)[0] for program in programs]
    head = content[:4096]
    if b"\0" not in head and head.isascii():
        raise InputError(
            "this text is neither StableHLO nor HLO; docs/autotuning.md lists the forms"
        )
    raise InputError(
        "truncated, or neither MLIR bytecode nor a ModuleTuningData, TuningData, HloProto or "
        "HloModuleProto protobuf"
    )


def _parse_protobuf(content: bytes) -> list[Any]:
    """Return a ModuleTuningData for each module, or none if this is no protobuf that we know.

    The wire format names no type, so the right one is that whose modules have instructions.
    """
    for message_type in MODULE_PATHS:
        try:
            if not holds_modules(message_type, content):
                continue
            tunings = _parse_as(message_type, content)
            if all(_has_opcodes(tuning.module) for tuning in tunings):
                return tunings
        except DecodeError as error:
            if lacks_memory(error):
                raise MemoryError from None
    return []


def _parse_as(message_type: str, content: bytes) -> Any:
    """Parse as one of the four types, and return a sequence of ModuleTuningData."""
    message = message_class(message_type).FromString(content)
    if message_type == "TuningData":
        return message.modules
    if message_type == "ModuleTuningData":
        return [message]
    module = message.hlo_module if message_type == "HloProto" else message
    return [message_class("ModuleTuningData")(module=module)]


def _has_opcodes(module: Any) -> bool:
    return all(
        computation.instructions and computation.instructions[0].opcode
        for computation in module.computations
    )
