"""A command's `out` folder, which describes one run at a time.

Results are drafted in a hidden folder, and take their places only when the command publishes them.
Whatever they would replace is first kept in `earlier/N`, unless it is the same run. A run that
would only write the same results again leaves them in place.
"""

import filecmp
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import Timeout

from pipeline.engine.locks import hold_lock
from pipeline.engine.task import hash_inputs
from pipeline.formats.job import CONFIG, FORMAT, JOB, RESULTS
from pipeline.support.errors import InputError
from pipeline.support.files import DRAFT, is_stream, move, read_json, sha256_of, write_json
from pipeline.support.outputs import protect_user_files, set_aside
from pipeline.support.processes import hold_interrupts

# Two runs are the same if these files are. The others hold times, which differ in every run.
_DECISIVE = (CONFIG, "bundle/bundle.json", "submission.csv", "valid.csv", "scores.parquet")

CopyFolder = Callable[[Path, Path], None]  # publishes a result that is a folder


class Draft:
    """The results of one job, on their way from `folder` into `out`."""

    def __init__(
        self,
        out: Path,
        job: Mapping[str, Any],
        earlier_job: Mapping[str, Any],
        copy_folder: CopyFolder,
    ) -> None:
        self.folder = out / DRAFT
        self.job: dict[str, Any] = {"format": FORMAT, **job}  # what job.json will hold
        self.published: list[str] = []  # the names of this job's files in `out`
        self.is_reused = False  # `out` had this job's results already
        self._inputs: str | None = None  # a hash of all that decides the results
        self._out = out
        self._copy_folder = copy_folder
        self._earlier_job = earlier_job
        self._began = monotonic()
        # These say which files in `out` are a run's own, and can be replaced with no backup.
        self._names = _list_results(self._earlier_job, out)
        self._checksums: dict[str, str] = dict(self._earlier_job.get("sha256", {}))

    def reuse_results(self, inputs: Any) -> bool:
        """Adopt the results in `out`, if they are whole and were made from the same `inputs`.

        The config and the code count as inputs too. Return whether the results were adopted.
        """
        made_by = [self.job[key] for key in ("command", "overrides", "code")]
        self._inputs = hash_inputs([made_by, (self.folder / CONFIG).read_bytes(), inputs])
        earlier = self._earlier_job
        if earlier.get("inputs") != self._inputs or earlier["files"] != sorted(self._names):
            return False
        if any(is_stream(self._out / name) for name in self._names):  # a pipe has kept nothing
            return False
        if _compute_checksums(self._out, self._names) != self._checksums:
            return False
        if earlier["folders_sha256"] != _checksum_folders(self._out, self._names):
            return False
        self.published = list(self._names)
        self.is_reused = True
        return True

    def finish(self) -> None:
        """Publish the rest. Only now is the folder complete, so that a later run may reuse it."""
        self.publish()
        if self._inputs:
            self.job.update(
                inputs=self._inputs, folders_sha256=_checksum_folders(self._out, self._names)
            )
            write_json(self._out / JOB, self.job)

    def publish(self) -> None:
        """Move what has been drafted so far into `out`, and record the job as done.

        A job that has made no results leaves those of the earlier job where they are.
        """
        names = sorted(path.name for path in self.folder.iterdir())
        outdated = []
        with hold_interrupts():
            if not self.published and _includes_results(self._names):
                write_json(self._out / JOB, self._earlier_job)  # it stays with its results
                if not _includes_results(names):
                    return
                if not self._is_same_run():
                    set_aside(self._out, [*self._names, JOB], "an earlier run's")
                    self._checksums = _compute_checksums(self._out, self._names)
                    outdated = [name for name in self._names if name not in names]
            self._move_into_place(names, outdated)
            self._record_success(names, outdated)

    def record_status(self, status: str, **details: str) -> None:
        """Write job.json for a job that has not succeeded, beside the earlier job's results."""
        provenance = {"results_from": self._earlier_job} if self._earlier_job else {}
        write_json(self._out / JOB, self.job | {"status": status} | details | provenance)

    def _is_same_run(self) -> bool:
        decisive = [name for name in _DECISIVE if Path(name).parts[0] in self._names]
        equal, _, _ = filecmp.cmpfiles(self.folder, self._out, decisive, shallow=False)
        return CONFIG in decisive and equal == decisive

    def _move_into_place(self, names: Sequence[str], outdated: Sequence[str]) -> None:
        """The backups and the folders come first, since they alone need room on the disk."""
        files = [name for name in names if (self.folder / name).is_file()]
        folders = [name for name in names if name not in files]
        set_aside(self._out, [name for name in folders if name not in self._names])
        targets = [self._out / name for name in files]
        with protect_user_files("run", *targets, recorded=self._checksums):
            for name in folders:
                self._copy_folder(self.folder / name, self._out / name)
            for name in outdated:
                _delete(self._out / name)
            for name in files:
                move(self.folder / name, self._out / name)
        shutil.rmtree(self.folder)
        self.folder.mkdir()

    def _record_success(self, names: Sequence[str], outdated: Sequence[str]) -> None:
        self.published = sorted({*self.published, *names})
        self._names = sorted({*self._names, *names} - set(outdated))
        checksums = self._checksums | _compute_checksums(self._out, names)
        self._checksums = {name: checksums[name] for name in self._names if name in checksums}
        seconds = monotonic() - self._began
        self.job.update(status="done", seconds=seconds, files=self._names, sha256=self._checksums)
        write_json(self._out / JOB, self.job)


@contextmanager
def open_draft(out: Path, job: Mapping[str, Any], copy_folder: CopyFolder) -> Iterator[Draft]:
    """Lock `out`, yield a draft for the results, and publish them if the block succeeds.

    The block may publish some of them sooner, and no later failure takes those back.
    """
    with lock_folder(out):
        draft = Draft(out, job, read_last_success(out), copy_folder)
        draft.record_status("unfinished")
        shutil.rmtree(draft.folder, ignore_errors=True)
        try:
            draft.folder.mkdir()
            yield draft
            draft.finish()
        except Exception as error:
            if not draft.published:
                draft.record_status("failed", error=str(error))
            raise
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)


@contextmanager
def lock_folder(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(out / ".lock", wait=False))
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


def read_last_success(out: Path) -> dict[str, Any]:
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


def _list_results(job: Mapping[str, Any], out: Path) -> list[str]:
    """Return the names of what `job` wrote and is still in `out`."""
    if not job:
        return []
    possible = [*RESULTS, CONFIG]
    written = job.get("files", possible)  # an older release did not list them
    return [name for name in possible if name in written and (out / name).exists()]


def _includes_results(names: Sequence[str]) -> bool:
    return any(name != CONFIG for name in names)


def _compute_checksums(out: Path, names: Sequence[str]) -> dict[str, str]:
    return {name: sha256_of(out / name) for name in names if (out / name).is_file()}


def _checksum_folders(out: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the checksums of the files in those results that are folders."""
    paths = [path for name in names for path in (out / name).glob("*") if path.is_file()]
    return {str(path.relative_to(out)): sha256_of(path) for path in paths}


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
