"""The commands of `tpurank` and their flags.

A command NAME is run by the function NAME of a module in `cli/`, which gets the flags by keyword.
Hydra parses the arguments of the `HYDRA_COMMANDS`, so those are listed here only for `--help`.
"""

import argparse
from pathlib import Path
from typing import TypeAlias

from pipeline import DEFAULT_MEMORY_MB, __version__

HYDRA_COMMANDS = {
    "run": "train, evaluate, and write submission.csv, report.html and bundle/",
    "cv": "cross-validate by graph over the train split",
    "tune": "search the settings on folds of the train split, and write an experiment file",
    "compress": "turn a bundle into a small, fast one",
}

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tpurank", description="Rank XLA compiler configs by runtime."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in HYDRA_COMMANDS.items():
        commands.add_parser(name, help=f"{summary} (takes KEY=VALUE)")
    _add_rank(commands)
    _add_autotune_commands(commands)
    _add_program_commands(commands)
    _add_submission_commands(commands)
    _add_folder_commands(commands)
    return parser


def _add_rank(commands: _Commands) -> None:
    rank = _add_bundle_command(
        commands, "rank", "graphs", "rank the configs of .npz, protobuf or HLO files"
    )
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


def _add_autotune_commands(commands: _Commands) -> None:
    explain = _add_cost_model_command(
        commands, "explain", "which operations make one config slower than another"
    )
    explain.add_argument("--config", type=int, required=True, metavar="ROW")
    explain.add_argument("--against", type=int, metavar="ROW", help="default: the predicted best")
    explain.add_argument(
        "--as-trained", action="store_true", help="do not learn from the file's runtimes first"
    )
    explain.add_argument("--json", action="store_true", dest="as_json")

    search = _add_cost_model_command(commands, "search", "find a fast config with few measurements")
    machine = search.add_mutually_exclusive_group(required=True)
    machine.add_argument("--measure", metavar="COMMAND", help="gets a file; prints its runtime")
    machine.add_argument("--replay", action="store_true", help="use the file's own runtimes")
    search.add_argument("--budget", type=int, required=True, metavar="N", help="configs to try")
    search.add_argument("-o", "--output", type=_path, required=True, metavar="DIR")
    search.add_argument("--timeout", type=float, default=3600, help="seconds per measurement")
    search.add_argument("--seed", type=int, default=0)


def _add_program_commands(commands: _Commands) -> None:
    candidates = _add_command(commands, "candidates", "graphs", "draw layout configs for a program")
    candidates.add_argument("program", type=_path, help="an .npz, protobuf, StableHLO or HLO file")
    candidates.add_argument("-n", type=int, default=1000, help="with the compiler's own choice")
    candidates.add_argument("-o", "--output", type=_path, required=True, metavar="FILE.npz")
    candidates.add_argument("--seed", type=int, default=0)

    convert = _add_command(
        commands, "convert", "graphs", "turn protobufs or text into the published .npz schema"
    )
    convert.add_argument("inputs", type=_path, nargs="+", help="files, or folders of them")
    convert.add_argument("-o", "--output", type=_path, required=True, metavar="DIR")


def _add_submission_commands(commands: _Commands) -> None:
    score = _add_csv_command(
        commands, "score", "the competition's metric for a CSV, on a labelled split"
    )
    score.add_argument("--split", default="valid", choices=["train", "valid", "test"])
    score.add_argument("--collections", nargs="+", metavar="NAME", help="default: all in the data")
    score.add_argument("--json", action="store_true", dest="as_json")

    _add_csv_command(commands, "check", "would Kaggle accept this CSV for this data?")

    submit = _add_csv_command(
        commands, "submit", "check a CSV, then upload it with Kaggle's client"
    )
    submit.add_argument("-m", "--message", default="tpurank")

    blend = _add_command(
        commands, "blend", "submissions", "merge submissions, averaging where they overlap"
    )
    blend.add_argument("submissions", type=_path, nargs="+", help="CSVs, or run folders")
    blend.add_argument("-o", "--output", type=_path, required=True, metavar="FILE.csv")
    weights = blend.add_mutually_exclusive_group()
    weights.add_argument("--weights", nargs="+", metavar="W", help="one each, or a file of --fit")
    weights.add_argument("--fit", action="store_true", help="choose them on held-out graphs")
    blend.add_argument("--by", default="rank", choices=["rank", "score"])
    blend.add_argument("--split", default="test", choices=["valid", "test"], help="of run folders")


def _add_folder_commands(commands: _Commands) -> None:
    download = _add_command(commands, "download", "folders", "fetch the dataset")
    download.add_argument("--to", type=_path, default="data/raw", metavar="DIR")
    download.add_argument("--collections", nargs="+", metavar="NAME", help="such as tile:xla")
    download.add_argument("--kaggle", action="store_true", help="from Kaggle, with its protobufs")
    download.add_argument("--url", help="a mirror of the official tars")

    demo = _add_command(commands, "demo", "folders", "write a simulated dataset")
    demo.add_argument("--to", type=_path, required=True, metavar="DIR")
    demo.add_argument("--scale", type=float, help="this fraction of the real files, at real sizes")
    demo.add_argument("--seed", type=int, default=0)

    summarize = _add_command(
        commands, "summarize", "folders", "compare a sweep's jobs, or any runs, in one table"
    )
    summarize.add_argument("folders", type=_path, nargs="+", help="sweeps or runs")
    summarize.add_argument("--reference", metavar="KEY=VALUE", help="default: the first job")

    cache = _add_command(commands, "cache", "folders", "show the stage cache, or clear it")
    cache.add_argument("folder", type=_path, nargs="?", default="outputs/cache")
    cache.add_argument("--clear", action="store_true")
    cache.add_argument("--stage", help="only this stage's entries")


def _add_command(
    commands: _Commands, name: str, module: str, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=f"{module}:{name}")
    return parser


def _add_csv_command(commands: _Commands, name: str, summary: str) -> argparse.ArgumentParser:
    parser = _add_command(commands, name, "submissions", summary)
    parser.add_argument("submission", type=_path)
    parser.add_argument("--data", type=_path, metavar="DIR", help="default: data/raw")
    return parser


def _add_bundle_command(
    commands: _Commands, name: str, module: str, summary: str
) -> argparse.ArgumentParser:
    parser = _add_command(commands, name, module, summary)
    parser.add_argument("bundle", type=_path, help="a bundle, a run, or `prior`: untrained")
    parser.add_argument(
        "--plugins", type=_names, default=[], metavar="A,B", help="modules that it may import"
    )
    return parser


def _add_cost_model_command(
    commands: _Commands, name: str, summary: str
) -> argparse.ArgumentParser:
    parser = _add_bundle_command(commands, name, "autotune", summary)
    parser.add_argument("graph", type=_path, help="an .npz, protobuf, StableHLO or HLO file")
    parser.add_argument("--history", action="store_true", help="its configs are from a search")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _names(text: str) -> list[str]:
    """Split "a,b", or "[a, b]" as it is written for Hydra."""
    return text.strip("[]").replace(",", " ").split()
