"""The default pipeline on SIMULATED data of the real files' sizes, at fractions of their number."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, compose_config, print_table, run_tpurank
from pipeline.data.dataset import open_dataset
from pipeline.engine.cache import measure_usage
from pipeline.support.files import read_json

_STAGES = ("ingest", "featurize", "train", "predict", "rerank", "submit")


def main(bench: Bench) -> None:
    root = bench.scratch / "scale"
    print_table(
        "SIMULATED data, default settings.",
        ["scale", "files", "seconds", *_STAGES, "peak GB", "cache GB", "validation score"],
        (_measure_run(root, scale) for scale in bench.scales),
    )
    print_table(
        f"One layout network at scale {bench.scales[-1]}.",
        ["layout steps per graph", "network's validation tau"],
        _sweep_training_length(root),
    )


def _folder_overrides(root: Path) -> list[str]:
    return [f"data.root={root}/data", f"out={root}/out", f"cache={root}/cache"]


def _measure_run(root: Path, scale: float) -> list[object]:
    shutil.rmtree(root, ignore_errors=True)
    run_tpurank("demo", "--to", root / "data", "--scale", scale)
    seconds, peak_gb = run_tpurank("run", *_folder_overrides(root))
    stages = read_json(root / "out/job.json")["stages"]
    stage_seconds = [
        sum(stage["seconds"] for name, stage in stages.items() if name.startswith(prefix))
        for prefix in _STAGES
    ]
    file_count = len(open_dataset(root / "data").files)
    cache_gb = sum(size for _, size in measure_usage(root / "cache").values()) / 1e9
    score = read_json(root / "out/metrics.json")["score"]
    return [scale, file_count, seconds, *stage_seconds, peak_gb, cache_gb, score]


def _sweep_training_length(root: Path) -> Iterator[list[object]]:
    """Show where the score levels off, on the data that the last run left in `root`."""
    files = open_dataset(root / "data").files
    collections = sorted({file.collection for file in files if file.kind == "layout"})
    default = compose_config().train.layout.epochs
    epochs_by_job = [default * 2, default, default // 2, default // 4, default // 8]
    run_tpurank(
        "run",
        "-m",
        *_folder_overrides(root),
        f"collections=[{','.join(collections)}]",
        "train.seeds=1",
        "rerank=none",
        "until=evaluate",
        "train.layout.min_steps=1",
        f"train.layout.epochs={','.join(str(epochs) for epochs in epochs_by_job)}",
        "launcher=joblib",
    )
    for job in reversed(range(len(epochs_by_job))):
        yield [epochs_by_job[job], read_json(root / "out" / str(job) / "metrics.json")["score"]]
