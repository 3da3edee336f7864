"""The dataset's five collections."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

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
        """Its place in the dataset's tree."""
        return [part for part in (self.kind, self.source, self.search) if part]

    @property
    def name(self) -> str:
        return ":".join(self.folders)


_LAYOUTS = [Collection("layout", *each) for each in product(get_args(Source), get_args(Search))]
COLLECTIONS = {each.name: each for each in [Collection("tile", "xla"), *_LAYOUTS]}


def collection_in(graph_id: str) -> str | None:
    """The collection of an ID that was read from a submission or from a run's folder."""
    return next((name for name in COLLECTIONS if graph_id.startswith(f"{name}:")), None)


TEST_FILE = 1000  # the configs of a layout graph of the test split
