"""python -m benchmarks [NAME...] [--data DIR]"""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.harness import Bench
from pipeline.data.dataset import default_root, open_dataset
from pipeline.demo.generate import generate
from pipeline.support.errors import InputError

_BENCHMARKS = (
    "accuracy",
    "simulated",
    "matmuls",
    "ensemble",
    "autotuning",
    "jax_programs",
    "candidates",
    "forecast",
    "growth",
    "memory",
    "speed",
    "gpu",
    "scale",
    "length",
    "recipes",
)


def main() -> None:
    args = _parse_args()
    torch.set_num_threads(1)
    names = args.names or list(_BENCHMARKS[:1])
    if "jax_programs" in names:  # it needs no dataset
        import_module("benchmarks.jax_programs").main(args.programs, args.budget, args.batch_scale)
        names.remove("jax_programs")
    if not names:
        return
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (args.scratch or Path(temporary)).absolute()
        data = args.data
        if not data:
            data = scratch / "simulated"
            generate(data, None, seed=0)
        bench = Bench(open_dataset(data), scratch, args.scales, args.set, args.archive)
        note = " (SIMULATED)" if bench.dataset.simulated else ""
        print(f"Data: {data}{note}")
        for name in names:
            import_module(f"benchmarks.{name}").main(bench)


def _parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    names = ", ".join(_BENCHMARKS)
    parser.add_argument("names", nargs="*", help=f"any of {names}; default: the first")
    parser.add_argument("--set", nargs="+", default=[], help="overrides for the accuracy runs")
    parser.add_argument("--data", type=Path, default=default_root(), help="default: data/raw")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.02, 0.2], help="for scale")
    parser.add_argument("--archive", type=Path, help="a100_mm.zip, for matmuls")
    parser.add_argument("--scratch", type=Path, help="keep and reuse trained bundles here")
    parser.add_argument("--programs", nargs="+", default=[""], help="words, for jax_programs")
    parser.add_argument("--budget", type=int, default=50, help="trials, for jax_programs")
    parser.add_argument("--batch-scale", type=int, default=1, help="for jax_programs")
    args = parser.parse_args()
    unknown = set(args.names) - set(_BENCHMARKS)
    if unknown:
        parser.error(f"no benchmark is called {unknown.pop()}")
    return args


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
