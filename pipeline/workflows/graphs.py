"""The first three stages in a row, the report of bad files, and the choice of training graphs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline.data.dataset import Dataset
from pipeline.data.input_warnings import log_input_warnings
from pipeline.data.prepared import PreparedGraph, name_families_by_content, pair_files, read_sizes
from pipeline.data.shards import Shard
from pipeline.data.tree import GraphFile, default_beside
from pipeline.engine.runner import Runner
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.graph.collections import Collection
from pipeline.stages import featurize, ingest, prune
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.progress import join_first_few, log
from pipeline.workflows.config import CommonConfig, IngestSettings, Reader, Stage


class GraphPreparer:
    """It reads files once, and prunes and featurizes them for each model of an ensemble."""

    def __init__(
        self,
        runner: Runner,
        settings: IngestSettings,
        readers: Mapping[str, Reader],
        until: Stage = "featurize",
    ) -> None:
        self.prepared = defaultdict[str, dict[Path, PreparedGraph]](dict)  # by model and by file
        self._runner = runner
        self._settings = settings
        self._readers = readers
        self._until = until

    def prepare(self, files: Sequence[GraphFile]) -> list[PreparedGraph]:
        """Return the files as the first model reads them, or nothing if `until` comes before.

        Every model's view of them is added to `prepared`.
        """
        pairs_files = any(features.pairs_files for _, features in self._readers.values())
        for_pairing = _find_unchosen_default_files(files) if pairs_files else []
        shards = ingest.read_files(self._runner, [*files, *for_pairing])
        shards = _drop_bad_files(shards, self._settings)
        if self._until == "ingest":
            return []

        pruned = {}
        for model, (prune_settings, _) in self._readers.items():
            pruned[model] = prune.prune_graphs(self._runner, shards, prune_settings)
        if self._until == "prune":
            return []

        chosen_paths = {file.path for file in files}
        graphs = {}
        for model, (_, feature_settings) in self._readers.items():
            featurized = featurize.featurize_graphs(self._runner, pruned[model], feature_settings)
            chosen = [graph for graph in pair_files(featurized) if graph.file.path in chosen_paths]
            graphs[model] = name_families_by_content(chosen)
            self.prepared[model].update({graph.file.path: graph for graph in graphs[model]})
        _log_findings(graphs[FIRST_MODEL])
        return graphs[FIRST_MODEL]


def _find_unchosen_default_files(files: Sequence[GraphFile]) -> list[GraphFile]:
    """A random file reads its default file's frequencies, even if that collection is not chosen."""
    chosen_paths = {file.path.absolute() for file in files}
    default_files = []
    for file in files:
        path = default_beside(file.path)
        if path and path not in chosen_paths:
            collection = Collection("layout", file.source, "default")
            default_files.append(GraphFile.at(path, collection, file.split))
    return default_files


def _drop_bad_files(shards: Sequence[Shard], settings: IngestSettings) -> list[Shard]:
    """Return the shards with a readable file. One message lists all the bad files."""
    causes = {file: cause for shard in shards for file, cause in shard.unreadable.items()}
    problems = [f"{file.path}: {cause}" for file, cause in causes.items()]
    if any(file.split == "test" for file in causes):
        raise InputError(
            format_bullets("Bad files. A test file is never skipped, so replace it:", problems)
        )
    if problems and not settings.skip_bad:
        raise InputError(
            format_bullets("Bad files. Replace them, or set ingest.skip_bad=true:", problems)
        )
    for problem in problems:
        log.warning("skipped %s", problem)
    return [shard for shard in shards if shard.files]


def _log_findings(graphs: Sequence[PreparedGraph]) -> None:
    """Say which graphs are odd, and how many had a protobuf."""
    log_input_warnings({str(graph.file.path): dict(graph.warnings) for graph in graphs})
    layouts = [graph for graph in graphs if graph.file.kind == "layout"]
    if layouts:
        exact = int(read_sizes(layouts)["exact"].sum())
        log.info(
            "featurize: operand order and dot dimensions are exact (from protobufs) for %d layout "
            "graphs, and inferred from shapes for %d",
            exact,
            len(layouts) - exact,
        )


def select_training_graphs(
    graphs: Sequence[PreparedGraph],
    dataset: Dataset,
    config: CommonConfig,
    preparer: GraphPreparer,
    *,
    as_published: bool = False,
) -> list[PreparedGraph]:
    """A kind with nothing to train on in the chosen collections borrows from the others.

    Copies of valid graphs are left out. The published teams trained on every official train file,
    so `as_published` keeps those of the complete collections.
    """
    kept_whole = dataset.complete if as_published else []
    valid = [graph for graph in graphs if graph.file.split == "valid" and graph.labelled]

    def select(candidates: Sequence[PreparedGraph]) -> list[PreparedGraph]:
        in_splits = [graph for graph in candidates if graph.file.split in config.training_splits]
        return select_usable(_drop_copies_of(valid, in_splits, kept_whole), config.ingest)

    training = select(graphs)
    chosen_collections = {graph.file.collection for graph in graphs}
    for kind in sorted({g.file.kind for g in graphs} - {g.file.kind for g in training}):
        files = dataset.select(None, config.training_splits)
        others = [f for f in files if f.kind == kind and f.collection not in chosen_collections]
        borrowed = select(preparer.prepare(others))
        if not borrowed:
            raise InputError(
                f"{dataset.root} has no {kind} graph to train on. Add {kind} train files with "
                "`tpurank download`, or leave that kind out with collections=[...]."
            )
        log.warning(
            "the chosen collections have no usable %s training graphs; training on the others", kind
        )
        training += borrowed
    return training


def _drop_copies_of(
    valid: Sequence[PreparedGraph], graphs: Sequence[PreparedGraph], kept_whole: Sequence[str]
) -> list[PreparedGraph]:
    """Leave out the train files that hold a valid graph, except in the collections `kept_whole`."""
    valid_ids = {graph.identity: graph.file.id for graph in valid}
    kept = []
    copies = []
    for graph in graphs:
        is_copy = graph.file.split == "train" and graph.identity in valid_ids
        if is_copy and graph.file.collection not in kept_whole:
            copies.append(f"{graph.file.id} (as {valid_ids[graph.identity]})")
        else:
            kept.append(graph)
    if copies:
        log.warning("also in the valid split, so left out of training: %s", join_first_few(copies))
    return kept


def select_usable(graphs: Sequence[PreparedGraph], settings: IngestSettings) -> list[PreparedGraph]:
    """Return the graphs that may be trained on and have something to teach, sorted by content."""
    excluded = [graph.file.id for graph in graphs if _is_excluded(graph.file, settings.exclude)]
    if excluded:
        log.info("left out of training by ingest.exclude: %s", join_first_few(excluded))
    constant = [graph.file.id for graph in graphs if not graph.learnable]
    if constant:
        log.warning(
            "nothing to learn (no two distinct configs differ in runtime), so left out of "
            "training: %s",
            join_first_few(constant),
        )
    usable = [g for g in graphs if g.learnable and not _is_excluded(g.file, settings.exclude)]
    return sorted(usable, key=lambda graph: graph.sort_key)


def _is_excluded(file: GraphFile, patterns: Sequence[str]) -> bool:
    for name in (file.id, file.path.stem):
        if name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns):
            return True
    return False


def warn_if_simulated(dataset: Dataset) -> None:
    if dataset.simulated:
        log.warning(
            "THIS DATA IS SIMULATED. Its scores say nothing about TPUs, and Kaggle will not accept "
            "its submission. `make data` or `tpurank download` fetches the real data."
        )
