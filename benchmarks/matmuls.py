"""The tile models on thousands of kernels that were MEASURED ON A GPU, beside plain LightGBM."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.harness import Bench, print_table, run_tpurank
from benchmarks.matmul_files import write_kernels
from pipeline.models.trees.lightgbm_process import predict_trees, train_trees
from pipeline.support.arrays import Floats
from pipeline.support.errors import InputError
from pipeline.support.files import read_json

_PICKS = (1, 5)
_NODE_COLUMNS = [12, 15, 21, 22, 28, 134]  # the type, the shape, the elements and the minor axis


def main(bench: Bench) -> None:
    if not bench.archive:
        raise InputError("matmuls needs --archive FILE; benchmarks/matmul_files.py says which")
    header = ["", "one pick", "five picks", "one pick by seed", "five picks by seed"]
    for share in ("all", "half"):
        root = bench.scratch / f"matmuls-{share}"
        if not root.exists():
            write_kernels(bench.archive, root, half=share == "half")
        title = f"Slowdown in % on the valid split, with {share} of the training kernels."
        print_table(title, header, _measure(bench, root))


def _measure(bench: Bench, root: Path) -> Iterator[list[object]]:
    yield ["plain LightGBM on the files' columns", *_measure_plain_lightgbm(root), "", ""]
    by_seed = [_run(bench, root, f"seed={seed}") for seed in range(3)]
    yield _format_row("untrained", [[g["baselines"]["untrained"] for g in by_seed[0]]])
    for scorer in ("network", "reranker"):
        yield _format_row(scorer, [[graph[scorer] for graph in graphs] for graphs in by_seed])
    yield _format_row("the blend", by_seed)
    by_seed = [_run(bench, root, f"seed={seed}", "model=lightgbm") for seed in range(3)]
    yield _format_row("model=lightgbm", by_seed)


def _run(bench: Bench, root: Path, *overrides: str) -> list[Any]:
    """Return the measures of each valid kernel."""
    out = bench.scratch / "matmuls-run"
    places = [f"data.root={root}", f"out={out}", f"cache={bench.scratch}/cache"]
    run_tpurank("run", *places, "until=evaluate", *overrides, *bench.overrides)
    return list(read_json(out / "metrics.json")["graphs"].values())


def _format_row(name: str, by_seed: list[list[Any]]) -> list[object]:
    slowdowns = [
        [100 * fmean(graph[f"slowdown_at_{k}"] for graph in graphs) for graphs in by_seed]
        for k in _PICKS
    ]
    listed = [" ".join(f"{value:.3g}" for value in values) for values in slowdowns]
    return [name, *map(fmean, slowdowns), *listed]


def _measure_plain_lightgbm(root: Path) -> list[float]:
    """This baseline knows nothing of tiles. It regresses on the files' own columns."""
    tables, runtimes = zip(*_read_raw_columns(root, "train"), strict=True)
    rows = np.vstack(tables)
    parameters = {"num_iterations": 600, "num_leaves": 63, "learning_rate": 0.05}
    labels = np.sqrt(np.log(np.concatenate(runtimes)))
    trees, _, _ = train_trees(rows, [""] * rows.shape[1], parameters, labels=labels)
    ranked = [
        runtime[predict_trees(trees, table).argsort()]
        for table, runtime in _read_raw_columns(root, "valid")
    ]
    return [100 * fmean(runtime[:k].min() - 1 for runtime in ranked) for k in _PICKS]


def _read_raw_columns(root: Path, split: str) -> Iterator[tuple[Floats, Floats]]:
    """Yield each kernel's (configs, columns) table, and its runtimes over the least."""
    for path in sorted((root / "npz/tile/xla" / split).glob("*.npz")):
        with np.load(path) as arrays:
            configs = arrays["config_feat"]
            nodes = np.tile(arrays["node_feat"][:, _NODE_COLUMNS].ravel(), (len(configs), 1))
            runtime = arrays["config_runtime"]
        yield np.hstack([configs, nodes]), runtime / runtime.min()
