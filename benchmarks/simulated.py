"""The default on SIMULATED data that is shaped like the competition's. It needs no dataset."""

from pathlib import Path
from statistics import fmean

from benchmarks.harness import Bench, table, tpurank
from pipeline.support.files import read_json

SCALE = 0.1  # of the dataset's files


def like_the_dataset(bench: Bench) -> Path:
    """A folder with such files in `data`."""
    root = bench.scratch / "like-the-dataset"
    if not (root / "data").exists():
        tpurank("demo", "--to", root / "data", "--scale", SCALE)
    return root


def main(bench: Bench) -> None:
    root = like_the_dataset(bench)
    places, runs = [f"data.root={root}/data", f"out={root}/out", f"cache={root}/cache"], []
    for seed in range(3):
        tpurank("run", *places, f"seed={seed}", "until=evaluate", *bench.overrides)
        runs.append(read_json(root / "out/metrics.json"))
    untrained, *trained = (
        each["collections"] | {"mean": each["score"]}
        for each in [runs[0]["baselines"]["untrained"], *runs]
    )
    by_seed = {name: [each[name] for each in trained] for name in untrained}
    table(
        f"The valid split of SIMULATED data at scale {SCALE}.",
        ["collection", "untrained", "trained", "seed 0", "seed 1", "seed 2"],
        ([name, untrained[name], fmean(scores), *scores] for name, scores in by_seed.items()),
    )
