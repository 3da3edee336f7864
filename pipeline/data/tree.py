"""What a path in the dataset's tree says of its file."""

from pathlib import Path

from pipeline.formats.unpacking import SUFFIXES
from pipeline.graph.collections import COLLECTIONS, Collection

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
