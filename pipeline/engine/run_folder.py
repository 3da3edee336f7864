"""A command's `out` folder, which describes one run at a time.

Results are drafted in a hidden folder, and take their places only when the command has succeeded.
Whatever they would replace is first kept in `earlier/N`, unless it is the same run.
"""

import filecmp
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout

from pipeline.formats.job import CONFIG, FORMAT, JOB, RESULTS
from pipeline.support.errors import InputError
from pipeline.support.files import move, read_json, sha256_of, write_json
from pipeline.support.outputs import EARLIER, protect_user_files, set_aside, was_set_aside
from pipeline.support.processes import hold_interrupts

# Two runs are the same if these files are. The others hold times, which differ in every run.
_DECISIVE = (CONFIG, "bundle/bundle.json", "submission.csv", "valid.csv", "scores.parquet")


@dataclass(frozen=True)
class Draft:
    folder: Path  # for the results
    job: dict[str, Any]  # what is put here is saved in job.json too


@contextmanager
def open_draft(
    out: Path,
    job: Mapping[str, Any],
    copy_folder: Callable[[Path, Path], None],
) -> Iterator[Draft]:
    """Lock `out`, yield a draft for the results, and publish them if the block succeeds.

    job.json records `job` and how it ended. `copy_folder` publishes a result that is a folder.
    """
    with lock_folder(out):
        earlier_job = _read_last_success(out)
        draft = Draft(out / ".draft", {"format": FORMAT, **job})
        began = monotonic()
        # Until this job succeeds, the results in `out` are still those of the earlier one.
        provenance = {"results_from": earlier_job} if earlier_job else {}
        write_json(out / JOB, draft.job | {"status": "unfinished"} | provenance)
        shutil.rmtree(draft.folder, ignore_errors=True)
        try:
            draft.folder.mkdir()
            yield draft
            with hold_interrupts():
                names = _publish(draft.folder, out, copy_folder, earlier_job)
                draft.job.update(status="done", seconds=monotonic() - began, files=names)
                # By these, the next run tells this one's files from a user's.
                draft.job["sha256"] = _compute_checksums(out, names)
                write_json(out / JOB, draft.job)
        except Exception as error:
            failure = {"status": "failed", "error": str(error)}
            write_json(out / JOB, draft.job | failure | provenance)
            raise
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)


@contextmanager
def lock_folder(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(out / ".lock", timeout=0))
        except Timeout:
            raise InputError(
                f"another run is writing to {out}; wait for it to end, or choose another folder"
            ) from None
        yield


def claim_job_folder(preferred: Path) -> Path:
    """Claim a sweep's numbered folder, or else the first one that no other job has claimed."""
    numbered = (preferred.with_name(str(number)) for number in itertools.count())
    return next(folder for folder in itertools.chain([preferred], numbered) if _try_claim(folder))


def _try_claim(folder: Path) -> bool:
    folder.mkdir(exist_ok=True)
    if (folder / JOB).exists():
        return False
    try:
        (folder / ".claimed").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def list_backups(out: Path) -> list[Path]:
    """Return each `earlier/N`, also those of a sweep's jobs and of `tune`'s experiment."""
    subfolders = [
        path for path in out.iterdir() if path.name.isdigit() or path.name == "experiment"
    ]
    backups = []
    for folder in [out, *subfolders]:
        for path in folder.glob(f"{EARLIER}/*"):
            if was_set_aside(path) or _holds_only_a_run(path):
                backups.append(path)
    return sorted(backups)


def _holds_only_a_run(folder: Path) -> bool:
    """Recognise a backup by its contents. Older releases and some file systems mark none."""
    if not (folder.name.isdigit() and (folder / JOB).is_file()):
        return False
    return {path.name for path in folder.iterdir()} <= {JOB, CONFIG, *RESULTS}


def _read_last_success(out: Path) -> dict[str, Any]:
    """Return the record of the job that wrote the results in `out`, or {} if none is known."""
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
    draft: Path,
    out: Path,
    copy_folder: Callable[[Path, Path], None],
    earlier_job: Mapping[str, Any],
) -> list[str]:
    """Put the draft's results in the place of the earlier job's, and return their names."""
    names = sorted(path.name for path in draft.iterdir())
    files = [name for name in names if (draft / name).is_file()]
    folders = [name for name in names if name not in files]
    earlier_names = _list_results(earlier_job, out)

    # The backups and the folders come first, since they alone need room on the disk.
    set_aside(out, [name for name in folders if name not in earlier_names])
    replaceable = earlier_job.get("sha256", {})
    has_earlier_results = any(name != CONFIG for name in earlier_names)
    if has_earlier_results and not _is_same_run(draft, out, earlier_names):
        backup = set_aside(out, earlier_names, "an earlier run's")
        write_json((backup or out) / JOB, earlier_job)
        replaceable = _compute_checksums(out, earlier_names)  # they need no second backup

    targets = [out / name for name in files]
    with protect_user_files("run", *targets, recorded=replaceable):
        for name in folders:
            copy_folder(draft / name, out / name)
        for name in earlier_names:
            if name not in names:
                _delete(out / name)
        for name in files:
            move(draft / name, out / name)
    return names


def _list_results(job: Mapping[str, Any], out: Path) -> list[str]:
    """Return the names of what `job` wrote and is still in `out`."""
    if not job:
        return []
    possible = [*RESULTS, CONFIG]
    written = job.get("files", possible)  # an older release did not list them
    return [name for name in possible if name in written and (out / name).exists()]


def _is_same_run(draft: Path, out: Path, earlier_names: list[str]) -> bool:
    decisive = [name for name in _DECISIVE if (out / name).is_file()]
    equal, _, _ = filecmp.cmpfiles(draft, out, decisive, shallow=False)
    return equal == decisive and all((draft / name).exists() for name in earlier_names)


def _compute_checksums(out: Path, names: Sequence[str]) -> dict[str, str]:
    return {name: sha256_of(out / name) for name in names if (out / name).is_file()}


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
