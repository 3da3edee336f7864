"""Stage 6: fit the reranker on out-of-fold scores, and give every row of a file its final score."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.engine.task import Gathered, Task
from pipeline.features.example import Example
from pipeline.features.featurizer import feature_modules
from pipeline.features.moments import sample_columns
from pipeline.formats.parquet import write_table
from pipeline.formats.records import read_record, write_records
from pipeline.formats.score_table import SCORES, rows_of
from pipeline.graph.graph import Kind
from pipeline.models.shrinkage import NetworkScores
from pipeline.rerank.blend import PARTS
from pipeline.rerank.features import Candidates, candidates
from pipeline.rerank.fitting import FittedReranker, Fitter, HeldOut
from pipeline.rerank.reranker import Reranker
from pipeline.rerank.settings import RerankSettings
from pipeline.scoring.ranked import RankedTrial
from pipeline.scoring.scored import FAMILIARITY, ConfigScores, FinalScores, Predictions
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json

_TABLES, _FITTED = "tables.bin", "reranker.json"


def tasks(
    trials: Sequence[Predictions],
    options: RerankSettings,
    memory: float,
    *,
    out_of_fold: bool = False,
) -> list[Gathered[RankedTrial]]:
    """`out_of_fold` scores the training graphs too, each by trees that did not train on it."""
    return [_Reranking(options, memory).of(trial, out_of_fold) for trial in trials]


@dataclass(frozen=True)
class _Reranking:
    options: RerankSettings
    memory: float

    def of(self, trial: Predictions, out_of_fold: bool) -> Gathered[RankedTrial]:
        fit = [self._fit(trial)] if trial.out_of_fold else []
        scores = [self._scores(shard, None, fit) for shard in trial.targets]
        held = [
            self._scores(shard, fold, fit)
            for fold, shard in trial.out_of_fold
            if out_of_fold and not shard.graphs[0].uniform
        ]

        def combine(*done: Any) -> RankedTrial:
            targets, rest = done[: len(scores)], done[len(scores) :]
            return RankedTrial(
                trial.seed, trial.strength, targets, rest[0] if fit else None, rest[1:]
            )

        return Gathered([*scores, *fit, *held], combine)

    def _parts(self, kind: Kind) -> list[str]:
        """Those that need tables."""
        paired = self.options.compares_configs(kind)
        return [part for part in PARTS if paired or part != "reranker"]

    def _table(self, shard: ConfigScores) -> Task[Entry]:
        kind = shard.graphs[0].file.kind
        return Task(
            "rerank (tables)",
            [shard.key, self.options.for_tables, self._parts(kind)],
            partial(self._build_table, shard),
            lambda entry: entry,
            modules=feature_modules(shard.graphs[0].features, kind),
        )

    def _fit(self, trial: Predictions) -> Task[FittedReranker]:
        first = trial.out_of_fold[0][1].graphs[0]
        held = [(fold, shard.key) for fold, shard in trial.out_of_fold]
        return Task(
            "rerank (fit)",
            [held, self.options, trial.architectures, trial.seed],
            partial(self._build_fit, trial),
            _read_fitted,
            needs=[self._table(shard) for _, shard in trial.out_of_fold],
            modules=["scipy.stats", *feature_modules(first.features, first.file.kind)],
        )

    def _scores(
        self, shard: ConfigScores, fold: int | None, fit: Sequence[Task[FittedReranker]]
    ) -> Task[FinalScores]:
        kind = shard.graphs[0].file.kind
        return Task(
            "rerank",
            [shard.key, fold, bool(fit) and self._parts(kind)],
            partial(self._build_scores, shard, fold),
            partial(FinalScores, shard.graphs),
            needs=fit,
            modules=feature_modules(shard.graphs[0].features, kind),
        )

    def _candidates(self, example: Example, network: NetworkScores) -> Candidates:
        return candidates(example, network, self.options, self.memory, self._parts(example.kind))

    def _build_table(self, shard: ConfigScores, folder: Path) -> None:
        tables = (
            self._candidates(graph.load().example, shard.of(i))
            for i, graph in enumerate(shard.graphs)
        )
        write_records(folder / _TABLES, tables)

    def _build_fit(self, trial: Predictions, folder: Path, *tables: Entry) -> None:
        graphs = [
            HeldOut(
                graph.file.collection,
                trial.architectures[graph.file.family],
                fold,
                partial(read_record, Candidates, table / _TABLES, i),
                graph.weight,
                graph.may_choose,
            )
            for (fold, shard), table in zip(trial.out_of_fold, tables, strict=True)
            for i, graph in enumerate(shard.graphs)
        ]
        first = trial.out_of_fold[0][1].graphs[0].load().example
        names = list(sample_columns(first).names)
        fitted = Fitter(first.kind, names, first.features, self.options, trial.seed).fit(graphs)
        (folder / _FITTED).write_text(json.dumps(asdict(fitted)))

    def _build_scores(
        self,
        shard: ConfigScores,
        fold: int | None,
        folder: Path,
        fitted: FittedReranker | None = None,
    ) -> None:
        loaded = [graph.load() for graph in shard.graphs]
        said = [shard.of(i) for i in range(len(loaded))]
        scores = [{"network": each.scores, "blend": each.scores} for each in said]
        if fitted:
            graphs = [
                self._candidates(each.example, network)
                for each, network in zip(loaded, said, strict=True)
            ]
            reranker = fitted.reranker if fold is None else fitted.by_fold[fold]
            scores = reranker.scores(graphs, shard.graphs[0].file.collection)
        tables = [
            rows_of(
                {"id": graph.file.id, "split": graph.file.split, "runtime": each.runtime}
                | {"config": None if graph.uniform else each.rows}
                | {name: values[each.number] for name, values in by.items()}
            )
            for graph, each, by in zip(shard.graphs, loaded, scores, strict=True)
        ]
        write_table(folder / SCORES, pl.concat(tables))
        pairs = zip(shard.graphs, said, strict=True)
        write_json(folder / FAMILIARITY, {g.file.id: each.familiarity.item() for g, each in pairs})


def _read_fitted(entry: Entry) -> FittedReranker:
    fields = read_json(entry / _FITTED)
    fields["by_fold"] = [Reranker(**each) for each in fields["by_fold"]]
    return FittedReranker(**fields | {"reranker": Reranker(**fields["reranker"])})
