"""What the default run costs on SIMULATED data of the real files' sizes. `--scales 1` has all."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.harness import Bench, print_table, run_tpurank
from pipeline.engine.cache import measure_usage
from pipeline.support.files import read_json
from pipeline.training.member import CURVE


def main(bench: Bench) -> None:
    for scale in bench.scales:
        root = bench.scratch / "scale"
        shutil.rmtree(root, ignore_errors=True)
        run_tpurank("demo", "--to", root / "data", "--scale", scale)
        print_table(f"SIMULATED data at scale {scale}.", ["", "measured"], _measure(root, bench))


def _measure(root: Path, bench: Bench) -> Iterator[tuple[str, float]]:
    places = f"data.root={root}/data", f"out={root}/out", f"cache={root}/cache"
    command = "run", *places, *bench.overrides
    dry_seconds, _ = run_tpurank(*command, "dry_run=true")
    yield "seconds of a dry run, which reads the data", dry_seconds
    yield "seconds that it forecasts for the rest", read_json(root / "out/plan.json")["seconds"]

    seconds, peak_gb = run_tpurank(*command)
    yield "seconds of the rest", seconds
    for name, stage in read_json(root / "out/job.json")["stages"].items():
        yield f"CPU seconds of {name}", stage["cpu_seconds"]
    curves = pl.read_parquet(root / "cache/train/*" / CURVE)
    yield "CPU seconds of the longest network", curves["cpu_seconds"].to_numpy().max()
    yield "peak GB of all processes", peak_gb
    yield "GB of cache", sum(size for _, size in measure_usage(root / "cache").values()) / 1e9
    yield "score", read_json(root / "out/metrics.json")["score"]

    rerun_seconds, _ = run_tpurank(*command)
    yield "seconds of the same command again", rerun_seconds
