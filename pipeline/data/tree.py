"""What a path in the dataset's tree says of its file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.formats.unpacking import SUFFIXES
from pipeline.graph.collections import COLLECTIONS, Collection, Search, Source
from pipeline.graph.graph import Kind
from pipeline.support.errors import InputError
from pipeline.support.files import is_utf8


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


PROTOBUF_ENDINGS = tuple(f".pb{suffix}" for suffix in ("", *SUFFIXES))


def collection_of(path: Path) -> Collection | None:
    """The collection of a file that lies in the dataset's tree."""
    above = list(path.absolute().parts[:-2])
    return next((c for c in COLLECTIONS.values() if above[-len(c.folders) :] == c.folders), None)


def protobuf_beside(path: Path) -> Path | None:
    """The file in Kaggle's `pb` tree that belongs to a layout file in the dataset's tree."""
    if (collection := collection_of(path)) is None or collection.kind == "tile":
        return None
    root = path.absolute().parents[4]
    relative = path.absolute().relative_to(root)
    trees = (folder / tree for folder in enclosing(root) for tree in ("pb/pb", "pb"))
    places = (tree / relative.with_suffix(ending) for tree in trees for ending in PROTOBUF_ENDINGS)
    return next(filter(Path.is_file, places), None)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def enclosing(root: Path) -> list[Path]:
    """`root`, and the folders above it that still belong to the download."""
    folders = [root]
    for name in ("npz", "npz_all"):
        if folders[-1].name == name:
            folders.append(folders[-1].parent)
    return folders


def default_beside(path: Path) -> Path | None:
    """For a random file in the dataset's tree: the default file of its name, if that is there."""
    collection, path = collection_of(path), path.absolute()
    if not collection or collection.search != "random":
        return None
    other = path.parents[2] / "default" / path.parent.name / path.name
    return other if other.is_file() else None
