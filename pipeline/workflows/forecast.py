"""Saying early how long a large run will take, from a rehearsal on a few of its files."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pipeline.data.prepared import PreparedGraph
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.stages import featurize, ingest, prune
from pipeline.support.progress import log
from pipeline.training.batches import TrainingGraph, supervised
from pipeline.training.ensemble import plan_trial
from pipeline.training.fitting import NewNetwork, Schedule, fit_network
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig

_WORTH_IT_FROM = 200  # training files
_FILES_PER_COLLECTION = 4
_MOST_SECONDS = 40  # per kind of network


def forecast(runner: Runner, config: RunConfig, files: Sequence[GraphFile]) -> None:
    """The files that it reads stay in the cache, so only its few training steps are extra."""
    training = [file for file in files if file.split in config.training_splits]
    if len(training) < _WORTH_IT_FROM or config.member is not None or not config.reaches("train"):
        return
    log.info("forecast: timing a few files and steps")
    graphs, reading = _read_some(runner, config, files)
    usable = [graph for graph in graphs if graph.learnable]
    lanes = [0.0] * runner.side_by_side(config.resources.at_once)
    for kind in sorted({graph.file.kind for graph in usable}):
        some = [graph for graph in usable if graph.file.kind == kind]
        members = _members(some, [file for file in training if file.kind == kind], config)
        per_step = _seconds_per_step(members[0], some, config)
        for member in members:
            lanes[lanes.index(min(lanes))] += member.steps * per_step
    log.info(
        "forecast: about %.0f minutes, less what is cached: %.0f to read the files, and %.0f to "
        "train. Scoring adds a few.",
        (reading + max(lanes)) / 60,
        reading / 60,
        max(lanes) / 60,
    )


def _read_some(
    runner: Runner, config: RunConfig, files: Sequence[GraphFile]
) -> tuple[list[PreparedGraph], float]:
    """A few shards of each collection, and the seconds that all files would take, by their size."""
    batches = [each for each in ingest.batches(files) if each[0].split in config.training_splits]
    chosen: list[GraphFile] = []
    for name in sorted({batch[0].collection for batch in batches}):
        alike = [batch for batch in batches if batch[0].collection == name]
        wanted = 1 if alike[0][0].kind == "tile" else _FILES_PER_COLLECTION
        chosen += [file for batch in alike[:: -(-len(alike) // wanted)] for file in batch]
    began = time.monotonic()
    shards = [shard for shard in runner.run(ingest.tasks(chosen)) if shard.files]
    pruned = runner.run(prune.tasks(shards, config.prune))
    graphs = [g for shard in runner.run(featurize.tasks(pruned, config.featurize)) for g in shard]
    return graphs, (time.monotonic() - began) * _bytes(files) / max(_bytes(chosen), 1)


def _members(
    some: Sequence[PreparedGraph], files: Sequence[GraphFile], config: RunConfig
) -> list[Member]:
    """Those of a trial in which a graph of its collection stands in for each file."""
    like = {graph.file.collection: graph for graph in some}
    graphs = [replace(like.get(file.collection, some[0]), file=file) for file in files]
    folded = config.rerank.enabled
    return plan_trial(graphs, [], [], config.model, config.train, 0, folded=folded).members


def _seconds_per_step(member: Member, some: Sequence[PreparedGraph], config: RunConfig) -> float:
    """Over as many epochs as a batch serves, so that making it counts as much as it will."""
    graphs = [TrainingGraph(partial(supervised, graph), graph.moments) for graph in some]
    new, recipe = NewNetwork(member.model), config.train.recipe(member.kind)

    def timed(steps: int) -> float:
        began = time.monotonic()
        fit_network(new, graphs, Schedule("forecast", config.train, steps, 0), config.resources)
        return (time.monotonic() - began) / steps

    timed(1)  # this pays for torch's late imports
    per_epoch = -(-len(graphs) // config.train.graphs_per_step(member.kind, len(graphs)))
    return timed(min(per_epoch * max(recipe.reuse, 1), int(_MOST_SECONDS / timed(1)) + 1))


def _bytes(files: Sequence[GraphFile]) -> int:
    return sum(file.path.stat().st_size for file in files if file.path.exists())
