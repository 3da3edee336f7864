"""Which members a command trains: all or the one that `member=N` names, and what they need."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pipeline.data.prepared import sizes_of
from pipeline.graph.collections import COLLECTIONS
from pipeline.models.device import gpus_for
from pipeline.models.footprint import Load
from pipeline.models.overspending import warn_of_overspending
from pipeline.progress import log
from pipeline.training.member import Member
from pipeline.training.trial import Trial
from pipeline.workflows.config import RunConfig


def members_of(trials: Sequence[Trial], config: RunConfig) -> list[Member]:
    members = [member for trial in trials for member in trial.members]
    gpus = gpus_for(config.device)
    where = {0: "the CPU", 1: "a GPU"}.get(gpus, f"{gpus} GPUs")
    log.info("train: %d members (member=0 to %d), on %s", len(members), len(members) - 1, where)
    warn_of_overspending(_loads(trials, config), config.memory)
    if config.member is not None:
        if config.member >= len(members):
            log.info("train: there is no member %d, so there is nothing to do", config.member)
        return members[config.member :][:1]
    if config.rerank.enabled:
        for kind in sorted({trial.kind for trial in trials if not trial.folds}):
            log.warning(
                "rerank: fewer than three %s training graphs, so the network is used alone", kind
            )
    return members


def logs_of(config: RunConfig) -> Path | None:
    """Where TensorBoard's files go: into `out` at once, and not with the results at the end."""
    if not config.logger.tensorboard:
        return None
    folder = config.out / "tensorboard"
    log.info("train: follow it with `tensorboard --logdir %s`", folder)
    return folder / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")[:-3]


def _loads(
    trials: Sequence[Trial], config: RunConfig
) -> Iterator[tuple[str, dict[str, Any], Load]]:
    for trial in (trial for trial in trials if trial.kind == "layout"):
        measured = [graph for graph in trial.training if not graph.uniform]
        sizes = sizes_of([*measured, *trial.targets]).rows_by_key("id", named=True, unique=True)
        for graphs, scored in [(measured, False), (trial.targets, True)]:
            for file in (graph.file for graph in graphs):
                member, size = trial.serving(file.collection)[0], sizes[file.id]
                train = config.train.for_collection(COLLECTIONS.get(member.collection or ""))
                configs = size["distinct_configs"]
                trained = 0 if scored else min(configs, train.layout.configs)
                load = Load(size["kept_nodes"], trained, configs * scored, member.collection)
                yield file.id, member.model, load
