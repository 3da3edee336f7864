"""Reading back the folders that commands write."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.support.errors import InputError
from pipeline.support.files import read_json

FORMAT = 1
JOB, CONFIG, PLAN, STUDY = "job.json", "config.yaml", "plan.json", "tune.json"
RESULTS = (  # all else that a command may write
    *("submission.csv", "valid.csv", "bundle", "report.html", "graphs.parquet", "curves.parquet"),
    *("scores.parquet", "metrics.json", "cv.json", "compress.json", "reproduction.json"),
)
RESULT_OF = {"run": "metrics.json", "cv": "cv.json", "compress": "compress.json"}


@dataclass(frozen=True)
class JobResult:
    folder: Path
    overrides: Mapping[str, str]
    seed: int | None
    seconds: float | None
    error: str | None  # why it has no scores
    scores: Mapping[tuple[int, str], float]  # by seed and graph ID
    baselines: Mapping[str, float | None] = field(default_factory=dict)  # none in older folders
    fitted: bool = False  # its labels were, and not measured
    chosen_on: bool = False  # checkpoints were, on the graphs of its scores
    warm: bool = False  # its `init` had, or may have, trained on some of them
    cpu_seconds: float | None = None  # of all its tasks, cached or not; none in older folders
    ended: bool = False  # with a result or an error, and not by a kill
    score: float | None = None
    peak_gb: float | None = None  # of the process of any of its tasks; none in older folders
    reranked: bool = False


def read_job(folder: Path) -> JobResult:
    if not (folder / JOB).is_file():
        return JobResult(folder, {}, None, None, f"it has no {JOB}, so it never started", {})
    error, job, scores, result = None, {}, {}, {}
    try:
        job = read_json(folder / JOB)
        if job["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer tpurank; upgrade to read it")
        if job["status"] != "done":
            error = job.get("error", "it was killed, or is still running")
        elif not (
            scores := _scores(result := read_json(folder / RESULT_OF[job["command"]]), job["seed"])
        ):
            error = "it had no labelled graphs to score"
    except FileNotFoundError as missing:
        error = f"it wrote no {Path(missing.filename).name}"
    except (ValueError, KeyError, TypeError) as damage:
        job, result, error = {}, {}, f"its files are damaged ({damage})"
    return JobResult(
        folder,
        job.get("overrides", {}),
        job.get("seed"),
        job.get("seconds"),
        error,
        scores,
        {name: each["score"] for name, each in result.get("baselines", {}).items()},
        result.get("labels") == "fitted",
        bool(result.get("chosen_on_valid") or result.get("chosen_on_held_out")),
        bool(result.get("seen_by_init")),
        job.get("cpu_seconds"),
        job.get("status") in ("done", "failed"),
        result.get("score"),
        job.get("peak_gb"),
        bool(result.get("scorers", {}).get("reranker", {}).get("collections")),
    )


def read_jobs(sweep: Path) -> list[JobResult]:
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


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config, by dotted key."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict)
        found |= flattened(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return found
