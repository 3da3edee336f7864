"""Writing a simulated dataset: a small one, or a fraction of the real one's files at real sizes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from pipeline.data.dataset import SIMULATED_MARKER, SPLITS
from pipeline.data.tree import is_clutter
from pipeline.demo import architectures, autotuner, costs, kernels, programs
from pipeline.demo.catalogue import Listing, list_graphs, scaled_counts
from pipeline.formats.hlo import Module
from pipeline.formats.npz import write_npz
from pipeline.formats.submission import cut_to_submission, write_submission
from pipeline.graph.collections import COLLECTIONS, TEST_FILE, Collection
from pipeline.support.errors import InputError
from pipeline.support.files import write_text
from pipeline.support.outputs import protect_user_files
from pipeline.support.progress import log, track

_SMALL_COUNTS = {"layout": (12, 3, 1), "tile": (64, 16, 8)}  # files per split
_SMALL_CONFIGS = 400
_KERNELS_PER_MODEL = 8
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
            unhashed = f"{self.collection.kind}{name}{self.number}"
            return hashlib.sha256(unhashed.encode()).hexdigest()[:32]
        if self.collection.kind == "tile":
            return f"simulated_{name}{self.number // _KERNELS_PER_MODEL}_{self.number:x}"
        return f"simulated_{name}{self.number}"

    @property
    def is_labelled(self) -> bool:
        return self.split != "test"

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *f"{self.stem}{purpose}".encode()])


def generate(to: Path, scale: float | None, seed: int) -> None:
    """Write the dataset. Files that are already there stay, so a second call resumes the first."""
    _claim_folder(to, scale, seed)
    files: list[_File] = []
    for collection in COLLECTIONS.values():
        files += _plan_files(collection, scale, seed)
    in_parallel = Parallel(n_jobs=-1 if scale else 1, return_as="generator")
    results = in_parallel(delayed(_write_file)(file, to) for file in files)
    config_counts = list(track(results, "demo", len(files)))
    sample_rows = {
        f"{file.collection.name}:{file.stem}": cut_to_submission(
            file.collection.kind, np.arange(count)
        )
        for file, count in zip(files, config_counts, strict=True)
        if file.split == "test"
    }
    with protect_user_files("demo", to / "sample_submission.csv"):
        write_submission(to / "sample_submission.csv", sample_rows)
    log.info("demo: %d SIMULATED files are in %s", len(files), to)


def _claim_folder(to: Path, scale: float | None, seed: int) -> None:
    """Mark the folder as simulated. It must be empty, or hold an earlier, equal call's files."""
    marker = to / "npz" / SIMULATED_MARKER
    note = f"Simulated by `tpurank demo` (scale {scale}, seed {seed}). Not measured on a TPU.\n"
    if scale:
        note += "Its graphs are related, and as hard to rank, as the dataset's.\n"
    is_resuming = marker.exists() and marker.read_text() == note
    if not is_resuming and to.exists() and not all(is_clutter(path.name) for path in to.iterdir()):
        raise InputError(f"{to} already holds other files; choose an empty folder for --to")
    write_text(marker, note)


def _plan_files(collection: Collection, scale: float | None, seed: int) -> Iterator[_File]:
    if scale and collection.kind == "layout":
        for number, listing in enumerate(list_graphs(collection.source, scale, seed)):
            if listing.is_searched or collection.search == "random":
                yield _File(
                    collection, listing.split, number, seed, real_size=True, listing=listing
                )
        return
    counts = scaled_counts(collection.name, scale) if scale else _SMALL_COUNTS[collection.kind]
    for split, count in zip(SPLITS, counts, strict=True):
        for number in range(count):
            yield _File(collection, split, number, seed, real_size=bool(scale))


def _write_file(file: _File, to: Path) -> int:
    """Write the file unless it exists, and return its number of configs."""
    path = to.joinpath("npz", *file.collection.folders, file.split, f"{file.stem}.npz")
    rng = file.rng(file.collection.name)
    if file.collection.kind == "tile":
        arrays = _simulate_kernel(file, rng)
        if not path.exists():
            write_npz(path, arrays)
        return len(arrays["config_feat"])
    config_count = _count_layout_configs(file)
    if not path.exists():
        _write_layout_graph(path, file, config_count, rng)
    return config_count


def _count_layout_configs(file: _File) -> int:
    if not file.is_labelled:
        return TEST_FILE + 1 if file.collection.source == "nlp" else TEST_FILE
    return file.listing.configs if file.listing else _SMALL_CONFIGS


def _simulate_kernel(file: _File, rng: np.random.Generator) -> dict[str, Any]:
    """Return the arrays of a tile file."""
    if file.real_size:
        kernel, config_count = kernels.draw_kernel(rng)
        program = kernel.program
        runs = kernels.measure_kernel(kernel, config_count, rng)
    else:
        config_count = int(rng.integers(20, 120))
        program = programs.kernel(rng)
        bounds, runtime = costs.simulate_tile_runs(program, config_count, rng)
        runs = {
            "config_feat": bounds,
            "config_runtime": runtime,
            "config_runtime_normalizers": np.full(config_count, runtime[0]),
        }
    if not file.is_labelled:
        runs = {
            "config_feat": rng.permutation(runs["config_feat"]),
            "config_runtime": np.zeros_like(runs["config_runtime"]),
            "config_runtime_normalizers": np.ones_like(runs["config_runtime"]),
        }
    return Module(program.module).arrays() | runs


def _write_layout_graph(
    path: Path, file: _File, config_count: int, rng: np.random.Generator
) -> None:
    if file.listing:
        program, machine = _build_listed_program(file, file.listing)
        configs, runtime = autotuner.run_search(
            program, machine, file.collection, config_count, rng
        )
    else:
        program = _build_small_program(file)
        search = file.collection.search or "random"
        configs, runtime = costs.simulate_layout_runs(program, search, config_count, rng)
    module = Module(program.module)
    runs = {
        "node_config_ids": configs.nodes,
        "node_splits": module.splits(),
        "config_runtime": runtime if file.is_labelled else np.zeros_like(runtime),
    }
    write_npz(path, module.arrays() | runs, configs)


def _build_small_program(file: _File) -> programs.Program:
    graph_rng = file.rng("graph")
    build = programs.cnn if file.collection.source == "xla" else programs.transformer
    sites = int(graph_rng.integers(20, 50))
    return build(graph_rng, sites, 8 * sites)


def _build_listed_program(
    file: _File, listing: Listing
) -> tuple[programs.Program, autotuner.Machine]:
    graph_rng = file.rng("graph")
    architecture = [file.seed, listing.architecture, *listing.source.encode()]
    is_cnn = listing.source == "xla" and listing.architecture % 5 in _CONVOLUTIONAL
    build = architectures.build_cnn if is_cnn else architectures.build_transformer
    program = build(np.random.default_rng(architecture), listing.nodes, graph_rng)
    return program, autotuner.build_machine(program, listing.source, architecture, graph_rng)
