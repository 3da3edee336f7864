"""A file of the dataset, with all that its place and its name say."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.graph.collections import Collection, Search, Source
from pipeline.graph.graph import Kind


@dataclass(frozen=True)
class GraphFile:
    path: Path
    id: str
    collection: str
    kind: Kind
    source: Source
    search: Search | None
    family: str  # what folds keep together: a model's default and random files, or its kernels
    split: str

    @classmethod
    def at(cls, path: Path, collection: Collection, split: str) -> Self:
        return cls(
            path=path,
            id=f"{collection.name}:{path.stem}",
            collection=collection.name,
            kind=collection.kind,
            source=collection.source,
            search=collection.search,
            family=path.stem.rsplit("_", 1)[0] if collection.kind == "tile" else path.stem,
            split=split,
        )
