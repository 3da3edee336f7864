"""What more models and more time add to the default."""

from typing import Any

from benchmarks.harness import Bench, print_table, run_tpurank
from pipeline.support.files import read_json

_NOISE = '+ensemble.noise=["model=plugin","plugins=[benchmarks.noise]","train.steps=1"]'
_LONGER = (3, 10)  # times the default's seconds


def main(bench: Bench) -> None:
    def run(name: str, *overrides: str) -> Any:
        out = bench.scratch / f"ensemble-{name}"
        places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={bench.scratch}/cache"
        run_tpurank("run", *places, "workers=1", "until=evaluate", *overrides, *bench.overrides)
        return read_json(out / "metrics.json") | read_json(out / "job.json")

    alone = run("default")
    both = run("leaderboard", "experiment=leaderboard", "train.include_valid=false")
    rows = {"untrained": alone["baselines"]["untrained"], "the default": alone}
    rows["with a model of pure noise"] = run("noise", _NOISE)
    rows |= {"leaderboard": both} | {f"its {n}": both["scorers"][n] for n in both["models"]}
    for times in _LONGER:
        limit = f"time_limit={times * alone['cpu_seconds']:.0f}"
        rows[f"{times} times the time"] = run(str(times), limit)
    print_table(
        "The valid split, for one seed.",
        ["", *alone["collections"], "CPU seconds"],
        (
            [name, *(f"{s:.4f}" for s in row["collections"].values()), row.get("cpu_seconds", "")]
            for name, row in rows.items()
        ),
    )
