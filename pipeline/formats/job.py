"""Reading back the folders that commands write."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pipeline.support.errors import InputError
from pipeline.support.files import read_json

FORMAT = 1
JOB, CONFIG, PLAN, STUDY = "job.json", "config.yaml", "plan.json", "tune.json"
REPRODUCTION = "reproduction.json"
RESULTS = (  # all else that a command may write
    *("submission.csv", "valid.csv", "bundle", "report.html", "graphs.parquet", "curves.parquet"),
    *("scores.parquet", "metrics.json", "cv.json", "compress.json", REPRODUCTION),
    "importances.parquet",
)
TRAINED_ON_IT = "trained on it"
RESULT_OF = {"run": "metrics.json", "cv": "cv.json", "compress": "compress.json"}


@dataclass(frozen=True)
class JobResult:
    folder: Path
    overrides: Mapping[str, str]
    error: str | None  # why it has no scores
    scores: Mapping[tuple[int, str], float]  # by seed and graph ID
    score: float | None
    baselines: Mapping[str, float]  # an older folder has none
    caveats: Sequence[str]  # reasons to distrust its scores
    costs: Mapping[str, float]  # seconds, cpu_seconds and peak_gb, as far as it has them
    ended: bool  # with a result or an error, and not by a kill
    settings: Mapping[str, Any]  # its resolved config by dotted key, and a digest of its `data`


def read_job(folder: Path) -> JobResult:
    error, job, scores, result = None, {}, {}, {}
    try:
        job = read_json(folder / JOB)
        if job["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer tpurank; upgrade to read it")
        if job["status"] != "done":
            error = job.get("error", "it was killed, or is still running")
        else:
            result = read_json(folder / RESULT_OF[job["command"]])
            scores = _scores(result, job["seed"])
            error = None if scores else "it had no labelled graphs to score"
    except (FileNotFoundError, NotADirectoryError) as missing:
        error = f"it wrote no {Path(missing.filename).name}" + ", so it never started" * (not job)
    except (ValueError, KeyError, TypeError) as damage:
        job, result, error = {}, {}, f"its files are damaged ({damage})"
    caveats = {
        "simulated data": result.get("simulated"),
        TRAINED_ON_IT: result.get("trained_on_valid"),
        "fitted labels": result.get("labels") == "fitted",
        "checkpoints chosen on it": result.get("chosen_on_valid", result.get("chosen_on_held_out")),
        "init trained on it": result.get("seen_by_init"),
    }
    return JobResult(
        folder,
        job.get("overrides", {}),
        error,
        scores,
        result.get("score"),
        {k: v["score"] for k, v in result.get("baselines", {}).items() if v["score"] is not None},
        [text for text, applies in caveats.items() if applies],
        {key: job[key] for key in ("seconds", "cpu_seconds", "peak_gb") if job.get(key)},
        job.get("status") in ("done", "failed"),
        _config_of(folder) | {"data": result.get("data")},
    )


def _config_of(folder: Path) -> dict[str, Any]:
    with suppress(OSError, yaml.YAMLError, AttributeError):
        return flattened(yaml.safe_load((folder / CONFIG).read_bytes()))
    return {}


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
