"""Cross-validation of the default pipeline, beside model=tgraph given as much CPU time."""

import math
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from pipeline.files import read_json

_PROBE_STEPS = 3  # with three training graphs, one visit to each


def main(bench: Bench) -> None:
    def cv(name: str, collection: str, *overrides: str) -> Any:
        out, cache = bench.scratch / name, bench.scratch / "accuracy-cache"
        places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={cache}"
        tpurank("cv", *places, f"collections=[{collection}]", *overrides)
        return read_json(out / "cv.json")

    layout = "layout:xla:default"
    ours = cv("shared", layout)
    peer = ["model=tgraph", "model.width=64", "model.shuffles=1", "train.seeds=1"]
    probe = cv("probe", layout, *peer, f"train.steps={_PROBE_STEPS}", "cv.seeds=1", "cv.configs=2")
    per_step = probe["training_cpu_seconds"] * len(ours["seeds"]) / _PROBE_STEPS
    steps = math.ceil(ours["training_cpu_seconds"] / per_step)
    results = {
        "default": ours,
        f"tgraph, width 64, {steps} steps": cv("tgraph", layout, *peer, f"train.steps={steps}"),
    }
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
                r["training_cpu_seconds"],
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
