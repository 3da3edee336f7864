"""Reading back the folders that commands write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.outputs import EARLIER

FORMAT = 1
JOB = "job.json"
CONFIG = "config.yaml"
PLAN = "plan.json"
STUDY = "tune.json"
REPRODUCTION = "reproduction.json"
RESULTS = (  # all else that a command may write
    "submission.csv",
    "valid.csv",
    "bundle",
    "report.html",
    "graphs.parquet",
    "curves.parquet",
    "scores.parquet",
    "metrics.json",
    "cv.json",
    "compress.json",
    REPRODUCTION,
    "importances.parquet",
)
TRAINED_ON_IT = "trained on it"
RESULT_OF = {"run": "metrics.json", "cv": "cv.json", "compress": "compress.json"}


@dataclass(frozen=True)
class JobResult:
    folder: Path
    name: str  # for people
    number: int | None  # in its sweep
    overrides: Mapping[str, str]  # by key, without Hydra's + or ++
    error: str | None  # why it has no scores
    scores: Mapping[tuple[int, str], float]  # by seed and graph ID
    score: float | None
    baselines: Mapping[str, float]  # the scores of the baselines; an older folder has none
    caveats: Sequence[str]  # reasons to distrust its scores
    still_improving: Sequence[str]  # the kinds whose networks were so when training ended
    code: Mapping[str, Any]  # see support/provenance.py; an older folder has none
    costs: Mapping[str, float]  # seconds, cpu_seconds and peak_gb, as far as it has them
    ended: bool  # whether it ended with a result or an error, and not by a kill
    settings: Mapping[str, Any]  # its resolved config by dotted key, and a digest of its `data`


def read_job(folder: Path, name: str | None = None) -> JobResult:
    """Read a job's folder. If files are missing or damaged, the result's `error` says so."""
    job: dict[str, Any] = {}
    result: dict[str, Any] = {}
    scores = {}
    error = None
    try:
        job = read_json(folder / JOB)
        if job["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer tpurank; upgrade to read it")
        if job["status"] != "done":
            error = job.get("error", "it was killed, or is still running")
        else:
            result = read_json(folder / RESULT_OF[job["command"]])
            scores = _graph_scores(result, job["seed"])
            if not scores:
                error = "it had no labelled graphs to score"
    except (FileNotFoundError, NotADirectoryError) as missing:
        error = f"it wrote no {Path(missing.filename).name}"
        if not job:
            error += ", so it never started"
    except (ValueError, KeyError, TypeError) as damage:
        job = {}
        result = {}
        error = f"its files are damaged ({damage})"
    return JobResult(
        folder=folder,
        name=name or folder.name,
        number=job.get("number"),
        overrides={key.lstrip("+"): value for key, value in job.get("overrides", {}).items()},
        error=error,
        scores=scores,
        score=result.get("score"),
        baselines=_baseline_scores(result),
        caveats=_list_caveats(result),
        still_improving=result.get("still_improving", []),
        code=job.get("code", {}),
        costs={key: job[key] for key in ("seconds", "cpu_seconds", "peak_gb") if job.get(key)},
        ended=job.get("status") in ("done", "failed"),
        settings=_read_config(folder) | {"data": result.get("data")},
    )


def read_jobs(folders: Sequence[Path]) -> list[JobResult]:
    """Read runs, and the jobs of sweeps in Hydra's order. A single folder's name is left out."""
    jobs = []
    for folder in folders:
        paths = _find_jobs_below(folder)
        for child in folder.glob("*"):
            if child.name.isdigit() and not any(path.is_relative_to(child) for path in paths):
                paths.append(child)  # a job that never started
        if not paths and (folder / JOB).is_file():
            jobs.append(read_job(folder, str(folder)))
            continue
        if not paths:
            raise InputError(f"{folder} holds no jobs; name the `out` folder of a run or a sweep")
        of_sweep = [read_job(path, str(path.relative_to(folder))) for path in paths]
        for job in sorted(of_sweep, key=_job_order):
            jobs.append(replace(job, name=str(job.folder)) if len(folders) > 1 else job)
    return jobs


def _find_jobs_below(folder: Path) -> list[Path]:
    """Return the jobs at any depth, without the copies that have been set aside."""
    paths = []
    for child in folder.glob("*/"):
        if (child / JOB).is_file():
            paths.append(child)
        elif child.name != EARLIER and not child.is_symlink():
            paths += _find_jobs_below(child)
    return paths


def flatten_config(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a nested config's values by dotted key."""
    by_key: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            by_key |= flatten_config(value, f"{prefix}{key}.")
        else:
            by_key[f"{prefix}{key}"] = value
    return by_key


def _job_order(job: JobResult) -> tuple[int, str]:
    """Return a key that sorts single runs first, and then a sweep's jobs by their numbers."""
    if job.name.isdigit():
        return int(job.name), job.name
    return -1 if job.number is None else job.number, job.name


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        return flatten_config(yaml.safe_load((folder / CONFIG).read_bytes()))
    except (OSError, yaml.YAMLError, AttributeError):
        return {}


def _graph_scores(result: Mapping[str, Any], job_seed: int) -> dict[tuple[int, str], float]:
    """Return the scores by seed and graph ID. Only the result of `cv` has several seeds."""
    if "seeds" not in result:
        return {(job_seed, name): graph["score"] for name, graph in result["graphs"].items()}
    scores = {}
    for seed, seed_result in result["seeds"].items():
        for name, score in seed_result["graphs"].items():
            scores[int(seed), name] = score
    return scores


def _baseline_scores(result: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: baseline["score"]
        for name, baseline in result.get("baselines", {}).items()
        if baseline["score"] is not None
    }


def _list_caveats(result: Mapping[str, Any]) -> list[str]:
    caveats = {
        "simulated data": result.get("simulated"),
        TRAINED_ON_IT: result.get("trained_on_valid"),
        "trained on twins of it": result.get("twins"),
        "fitted labels": result.get("labels") == "fitted",
        "checkpoints chosen on it": result.get("chosen_on_valid", result.get("chosen_on_held_out")),
        "init trained on it": result.get("seen_by_init"),
    }
    return [text for text, applies in caveats.items() if applies]
