"""The entry point: the commands, their arguments, and how a mistake is reported.

Nothing heavy is imported until a command needs it.
"""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline import DEFAULT_MEMORY_MB, __version__
from pipeline.support.errors import InputError, failures_explained
from pipeline.support.processes import collect_garbage_less_often, has_lean_heap, lean_heap

_HYDRA_COMMANDS = {
    "run": "train, evaluate, and write submission.csv, report.html and bundle/",
    "cv": "cross-validate by graph over the train split",
    "tune": "search the settings on folds of the train split, and write an experiment file",
    "compress": "turn a bundle into a small, fast one",
}
_OUTPUTS = ("output", "scores", "best")
_INTERRUPTED = 130


def program() -> None:
    """The entry point of a process, which may start again to get the heap that training needs."""
    if os.name != "posix":
        sys.exit("error: tpurank needs POSIX locks and signals, so on Windows run it in WSL")
    if set(sys.argv[1:2]) & _HYDRA_COMMANDS.keys() and not has_lean_heap():
        os.execve(sys.executable, sys.orig_argv, os.environ | lean_heap())
    main()


def main() -> None:
    collect_garbage_less_often()
    try:
        _dispatch(sys.argv[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted; the same command resumes", file=sys.stderr)
        sys.exit(_INTERRUPTED)


@failures_explained()
def _dispatch(arguments: list[str]) -> None:
    if arguments and arguments[0] in _HYDRA_COMMANDS:
        from pipeline.cli.hydra_commands import launch

        launch(arguments[0], arguments[1:])
    else:
        options = vars(_parser().parse_args(arguments))
        module, function = options.pop("handler").split(":")
        import_module("pipeline.support.progress").log_to_terminal()
        _spare_the_inputs(options)
        getattr(import_module(f"pipeline.cli.{module}"), function)(**options)


def _spare_the_inputs(options: dict[str, Any]) -> None:
    """Every argument that is no output may be an input. A run's folder stands for its results."""
    from pipeline.formats.job import CONFIG, JOB, RESULTS
    from pipeline.support.outputs import require_apart

    outputs = [path for name in _OUTPUTS if (path := options.get(name)) and not path.is_dir()]
    given = [value for name, value in options.items() if name not in _OUTPUTS]
    listed = (each for value in given for each in (value if isinstance(value, list) else [value]))
    inputs = []
    for path in (Path(each) for each in listed if isinstance(each, str | Path)):
        bundles = [each for each in (path, path / "bundle") if os.path.isfile(each / "bundle.json")]
        inputs += [path, *(path / name for name in (JOB, CONFIG, *RESULTS))]
        inputs += [file for bundle in bundles for file in bundle.iterdir()]
    require_apart(filter(os.path.isfile, inputs), outputs)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _names(text: str) -> list[str]:
    return text.strip("[]").replace(",", " ").split()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tpurank", description="Rank XLA compiler configs by runtime."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=f"{summary} (takes KEY=VALUE)")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(handler=f"{module}:{name}")
        return added

    def reads_submission(name: str, summary: str) -> argparse.ArgumentParser:
        added = command(name, "submissions", summary)
        added.add_argument("submission", type=_path)
        added.add_argument("--data", type=_path, metavar="DIR", help="default: data/raw")
        return added

    def uses_bundle(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        added = command(name, module, summary)
        added.add_argument("bundle", type=_path, help="a bundle, a run, or `prior`: untrained")
        added.add_argument(
            "--plugins", type=_names, default=[], metavar="A,B", help="modules that it may import"
        )
        return added

    rank = uses_bundle("rank", "graphs", "rank the configs of .npz, protobuf or HLO files")
    rank.add_argument("inputs", type=_path, nargs="+", help="files, or folders of them")
    rank.add_argument("-o", "--output", type=_path, required=True, metavar="FILE.csv")
    rank.add_argument("--scores", type=_path, metavar="FILE.parquet", help="write them too")
    rank.add_argument("--best", type=_path, metavar="FILE.json", help="each graph's first config")
    rank.add_argument(
        "--history",
        metavar="true|false|FILE",
        help="whether a search found the candidates, or the same graph's searched file",
    )
    rank.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    rank.add_argument(
        "--memory-mb", type=int, default=DEFAULT_MEMORY_MB, help="for one block of nodes"
    )
    rank.add_argument("--seed", type=int, default=0, help="orders configs of equal score")

    def uses_cost_model(name: str, summary: str) -> argparse.ArgumentParser:
        added = uses_bundle(name, "autotune", summary)
        added.add_argument("graph", type=_path, help="an .npz, protobuf, StableHLO or HLO file")
        added.add_argument("--history", action="store_true", help="its configs are from a search")
        return added

    explain = uses_cost_model("explain", "which operations make one config slower than another")
    explain.add_argument("--config", type=int, required=True, metavar="ROW")
    explain.add_argument("--against", type=int, metavar="ROW", help="default: the predicted best")
    explain.add_argument("--json", action="store_true", dest="as_json")

    search = uses_cost_model("search", "find a fast config with few measurements")
    machine = search.add_mutually_exclusive_group(required=True)
    machine.add_argument("--measure", metavar="COMMAND", help="gets a file; prints its runtime")
    machine.add_argument("--replay", action="store_true", help="use the file's own runtimes")
    search.add_argument("--budget", type=int, required=True, metavar="N", help="measurements")
    search.add_argument("-o", "--output", type=_path, required=True, metavar="DIR")
    search.add_argument("--timeout", type=float, default=3600, help="seconds per measurement")
    search.add_argument("--seed", type=int, default=0)

    candidates = command("candidates", "graphs", "draw layout configs for a program")
    candidates.add_argument("program", type=_path, help="an .npz, protobuf, StableHLO or HLO file")
    candidates.add_argument("-n", type=int, default=1000, help="with the compiler's own choice")
    candidates.add_argument("-o", "--output", type=_path, required=True, metavar="FILE.npz")
    candidates.add_argument("--seed", type=int, default=0)

    convert = command("convert", "graphs", "turn protobufs or text into the published .npz schema")
    convert.add_argument("inputs", type=_path, nargs="+", help="files, or folders of them")
    convert.add_argument("-o", "--output", type=_path, required=True, metavar="DIR")

    score = reads_submission("score", "the competition's metric for a CSV, on a labelled split")
    score.add_argument("--split", default="valid", choices=["train", "valid", "test"])
    score.add_argument("--collections", nargs="+", metavar="NAME", help="default: all in the data")
    score.add_argument("--json", action="store_true", dest="as_json")
    reads_submission("check", "would Kaggle accept this CSV for this data?")
    submit = reads_submission("submit", "check a CSV, then upload it with Kaggle's client")
    submit.add_argument("-m", "--message", default="tpurank")

    blend = command("blend", "submissions", "merge submissions, averaging where they overlap")
    blend.add_argument("submissions", type=_path, nargs="+", help="CSVs, or run folders")
    blend.add_argument("-o", "--output", type=_path, required=True, metavar="FILE.csv")
    weights = blend.add_mutually_exclusive_group()
    weights.add_argument("--weights", nargs="+", metavar="W", help="one each, or a file of --fit")
    weights.add_argument("--fit", action="store_true", help="choose them on held-out graphs")
    blend.add_argument("--by", default="rank", choices=["rank", "score"])
    blend.add_argument("--split", default="test", choices=["valid", "test"], help="of run folders")

    download = command("download", "folders", "fetch the dataset")
    download.add_argument("--to", type=_path, default="data/raw", metavar="DIR")
    download.add_argument("--collections", nargs="+", metavar="NAME", help="such as tile:xla")
    download.add_argument("--kaggle", action="store_true", help="from Kaggle, with its protobufs")
    download.add_argument("--url", help="a mirror of the official tars")

    demo = command("demo", "folders", "write a simulated dataset")
    demo.add_argument("--to", type=_path, required=True, metavar="DIR")
    demo.add_argument("--scale", type=float, help="this fraction of the real files, at real sizes")
    demo.add_argument("--seed", type=int, default=0)

    summarize = command("summarize", "folders", "turn a multirun into one table and a plot")
    summarize.add_argument("sweep", type=_path)
    summarize.add_argument("--reference", metavar="KEY=VALUE", help="default: the first job")

    cache = command("cache", "folders", "show the stage cache, or clear it")
    cache.add_argument("folder", type=_path, nargs="?", default="outputs/cache")
    cache.add_argument("--clear", action="store_true")
    cache.add_argument("--stage", help="only this stage's entries")

    earlier = command("earlier", "folders", "list the earlier runs that a folder keeps")
    earlier.add_argument("out", type=_path)
    earlier.add_argument("--clear", action="store_true", help="delete them")
    return parser
