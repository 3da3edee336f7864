"""A command's `out` folder, which describes one run at a time.

Results are drafted in a hidden folder, and take their places only when the command has succeeded.
Whatever they would replace is first kept in `earlier/N`, unless it is the same run.
"""

import filecmp
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout

from pipeline.formats.job import CONFIG, FORMAT, JOB, RESULTS
from pipeline.support.errors import InputError
from pipeline.support.files import move, read_json, sha256_of, write_json
from pipeline.support.outputs import EARLIER, replacing_own, set_aside, was_set_aside
from pipeline.support.processes import interrupts_held

_DECISIVE = (CONFIG, "bundle/bundle.json", "submission.csv", "valid.csv", "scores.parquet")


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
                draft.job["sha256"] = _checksums(out, files)  # see `replacing_own`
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


def unused_folder(job: Path) -> Path:
    """A sweep's numbered folder, or else the next one that no job has claimed."""
    others = (job.with_name(str(number)) for number in itertools.count())
    for folder in itertools.chain([job], others):
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            if not (folder / JOB).exists():
                (folder / ".claimed").touch(exist_ok=False)
                break
    return folder


def kept_in(out: Path) -> list[Path]:
    """The folders that were set aside, also for the jobs of a sweep and for `tune`'s experiment."""
    inner = [path for path in out.iterdir() if path.name.isdigit() or path.name == "experiment"]
    found = (path for folder in [out, *inner] for path in folder.glob(f"{EARLIER}/*"))
    return sorted(path for path in found if was_set_aside(path) or _is_an_earlier_run(path))


def _is_an_earlier_run(folder: Path) -> bool:
    """An earlier release marked none, and some file systems cannot."""
    if not (folder.name.isdigit() and (folder / JOB).is_file()):
        return False
    return {path.name for path in folder.iterdir()} <= {JOB, CONFIG, *RESULTS}


def _last_success(out: Path) -> dict[str, Any]:
    """The job that wrote the results in `out`; empty if none is known to."""
    try:
        job = read_json(out / JOB)
    except FileNotFoundError:
        return {}
    except ValueError:
        job = None
    if isinstance(job, dict) and job.keys() >= {"format", "status"}:
        return dict(job if job["status"] == "done" else job.get("results_from", {}))
    set_aside(out, [JOB])  # it is the user's own file, or damaged
    return {}


def _publish(
    draft: Path, out: Path, copy_folder: Callable[[Path, Path], None], earlier: Mapping[str, Any]
) -> list[str]:
    names = sorted(path.name for path in draft.iterdir())
    files = [name for name in names if (draft / name).is_file()]
    folders = [name for name in names if name not in files]
    written = earlier.get("files", [*RESULTS, CONFIG]) if earlier else []
    written = [name for name in (*RESULTS, CONFIG) if name in written and (out / name).exists()]
    # The copies and the folders come first, since they alone need room on the disk.
    set_aside(out, [name for name in folders if name not in written])
    recorded = earlier.get("sha256", {})
    if set(written) - {CONFIG} and not _is_same(draft, out, written):
        write_json((set_aside(out, written, "an earlier run's") or out) / JOB, earlier)
        recorded = _checksums(out, written)  # they have just been kept
    with replacing_own("run", *(out / name for name in files), recorded=recorded):
        for name in folders:
            copy_folder(draft / name, out / name)
        for path in (out / name for name in written if name not in names):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        for name in files:
            move(draft / name, out / name)
    return names


def _checksums(out: Path, names: Sequence[str]) -> dict[str, str]:
    return {name: sha256_of(out / name) for name in names if (out / name).is_file()}


def _is_same(draft: Path, out: Path, written: list[str]) -> bool:
    """The other files hold times, which differ in every run."""
    decisive = [name for name in _DECISIVE if (out / name).is_file()]
    alike, _, _ = filecmp.cmpfiles(draft, out, decisive, shallow=False)
    return alike == decisive and all((draft / name).exists() for name in written)
