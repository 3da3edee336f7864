"""Stage 4: training the networks, one per task."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import polars as pl

from pipeline.engine.cache import checkpoint_beside
from pipeline.engine.task import Task
from pipeline.features.featurizer import feature_modules
from pipeline.formats.parquet import scan_table, write_table
from pipeline.models import registry
from pipeline.models.device import Resources
from pipeline.models.serialization import StorableNetwork, from_bytes, to_bytes
from pipeline.support.entry import Entry
from pipeline.support.processes import cpu_seconds
from pipeline.training.batches import TrainingGraph, supervised
from pipeline.training.fitting import NewNetwork, Schedule, fit_network
from pipeline.training.member import CURVE, WEIGHTS, Member, TrainedNetwork
from pipeline.training.monitoring import History, tracking

_IMPORTED_LATE = ("torch._dynamo", "scipy.stats")  # or the first member is timed with them


def tasks(
    members: Sequence[Member], resources: Resources, logs: Path | None = None
) -> list[Task[TrainedNetwork]]:
    """`logs` gets a folder for TensorBoard per member.

    A key holds only what decides the weights, so a network is reused in any ensemble. The memory
    budget is not in it, so that a run that ran out of memory resumes with less. But a network that
    a smaller budget cut is trained again.
    """

    @cache
    def task(member: Member) -> Task[TrainedNetwork]:
        kind, train = member.kind, member.options
        number = members.index(member) if member in members else "base"
        events = logs and logs / f"{number} {member.name}".replace(":", "-")
        features = member.graphs[0].features
        modules = (registry.module_name(member.model), *feature_modules(features, kind))
        watched = [graph.key for graph in member.watched]
        return Task(
            "train",
            [
                [[graph.key for graph in member.graphs], member.visits],
                [watched, bool(watched) and train.validation],
                [member.seed, member.steps, member.collection, member.start, member.seconds],
                registry.settings_read_by(kind, member.model),
                [train.recipe(kind), train.accumulate, train.precision, resources.threads],
                resources.device_type,
            ],
            partial(_build, member, resources, events),
            partial(_read, member, modules, events),
            needs=[task(member.base)] if member.base else [],
            modules=[*modules, *_IMPORTED_LATE],
            suffices=lambda entry: _cut_to(entry) >= resources.memory,
            demand=resources.demand,
        )

    return [task(member) for member in members]


def _build(
    member: Member,
    resources: Resources,
    events: Path | None,
    folder: Path,
    base: TrainedNetwork | None = None,
) -> None:
    began, watched = cpu_seconds(), [graph.example for graph in member.watched]
    start: NewNetwork | StorableNetwork = NewNetwork(member.model, member.collection)
    if content := base.content() if base else member.start:
        start = from_bytes(content, resources.claim())
    graphs = [
        TrainingGraph(partial(supervised, graph), None if graph.uniform else graph.moments, visits)
        for graph, visits in zip(member.graphs, member.visits, strict=True)
    ]
    with tracking(events) as watcher:
        what = member.name, member.options, member.steps, member.seed
        schedule = Schedule(*what, checkpoint_beside(folder), watched, watcher, member.seconds)
        trained, history = fit_network(start, graphs, schedule, resources)
    (folder / WEIGHTS).write_bytes(to_bytes(trained))
    steps = range(1, len(history.losses) + 1)
    scores = pl.Series([history.scores.get(step) for step in steps], dtype=pl.Float64)
    curve = pl.DataFrame({"step": steps, "loss": history.losses, "valid_score": scores})
    about = {"cut_to": history.cut_to, "out_of_time": history.out_of_time}
    about["cpu_seconds"] = cpu_seconds() - began
    write_table(folder / CURVE, curve.with_columns(**about))


def _cut_to(entry: Entry) -> float:
    return float(scan_table(entry / CURVE).select("cut_to").head(1).collect().item())


def _read(
    member: Member, modules: Sequence[str], events: Path | None, entry: Entry
) -> TrainedNetwork:
    network = TrainedNetwork(entry, modules, member.vote)
    if events and not events.exists():  # it was reused
        losses, scores = network.curve().select("loss", "valid_score")
        scored = {step: each for step, each in enumerate(scores, start=1) if each is not None}
        with tracking(events) as watcher:
            watcher(History(losses.to_list(), scored))
    return network
