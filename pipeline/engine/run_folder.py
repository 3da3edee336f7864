"""A command's `out` folder, which describes one run at a time.

Results are drafted in a hidden folder, and take their places only when the command has succeeded.
"""

import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout

from pipeline.formats.job import CONFIG, FORMAT, JOB, RESULTS
from pipeline.support.errors import InputError
from pipeline.support.files import move, read_json, write_json
from pipeline.support.processes import interrupts_held
from pipeline.support.progress import log

_EARLIER = "earlier"


@dataclass(frozen=True)
class Draft:
    folder: Path  # for the results
    job: dict[str, Any]  # what is put here is saved in job.json too


@contextmanager
def writing_to(
    out: Path,
    job: Mapping[str, Any],
    copy_folder: Callable[[Path, Path], None],
) -> Iterator[Draft]:
    """`copy_folder` publishes a result that is one."""
    with locked(out):
        earlier = _last_success(out)
        draft, began = Draft(out / ".draft", {"format": FORMAT, **job}), monotonic()
        kept = {"results_from": earlier} if earlier else {}
        write_json(out / JOB, draft.job | {"status": "unfinished"} | kept)
        shutil.rmtree(draft.folder, ignore_errors=True)
        try:
            draft.folder.mkdir()
            yield draft
            with interrupts_held():
                files = _publish(draft.folder, out, copy_folder, earlier)
                draft.job.update(status="done", seconds=monotonic() - began, files=files)
                write_json(out / JOB, draft.job)
        except Exception as error:
            write_json(out / JOB, draft.job | {"status": "failed", "error": str(error)} | kept)
            raise
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)


@contextmanager
def locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(out / ".lock", timeout=0))
        except Timeout:
            raise InputError(
                f"another run is writing to {out}; wait for it to end, or choose another folder"
            ) from None
        yield


def _last_success(out: Path) -> dict[str, Any] | None:
    """The job that wrote the results in `out`; empty if one did and its record is lost."""
    try:
        job = read_json(out / JOB)
        if job["status"] == "done":
            return dict(job)
        return dict(job.get("results_from", {}))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        return {}


def _publish(
    draft: Path,
    out: Path,
    copy_folder: Callable[[Path, Path], None],
    earlier: Mapping[str, Any] | None,
) -> list[str]:
    new = sorted(draft.iterdir())
    names = [path.name for path in new]
    for path in filter(Path.is_dir, new):  # first, since it alone needs room on the disk
        copy_folder(path, out / path.name)
    # A folder that no run has finished in holds only the user's own files.
    if earlier is not None and (earlier or (out / CONFIG).exists()):
        written = [name for name in RESULTS if name in earlier.get("files", RESULTS)]
        _set_aside(out, [name for name in written if name not in names and (out / name).exists()])
    for path in filter(Path.is_file, new):
        move(path, out / path.name)
    return names


def _set_aside(out: Path, names: list[str]) -> None:
    if not names:
        return
    numbered = (out / _EARLIER / str(number) for number in itertools.count(1))
    folder = next(path for path in numbered if not path.exists())
    folder.mkdir(parents=True)
    for name in [*names, CONFIG]:
        if (out / name).exists():
            (out / name).rename(folder / name)
    log.warning("moved an earlier run's %s to %s", ", ".join(names), folder)
