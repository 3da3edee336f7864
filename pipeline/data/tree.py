"""What a path in the dataset's tree says of its file."""

import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

from pipeline.formats.unpacking import SUFFIXES
from pipeline.graph.collections import COLLECTIONS, Collection, Search, Source
from pipeline.graph.graph import Kind
from pipeline.support.errors import InputError
from pipeline.support.files import is_utf8

PROTOBUF_ENDINGS = (".pb", *(f".pb{suffix}" for suffix in SUFFIXES))


@dataclass(frozen=True)
class GraphFile:
    path: Path
    id: str
    collection: str
    kind: Kind
    source: Source
    search: Search | None
    # What folds keep together: a model's default and random files, or its kernels. It comes from
    # the file's name, until `name_families_by_content` replaces it.
    family: str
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


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def collection_of(path: Path) -> Collection | None:
    """Return the collection of a file, or None if it does not lie in the dataset's tree."""
    above_split = list(path.absolute().parts[:-2])
    for collection in COLLECTIONS.values():
        if above_split[-len(collection.folders) :] == collection.folders:
            return collection
    return None


def download_folders(root: Path) -> list[Path]:
    """Return `root`, and the folders above it that still belong to the download."""
    folders = [root]
    for name in ("npz", "npz_all"):
        if folders[-1].name == name:
            folders.append(folders[-1].parent)
    return folders


def protobuf_beside(path: Path) -> Path | None:
    """Return the file in Kaggle's `pb` tree that belongs to a layout file of the dataset."""
    collection = collection_of(path)
    if collection is None or collection.kind == "tile":
        return None
    root = path.absolute().parents[4]  # above layout/SOURCE/SEARCH/SPLIT
    relative = path.absolute().relative_to(root)
    for folder, tree, ending in product(download_folders(root), ("pb/pb", "pb"), PROTOBUF_ENDINGS):
        protobuf = folder / tree / relative.with_suffix(ending)
        if protobuf.is_file():
            return protobuf
    return None


def default_beside(path: Path) -> Path | None:
    """Return the default file with the name of a random file of the dataset, if it is there."""
    collection = collection_of(path)
    if collection is None or collection.search != "random":
        return None
    split_folder = path.absolute().parent
    default_file = split_folder.parents[1] / "default" / split_folder.name / path.name
    return default_file if default_file.is_file() else None
