"""The entry point, which runs a command and reports the user's mistakes without a traceback.

Nothing heavy is imported until a command needs it.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline.cli.parser import HYDRA_COMMANDS, build_parser
from pipeline.cli.terminal import forgive_closed_terminal
from pipeline.support.errors import InputError, explain_failures
from pipeline.support.processes import collect_garbage_less_often, has_lean_heap, lean_heap

_OUTPUT_FLAGS = ("output", "scores", "best")
_EXIT_INTERRUPTED = 130


def program() -> None:
    """Run `tpurank` as a process, which may start again to get the heap that training needs."""
    if os.name != "posix":
        sys.exit("error: tpurank needs POSIX locks and signals, so on Windows run it in WSL")
    if _is_hydra_command(sys.argv[1:]) and not has_lean_heap():
        os.execve(sys.executable, sys.orig_argv, os.environ | lean_heap())
    forgive_closed_terminal()
    main()


def main() -> None:
    collect_garbage_less_often()
    try:
        _dispatch(sys.argv[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted; the same command resumes", file=sys.stderr)
        sys.exit(_EXIT_INTERRUPTED)


def _is_hydra_command(arguments: list[str]) -> bool:
    return bool(arguments) and arguments[0] in HYDRA_COMMANDS


@explain_failures()
def _dispatch(arguments: list[str]) -> None:
    if _is_hydra_command(arguments):
        from pipeline.cli.hydra_commands import launch

        launch(arguments[0], arguments[1:])
        return
    args = vars(build_parser().parse_args(arguments))
    from pipeline.support.progress import log_to_terminal

    log_to_terminal()
    module_name, function_name = args.pop("handler").split(":")
    _require_outputs_apart_from_inputs(args)
    run_command = getattr(import_module(f"pipeline.cli.{module_name}"), function_name)
    run_command(**args)


def _require_outputs_apart_from_inputs(args: dict[str, Any]) -> None:
    """Raise if the command would write over a file that any of its other arguments names."""
    from pipeline.support.outputs import require_apart

    output_paths = [args[flag] for flag in _OUTPUT_FLAGS if args.get(flag)]
    inputs = []
    for flag, value in args.items():
        if flag in _OUTPUT_FLAGS:
            continue
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, str | Path):
                inputs += _list_input_files(Path(item))
    require_apart(inputs, [path for path in output_paths if not path.is_dir()])


def _list_input_files(path: Path) -> list[Path]:
    """Return the files that `path` stands for: itself, a run's results, or a bundle's files."""
    from pipeline.formats.job import CONFIG, JOB, RESULTS

    candidates = [path]
    candidates += [path / name for name in (JOB, CONFIG, *RESULTS)]
    for folder in (path, path / "bundle"):
        if os.path.isfile(folder / "bundle.json"):
            candidates += folder.iterdir()
    # Unlike Path.is_file, this does not raise for text that is too long to be a path.
    return [candidate for candidate in candidates if os.path.isfile(candidate)]
