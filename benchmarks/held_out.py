"""For each of a few graphs, a default bundle that did not train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, run_tpurank
from pipeline.data.tree import GraphFile
from pipeline.formats.npz import read_npz, read_runtime, write_npz
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import draw_uniformly, fit_effects, fitted_runtime

ALONE = ".alone"  # ends the name of uniform draws that are not paired with their searched file
_MAX_HELD_OUT = 6
_MAX_KERNELS = 100


@dataclass(frozen=True)
class HeldOut:
    file: GraphFile
    root: Path  # a dataset in which that file is the valid split

    @property
    def bundle(self) -> Path:
        return self.root / "run/bundle"

    @property
    def folder_overrides(self) -> tuple[str, str]:
        """These overrides point a run at that dataset, and at the cache that such runs share."""
        return f"data.root={self.root}", f"cache={self.root.parent}/cache"


def hold_out_layout_graphs(bench: Bench) -> list[HeldOut]:
    """Train a bundle per graph, on all other layout graphs.

    Its valid split has uniform draws of that graph too.
    """
    files = [file for file in bench.dataset.select(None, ["train"]) if file.kind == "layout"]
    held_out = []
    for held_file in bench.dataset.select(["layout:xla:default"], ["train"])[:_MAX_HELD_OUT]:
        kept = [file for file in files if file == held_file or file.family != held_file.family]
        held_out += _train_bundle(bench, held_file.path.stem, kept, [held_file])
    return held_out


def hold_out_tile_kernels(bench: Bench, min_configs: int) -> list[HeldOut]:
    """Train one bundle for all the kernels with `min_configs`, on those that have fewer."""
    files = bench.dataset.select(["tile:xla"], ["train", "valid"])[:_MAX_KERNELS]
    held_files = [file for file in files if len(read_runtime(file.path, "tile")) >= min_configs]
    return _train_bundle(bench, "tile", files, held_files[:_MAX_HELD_OUT])


def _train_bundle(
    bench: Bench, name: str, files: Sequence[GraphFile], held_files: Sequence[GraphFile]
) -> list[HeldOut]:
    """Train on `files` without `held_files`, unless the scratch folder has that bundle already."""
    root = bench.scratch / f"without-{name}"
    held_out = [HeldOut(file, root) for file in held_files]
    if held_out and not held_out[0].bundle.exists():
        _link_dataset(root, files, held_files)
        run_tpurank(
            "run",
            *held_out[0].folder_overrides,
            f"out={held_out[0].bundle.parent}",
            "submit.report=false",
            "train.validation.times=0",
            *bench.overrides,
        )
    return held_out


def _link_dataset(root: Path, files: Sequence[GraphFile], held_files: Sequence[GraphFile]) -> None:
    for file in files:
        split = "valid" if file in held_files else "train"
        link = root.joinpath(*COLLECTIONS[file.collection].folders, split, file.path.name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(file.path)
        if split == "valid" and file.kind == "layout":
            _write_uniform_draws(file.path, root / "layout/xla/random/valid")


def _write_uniform_draws(searched: Path, folder: Path) -> None:
    """Write random configs of the graph, with labels FITTED to the searched file's runtimes."""
    graph = read_npz(searched)
    assert isinstance(graph.configs, LayoutConfigs)
    effects = fit_effects(graph.configs, graph.runtime)
    drawn = draw_uniformly(effects, graph.configs, TEST_FILE)
    with np.load(searched) as file:
        arrays = {key: file[key] for key in file if key != "node_config_feat"}
    arrays["config_runtime"] = (1e9 * fitted_runtime(effects, drawn)).astype(np.int64)
    for name in (searched.stem, searched.stem + ALONE):
        write_npz(folder / f"{name}.npz", arrays, drawn)
