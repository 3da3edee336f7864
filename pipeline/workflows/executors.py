"""Starting the executor that a config names, and the runner on it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pipeline.data.dataset import open_dataset
from pipeline.engine.executor import Call, Executor
from pipeline.engine.local import Workers
from pipeline.engine.nodes import open_node_comparison
from pipeline.engine.runner import Runner, open_runner
from pipeline.models.device import gpus_for
from pipeline.support.processes import Demand
from pipeline.support.progress import log
from pipeline.workflows.config import CommonConfig

Config = TypeVar("Config", bound=CommonConfig)


@contextmanager
def start_runner(config: Config) -> Iterator[tuple[Runner, Config]]:
    """Give the runner, and the config with `device=auto` settled for a cluster's own GPUs."""
    if config.executor.name == "local":
        preload = ["torch"] if config.reaches("train") else []
        workers = Workers(config.workers, gpus_for(config.device), preload)
        with open_runner(config.cache, workers) as runner:
            yield runner, config
        return
    from pipeline.engine.cluster import Cluster  # an extra

    data = [file.path for file in open_dataset(config.data.root).files]
    cluster = Cluster(config.executor.address, config.workers)
    with open_runner(config.cache, cluster) as runner:
        with open_node_comparison(data, config.cache) as differences:
            cluster.require_on_every_node(differences)
        if config.device == "auto":
            config = replace(config, device="cuda" if _has_cuda(cluster) else "cpu")
        tasks = cluster.side_by_side(Demand())
        networks = cluster.side_by_side(config.resources.demand)
        log.info("executor: Ray, with room for %d tasks or %d networks at a time", tasks, networks)
        yield runner, config


def _has_cuda(cluster: Executor) -> bool:
    """Ask torch on a node with a GPU, which may be Apple's, or have torch's build for CPUs."""
    if not cluster.gpus:
        return False
    call = Call(partial(gpus_for, "auto"), Demand(gpus=0.01, memory=0))
    ((_, usable),) = cluster.results(deque([call]))
    return bool(usable)
