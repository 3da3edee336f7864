"""For each of a few graphs, a default bundle that did not train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, tpurank
from pipeline.data.tree import GraphFile
from pipeline.formats.npz import read_npz, read_runtime, write_npz
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import fit_effects, fitted_runtime, uniform_draws

ALONE = ".alone"  # ends the name of uniform draws that are not paired with their searched file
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
    """Each bundle trains on all other layout graphs. Its valid split has uniform draws too."""
    files = [file for file in bench.dataset.select(None, ["train"]) if file.kind == "layout"]
    held = bench.dataset.select(["layout:xla:default"], ["train"])[:_MOST]
    return [
        _trained(bench, h.path.stem, [f for f in files if f == h or f.family != h.family], [h])[0]
        for h in held
    ]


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
            if file in held and file.kind == "layout":
                _write_uniform_draws(file.path, found[0].root / "layout/xla/random/valid")
        quiet = "submit.report=false", "train.validation.times=0"
        out = f"out={found[0].bundle.parent}"
        tpurank("run", *found[0].places, out, *quiet, *bench.overrides)
    return found


def _write_uniform_draws(searched: Path, folder: Path) -> None:
    """With labels FITTED to the searched file's measurements."""
    graph = read_npz(searched)
    assert isinstance(graph.configs, LayoutConfigs)
    effects = fit_effects(graph.configs, graph.runtime)
    drawn = uniform_draws(effects, graph.configs, TEST_FILE)
    with np.load(searched) as file:
        arrays = {key: file[key] for key in file if key != "node_config_feat"}
    arrays["config_runtime"] = (1e9 * fitted_runtime(effects, drawn)).astype(np.int64)
    for name in (searched.stem, searched.stem + ALONE):
        write_npz(folder / f"{name}.npz", arrays, drawn)
