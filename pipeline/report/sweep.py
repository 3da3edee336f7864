"""A sweep as one table: a row per setting, compared graph by graph with a reference."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import nan, sqrt
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from pipeline.formats.job import JobResult, read_jobs
from pipeline.graph.collections import collection_in
from pipeline.graph.metrics import competition_score
from pipeline.support.errors import InputError, bulleted
from pipeline.support.files import write_bytes, write_text

Scores = Mapping[tuple[int, str], float]  # by seed and graph ID
_NOT_A_SETTING = ("seed", "out", "cache")
_BASELINES = ("random", "counting", "padding")


@dataclass(frozen=True)
class Summary:
    keys: Sequence[str]  # those that varied
    rows: Sequence[dict[str, Any]]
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
    settings: dict[tuple[str, ...], list[JobResult]] = {}
    for job in jobs:
        if not job.error:
            settings.setdefault(tuple(job.overrides.get(key, "") for key in keys), []).append(job)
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
    rows = [
        dict(zip(keys, setting, strict=True))
        | _spread(scores[setting])
        | _paired(scores[setting], scores[base])
        | ({"margin": nan, "verdict": "reference"} if setting == base else {})
        | {"seconds": fmean(job.cpu_seconds or job.seconds or 0 for job in listed)}
        | {"wall_seconds": fmean(job.seconds or 0 for job in listed)}
        | {name: _baseline(listed, name) for name in _BASELINES}
        | {"caveat": _caveat(listed[0])}
        for setting, listed in settings.items()
    ]
    return Summary(keys, rows, failed)


def as_markdown(summary: Summary) -> str:
    def number(value: float, form: str) -> str:
        return "-" if value != value else format(value, form)

    header = [
        *summary.keys,
        "seeds",
        "mean",
        "sd",
        "difference",
        "95 % interval",
        "verdict",
        "CPU seconds",
        *_BASELINES,
    ]
    lines = [header, ["---"] * len(header)]
    for row in summary.rows:
        low, high = (number(row["difference"] + sign * row["margin"], "+.3f") for sign in (-1, 1))
        lines.append(
            [
                *(row[key] for key in summary.keys),
                str(row["seeds"]),
                *(
                    number(row[name], form)
                    for name, form in [("mean", ".3f"), ("sd", ".3f"), ("difference", "+.3f")]
                ),
                "-" if low == "-" else f"{low} to {high}",
                row["verdict"] + f" ({row['caveat']})" * bool(row["caveat"]),
                f"{row['seconds']:.0f}",
                *(number(row[name], ".3f") for name in _BASELINES),
            ]
        )
    table = "".join(f"| {' | '.join(map(_cell, cells))} |\n" for cells in lines)
    failures = "".join(f"- {_cell(failure)}\n" for failure in summary.failed)
    return table + (f"\nFailed jobs:\n\n{failures}" if failures else "")


def write_summary(sweep: Path, summary: Summary) -> None:
    from pipeline.report import plots  # matplotlib is slow to import

    write_text(sweep / "summary.md", as_markdown(summary))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(summary.rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(summary.rows)
    write_text(sweep / "summary.csv", text.getvalue())
    base = next(row for row in summary.rows if row["verdict"] == "reference")
    names = [  # by what differs, since a search varies a dozen keys
        " ".join(f"{key}={row[key]}" for key in summary.keys if row[key] != base[key])
        or "the reference"
        for row in summary.rows
    ]
    difference, margin = np.array([[row["difference"], row["margin"]] for row in summary.rows]).T
    write_bytes(sweep / "summary.png", plots.differences(names, difference, margin))


def _cell(text: str) -> str:
    return " ".join(text.replace("|", "\\|").splitlines())


def _collection(graph: str) -> str:
    return collection_in(graph) or ""


def _baseline(jobs: Sequence[JobResult], name: str) -> float:
    return fmean(nan if (score := job.baselines.get(name)) is None else score for job in jobs)


def _caveat(job: JobResult) -> str:
    caveats = {
        "fitted labels": job.fitted,
        "checkpoints chosen on it": job.chosen_on,
        "init trained on it": job.warm,
    }
    return "; ".join(text for text, applies in caveats.items() if applies)


def _spread(scores: Scores) -> dict[str, Any]:
    by_seed = [
        competition_score((_collection(g), score) for (s, g), score in scores.items() if s == seed)[
            0
        ]
        for seed in {seed for seed, _ in scores}
    ]
    return {
        "seeds": len(by_seed),
        "mean": fmean(by_seed),
        "sd": stdev(by_seed) if by_seed[1:] else nan,
    }


def _paired(scores: Scores, base: Scores) -> dict[str, Any]:
    """A t interval over graphs, since a finding should hold on other graphs, not just seeds.

    Graphs are weighted as in the metric. With only one graph the interval is over seeds.
    """
    from scipy.special import stdtrit

    gaps: dict[str, list[float]] = {}
    for seed, graph in sorted(scores.keys() & base.keys()):
        gaps.setdefault(graph, []).append(scores[seed, graph] - base[seed, graph])
    units = [
        (_collection(graph), gap)
        for graph, listed in gaps.items()
        for gap in (listed if len(gaps) == 1 else [fmean(listed)])
    ]
    if len(units) < 2:
        return {
            "difference": units[0][1] if units else nan,
            "margin": nan,
            "verdict": "too few pairs",
        }
    mean, sizes, count = competition_score(units)[0], Counter(name for name, _ in units), len(units)
    squares = sum(((gap - mean) / sizes[name] / len(sizes)) ** 2 for name, gap in units)
    margin = float(stdtrit(count - 1, 0.975)) * sqrt(squares * count / (count - 1))
    verdict = "within noise" if abs(mean) <= margin else "better" if mean > 0 else "worse"
    return {"difference": mean, "margin": margin, "verdict": verdict}
