"""The dataset's folders: finding them, and naming the files in them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.data.tree import GraphFile, download_folders, is_clutter
from pipeline.formats.submission import read_submission
from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.support.errors import InputError

SPLITS = ("train", "valid", "test")
PUBLISHED_COUNTS = {  # files per split
    "tile:xla": (5709, 676, 844),
    "layout:xla:default": (61, 7, 8),
    "layout:xla:random": (69, 7, 8),
    "layout:nlp:default": (198, 20, 17),
    "layout:nlp:random": (207, 20, 17),
}
KAGGLE_ROWS = sum(test for *_, test in PUBLISHED_COUNTS.values())
COMPETITION = "predict-ai-model-runtime"
SIMULATED_MARKER = "SIMULATED.txt"
DEFAULT_ROOTS = (
    Path("data/raw"),
    Path("/kaggle/input") / COMPETITION,
    Path("/kaggle/input/competitions") / COMPETITION,
)
_ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz")


def parse_collections(words: Sequence[str] | None) -> list[str] | None:
    """Parse collections from a command line, where commas may part them as well as spaces."""
    names = []
    for word in words or ():
        names += [name for name in word.strip("[]").split(",") if name]
    if unknown := [name for name in names if name not in COLLECTIONS]:
        raise InputError(f"{unknown[0]} is not a collection; they are {', '.join(COLLECTIONS)}")
    return names or None


@dataclass(frozen=True)
class Dataset:
    root: Path  # the folder that holds `layout` and `tile`
    files: Sequence[GraphFile]

    def select(self, collections: Sequence[str] | None, splits: Sequence[str]) -> list[GraphFile]:
        present = {file.collection for file in self.files}
        if missing := sorted(set(collections or ()) - present):
            raise InputError(
                f"{self.root} has no files of {', '.join(missing)}; run `tpurank download`, "
                "or leave that out of the collections"
            )
        wanted = collections or COLLECTIONS
        return [file for file in self.files if file.collection in wanted and file.split in splits]

    @property
    def simulated(self) -> bool:
        return (self.root / SIMULATED_MARKER).exists()

    def sample_ids(self) -> list[str]:
        """Return the IDs in `sample_submission.csv`, if the data has one."""
        for folder in download_folders(self.root):
            path = folder / "sample_submission.csv"
            if path.is_file():
                return [row.id for row in read_submission(path).rows]
        return []

    def find_missing(self, ids: Sequence[str]) -> list[str]:
        """Return the collections, or else the single IDs, that Kaggle expects besides `ids`."""
        present = {collection_in(graph_id) for graph_id in ids}
        absent = [name for name in COLLECTIONS if name not in present]
        return absent or sorted(set(self.sample_ids()) - set(ids))

    @property
    def complete(self) -> list[str]:
        """These collections have as many real files as were published."""
        if self.simulated:
            return []
        counts = Counter((file.collection, file.split) for file in self.files)
        return [
            name
            for name, published in PUBLISHED_COUNTS.items()
            if tuple(counts[name, split] for split in SPLITS) == published
        ]


def default_root() -> Path | None:
    return next((root for root in DEFAULT_ROOTS if root.exists()), None)


def open_dataset(given: Path | None) -> Dataset:
    """Open Kaggle's folder, the folder that the official tars unpack into, or `npz` itself."""
    folder = given or default_root()
    if folder is None:
        raise InputError(
            "no data in data/raw. Run `tpurank download`, name your copy with data.root=DIR "
            "(or --data DIR), or simulate some with `tpurank demo --to DIR`."
        )
    folder = folder.expanduser().absolute()
    if not folder.exists():
        raise InputError(f"the data folder {folder} does not exist; check the path")
    for root in (folder / "npz_all" / "npz", folder / "npz", folder):
        if files := _list_files(root):
            return Dataset(root, files)
    contents = sorted(folder.iterdir()) if folder.is_dir() else [folder]
    if archives := [path for path in contents if path.name.endswith(_ARCHIVE_ENDINGS)]:
        raise InputError(f"{archives[0]} is an archive that is not yet unpacked; unpack it first")
    raise InputError(
        f"{folder} holds no TpuGraphs files. Name the folder that has npz_all/npz/ or npz/ in it, "
        "with files such as npz/layout/xla/default/train/NAME.npz."
    )


def _list_files(root: Path) -> list[GraphFile]:
    files = []
    for collection in COLLECTIONS.values():
        for split in SPLITS:
            folder = root.joinpath(*collection.folders, split)
            names = sorted(os.listdir(folder)) if folder.is_dir() else []
            files += [
                GraphFile.at(folder / name, collection, split)
                for name in names
                if name.lower().endswith(".npz") and not is_clutter(name)
            ]
    return files
