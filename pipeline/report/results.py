"""The folders that commands write, and reading them back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from pipeline.errors import InputError
from pipeline.files import read_json, write_json

FORMAT = 1
JOB = "job.json"
_RESULT_OF = {"run": "metrics.json", "cv": "cv.json", "compress": "compress.json"}


@dataclass(frozen=True)
class Job:
    folder: Path
    overrides: Mapping[str, str]
    seed: int | None
    seconds: float | None
    error: str | None  # why it has no scores
    scores: Mapping[tuple[int, str], float]  # by seed and graph ID


@contextmanager
def recording(
    folder: Path, command: str, overrides: Mapping[str, str], seed: Any
) -> Iterator[dict[str, Any]]:
    """Keep `job.json` up to date. What the block puts in the yielded dict is saved too."""
    job = {"format": FORMAT, "command": command, "overrides": overrides, "seed": seed}
    write_json(folder / JOB, job | {"status": "unfinished"})
    began = monotonic()
    try:
        yield job
    except Exception as error:
        write_json(folder / JOB, job | {"status": "failed", "error": str(error)})
        raise
    write_json(folder / JOB, job | {"status": "done", "seconds": monotonic() - began})


def read_job(folder: Path) -> Job:
    if not (folder / JOB).is_file():
        return Job(folder, {}, None, None, f"it has no {JOB}, so it never started", {})
    error, job, scores = None, {}, {}
    try:
        job = read_json(folder / JOB)
        if job["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer tpurank; upgrade to read it")
        if job["status"] != "done":
            error = job.get("error", "it was killed, or is still running")
        elif not (scores := _scores(read_json(folder / _RESULT_OF[job["command"]]), job["seed"])):
            error = "it had no labelled graphs to score"
    except FileNotFoundError as missing:
        error = f"it wrote no {Path(missing.filename).name}"
    except (ValueError, KeyError, TypeError) as damage:
        job, error = {}, f"its files are damaged ({damage})"
    return Job(folder, job.get("overrides", {}), job.get("seed"), job.get("seconds"), error, scores)


def read_jobs(sweep: Path) -> list[Job]:
    """The jobs of a multirun, in Hydra's order; or any runs that lie side by side in a folder."""
    folders = [path for path in sweep.glob("*") if path.name.isdigit() or (path / JOB).is_file()]
    if not folders:
        raise InputError(f"{sweep} holds no jobs; name the `out` folder of a multirun (-m)")
    folders.sort(key=lambda path: (len(path.name) * path.name.isdigit(), path.name))
    return [read_job(folder) for folder in folders]


def _scores(result: Mapping[str, Any], seed: int) -> dict[tuple[int, str], float]:
    if "seeds" in result:
        return {
            (int(each), name): score
            for each, run in result["seeds"].items()
            for name, score in run["graphs"].items()
        }
    return {(seed, name): graph["score"] for name, graph in result["graphs"].items()}
