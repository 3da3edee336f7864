"""The default on SIMULATED data that is shaped like the competition's. It needs no dataset."""

from statistics import fmean

from benchmarks.harness import Bench, table, tpurank
from pipeline.support.files import read_json

_SCALE = 0.1  # of the dataset's files


def main(bench: Bench) -> None:
    root = bench.scratch / "like-the-dataset"
    tpurank("demo", "--to", root / "data", "--scale", _SCALE)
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
        f"The valid split of SIMULATED data at scale {_SCALE}.",
        ["collection", "untrained", "trained", "seed 0", "seed 1", "seed 2"],
        ([name, untrained[name], fmean(scores), *scores] for name, scores in by_seed.items()),
    )
