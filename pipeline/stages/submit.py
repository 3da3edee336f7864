"""Stage 9: `submission.csv`, checked before it is written, with `bundle/` and `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.bundle.contents import StoredBundle, StoredModel, also_trained_on
from pipeline.bundle.folder import write_bundle
from pipeline.data.prepared import sizes_of
from pipeline.engine.cache import files_of
from pipeline.engine.task import Task
from pipeline.ensemble.blend import FittedBlend
from pipeline.ensemble.result import Result, ScoredShard
from pipeline.ensemble.score_table import BLEND
from pipeline.formats.checking import checked
from pipeline.formats.submission import Row, submitted, write_submission
from pipeline.graph.metrics import ranking_of
from pipeline.models.gnn.settings import Prior
from pipeline.models.serialization import redescribed
from pipeline.report.sections import write_run_report
from pipeline.rerank.fitting import FittedReranker
from pipeline.support.entry import Entry
from pipeline.support.plugins import allowed
from pipeline.support.progress import log
from pipeline.support.settings import settings

Files = dict[str, Path]  # by the name that each gets in the run's folder


@settings
class SubmitSettings:
    valid_csv: bool
    report: bool
    scores: bool


def csv_tasks(
    results: Sequence[Result], options: SubmitSettings, order: Sequence[str]
) -> list[Task[Files]]:
    """The IDs in `order` come first, in that order."""
    tasks, seed = [], results[0].trial.split.seed
    names = {"test": "submission.csv"} | ({"valid": "valid.csv"} if options.valid_csv else {})
    for split, name in names.items():
        if shards := [s for result in results for s in result.targets if s.split == split]:
            inputs = [name, [shard.key for shard in shards], order, seed]
            build = partial(_build_csv, name, shards, order, seed)
            tasks.append(Task("submit", inputs, build, partial(_files, "")))
        else:
            log.warning("there are no %s files, so %s is not written", split, name)
    return tasks


def bundle_task(
    results: Sequence[Result], prior: Prior, init: StoredBundle | None, *, simulated: bool
) -> Task[Files]:
    """The bundle inherits the record of `init`, which its networks started from."""
    training = [graph for result in results for graph in result.trial.split.training]
    seen = also_trained_on(init.trained_on if init else (), training)
    simulated = simulated or bool(init and init.simulated)
    plugins = [plugin.digest for plugin in allowed().values()]
    inputs = ["bundle", list(map(_key, results)), prior, seen, simulated, plugins]
    build = partial(_build_bundle, results, prior, seen, simulated)
    return Task("submit", inputs, build, partial(_files, "bundle/"))


def report_task(
    results: Sequence[Result],
    metrics: Mapping[str, Any],
    reproduction: Mapping[str, Any] | None,
    published_in_full: Sequence[str],
) -> Task[Files]:
    shown = metrics, reproduction, published_in_full
    shards = [shard.key for result in results for shard in result.shards]
    inputs = ["report", list(map(_key, results)), shards, shown]
    return Task("submit", inputs, partial(write_run_report, results, *shown), partial(_files, ""))


def _key(result: Result) -> object:
    models = {name: [m.config.prune, m.config.featurize] for name, m in result.trial.models.items()}
    networks = [(member.name, member.model, each) for member, each in result.networks.items()]
    return [models, networks, result.reranker, result.blend]


def _files(prefix: str, entry: Entry) -> Files:
    return {prefix + path.name: path for path in files_of(entry)}


def _build_csv(
    name: str, shards: Sequence[ScoredShard], order: Sequence[str], seed: int, folder: Path
) -> None:
    rankings = {
        graph.file.id: submitted(graph.file.kind, ranking_of(table.by_row(BLEND), seed))
        for shard in shards
        for graph, table in shard.tables()
    }
    rankings = {each: rankings[each] for each in [*order, *rankings] if each in rankings}
    graphs = [graph for shard in shards for graph in shard.graphs]
    sizes = dict(sizes_of(graphs).select("id", "configs").iter_rows())
    rows = [Row(line, *row) for line, row in enumerate(rankings.items(), start=2)]
    valid = checked(name, rows, {graph.file.id: sizes[graph.file.id] for graph in graphs})
    assert not valid.notes, valid.notes
    write_submission(folder / name, rankings)


def _build_bundle(
    results: Sequence[Result],
    prior: Prior,
    seen: tuple[str, ...] | None,
    simulated: bool,
    folder: Path,
) -> None:
    models, rerankers, blends = dict[str, StoredModel](), {}, {}
    for result in results:
        kind = str(result.trial.kind)
        blends[kind] = FittedBlend.read(result.blend).blend
        if result.reranker:
            reranker = FittedReranker.read(result.reranker.folder).reranker
            if set(reranker.models) <= set(blends[kind].kept_models):
                rerankers[kind] = reranker
        for name in blends[kind].kept_models:
            config = result.trial.models[name].config
            networks = {**models[name].networks} if name in models else {}
            networks |= _stored(result, name)
            models[name] = StoredModel(config.prune, config.featurize, networks)
    write_bundle(folder, StoredBundle(models, prior, rerankers, blends, simulated, seen))


def _stored(result: Result, name: str) -> dict[str, list[bytes]]:
    """A cached network may have been trained under other values of settings that it ignores."""
    model, found = result.trial.models[name], {}
    features = asdict(model.config.featurize)
    for collection in [None, *model.own]:
        members = [(member, result.networks[member]) for member in model.serving(collection)]
        found[collection or result.trial.kind] = [
            redescribed(each.content(), member.model | dict(each.calibrated), features=features)
            for member, each in members
        ]
    return found
