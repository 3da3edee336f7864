"""For each of a few graphs, a default bundle that did not train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Bench, tpurank
from pipeline.data.tree import GraphFile
from pipeline.formats.npz import read_runtime
from pipeline.graph.collections import COLLECTIONS

_MOST = 6


@dataclass(frozen=True)
class HeldOut:
    file: GraphFile
    root: Path  # a dataset in which that file is the valid split

    @property
    def bundle(self) -> Path:
        return self.root / "run/bundle"

    @property
    def places(self) -> tuple[str, str]:
        return f"data.root={self.root}", f"cache={self.root.parent}/cache"


def layout_graphs(bench: Bench) -> list[HeldOut]:
    files = bench.dataset.select(["layout:xla:default"], ["train"])[:_MOST]
    return [_trained(bench, file.path.stem, files, [file])[0] for file in files]


def tile_kernels(bench: Bench, fewest_configs: int) -> list[HeldOut]:
    """One bundle serves them all: it trains on the kernels that have fewer configs."""
    files = bench.dataset.select(["tile:xla"], ["train", "valid"])[:100]
    held = [file for file in files if len(read_runtime(file.path, "tile")) >= fewest_configs]
    return _trained(bench, "tile", files, held[:_MOST])


def _trained(
    bench: Bench, name: str, files: Sequence[GraphFile], held: Sequence[GraphFile]
) -> list[HeldOut]:
    found = [HeldOut(file, bench.scratch / f"without-{name}") for file in held]
    if found and not found[0].bundle.exists():
        for file in files:
            folders = *COLLECTIONS[file.collection].folders, "valid" if file in held else "train"
            link = found[0].root.joinpath(*folders, file.path.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(file.path)
        tpurank("run", *found[0].places, f"out={found[0].bundle.parent}", "submit.report=false")
    return found
