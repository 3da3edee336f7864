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

_NAMES = "accuracy simulated ensemble autotuning candidates".split()
_NAMES += "forecast growth memory speed scale recipes".split()


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(_NAMES)}; default: the first")
    parser.add_argument("--set", nargs="+", default=[], help="overrides for the accuracy runs")
    parser.add_argument("--data", type=Path, default=default_root(), help="default: data/raw")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.02, 0.2], help="for scale")
    parser.add_argument("--scratch", type=Path, help="keep and reuse trained bundles here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(_NAMES):
        parser.error(f"no benchmark is called {unknown.pop()}")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or Path(temporary)).absolute()
        data = options.data or scratch / "simulated"
        if not options.data:
            generate(data, None, seed=0)
        bench = Bench(open_dataset(data), scratch, options.scales, options.set)
        print(f"Data: {data}" + " (SIMULATED)" * bench.dataset.simulated)
        for name in options.names or _NAMES[:1]:
            import_module(f"benchmarks.{name}").main(bench)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
