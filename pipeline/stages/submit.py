"""Stage 8: `submission.csv`, checked before it is written, with `bundle/` and `report.html`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.data.prepared import sizes_of
from pipeline.engine.cache import files_of
from pipeline.engine.task import Task
from pipeline.formats.checking import checked
from pipeline.formats.submission import Row, submitted, write_submission
from pipeline.graph.metrics import ranking_of
from pipeline.models.device import Resources
from pipeline.models.serialization import relabelled, with_strength
from pipeline.report.run import FinishedRun
from pipeline.report.run_report import write_report
from pipeline.scoring.scored import FinalScores
from pipeline.scoring.stored import StoredBundle, write_bundle
from pipeline.support.entry import Entry
from pipeline.support.progress import log
from pipeline.support.settings import settings

Files = dict[str, Path]  # by the name that each gets in the run's folder


@settings
class SubmitSettings:
    valid_csv: bool
    report: bool
    scores: bool


def tasks(run: FinishedRun, options: SubmitSettings, resources: Resources) -> list[Task[Files]]:
    modules = sorted({name for network in run.networks.values() for name in network.modules})
    bundle = Task(
        "submit",
        ["bundle", run.key],
        partial(_bundle, run),
        partial(_files, "bundle/"),
        (),
        modules,
    )
    report = Task(
        "submit",
        [
            "report",
            run.key,
            run.metrics,
            run.reproduction,
            run.published_in_full,
            [s.key for s in run.out_of_fold],
        ],
        partial(_report, run, resources),
        partial(_files, ""),
        modules=modules,
    )
    return [
        *_rankings(run, "test", "submission.csv", run.sample_ids),
        *(_rankings(run, "valid", "valid.csv", []) if options.valid_csv else []),
        bundle,
        *([report] if options.report else []),
    ]


def _files(prefix: str, entry: Entry) -> Files:
    return {prefix + path.name: path for path in files_of(entry)}


def _rankings(run: FinishedRun, split: str, name: str, order: Sequence[str]) -> list[Task[Files]]:
    shards = [shard for shard in run.shards if shard.graphs[0].file.split == split]
    if not shards:
        log.warning("there are no %s files, so %s is not written", split, name)
        return []
    inputs = [name, [shard.key for shard in shards], order, run.seed]
    build = partial(_csv, name, shards, order, run.seed)
    return [Task("submit", inputs, build, partial(_files, ""))]


def _csv(
    name: str, shards: Sequence[FinalScores], order: Sequence[str], seed: int, folder: Path
) -> None:
    """The IDs in `order` come first, in that order."""
    rankings = {
        graph.file.id: submitted(graph.file.kind, ranking_of(table["blend"].to_numpy(), seed))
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


def _bundle(run: FinishedRun, folder: Path) -> None:
    networks = {
        name: [
            with_strength(relabelled(run.networks[m].content(), m.model, run.features), strength)
            for m in members
        ]
        for trial, strength in zip(run.trials, run.strengths, strict=True)
        for name, members in [(trial.kind, trial.joint), *trial.own.items()]
    }
    rerankers = {str(kind): fitted.reranker for kind, fitted in run.rerankers.items()}
    bundle = StoredBundle(run.prune, run.features, run.simulated, networks, rerankers, frozenset())
    if run.init:
        simulated = run.simulated or run.init.simulated
        bundle = replace(bundle, simulated=simulated, trained_on=run.init.trained_on)
    trained_on = bundle.also_trained_on([g for trial in run.trials for g in trial.training])
    write_bundle(folder, replace(bundle, trained_on=trained_on))


def _report(run: FinishedRun, resources: Resources, folder: Path) -> None:
    write_report(folder / "report.html", run, resources)
