"""The default pipeline on SIMULATED data of the real files' sizes, at fractions of their number."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, configured, table, tpurank
from pipeline.data.dataset import open_dataset
from pipeline.engine.cache import usage
from pipeline.support.files import read_json

_STAGES = ("ingest", "featurize", "train", "predict", "rerank", "submit")


def main(bench: Bench) -> None:
    header = ["scale", "files", "seconds", *_STAGES, "peak GB", "cache GB", "validation score"]
    table("SIMULATED data, default settings.", header, _rows(bench))
    header = ["layout steps per graph", "network's validation tau"]
    table(f"One layout network at scale {bench.scales[-1]}.", header, _levelling(bench))


def _places(root: Path) -> list[str]:
    return [f"data.root={root}/data", f"out={root}/out", f"cache={root}/cache"]


def _rows(bench: Bench) -> Iterator[list[object]]:
    root = bench.scratch / "scale"
    for scale in bench.scales:
        shutil.rmtree(root, ignore_errors=True)
        tpurank("demo", "--to", root / "data", "--scale", scale)
        seconds, peak = tpurank("run", *_places(root))
        stages = read_json(root / "out/job.json")["stages"]
        yield [
            scale,
            len(open_dataset(root / "data").files),
            seconds,
            *(
                sum(s["seconds"] for name, s in stages.items() if name.startswith(each))
                for each in _STAGES
            ),
            peak,
            sum(size for _, size in usage(root / "cache").values()) / 1e9,
            read_json(root / "out/metrics.json")["score"],
        ]


def _levelling(bench: Bench) -> Iterator[list[object]]:
    root, default = bench.scratch / "scale", configured().train.layout.epochs
    layout = sorted({f.collection for f in open_dataset(root / "data").files if f.kind == "layout"})
    epochs = [default // 8, default // 4, default // 2, default, default * 2]
    alone = [f"collections=[{','.join(layout)}]", "train.seeds=1", "rerank=none", "until=evaluate"]
    swept = f"train.layout.epochs={','.join(map(str, reversed(epochs)))}"
    tpurank(
        "run", "-m", *_places(root), *alone, "train.layout.min_steps=1", swept, "launcher=joblib"
    )
    for job, count in reversed(list(enumerate(reversed(epochs)))):
        yield [count, read_json(root / "out" / str(job) / "metrics.json")["score"]]
