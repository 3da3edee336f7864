"""Files that go through the first stages together: one layout graph, or many small kernels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.data.tree import GraphFile
from pipeline.formats.records import read_record
from pipeline.graph.graph import Graph
from pipeline.support.entry import Entry

GRAPHS = "graphs.bin"
PRUNED = "pruned.bin"


@dataclass(frozen=True)
class Shard:
    files: Sequence[GraphFile]  # those that could be read
    unreadable: Mapping[GraphFile, str]  # the others, with the cause
    entry: Entry
    pruned: Entry | None = None  # the nodes and edges that pruning keeps of each graph

    def graphs(self) -> Iterator[Graph]:
        return (read_record(Graph, self.entry / GRAPHS, i) for i in range(len(self.files)))
