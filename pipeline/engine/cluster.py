"""`executor=ray`: tasks on a Ray cluster, which schedules them, assigns GPUs and retries.

Results travel through the shared cache and not through Ray. So a task that is tried again finds
its last checkpoint, and a node that dies takes no finished work with it.
"""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar
from unittest.mock import patch

import ray
from ray import exceptions
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.engine.executor import Call, start_worker, worker_environment
from pipeline.support import plugins
from pipeline.support.errors import LESS_MEMORY, InputError, bulleted
from pipeline.support.processes import Demand, make_waits_interruptible

T = TypeVar("T")

_RETRIES = 10  # per task, after its worker or its node has died


class Cluster:
    place = "on the cluster"

    def __init__(self, address: str | None, cpus: int | None) -> None:
        """`cpus` sizes a private Ray. A program that is on Ray already stays on its cluster."""
        self._is_ours = not ray.is_initialized()
        self._submitted: dict[Any, Call] = {}
        if self._is_ours and address:
            _join(address)
        elif self._is_ours:
            _start_private_ray(cpus)

    @property
    def gpus(self) -> int:
        return int(sum(node["Resources"].get("GPU", 0) for node in _nodes()))

    def side_by_side(self, demand: Demand) -> int:
        asked = {"CPU": demand.cpus, "GPU": demand.gpus, "memory": demand.memory}
        count = sum(
            int(min(node["Resources"].get(name, 0) / each for name, each in asked.items() if each))
            for node in _nodes()
        )
        if not count:  # Ray would wait for such a node for ever
            raise InputError(
                f"no node of the cluster has {demand.cpus} CPUs{', a GPU' * bool(demand.gpus)} and "
                f"{demand.memory / 1e9:.1f} GB for one task. Add one, or change train.threads, "
                "memory_mb or device."
            )
        return count

    def results(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        make_waits_interruptible()
        for demand in {call.demand for call in waiting}:
            self.side_by_side(demand)
        while waiting or self._submitted:
            while waiting:
                call = waiting.popleft()
                self._submitted[_remote(call.demand).remote(_allowed(), call.function)] = call
            (done,), _ = ray.wait(list(self._submitted))
            with _errors_as_raised():
                result = ray.get(done)
            yield self._submitted.pop(done), result

    def result(self, function: Callable[[], T], demand: Demand) -> T:
        ((_, result),) = self.results(deque([Call(function, demand)]))
        return result

    def require_on_every_node(self, differences: Callable[[], list[str]]) -> None:
        """`differences` says how the node that runs it differs from this machine."""
        asked = {
            f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})": _remote(Demand(0, 0, 0))
            .options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            .remote([], differences)
            for node in _nodes()
        }
        problems = []
        for name, answer in asked.items():
            try:
                problems += [f"{name}: {each}" for each in ray.get(answer)]
            except exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                problems.append(f"{name}: this version of tpurank does not run there: {cause}")
        if problems:
            heading = "Every node needs the same data, cache, code and plug-ins as this machine:"
            raise InputError(bulleted(heading, problems))

    def close(self, *, kill: bool) -> None:
        for running in self._submitted:
            ray.cancel(running, force=True)
        if self._is_ours:
            ray.shutdown()


def _start_private_ray(cpus: int | None) -> None:
    """It listens on loopback alone. Ray read that variable at its import, so it is set twice."""
    private = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with patch.dict(os.environ, private), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR)


def _join(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, exceptions.RayError) as error:
        raise InputError(f"executor.address={address}: Ray cannot join it: {error}") from None


def _nodes() -> list[dict[str, Any]]:
    """Those that run tasks. A head node often has no CPUs for them."""
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


@cache
def _remote(demand: Demand) -> Any:
    asked = {"num_cpus": demand.cpus, "num_gpus": demand.gpus, "memory": int(demand.memory)}
    environment = {"env_vars": worker_environment()}
    return ray.remote(**asked, max_retries=_RETRIES, runtime_env=environment)(_task)


def _allowed() -> list[plugins.Plugin]:
    return list(plugins.allowed().values())


def _task(allowed: Sequence[plugins.Plugin], function: Callable[[], T]) -> T:
    start_worker(allowed)
    return function()


@contextmanager
def _errors_as_raised() -> Iterator[None]:
    try:
        yield
    except exceptions.RayTaskError as error:
        raise error.cause from error  # which has the worker's traceback
    except exceptions.RayError as error:
        raise InputError(
            f"Ray gave up on a task, perhaps for lack of memory ({type(error).__name__}). "
            f"{LESS_MEMORY}"
        ) from None
