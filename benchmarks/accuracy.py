"""Cross-validation of the default pipeline, beside model=tgraph given as much CPU time."""

import math
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from pipeline.files import read_json

_CPU = "training_cpu_seconds"
_PROBE_STEPS = (3, 12)  # their difference leaves out the start-up
_GENEROSITY = 1.15  # so that an error in that estimate does not short-change the peer


def main(bench: Bench) -> None:
    def cv(name: str, collection: str, *overrides: str) -> Any:
        out, cache = bench.scratch / name, bench.scratch / "accuracy-cache"
        places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={cache}"
        tpurank("cv", *places, f"collections=[{collection}]", *overrides)
        return read_json(out / "cv.json")

    layout = "layout:xla:default"
    ours = cv("shared", layout)
    peer = ["model=tgraph", "model.width=64", "model.shuffles=1", "train.seeds=1"]
    short, long = (
        cv("probe", layout, *peer, f"train.steps={steps}", "cv.seeds=1", "cv.configs=2")[_CPU]
        for steps in _PROBE_STEPS
    )
    per_step = (long - short) * len(ours["seeds"]) / (_PROBE_STEPS[1] - _PROBE_STEPS[0])
    steps = math.ceil(_GENEROSITY * ours[_CPU] / per_step)
    theirs = cv("tgraph", layout, *peer, f"train.steps={steps}")
    results = {"default": ours, f"tgraph, width 64, {steps} steps": theirs}
    table(
        f"Cross-validation on {layout}.",
        [
            "model",
            "tau",
            "sd over seeds",
            "network alone",
            *(name.split(":")[-1] for name in ours["graphs"]),
            "training CPU s",
        ],
        (
            [
                name,
                r["mean"],
                r["std"],
                r["scorers"]["network"]["score"],
                *r["graphs"].values(),
                r[_CPU],
            ]
            for name, r in results.items()
        ),
    )
    tile = cv("tile", "tile:xla")
    table(
        f"Cross-validation on tile:xla ({tile['folds']['tile']}).",
        ["", "slowdown %", "a random order's %", "kernels"],
        (
            [k, 100 * top["slowdown"], 100 * top["random_order"], top["kernels"]]
            for k, top in tile["tile"].items()
        ),
    )
