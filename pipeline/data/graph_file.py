"""A file of the dataset, with all that its place and its name say."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.errors import InputError
from pipeline.files import is_utf8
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


def require_plain_name(name: str, *, listed: bool = True) -> None:
    """A name becomes an ID. One that is `listed` in a CSV must come back from that unchanged."""
    if not is_utf8(name):
        raise InputError(f"its name {os.fsencode(name)!r} is not UTF-8; rename it")
    if listed and ("\n" in name or "\r" in name or name != name.rstrip()):
        raise InputError(f"its name {name!r} has a line break or ends in a space; rename it")
