"""The networks are trained, one per task."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import polars as pl

from pipeline.engine.cache import checkpoint_beside
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.features.featurizer import feature_modules
from pipeline.formats.parquet import scan_table, write_table
from pipeline.models import registry
from pipeline.models.device import Resources
from pipeline.models.serialization import from_bytes, to_bytes
from pipeline.support.entry import Entry
from pipeline.support.processes import cpu_seconds
from pipeline.training.batches import TrainingGraph, load_supervised
from pipeline.training.fitting import build_network, fit_network
from pipeline.training.losses import loss_modules
from pipeline.training.member import CURVE, WEIGHTS, Member, TrainedNetwork
from pipeline.training.monitoring import History, may_train_more_fully, tensorboard_logger
from pipeline.training.settings import TrainSettings

_IMPORTED_LATE = ("torch._dynamo", "scipy.stats")  # or the first member is timed with them


def train_networks(
    runner: Runner,
    members: Sequence[Member],
    resources: Resources,
    *,
    time_limit: float | None,
    deadlines: Mapping[Member, float],
    expected_seconds: Mapping[Member, float],
    logs: Path | None,
) -> dict[Member, TrainedNetwork]:
    """Train each member, until its deadline if it has one. `logs` is TensorBoard's folder."""
    tasks = training_tasks(members, resources, time_limit, deadlines, expected_seconds, logs)
    return runner.run_by_key(tasks)


def training_tasks(
    members: Sequence[Member],
    resources: Resources,
    time_limit: float | None = None,
    deadlines: Mapping[Member, float] | None = None,
    expected_seconds: Mapping[Member, float] | None = None,
    logs: Path | None = None,
) -> dict[Member, Task[TrainedNetwork]]:
    """A task's key holds only what decides the weights, so a network is reused in any ensemble.

    The memory budget and the time limit are not in the key, so that an interrupted run can resume
    with less of either. But a network that a smaller one has cut short is trained again.
    """
    seconds = time_limit or math.inf

    @cache
    def make_task(member: Member) -> Task[TrainedNetwork]:
        settings = member.settings
        claimed = member.adapt_resources(resources)
        features = feature_modules(member.graphs[0].features, member.kind)
        modules = (registry.module_name(member.model), *features)
        deadline = (deadlines or {}).get(member, math.inf)
        number = members.index(member) if member in members else "base"
        log_folder = logs / f"{number} {member.name}".replace(":", "-") if logs else None
        return Task(
            "train",
            inputs={
                "graphs": [graph.key for graph in member.graphs],
                "visits": member.visits,
                "validation": [graph.key for graph in member.validation],
                "validation_settings": settings.validation if member.validation else None,
                "model": registry.settings_read_by(member.kind, member.model),
                "collection": member.collection,
                "start": member.start,
                "seed": member.seed,
                "steps": member.steps,
                "recipe": [settings.recipe(member.kind), settings.accumulate],
                "arithmetic": [settings.precision, claimed.threads, claimed.device_type],
            },
            build=partial(_train_member, member, claimed, seconds, deadline, log_folder),
            read=partial(_read_network, member, modules, log_folder),
            needs=[make_task(member.base)] if member.base else [],
            modules=[*modules, *loss_modules(settings.recipe(member.kind)), *_IMPORTED_LATE],
            suffices=partial(_had_enough, settings, resources.memory, seconds),
            demand=claimed.demand,
            seconds=(expected_seconds or {}).get(member, 0),
        )

    return {member: make_task(member) for member in members}


def _train_member(
    member: Member,
    resources: Resources,
    time_limit: float,
    deadline: float,
    log_folder: Path | None,
    folder: Path,
    base: TrainedNetwork | None = None,
) -> None:
    began = cpu_seconds()
    device = resources.claim()
    graphs = []
    for graph, visits in zip(member.graphs, member.visits, strict=True):
        stored_moments = None if graph.uniform else graph.read_moments
        graphs.append(TrainingGraph(partial(load_supervised, graph), stored_moments, visits))

    start = base.read_bytes() if base else member.start
    if start:
        storable = from_bytes(start, device)
    else:
        storable = build_network(member.model, graphs, member.seed, device, member.collection)
    with tensorboard_logger(log_folder) as log_step:
        history = fit_network(
            storable.network,
            graphs,
            member.settings,
            resources,
            name=member.name,
            steps=member.steps,
            seed=member.seed,
            validation_graphs=[graph.load_example for graph in member.validation],
            checkpoint=checkpoint_beside(folder),
            deadline=deadline,
            after_step=log_step,
        )

    (folder / WEIGHTS).write_bytes(to_bytes(storable))
    steps = range(1, len(history.losses) + 1)
    scores = pl.Series([history.scores.get(step) for step in steps], dtype=pl.Float64)
    curve = pl.DataFrame({"step": steps, "loss": history.losses, "valid_score": scores})
    curve = curve.with_columns(
        cpu_seconds=cpu_seconds() - began,
        out_of_time=history.out_of_time,
        cut_by_memory=history.cut_by_memory,
        cut_with_checkpointing=history.cut_with_checkpointing,
        cut_by_time=time_limit if history.out_of_time else math.inf,
    )
    write_table(folder / CURVE, curve)


def _had_enough(settings: TrainSettings, memory: float, time_limit: float, entry: Entry) -> bool:
    """Return whether a cached network was trained at least as fully as this run could train it."""
    cut = scan_table(entry / CURVE).head(1).collect().row(0, named=True)
    lacked_room = may_train_more_fully(
        cut["cut_by_memory"],
        memory,
        cut_with_checkpointing=cut["cut_with_checkpointing"],
        checkpointing=settings.checkpointing,
    )
    return not lacked_room and cut["cut_by_time"] >= time_limit


def _read_network(
    member: Member, modules: Sequence[str], log_folder: Path | None, entry: Entry
) -> TrainedNetwork:
    network = TrainedNetwork(entry, modules)
    if log_folder and not log_folder.exists():  # it was reused, so TensorBoard has not seen it
        curve = network.read_curve()
        scores = dict(curve.select("step", "valid_score").drop_nulls().iter_rows())
        with tensorboard_logger(log_folder) as log_step:
            log_step(History(curve["loss"].to_list(), scores))
    return network
