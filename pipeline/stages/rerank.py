"""Stage 6: fit the reranker on out-of-fold scores, and give every row of a file its final score."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.files import read_json
from pipeline.formats.parquet import write_table
from pipeline.formats.records import read_record, write_records
from pipeline.ranker import reranked
from pipeline.rerank.fitting import Fitted, Fitter, HeldOut
from pipeline.rerank.reranker import Reranker
from pipeline.rerank.tables import Candidates, candidates
from pipeline.stages.cache import Task, entry
from pipeline.stages.config import RunConfig
from pipeline.stages.featurize import Item
from pipeline.stages.ingest import RECORDS, TABLE
from pipeline.stages.predict import Predicted
from pipeline.stages.train import inputs_of

_FITTED = "reranker.json"


@dataclass(frozen=True)
class Scored:
    """Graphs of one shard, and the task that gives their final scores."""

    items: Sequence[Item]
    task: Task

    def tables(self) -> Iterator[tuple[Item, pl.DataFrame]]:
        """One row per row of the file: runtime, network, reranker (null without one), blend."""
        parts = pl.read_parquet(self.task.folder / TABLE).partition_by("graph", as_dict=True)
        return ((self.items[number], table) for (number,), table in parts.items())


def plan_tables(config: RunConfig, held_out: Sequence[Predicted]) -> list[Task]:
    return [
        Task(
            entry(config.cache, "rerank", "table", each.task.key, config.rerank.shortlist),
            partial(_build_table, config, each),
        )
        for each in held_out
    ]


def plan_fit(config: RunConfig, held_out: Sequence[Predicted], seed: int) -> Task:
    tables = plan_tables(config, held_out)
    graphs = [
        HeldOut(
            item.file.collection,
            each.fold or 0,
            partial(read_record, Candidates, table.folder / RECORDS, i),
        )
        for each, table in zip(held_out, tables, strict=True)
        for i, item in enumerate(each.items)
    ]
    folder = entry(config.cache, "rerank", "fit", [t.key for t in tables], config.rerank, seed)
    return Task(folder, partial(_build_fit, config, held_out[0].items[0], graphs, seed))


def plan_scores(config: RunConfig, predicted: Predicted, fit: Task | None) -> Scored:
    folder = entry(config.cache, "rerank", "scores", predicted.task.key, fit and fit.key)
    build = partial(_build_scores, config, predicted, fit.folder if fit else None)
    return Scored(predicted.items, Task(folder, build))


def read_fitted(folder: Path) -> Fitted:
    fields = read_json(folder / _FITTED)
    return Fitted(**fields | {"reranker": Reranker(**fields["reranker"])})


def _build_table(config: RunConfig, predicted: Predicted, folder: Path) -> None:
    tables = (
        candidates(
            item.load().example, scores, config.featurize, config.rerank.shortlist, config.memory
        )
        for item, scores in zip(predicted.items, predicted.scores(), strict=True)
    )
    write_records(folder / RECORDS, tables)


def _build_fit(
    config: RunConfig, item: Item, graphs: Sequence[HeldOut], seed: int, folder: Path
) -> None:
    inputs = inputs_of(item, config.featurize, None)
    fitted = Fitter(inputs.kind, list(inputs.config_columns), config.rerank, seed).fit(graphs)
    (folder / _FITTED).write_text(json.dumps(asdict(fitted)))


def _build_scores(config: RunConfig, predicted: Predicted, fit: Path | None, folder: Path) -> None:
    reranker = read_fitted(fit).reranker if fit else None
    loaded = [item.load() for item in predicted.items]
    examples = [each.example for each in loaded]
    scores = reranked(reranker, examples, predicted.scores(), config.featurize, config.memory)
    tables = [
        pl.DataFrame(
            {"graph": np.full(len(each.number), number), "runtime": each.runtime}
            | {name: None if s is None else s[each.number] for name, s in found._asdict().items()}
        )
        for number, (each, found) in enumerate(zip(loaded, scores, strict=True))
    ]
    write_table(folder / TABLE, pl.concat(tables))
