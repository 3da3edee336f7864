"""Writing a simulated dataset: a small one, or a fraction of the real one's files at real sizes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from pipeline.data.dataset import PUBLISHED_COUNTS, SIMULATED_MARKER, SPLITS
from pipeline.data.tree import is_clutter
from pipeline.demo import architectures, autotuner, costs, programs
from pipeline.demo.catalogue import Listing, catalogue
from pipeline.formats.hlo import Module
from pipeline.formats.npz import write_npz
from pipeline.formats.submission import submitted, write_submission
from pipeline.graph.collections import COLLECTIONS, TEST_FILE, Collection
from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.files import write_text
from pipeline.support.outputs import replacing_own
from pipeline.support.progress import log, track

_SMALL_COUNTS = {"layout": (12, 3, 1), "tile": (64, 16, 8)}
_SMALL_CONFIGS, _KERNELS_PER_MODEL = 400, 8
_MEAN_TILE_CONFIGS, _MOST_TILE_CONFIGS = 1800, 10_000  # about the dataset's
_CONVOLUTIONAL = (0, 3, 4)  # of every five xla architectures; the others are transformers


@dataclass(frozen=True)
class _File:
    collection: Collection
    split: str
    number: int
    seed: int
    real_size: bool
    listing: Listing | None = None  # of a layout graph of real size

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
    note += "Its graphs are related as the dataset's are.\n" * bool(scale)
    resuming = marker.exists() and marker.read_text() == note
    if not resuming and to.exists() and not all(is_clutter(path.name) for path in to.iterdir()):
        raise InputError(f"{to} already holds other files; choose an empty folder for --to")
    write_text(marker, note)
    files = [file for each in COLLECTIONS.values() for file in _files(each, scale, seed)]
    in_parallel = Parallel(-1 if scale else 1, return_as="generator")
    work = in_parallel(delayed(_write)(file, to) for file in files)
    counts = list(track(work, "demo", len(files)))
    sample = {
        f"{file.collection.name}:{file.stem}": submitted(file.collection.kind, np.arange(count))
        for file, count in zip(files, counts, strict=True)
        if file.split == "test"
    }
    with replacing_own("demo", to / "sample_submission.csv"):
        write_submission(to / "sample_submission.csv", sample)
    log.info("demo: %d SIMULATED files are in %s", len(files), to)


def _files(collection: Collection, scale: float | None, seed: int) -> Iterator[_File]:
    if scale and collection.kind == "layout":
        for number, each in enumerate(catalogue(collection.source, scale, seed)):
            if each.is_searched or collection.search == "random":
                yield _File(collection, each.split, number, seed, real_size=True, listing=each)
        return
    real, small = PUBLISHED_COUNTS[collection.name], _SMALL_COUNTS[collection.kind]
    counts = [max(round(scale * each), 1) for each in real] if scale else small
    for split, count in zip(SPLITS, counts, strict=True):
        yield from (_File(collection, split, i, seed, bool(scale)) for i in range(count))


def _write(file: _File, to: Path) -> int:
    """Returns the number of configs."""
    path = to.joinpath("npz", *file.collection.folders, file.split, f"{file.stem}.npz")
    rng, labelled = file.rng(file.collection.name), file.split != "test"
    if file.collection.kind == "tile":
        count = _real_tile_count(rng) if file.real_size else int(rng.integers(20, 120))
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

    count = file.listing.configs if file.listing else _SMALL_CONFIGS
    count = count if labelled else TEST_FILE + (file.collection.source == "nlp")
    if not path.exists():
        program, configs, runtime = _layout_runs(file, count, rng)
        module = Module(program.module)
        runs = {
            "node_config_ids": configs.nodes,
            "node_splits": module.splits(),
            "config_runtime": runtime * labelled,
        }
        write_npz(path, module.arrays() | runs, configs, effort=1 if file.real_size else 6)
    return count


def _real_tile_count(rng: np.random.Generator) -> int:
    return int(np.clip(_MEAN_TILE_CONFIGS * rng.lognormal(-0.18, 0.6), 2, _MOST_TILE_CONFIGS))


def _layout_runs(
    file: _File, count: int, rng: np.random.Generator
) -> tuple[programs.Program, LayoutConfigs, Ints]:
    source, search = file.collection.source, file.collection.search or "random"
    of_graph = file.rng("graph")
    if not (listing := file.listing):
        family = programs.cnn if source == "xla" else programs.transformer
        sites = int(of_graph.integers(20, 50))
        program = family(of_graph, sites, 8 * sites)
        return program, *costs.layout_runs(program, search, count, rng)
    architecture = [file.seed, listing.architecture, *source.encode()]
    is_cnn = source == "xla" and listing.architecture % 5 in _CONVOLUTIONAL
    build = architectures.convolutional if is_cnn else architectures.attentive
    program = build(np.random.default_rng(architecture), listing.nodes, of_graph)
    machine = autotuner.machine_for(program, architecture, of_graph)
    return program, *autotuner.layout_runs(program, machine, search, count, rng)
