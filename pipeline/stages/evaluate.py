"""Stage 7: the competition's metric, of the rankings that would be submitted."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.arrays import Floats, Ints
from pipeline.errors import InputError
from pipeline.files import read_json
from pipeline.formats.dataset import COLLECTIONS, GraphFile, kind_of
from pipeline.metrics import competition_score, graph_score, kendall_tau, ranking_of, slowdown
from pipeline.progress import log, print_table
from pipeline.stages.rerank import Scored

SCORERS = ("network", "reranker", "blend")
_TOPS = (1, 5, 10, 100)

Indices = Mapping[str, Ints]  # by graph ID


def measure(kind: str, scores: Floats, runtime: Floats, seed: int) -> dict[str, float]:
    ranking = ranking_of(scores, seed)
    return {"score": graph_score(kind, ranking, runtime), "tau": kendall_tau(ranking, runtime)} | {
        f"slowdown_at_{k}": slowdown(ranking, runtime, k) for k in _TOPS
    }


def graph_metrics(scored: Sequence[Scored], seed: int) -> dict[str, dict[str, Any]]:
    """By ID: the blend's measures, and under `network` and `reranker` those of each alone."""
    graphs = {}
    for file, table in labelled_tables(scored):
        runtime = table["runtime"].to_numpy()
        by_scorer = {
            name: measure(file.kind, table[name].to_numpy(), runtime, seed)
            for name in SCORERS
            if not table[name].has_nulls()
        }
        about = {"collection": file.collection, "configs": len(table)}
        graphs[file.id] = about | by_scorer.pop("blend") | by_scorer
    return graphs


def labelled_tables(scored: Sequence[Scored]) -> Iterator[tuple[GraphFile, pl.DataFrame]]:
    for shard in scored:
        if shard.items[0].file.split != "test":
            yield from ((item.file, table) for item, table in shard.tables() if item.labelled)


def overall(graphs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The blend's `score` and `collections`, and under `scorers` the same for all three."""
    scorers = {}
    for name in SCORERS:
        scores = [
            (graph["collection"], (graph if name == "blend" else graph[name])["score"])
            for graph in graphs.values()
            if name == "blend" or name in graph
        ]
        score, collections = competition_score(scores) if scores else (None, {})
        scorers[name] = {
            "score": score if len(scores) == len(graphs) else None,
            "collections": collections,
        }
    return scorers["blend"] | {"scorers": scorers}


def score_rows(scorers: Mapping[str, Any]) -> list[list[str]]:
    def row(name: str, values: Sequence[float | None]) -> list[str]:
        return [name, *("-" if value is None else f"{value:.4f}" for value in values)]

    return [
        *(
            row(name, [scorers[scorer]["collections"].get(name) for scorer in SCORERS])
            for name in scorers["blend"]["collections"]
        ),
        row("mean", [scorers[scorer]["score"] for scorer in SCORERS]),
    ]


def show(title: str, scorers: Mapping[str, Any]) -> None:
    print(f"{title}. Layout: Kendall tau. Tile: 1 - top-5 slowdown.")
    print_table(["collection", *SCORERS], score_rows(scorers))


def read_eval_indices(folder: Path) -> Indices:
    """The paper's configs for each layout validation graph, from `xla_default.json` and its kin."""
    indices = {}
    for collection in COLLECTIONS:
        path = folder / f"{'_'.join(collection.split(':')[1:])}.json"
        if kind_of(collection) == "tile" or not path.is_file():
            continue
        try:
            for stem, listed in read_json(path).items():
                rows = indices[f"{collection}:{stem}"] = np.array(listed)
                if rows.dtype.kind != "i" or rows.ndim != 1 or rows.min() < 0:
                    raise ValueError(f"{stem} is not a list of config indices")
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path} should map graph names to config indices: {error}") from None
    if not indices:
        raise InputError(
            f"evaluate.eval_indices={folder}: no file such as xla_default.json is there"
        )
    return indices


def paper_protocol(scored: Sequence[Scored], indices: Indices, seed: int) -> dict[str, Any]:
    """By collection. Layout: over the listed configs. Tile: over all, and averaged per model."""
    rows = []
    for file, whole in labelled_tables(scored):
        listed = indices.get(file.id, np.arange(len(whole)))
        if file.kind == "layout" and (file.id not in indices or listed.max() >= len(whole)):
            log.warning(
                "%s has no eval_indices that fit it; the paper's protocol skips it", file.id
            )
            continue
        table = whole[listed]
        measures = measure(file.kind, table["blend"].to_numpy(), table["runtime"].to_numpy(), seed)
        rows.append({"collection": file.collection, "model": file.model} | measures)
    if not rows:
        return {}
    by_model = pl.DataFrame(rows).group_by("collection", "model", maintain_order=True).mean()
    means = by_model.drop("model").group_by("collection", maintain_order=True).mean()
    return {row.pop("collection"): row for row in means.to_dicts()}
