"""A shard, with the nodes and edges that pruning keeps of each graph."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.data.shards import Shard
from pipeline.data.tree import GraphFile
from pipeline.formats.records import read_record
from pipeline.graph.graph import Graph
from pipeline.graph.prune import Pruned
from pipeline.support.entry import Entry

PRUNED = "pruned.bin"


@dataclass(frozen=True)
class PrunedShard:
    shard: Shard
    entry: Entry

    def graphs(self) -> Iterator[tuple[GraphFile, Graph, Pruned]]:
        for i, (file, graph) in enumerate(zip(self.shard.files, self.shard.graphs(), strict=True)):
            yield file, graph, read_record(Pruned, self.entry / PRUNED, i)
