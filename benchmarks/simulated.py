"""The default on SIMULATED data that is shaped like the competition's. It needs no dataset."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.harness import Bench, print_table, run_tpurank
from pipeline.support.files import read_json

SCALE = 0.1  # of the dataset's files


def simulate_dataset(bench: Bench) -> Path:
    """Return a folder that has the simulated files in `data`."""
    root = bench.scratch / "like-the-dataset"
    if not (root / "data").exists():
        run_tpurank("demo", "--to", root / "data", "--scale", SCALE)
    return root


def main(bench: Bench) -> None:
    root = simulate_dataset(bench)
    places = [f"data.root={root}/data", f"out={root}/out", f"cache={root}/cache"]
    runs = []
    for seed in range(3):
        run_tpurank("run", *places, f"seed={seed}", "until=evaluate", *bench.overrides)
        runs.append(read_json(root / "out/metrics.json"))
    rows = []
    for name, untrained in _list_scores(runs[0]["baselines"]["untrained"]).items():
        by_seed = [_list_scores(run)[name] for run in runs]
        rows.append([name, untrained, fmean(by_seed), *by_seed])
    header = ["collection", "untrained", "trained", "seed 0", "seed 1", "seed 2"]
    print_table(f"The valid split of SIMULATED data at scale {SCALE}.", header, rows)


def _list_scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    return metrics["collections"] | {"mean": metrics["score"]}
