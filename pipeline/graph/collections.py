"""The dataset's five collections."""

from dataclasses import dataclass
from typing import Literal

from pipeline.graph.graph import Kind

CollectionName = Literal[
    "tile:xla", "layout:xla:default", "layout:xla:random", "layout:nlp:default", "layout:nlp:random"
]
Source = Literal["xla", "nlp"]
Search = Literal["default", "random"]


@dataclass(frozen=True)
class Collection:
    kind: Kind
    source: Source
    search: Search | None = None  # how a layout graph's candidates were found

    @property
    def folders(self) -> list[str]:
        """The folders that lead to the collection in the dataset's tree."""
        return [part for part in (self.kind, self.source, self.search) if part]

    @property
    def name(self) -> str:
        return ":".join(self.folders)


COLLECTIONS = {
    collection.name: collection
    for collection in [
        Collection("tile", "xla"),
        Collection("layout", "xla", "default"),
        Collection("layout", "xla", "random"),
        Collection("layout", "nlp", "default"),
        Collection("layout", "nlp", "random"),
    ]
}


def collection_in(graph_id: str) -> str | None:
    """Return the collection of an ID that was read from a submission or from a run's folder."""
    return next((name for name in COLLECTIONS if graph_id.startswith(f"{name}:")), None)


TEST_FILE = 1000  # the number of configs in a layout file of the test split
