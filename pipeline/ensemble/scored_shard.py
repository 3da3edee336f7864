"""References to score tables in the cache. The stages pass these on, and read one when needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.score_table import ScoreTable
from pipeline.ensemble.stored_tables import StoredTables
from pipeline.support.arrays import fixed_sample


@dataclass(frozen=True, eq=False)
class ScoredShard:
    """A shard is one layout graph, or many kernels. Each entry has a table for each of them."""

    graphs: Sequence[PreparedGraph]
    fold: int | None = None  # set for training graphs, which are scored out of fold
    # By scorer, with the first model first.
    entries: Mapping[str, StoredTables] = field(default_factory=dict)

    @property
    def split(self) -> str:
        return self.graphs[0].file.split

    @property
    def key(self) -> object:
        files = [(g.file.id, g.file.split, g.file.collection, g.key) for g in self.graphs]
        return files, self.entries

    def read_table(self, index: int) -> ScoreTable:
        """Return all scorers' scores of one graph."""
        tables = (stored.read(index) for stored in self.entries.values())
        return reduce(ScoreTable.join, tables)

    def read_tables(self) -> Iterator[tuple[PreparedGraph, ScoreTable]]:
        for index, graph in enumerate(self.graphs):
            yield graph, self.read_table(index)

    def with_entry(self, scorer: str, stored: StoredTables) -> Self:
        return replace(self, entries={**self.entries, scorer: stored})

    def with_only(self, scorers: Sequence[str]) -> Self:
        return replace(self, entries={name: self.entries[name] for name in scorers})


def out_of_fold(shards: Sequence[ScoredShard]) -> list[ScoredShard]:
    return [shard for shard in shards if shard.fold is not None]


def sample_graphs(shards: Sequence[ScoredShard], most: int) -> list[tuple[ScoredShard, int]]:
    """Choose at most that many graphs, each as its shard and its index in that.

    The choice and its order depend on the graphs' contents, and not on their names.
    """
    places = [(shard, index) for shard in shards for index in range(len(shard.graphs))]
    places.sort(key=lambda place: place[0].graphs[place[1]].sort_key)
    return [places[i] for i in sorted(fixed_sample(len(places), most))]
