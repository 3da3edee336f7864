"""All that the stages have made of one trial. It holds references to the cache, and no scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.plan import Trial
from pipeline.ensemble.score_table import ScoreTable, read_table
from pipeline.support.entry import Entry
from pipeline.training.member import Member, TrainedNetwork


@dataclass(frozen=True)
class ScoredShard:
    """The score tables of some graphs: one layout graph, or many kernels."""

    graphs: Sequence[PreparedGraph]
    fold: int | None = None  # set for training graphs, which are scored out of fold
    entries: Mapping[str, Entry] = field(default_factory=dict)  # by writer; the first model's first

    @property
    def split(self) -> str:
        return self.graphs[0].file.split

    @property
    def key(self) -> object:
        files = [(g.file.id, g.file.split, g.file.collection, g.key) for g in self.graphs]
        return files, self.entries

    def table(self, index: int) -> ScoreTable:
        tables = (read_table(entry.folder, index) for entry in self.entries.values())
        return reduce(ScoreTable.joined, tables)

    def tables(self) -> Iterator[tuple[PreparedGraph, ScoreTable]]:
        return ((graph, self.table(index)) for index, graph in enumerate(self.graphs))

    def with_entries(self, entries: Mapping[str, Entry]) -> Self:
        return replace(self, entries={**self.entries, **entries})


@dataclass(frozen=True)
class Result:
    """Each stage after training returns it with one more part filled in."""

    trial: Trial
    networks: Mapping[Member, TrainedNetwork]
    shards: Sequence[ScoredShard] = ()
    reranker: Entry | None = None  # see rerank/fitting.py
    blend: Entry | None = None  # see blend.py
    measures: Mapping[str, Any] = field(default_factory=dict)  # by graph; see stages/evaluate.py
    paper_protocol: Mapping[str, Any] = field(default_factory=dict)  # by collection

    @property
    def out_of_fold(self) -> list[ScoredShard]:
        return [shard for shard in self.shards if shard.fold is not None]

    @property
    def targets(self) -> list[ScoredShard]:
        return [shard for shard in self.shards if shard.fold is None]

    def networks_for(self, model: str, collection: str, fold: int | None) -> list[TrainedNetwork]:
        found = [self.networks[m] for m in self.trial.models[model].serving(collection, fold)]
        return found if fold is None else [replace(network, vote=1) for network in found]


def labelled_tables(shards: Sequence[ScoredShard]) -> Iterator[tuple[PreparedGraph, ScoreTable]]:
    for shard in shards:
        if shard.split != "test":
            yield from ((graph, table) for graph, table in shard.tables() if graph.labelled)
