"""The first three stages in a row, the report of bad files, and the choice of training graphs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

from pipeline.data.dataset import Dataset
from pipeline.data.input_warnings import log_input_warnings
from pipeline.data.prepared import PreparedGraph, in_families, paired, sizes_of
from pipeline.data.shards import Shard
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.ensemble.plan import ModelConfig
from pipeline.features.settings import FeatureSettings
from pipeline.graph.prune import PruneSettings
from pipeline.stages import featurize, ingest, prune
from pipeline.support.errors import InputError, bulleted
from pipeline.support.progress import log, some
from pipeline.workflows.config import CommonConfig, IngestSettings

Prepare = Callable[[Sequence[GraphFile]], list[PreparedGraph]]


@dataclass(frozen=True)
class Preparer:
    """Prunes and featurizes files for each model of an ensemble, and remembers the results."""

    runner: Runner
    options: IngestSettings
    models: Mapping[str, ModelConfig]
    prepared: dict[str, dict[Path, PreparedGraph]] = field(default_factory=dict)  # by model

    def prepare(self, files: Sequence[GraphFile]) -> list[PreparedGraph]:
        """The files as the first model reads them."""
        inputs = [(model.prune, model.featurize) for model in self.models.values()]
        found = featurized(self.runner, self.options, inputs, files)
        for name, graphs in zip(self.models, found, strict=True):
            self.prepared.setdefault(name, {}).update({graph.file.path: graph for graph in graphs})
        return found[0]


def featurized(
    runner: Runner,
    options: IngestSettings,
    inputs: Sequence[tuple[PruneSettings, FeatureSettings]],
    files: Sequence[GraphFile],
) -> list[list[PreparedGraph]]:
    """The files under each of those settings. Each file is read only once."""
    shards = _readable(runner.run(map(ingest.task, ingest.batches(files))), options)
    pruned = [runner.run(prune.task(shard, how) for shard in shards) for how, _ in inputs]
    found = [
        in_families(paired([*chain(*runner.run(featurize.task(s, features) for s in own))]))
        for own, (_, features) in zip(pruned, inputs, strict=True)
    ]
    _describe(found[0])
    return found


def _readable(shards: Sequence[Shard], options: IngestSettings) -> list[Shard]:
    """The shards with a file that could be read. One message lists all the bad files."""
    bad = {file: cause for shard in shards for file, cause in shard.unreadable.items()}
    problems = [f"{file.path}: {cause}" for file, cause in bad.items()]
    has_test = any(file.split == "test" for file in bad)
    if has_test or (problems and not options.skip_bad):
        remedy = "Replace them, or set ingest.skip_bad=true"
        remedy = "A test file is never skipped, so replace it" if has_test else remedy
        raise InputError(bulleted(f"Bad files. {remedy}:", problems))
    for problem in problems:
        log.warning("skipped %s", problem)
    return [shard for shard in shards if shard.files]


def _describe(graphs: Sequence[PreparedGraph]) -> None:
    """Say which graphs are odd, and how many had a protobuf."""
    log_input_warnings({str(graph.file.path): dict(graph.warnings) for graph in graphs})
    if layouts := [graph for graph in graphs if graph.file.kind == "layout"]:
        exact = int(sizes_of(layouts)["exact"].sum())
        text = "operand order and dot dimensions are exact (from protobufs) for %d layout graphs"
        log.info(f"featurize: {text}, and inferred from shapes for %d", exact, len(layouts) - exact)


def training_set(
    graphs: Sequence[PreparedGraph], dataset: Dataset, config: CommonConfig, prepare: Prepare
) -> list[PreparedGraph]:
    """A kind with nothing to train on in the chosen collections borrows from the others."""
    splits, have = config.training_splits, {graph.file.collection for graph in graphs}
    valid = [graph for graph in graphs if graph.file.split == "valid" and graph.labelled]
    chosen = [graph for graph in without_copies(graphs, valid) if graph.file.split in splits]
    chosen = usable(chosen, config.ingest)
    for kind in sorted({g.file.kind for g in graphs} - {g.file.kind for g in chosen}):
        files = dataset.select(None, splits)
        others = [file for file in files if file.kind == kind and file.collection not in have]
        if not (borrowed := usable(without_copies(prepare(others), valid), config.ingest)):
            raise InputError(
                f"{dataset.root} has no {kind} graph to train on. Add {kind} train files with "
                "`tpurank download`, or leave that kind out with collections=[...]."
            )
        log.warning(
            "the chosen collections have no usable %s training graphs; training on the others", kind
        )
        chosen += borrowed
    return chosen


def without_copies(
    graphs: Sequence[PreparedGraph], valid: Sequence[PreparedGraph]
) -> list[PreparedGraph]:
    """Without the train files that hold a valid graph, whatever they are called.

    Many models share a kernel, and each measured it anew. So a kernel's copy has its runtimes too.
    """

    def identity(graph: PreparedGraph) -> str:
        return graph.content if graph.file.kind == "tile" else graph.fingerprint

    held = {identity(graph): graph.file.id for graph in valid}
    copies = {
        g.file: held[identity(g)] for g in graphs if g.file.split == "train" and identity(g) in held
    }
    if pairs := [f"{file.id} (as {name})" for file, name in copies.items()]:
        log.warning("also in the valid split, so left out of training: %s", some(pairs))
    return [graph for graph in graphs if graph.file not in copies]


def usable(graphs: Sequence[PreparedGraph], options: IngestSettings) -> list[PreparedGraph]:
    """Those that may be trained on, and have something to teach, in the order of contents."""
    excluded = {graph.file for graph in graphs if _is_excluded(graph.file, options.exclude)}
    if names := [graph.file.id for graph in graphs if graph.file in excluded]:
        log.info("left out of training by ingest.exclude: %s", some(names))
    if names := [graph.file.id for graph in graphs if not graph.learnable]:
        log.warning(
            "nothing to learn (no two distinct configs differ in runtime), so left out of "
            "training: %s",
            some(names),
        )
    kept = [graph for graph in graphs if graph.learnable and graph.file not in excluded]
    return sorted(kept, key=lambda graph: graph.place)


def warn_if_simulated(dataset: Dataset) -> None:
    if dataset.simulated:
        log.warning(
            "THIS DATA IS SIMULATED. Its scores say nothing about TPUs, and Kaggle will not accept "
            "its submission. `make data` or `tpurank download` fetches the real data."
        )


def _is_excluded(file: GraphFile, patterns: Sequence[str]) -> bool:
    return any(
        name == pattern or fnmatchcase(name, pattern)
        for pattern in patterns
        for name in (file.id, file.path.stem)
    )
