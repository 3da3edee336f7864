"""A program that is split over several devices, as the part that each of them runs.

Tile padding depends on one device's shapes. XLA's SPMD partitioner gives those. It cannot be called
alone, so a compilation for that many CPU devices runs just its passes, and dumps the result.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pipeline.formats.hlo_schema import message_class
from pipeline.formats.programs.parsing import jaxlib_reading
from pipeline.support.errors import InputError
from pipeline.support.processes import process_pool
from pipeline.support.progress import log

_MOST_DEVICES = 4096
_PASSES = "shardy-xla,sharding-propagation,spmd-partitioning"
_MESH = re.compile(rb"#sdy\.mesh<\[(.*?)\]")  # in an attribute, as in ["data"=8, "model"=2]


def for_one_device(module: Any) -> Any:
    """`module` itself, unless it is sharded and has not been partitioned yet."""
    serialized = module.SerializeToString()
    meshes = [prod(map(int, re.findall(rb'"=(\d+)', each))) for each in _MESH.findall(serialized)]
    devices = max([1, *meshes, *_tilings(module)])
    if devices == 1 or any(each.name.endswith("_spmd") for each in module.computations):
        return module
    with jaxlib_reading("a sharded program"), TemporaryDirectory() as folder:
        cause = f"the limit is {_MOST_DEVICES:,}"
        if devices <= _MOST_DEVICES:
            cause = _in_own_process(serialized, devices, bool(meshes), folder)
        for dumped in Path(folder).glob("*after_spmd-partitioning*.pb"):
            log.info("%s is sharded over %d devices; one's part is costed", module.name, devices)
            return message_class("HloProto").FromString(dumped.read_bytes()).hlo_module
    raise InputError(
        f"it is sharded over {devices:,} devices, and cannot be partitioned here ({cause}). Run it "
        "with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=spmd', and give the file that "
        "has after_spmd-partitioning in its name."
    )


def _tilings(module: Any) -> Iterator[int]:
    for computation in module.computations:
        for node in computation.instructions:
            for sharding in [node.sharding, *node.sharding.tuple_shardings]:
                yield prod(sharding.tile_assignment_dimensions)


def _in_own_process(*arguments: Any) -> str:
    """Returns what went wrong. Code generation may well, since the passes that it needs are off."""
    pool = process_pool(1, {"TF_CPP_MIN_LOG_LEVEL": "3"}, int)
    try:
        with suppress(RuntimeError):  # the pool's own, if XLA has aborted
            return str(pool.submit(_compile, *arguments).result())
        return "XLA's compiler crashed"
    finally:
        pool.shutdown(kill_workers=True)


def _compile(serialized: bytes, devices: int, uses_shardy: bool, folder: str) -> str:
    from jaxlib import _hlo, _jax, xla_client

    options = _jax.CompileOptions()
    options.num_partitions = devices
    options.device_assignment = _jax.DeviceAssignment.create(np.arange(devices)[None])
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = True, uses_shardy
    debug = build.debug_options
    debug.xla_enable_hlo_passes_only, debug.xla_backend_optimization_level = _PASSES, 0
    debug.xla_dump_to, debug.xla_dump_hlo_pass_re = folder, "spmd-partitioning"
    debug.xla_dump_hlo_as_proto = True
    client = xla_client.make_cpu_client(num_devices=devices)
    try:
        program = _jax.mlir.xla_computation_to_mlir_module(_hlo.XlaComputation(serialized))
        client.compile_and_load(program, _jax.DeviceList(tuple(client.devices())), options)
    except RuntimeError as error:
        return str(error).splitlines()[0][:200]
    return "XLA ran no partitioner"
