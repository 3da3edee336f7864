"""Starting the executor that a config names, and the runner on it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from pipeline.data.dataset import open_dataset
from pipeline.engine.local import Workers
from pipeline.engine.nodes import comparison
from pipeline.engine.runner import Runner, running
from pipeline.models.device import gpus_for
from pipeline.support.processes import Demand
from pipeline.support.progress import log
from pipeline.workflows.config import CommonConfig

Config = TypeVar("Config", bound=CommonConfig)


@contextmanager
def started(config: Config, unwanted: Collection[str] = ()) -> Iterator[tuple[Runner, Config]]:
    """Gives the runner, and the config with `device=auto` settled for a cluster's own GPUs."""
    if config.executor.name == "local":
        preload = [] if "train" in unwanted else ["torch"]
        workers = Workers(config.workers, gpus_for(config.device), preload)
        with running(config.cache, workers, unwanted) as runner:
            yield runner, config
        return
    from pipeline.engine.cluster import Cluster  # an extra

    data = [file.path for file in open_dataset(config.data.root).files]
    cluster = Cluster(config.executor.address, config.workers)
    with running(config.cache, cluster, unwanted) as runner:
        if config.device == "auto":
            config = replace(config, device="cuda" if cluster.gpus else "cpu")
        with comparison(data, config.cache) as differences:
            cluster.require_on_every_node(differences)
        counts = (cluster.side_by_side(each) for each in (Demand(), config.resources.demand))
        log.info("executor: Ray, with room for %d tasks or %d networks at a time", *counts)
        yield runner, config
