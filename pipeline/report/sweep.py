"""A sweep as one table: a row per setting, compared graph by graph with a reference."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from pipeline.formats.job import JobResult, read_job, read_jobs
from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.graph.metrics import competition_score
from pipeline.models.rules import BASELINES
from pipeline.report import plots
from pipeline.report.intervals import Scores, interval, within
from pipeline.support.errors import InputError, bulleted
from pipeline.support.files import write_bytes, write_text
from pipeline.support.outputs import replacing_own

_NOT_A_SETTING = ("seed", "out", "cache")
_OF_THE_MACHINE = (
    "data.root",
    "workers",
    "checkpoint_seconds",
    "executor.name",
    "executor.address",
)
SUMMARY_FILES = ("summary.md", "summary.csv", "summary_collections.csv", "summary.png")


@dataclass(frozen=True)
class Summary:
    keys: Sequence[str]  # those that varied
    rows: Sequence[dict[str, Any]]
    by_collection: Sequence[dict[str, Any]]  # a row per collection and setting
    failed: Sequence[str]


def summarize(sweep: Path, reference: str | None = None) -> Summary:
    """`reference` is KEY=VALUE[,KEY=VALUE...]; by default it is the first job's setting."""
    jobs = read_jobs(sweep)
    started = [job for job in jobs if job.overrides or not job.error]
    keys = [
        key
        for key in dict.fromkeys(key for job in started for key in job.overrides)
        if key not in _NOT_A_SETTING and len({job.overrides.get(key) for job in started}) > 1
    ]
    failed = []
    for job in (job for job in jobs if job.error):
        varied = [f"{key}={job.overrides[key]}" for key in [*keys, "seed"] if key in job.overrides]
        failed.append(" ".join(["job", f"{job.folder.name}:", *varied, *f"({job.error})".split()]))
    keys, settings = _told_apart([job for job in jobs if not job.error], keys)
    if not settings:
        raise InputError(bulleted(f"No job in {sweep} has a score:", failed))

    def matches(setting: tuple[str, ...]) -> bool:
        named = {f"{key}={value}" for key, value in zip(keys, setting, strict=True)}
        return reference is None or reference in named or set(reference.split(",")) <= named

    base = next(filter(matches, settings), None)
    if base is None:
        raise InputError(f"--reference {reference} matches no finished job; the keys are {keys}")
    scores = {
        s: {k: v for job in listed for k, v in job.scores.items()} for s, listed in settings.items()
    }

    def compared(setting: tuple[str, ...], own: Scores) -> dict[str, Any]:
        verdict = {"margin": nan, "detectable": nan, "verdict": "reference"}
        row = dict(zip(keys, setting, strict=True)) | _spread(own) | _paired(own, scores[base])
        if settings[setting][0].caveats != settings[base][0].caveats:
            return row | verdict | {"difference": nan, "verdict": "not comparable"}
        return row | (verdict if setting == base else {})

    rows = []
    for setting, listed in settings.items():
        costs = [job.costs for job in listed]
        rows.append(
            compared(setting, scores[setting])
            | {"seconds": fmean(c.get("cpu_seconds", c.get("seconds", 0)) for c in costs)}
            | {"wall_seconds": fmean(c.get("seconds", 0) for c in costs)}
            | {"peak_gb": fmean(c.get("peak_gb", nan) for c in costs)}
            | {name: fmean(job.baselines.get(name, nan) for job in listed) for name in BASELINES}
            | {"caveat": "; ".join(listed[0].caveats)}
            | {"jobs": " ".join(job.folder.name for job in listed)}
        )
    by_collection = [
        {"collection": name} | compared(setting, own)
        for name in COLLECTIONS
        for setting in settings
        if (own := within(scores[setting], name))
    ]
    return Summary(keys, rows, by_collection, failed)


def _told_apart(
    jobs: Sequence[JobResult], overridden: Sequence[str]
) -> tuple[list[str], dict[tuple[str, ...], list[JobResult]]]:
    """The columns that name a row, and each row's jobs, which differ only in their seeds.

    Jobs with the same overrides may have had other config files, other data or other code.
    """
    named = {job.folder: {key: job.overrides.get(key, "") for key in overridden} for job in jobs}

    def rows() -> dict[tuple[str, ...], list[JobResult]]:
        found = defaultdict(list)
        for job in jobs:
            found[tuple(named[job.folder].values())].append(job)
        return found

    def add(key: str, value: Callable[[JobResult], object]) -> None:
        for job in jobs:
            named[job.folder][key] = str(value(job))

    known = dict.fromkeys(key for job in jobs for key in job.settings)
    for key in (each for each in known if each not in (*_NOT_A_SETTING, *_OF_THE_MACHINE)):
        if any(len({str(job.settings.get(key)) for job in row}) > 1 for row in rows().values()):
            add(key, lambda job, key=key: job.settings.get(key, ""))  # type: ignore[misc]
    if any(map(_disagree, rows().values())):
        add("job", lambda job: job.folder.name)
    return list(next(iter(named.values()), overridden)), rows()


def _disagree(jobs: Sequence[JobResult]) -> bool:
    scores = {key: score for job in jobs for key, score in job.scores.items()}
    differs = any(scores[key] != own for job in jobs for key, own in job.scores.items())
    return differs or any(job.caveats != jobs[0].caveats for job in jobs)


def verdict_of(job: Path, reference: Path) -> str:
    return str(_paired(read_job(job).scores, read_job(reference).scores)["verdict"])


def as_markdown(summary: Summary) -> str:
    compared = ["seeds", "mean", "sd", "difference", "95 % interval", "verdict"]
    rows = []
    for row in summary.rows:
        costs = f"{row['seconds']:.0f}", _number(row["peak_gb"], ".2f")
        rest = [*costs, *(_number(row[name], ".3f") for name in BASELINES), row["jobs"]]
        rows.append([*(row[key] for key in summary.keys), *_comparison(row), *rest])
    text = _table([*summary.keys, *compared, "CPU seconds", "peak GB", *BASELINES, "jobs"], rows)
    if len(summary.by_collection) > len(summary.rows):
        keys = ["collection", *summary.keys]
        rows = [[*(row[key] for key in keys), *_comparison(row)] for row in summary.by_collection]
        text += "\n" + _table([*keys, *compared], rows)
    failures = "".join(f"- {_cell(failure)}\n" for failure in summary.failed)
    return text + (f"\nFailed jobs:\n\n{failures}" if failures else "")


def _comparison(row: Mapping[str, Any]) -> list[str]:
    low, high = (_number(row["difference"] + sign * row["margin"], "+.3f") for sign in (-1, 1))
    seen = f"{row['detectable']:.3f} could have been seen" * (row["verdict"] == "within noise")
    notes = "; ".join(filter(None, [seen, row.get("caveat")]))
    return [
        str(row["seeds"]),
        *(_number(row[name], ".3f") for name in ("mean", "sd")),
        _number(row["difference"], "+.3f"),
        "-" if low == "-" else f"{low} to {high}",
        row["verdict"] + f" ({notes})" * bool(notes),
    ]


def _number(value: float, form: str) -> str:
    return "-" if isnan(value) else format(value, form)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(_cell, cells))} |\n" for cells in lines)


def write_summary(sweep: Path, summary: Summary) -> None:
    with replacing_own("summarize", *(sweep / name for name in SUMMARY_FILES)):
        _write(sweep, summary)


def _write(sweep: Path, summary: Summary) -> None:
    write_text(sweep / "summary.md", as_markdown(summary))
    for name, rows in [("summary", summary.rows), ("summary_collections", summary.by_collection)]:
        write_text(sweep / f"{name}.csv", pd.DataFrame(rows).to_csv(index=False, na_rep="nan"))
    base = next(row for row in summary.rows if row["verdict"] == "reference")
    panels: dict[str, dict[str, tuple[float, float]]] = {}
    several = len(summary.by_collection) > len(summary.rows)
    for row in [*summary.rows, *(summary.by_collection if several else [])]:
        # By what differs, since a search varies a dozen keys.
        name = " ".join(f"{key}={row[key]}" for key in summary.keys if row[key] != base[key])
        panel = panels.setdefault(row.get("collection", "the mean"), {})
        panel[name or "the reference"] = row["difference"], row["margin"]
    write_bytes(sweep / "summary.png", plots.differences(panels))


def _cell(text: str) -> str:
    return " ".join(text.replace("|", "\\|").splitlines())


def _spread(scores: Scores) -> dict[str, Any]:
    graphs = defaultdict(list)
    for (seed, graph), score in scores.items():
        graphs[seed].append((collection_in(graph) or "", score))
    by_seed = [competition_score(each)[0] for each in graphs.values()]
    return {
        "seeds": len(by_seed),
        "mean": fmean(by_seed),
        "sd": stdev(by_seed) if by_seed[1:] else nan,
    }


def _paired(scores: Scores, base: Scores) -> dict[str, Any]:
    gaps = {key: scores[key] - base[key] for key in scores.keys() & base.keys()}
    mean, margin, detectable = interval(gaps)
    if is_one_seed := len({seed for seed, _ in gaps}) == 1:  # its own noise cannot be seen
        margin = detectable = nan
    verdict = "within noise" if abs(mean) <= margin else "better" if mean > 0 else "worse"
    if isnan(margin):
        verdict = "too few seeds" if is_one_seed else "too few pairs"
    if gaps and not any(gaps.values()):
        verdict = "changed nothing"
    return {"difference": mean, "margin": margin, "detectable": detectable, "verdict": verdict}
