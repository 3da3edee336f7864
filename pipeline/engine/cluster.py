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
from pipeline.support.errors import LESS_MEMORY, InputError, format_bullets
from pipeline.support.processes import Demand, make_waits_interruptible

T = TypeVar("T")

_RETRIES = 10  # per task, after its worker or its node has died


class Cluster:
    place = "on the cluster"

    def __init__(self, address: str | None, cpus: int | None) -> None:
        """Join the cluster at `address`, or else start a private Ray with `cpus` CPUs.

        A program that is on Ray already stays on its cluster.
        """
        self._owns_connection = not ray.is_initialized()
        self._submitted: dict[Any, Call] = {}  # by the reference to its result
        if self._owns_connection:
            if address:
                _join_cluster(address)
            else:
                _start_private_ray(cpus)
        # An autoscaler removes idle nodes, and starts others like them when tasks wait.
        self._nodes_at_start = _nodes()

    @property
    def gpus(self) -> int:
        """Ray counts the GPUs of every maker, also those that torch cannot use."""
        return int(sum(node["Resources"].get("GPU", 0) for node in self._nodes_at_start))

    def side_by_side(self, demand: Demand) -> int:
        count = sum(_tasks_per_node(node, demand) for node in self._nodes_at_start)
        if not count:  # Ray would wait for such a node for ever
            gpu = ", a GPU" if demand.gpus else ""
            raise InputError(
                f"no node of the cluster has {demand.cpus} CPUs{gpu} and "
                f"{demand.memory / 1e9:.1f} GB for one task. Add one, or change train.threads, "
                "memory_mb or device."
            )
        return count

    def results(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        make_waits_interruptible()
        for demand in {call.demand for call in waiting}:
            self.side_by_side(demand)  # this raises if no node is large enough
        while waiting or self._submitted:
            while waiting:
                call = waiting.popleft()
                allowed_plugins = list(plugins.allowed_plugins().values())
                reference = _remote_function(call.demand).remote(allowed_plugins, call.function)
                self._submitted[reference] = call
            (finished,), _ = ray.wait(list(self._submitted))
            with _unwrap_ray_errors():
                result = ray.get(finished)
            yield self._submitted.pop(finished), result

    def require_on_every_node(self, differences: Callable[[], list[str]]) -> None:
        """Run `differences` on every node, and raise if it lists any from this machine."""
        answers = {}
        for node in _nodes():
            name = f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"
            answers[name] = _submit_to_node(node, differences)
        problems = []
        for name, answer in answers.items():
            try:
                problems += [f"{name}: {difference}" for difference in ray.get(answer)]
            except exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                problems.append(f"{name}: this version of tpurank does not run there: {cause}")
        if problems:
            heading = "Every node needs the same data, cache, code and plug-ins as this machine:"
            raise InputError(format_bullets(heading, problems))

    def close(self, *, kill: bool) -> None:
        for reference in self._submitted:
            ray.cancel(reference, force=True)
        if self._owns_connection:
            ray.shutdown()


def _start_private_ray(cpus: int | None) -> None:
    """Start a Ray that listens on loopback alone."""
    # Ray has read the first variable at its import, so its constant is patched too.
    private = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with patch.dict(os.environ, private), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR)


def _join_cluster(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, exceptions.RayError) as error:
        raise InputError(f"executor.address={address}: Ray cannot join it: {error}") from None


def _nodes() -> list[dict[str, Any]]:
    """Return the nodes that run tasks. A head node often has no CPUs for them."""
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _tasks_per_node(node: dict[str, Any], demand: Demand) -> int:
    """Return how many such tasks fit, which the node's scarcest resource decides."""
    needs = {"CPU": demand.cpus, "GPU": demand.gpus, "memory": demand.memory}
    return int(min(node["Resources"].get(name, 0) / need for name, need in needs.items() if need))


def _submit_to_node(node: dict[str, Any], function: Callable[[], Any]) -> Any:
    on_this_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    remote_function = _remote_function(Demand(cpus=0, gpus=0, memory=0))
    return remote_function.options(scheduling_strategy=on_this_node).remote([], function)


@cache
def _remote_function(demand: Demand) -> Any:
    make_remote = ray.remote(
        num_cpus=demand.cpus,
        num_gpus=demand.gpus,
        memory=int(demand.memory),
        max_retries=_RETRIES,
        max_calls=0,  # or every task on a GPU gets a new worker, which imports torch again
        runtime_env={"env_vars": worker_environment()},
    )
    return make_remote(_run_in_worker)


def _run_in_worker(allowed_plugins: Sequence[plugins.Plugin], function: Callable[[], T]) -> T:
    start_worker(allowed_plugins)
    return function()


@contextmanager
def _unwrap_ray_errors() -> Iterator[None]:
    """Raise a task's own exception in place of Ray's wrapper, and explain Ray's failures."""
    try:
        yield
    except exceptions.RayTaskError as error:
        raise error.cause from error  # which has the worker's traceback
    except exceptions.RayError as error:
        raise InputError(
            f"Ray gave up on a task, perhaps for lack of memory ({type(error).__name__}). "
            f"{LESS_MEMORY}"
        ) from None
