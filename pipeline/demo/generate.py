"""Writing a simulated dataset: a small one, or a fraction of the real one's files at real sizes.

The size limits and mean node counts are the dataset's. The mean numbers of configs and of
configurable nodes are guesses.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from pipeline.data.dataset import PUBLISHED_COUNTS, SIMULATED_MARKER, SPLITS
from pipeline.data.tree import is_clutter
from pipeline.demo import costs, programs
from pipeline.formats.hlo import Module
from pipeline.formats.npz import write_npz
from pipeline.formats.submission import submitted, write_submission
from pipeline.graph.collections import COLLECTIONS, Collection
from pipeline.support.errors import InputError
from pipeline.support.files import write_text
from pipeline.support.progress import log, track

_SMALL_COUNTS = {"layout": (12, 3, 1), "tile": (64, 16, 8)}
_LARGEST_FILE = 2.6e9 / 72  # configs x configurable nodes
_KERNELS_PER_MODEL = 8


@dataclass(frozen=True)
class Range:
    """A log-normal size, cut to the dataset's smallest and largest."""

    mean: int
    low: int
    high: int

    def draw(self, rng: np.random.Generator) -> int:
        return int(np.clip(self.mean * rng.lognormal(-0.18, 0.6), self.low, self.high))


_REAL_NODES = {"xla": Range(13_900, 372, 43_615), "nlp": Range(5_700, 372, 43_615)}
_REAL_SITES = {"xla": Range(400, 20, 3_143), "nlp": Range(150, 20, 3_143)}
_REAL_CONFIGS = {"xla": Range(12_000, 20, 100_040), "nlp": Range(60_000, 20, 100_040)}
_REAL_TILE_CONFIGS = Range(1_800, 2, 10_000)


@dataclass(frozen=True)
class _File:
    collection: Collection
    split: str
    number: int
    seed: int
    real_size: bool

    @property
    def stem(self) -> str:
        """The default and random files of one number share a name, and a graph."""
        name = f"{self.collection.source}_{self.split}"
        if self.split == "test":
            named = f"{self.collection.kind}{name}{self.number}"
            return hashlib.sha256(named.encode()).hexdigest()[:32]
        if self.collection.kind == "tile":
            return f"simulated_{name}{self.number // _KERNELS_PER_MODEL}_{self.number:x}"
        return f"simulated_{name}{self.number}"

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *f"{self.stem}{purpose}".encode()])


def generate(to: Path, scale: float | None, seed: int) -> None:
    """Files that are already there stay, so a second call resumes the first."""
    marker = to / "npz" / SIMULATED_MARKER
    note = f"Simulated by `tpurank demo` (scale {scale}, seed {seed}). Not measured on a TPU.\n"
    resuming = marker.exists() and marker.read_text() == note
    if not resuming and to.exists() and not all(is_clutter(path.name) for path in to.iterdir()):
        raise InputError(f"{to} already holds other files; choose an empty folder for --to")
    write_text(marker, note)
    files = [
        _File(COLLECTIONS[name], split, number, seed, real_size=scale is not None)
        for name, real in PUBLISHED_COUNTS.items()
        for split, count, small in zip(
            SPLITS, real, _SMALL_COUNTS[COLLECTIONS[name].kind], strict=True
        )
        for number in range(small if scale is None else max(round(count * scale), 1))
    ]
    in_parallel = Parallel(-1 if scale else 1, return_as="generator")
    work = in_parallel(delayed(_write)(file, to) for file in files)
    counts = list(track(work, "demo", len(files)))
    sample = {
        f"{file.collection.name}:{file.stem}": submitted(file.collection.kind, np.arange(count))
        for file, count in zip(files, counts, strict=True)
        if file.split == "test"
    }
    write_submission(to / "sample_submission.csv", sample)
    log.info("demo: %d SIMULATED files are in %s", len(files), to)


def _write(file: _File, to: Path) -> int:
    """Returns the number of configs."""
    path = to.joinpath("npz", *file.collection.folders, file.split, f"{file.stem}.npz")
    rng, labelled = file.rng(file.collection.name), file.split != "test"
    if file.collection.kind == "tile":
        count = _REAL_TILE_CONFIGS.draw(rng) if file.real_size else int(rng.integers(20, 120))
        if not path.exists():
            program = programs.kernel(rng)
            bounds, runtime = costs.tile_runs(program, count, rng)
            runs = {
                "config_feat": bounds,
                "config_runtime": runtime * labelled,
                "config_runtime_normalizers": np.full(count, runtime[0] if labelled else 1),
            }
            write_npz(path, Module(program.module).arrays() | runs)
        return count

    source, search = file.collection.source, file.collection.search or "random"
    graph_rng = file.rng("graph")
    if file.real_size:
        sites, nodes = _REAL_SITES[source].draw(graph_rng), _REAL_NODES[source].draw(graph_rng)
        count = min(_REAL_CONFIGS[source].draw(rng), int(_LARGEST_FILE / sites))
    else:
        sites = int(graph_rng.integers(20, 50))
        nodes, count = 8 * sites, 400
    count = count if labelled else 1000 + (source == "nlp")
    if not path.exists():
        family = programs.cnn if source == "xla" else programs.transformer
        program = family(graph_rng, sites, nodes)
        configs, runtime = costs.layout_runs(program, search, count, rng)
        module = Module(program.module)
        runs = {
            "node_config_ids": configs.nodes,
            "node_splits": module.splits(),
            "config_runtime": runtime * labelled,
        }
        write_npz(path, module.arrays() | runs, configs, effort=1 if file.real_size else 6)
    return count
