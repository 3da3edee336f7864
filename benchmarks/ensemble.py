"""What a further model adds to the default: a small `tgraph`, or pure noise."""

import json
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from pipeline.support.files import read_json

_FURTHER = {
    "noise": ["model=plugin", "plugins=[benchmarks.noise]", "train.steps=1"],
    "tgraph": [
        *("model=tgraph", "model.width=64", "model.attention=false", "train.seeds=1"),
        *("train.steps=2000", "train.layout.configs=32", "train.validation.times=0"),
    ],
}


def main(bench: Bench) -> None:
    def run(*names: str) -> Any:
        out = bench.scratch / "-".join(["ensemble", *names])
        places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={bench.scratch}/cache"
        tpurank("run", *places, *(f"+ensemble.{n}={json.dumps(_FURTHER[n])}" for n in names))
        return read_json(out / "metrics.json") | read_json(out / "job.json")

    alone = run()
    rows = {"untrained": alone["baselines"]["untrained"], "the default": alone}
    for name in _FURTHER:
        rows[f"the default with {name}"] = both = run(name)
        rows[f"that {name} alone"] = both["scorers"][name]
    table(
        "The valid split, for one seed.",
        ["", *alone["collections"], "CPU seconds"],
        (
            [name, *(f"{s:.4f}" for s in row["collections"].values()), row.get("cpu_seconds", "")]
            for name, row in rows.items()
        ),
    )
