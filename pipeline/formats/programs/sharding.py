"""A program that is split over several devices, as the part that each of them runs.

Tile padding depends on one device's shapes. XLA's SPMD partitioner gives those. It cannot be called
alone, so a compilation for that many CPU devices runs just its passes, and dumps the result.
"""

import re
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pipeline.formats.hlo_schema import all_instructions, message_class
from pipeline.formats.programs.parsing import require_jaxlib
from pipeline.support.errors import InputError
from pipeline.support.processes import can_start_pools, process_pool
from pipeline.support.progress import log

_MAX_DEVICES = 4096
_PASSES = "shardy-xla,sharding-propagation,spmd-partitioning"
_MESH = re.compile(rb"#sdy\.mesh<\[(.*?)\]")  # in an attribute, as in ["data"=8, "model"=2]


def partition_for_one_device(module: Any) -> Any:
    """Return one device's part of a sharded module. Any other module is returned as it is."""
    serialized = module.SerializeToString()
    mesh_sizes = _mesh_sizes(serialized)
    devices = max([_largest_tiling(module), *mesh_sizes])
    is_partitioned = any(computation.name.endswith("_spmd") for computation in module.computations)
    if devices == 1 or is_partitioned:
        return module
    with require_jaxlib("sharded HLO"), TemporaryDirectory() as folder:
        if devices > _MAX_DEVICES:
            cause = f"the limit is {_MAX_DEVICES:,}"
        else:
            cause = _compile_in_subprocess(
                serialized, devices, uses_shardy=bool(mesh_sizes), folder=folder
            )
        for dumped in Path(folder).glob("*after_spmd-partitioning*.pb"):
            log.info("%s is sharded over %d devices; one's part is costed", module.name, devices)
            return message_class("HloProto").FromString(dumped.read_bytes()).hlo_module
    raise InputError(
        f"it is sharded over {devices:,} devices, and cannot be partitioned here ({cause}). Run it "
        "with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=spmd', and give the file that "
        "has after_spmd-partitioning in its name."
    )


def _mesh_sizes(serialized: bytes) -> list[int]:
    """Return the number of devices in each Shardy mesh of a module."""
    sizes = []
    for mesh in _MESH.findall(serialized):
        axis_sizes = re.findall(rb'"=(\d+)', mesh)
        sizes.append(prod(int(size) for size in axis_sizes))
    return sizes


def _largest_tiling(module: Any) -> int:
    """Return the most devices that any instruction's own sharding spreads over."""
    largest = 1
    for node in all_instructions(module):
        for sharding in [node.sharding, *node.sharding.tuple_shardings]:
            largest = max(largest, prod(sharding.tile_assignment_dimensions))
    return largest


def _compile_in_subprocess(serialized: bytes, devices: int, uses_shardy: bool, folder: str) -> str:
    """Call `_compile` in a process of its own, since XLA may abort."""
    if not can_start_pools():
        return _compile(serialized, devices, uses_shardy, folder)
    pool = process_pool(1, {"TF_CPP_MIN_LOG_LEVEL": "3"}, initializer=lambda: None)
    try:
        return str(pool.submit(_compile, serialized, devices, uses_shardy, folder).result())
    except RuntimeError:  # the pool's own, if XLA has aborted
        return "XLA's compiler crashed"
    finally:
        pool.shutdown(kill_workers=True)


def _compile(serialized: bytes, devices: int, uses_shardy: bool, folder: str) -> str:
    """Have XLA dump the partitioned module into `folder`. Return what to blame if it has not.

    Code generation may well fail after the dump, since the passes that it needs are off.
    """
    from jaxlib import _hlo, _jax, xla_client

    settings = _jax.CompileOptions()
    settings.num_partitions = devices
    settings.device_assignment = _jax.DeviceAssignment.create(np.arange(devices)[None])
    build = settings.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = uses_shardy
    debug = build.debug_options
    debug.xla_enable_hlo_passes_only = _PASSES
    debug.xla_backend_optimization_level = 0
    debug.xla_dump_to = folder
    debug.xla_dump_hlo_pass_re = "spmd-partitioning"
    debug.xla_dump_hlo_as_proto = True
    client = xla_client.make_cpu_client(num_devices=devices)
    try:
        program = _jax.mlir.xla_computation_to_mlir_module(_hlo.XlaComputation(serialized))
        client.compile_and_load(program, _jax.DeviceList(tuple(client.devices())), settings)
    except RuntimeError as error:
        return str(error).splitlines()[0][:200]
    return "XLA ran no partitioner"
