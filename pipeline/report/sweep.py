"""Sweeps or runs as one table: a row per variant, compared graph by graph with a reference."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from pipeline.report.intervals import Scores, estimate_interval, select_collection
from pipeline.report.variants import Variant, find_swept_keys, group_into_variants
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.files import write_bytes, write_text
from pipeline.support.outputs import protect_user_files

ONE_SEED = " with this seed"
_SUMMARY_FILES = ("summary.md", "summary.csv", "summary_collections.csv", "summary.png")
_COMPARISON_HEADER = ("seeds", "mean", "sd", "difference", "95 % interval", "verdict")


@dataclass(frozen=True)
class Summary:
    keys: Sequence[str]  # those that varied
    rows: Sequence[dict[str, Any]]  # one per variant
    by_collection: Sequence[dict[str, Any]]  # one per collection and variant
    failed: Sequence[str]

    @property
    def has_several_collections(self) -> bool:
        return len(self.by_collection) > len(self.rows)


def summarize(folders: Sequence[Path], reference: str | None = None) -> Summary:
    """`reference` is KEY=VALUE[,KEY=VALUE...]. By default it is the first job's variant."""
    jobs = read_jobs(folders)
    swept_keys = find_swept_keys(jobs)
    failed = [_describe_failure(job, swept_keys) for job in jobs if job.error]
    variants = group_into_variants([job for job in jobs if not job.error], swept_keys)
    if all(job.error for job in jobs if job.folder.is_relative_to(folders[0])):
        raise InputError(format_bullets(f"No job in {folders[0]} has a score:", failed))
    base = _find_reference(variants, reference)

    rows = [
        _compare_variant(variant, variant.merge_scores(), base) | _describe_jobs(variant)
        for variant in variants
    ]
    by_collection = []
    for collection in COLLECTIONS:
        for variant in variants:
            scores = select_collection(variant.merge_scores(), collection)
            if scores:
                row = {"collection": collection} | _compare_variant(variant, scores, base)
                by_collection.append(row)
    return Summary(list(base.label), rows, by_collection, failed)


def verdict_of(job: Path, reference: Path) -> str:
    return str(_compare_paired(read_job(job).scores, read_job(reference).scores)["verdict"])


def _describe_failure(job: JobResult, swept_keys: Sequence[str]) -> str:
    keys = [*swept_keys, "seed"]
    overrides = [f"{key}={job.overrides[key]}" for key in keys if key in job.overrides]
    error_on_one_line = " ".join(f"({job.error})".split())
    return " ".join([f"job {job.name}:", *overrides, error_on_one_line])


def _find_reference(variants: Sequence[Variant], reference: str | None) -> Variant:
    if reference is None:
        return variants[0]
    for variant in variants:
        overrides = {f"{key}={value}" for key, value in variant.label.items()}
        # The whole is tried first, since a value may have commas of its own.
        parts = {part.lstrip("+") for part in reference.split(",")}
        if reference.lstrip("+") in overrides or parts <= overrides:
            return variant
    keys = list(variants[0].label)
    raise InputError(f"--reference {reference} matches no finished job; the keys are {keys}")


def _compare_variant(variant: Variant, scores: Scores, base: Variant) -> dict[str, Any]:
    """Return the row for `scores`, which are all the variant's or those of one collection."""
    comparison = _compare_paired(scores, base.merge_scores())
    if variant.caveats != base.caveats:
        comparison.update(difference=nan, margin=nan, detectable=nan, verdict="not comparable")
    elif variant is base:
        comparison.update(margin=nan, detectable=nan, verdict="reference")
    kinds = {graph.partition(":")[0] for _, graph in scores}
    comparison["reference_improving"] = any(kinds & set(job.still_improving) for job in base.jobs)
    return {**variant.label, **_summarize_seeds(scores), **comparison}


def _summarize_seeds(scores: Scores) -> dict[str, Any]:
    scores_by_seed = defaultdict(list)
    for (seed, graph), score in scores.items():
        scores_by_seed[seed].append((collection_in(graph) or "", score))
    means = [competition_score(graph_scores)[0] for graph_scores in scores_by_seed.values()]
    return {
        "seeds": len(means),
        "mean": fmean(means),
        "sd": stdev(means) if len(means) > 1 else nan,
    }


def _compare_paired(scores: Scores, base_scores: Scores) -> dict[str, Any]:
    """Compare the scores of the seeds and graphs that both have."""
    gaps = {key: scores[key] - base_scores[key] for key in scores.keys() & base_scores.keys()}
    mean, margin, detectable = estimate_interval(gaps)
    if gaps and not any(gaps.values()):
        verdict = "changed nothing"
    elif isnan(margin):
        verdict = "too few pairs"
    elif abs(mean) <= margin:
        verdict = "within noise"
    else:
        verdict = "better" if mean > 0 else "worse"
        # One seed does not show the noise between seeds, which could only widen the interval.
        if len({seed for seed, _ in gaps}) == 1:
            verdict += ONE_SEED
    return {
        "difference": mean,
        "margin": margin,
        "detectable": detectable,
        "verdict": verdict,
    }


def _describe_jobs(variant: Variant) -> dict[str, Any]:
    """Return the columns on a variant's costs, its baselines' scores and its jobs."""
    jobs = variant.jobs
    wall_seconds = [job.costs.get("seconds", 0) for job in jobs]
    cpu_seconds = [job.costs.get("cpu_seconds", job.costs.get("seconds", 0)) for job in jobs]
    baselines = {name: fmean(job.baselines.get(name, nan) for job in jobs) for name in BASELINES}
    return {
        "seconds": fmean(cpu_seconds),
        "wall_seconds": fmean(wall_seconds),
        "peak_gb": fmean(job.costs.get("peak_gb", nan) for job in jobs),
        **baselines,
        "caveat": "; ".join(variant.caveats),
        "jobs": " ".join(job.name for job in jobs),
    }


def as_markdown(summary: Summary) -> str:
    parts = [_format_main_table(summary)]
    if summary.has_several_collections:
        parts.append(_format_collections_table(summary))
    if summary.failed:
        bullets = "".join(f"- {_escape(failure)}\n" for failure in summary.failed)
        parts.append(f"Jobs without a score:\n\n{bullets}")
    return "\n".join(parts)


def _format_main_table(summary: Summary) -> str:
    header = [*summary.keys, *_COMPARISON_HEADER, "CPU seconds", "peak GB", *BASELINES, "jobs"]
    lines = []
    for row in summary.rows:
        cells = [row[key] for key in summary.keys]
        cells += _format_comparison(row)
        cells += [f"{row['seconds']:.0f}", _format_number(row["peak_gb"], ".2f")]
        cells += [_format_number(row[name], ".3f") for name in BASELINES]
        cells.append(row["jobs"])
        lines.append(cells)
    return _format_table(header, lines)


def _format_collections_table(summary: Summary) -> str:
    keys = ["collection", *summary.keys]
    lines = [[row[key] for key in keys] + _format_comparison(row) for row in summary.by_collection]
    return _format_table([*keys, *_COMPARISON_HEADER], lines)


def _format_comparison(row: Mapping[str, Any]) -> list[str]:
    low = row["difference"] - row["margin"]
    high = row["difference"] + row["margin"]
    notes = []
    if row["verdict"] == "within noise":
        notes.append(f"{row['detectable']:.3f} could have been seen")
    if row["verdict"].endswith(ONE_SEED):
        notes.append("other seeds may differ")
    if row["reference_improving"] and row["verdict"] != "reference":
        notes.append("the reference was still improving")
    if row.get("caveat"):
        notes.append(row["caveat"])
    return [
        str(row["seeds"]),
        _format_number(row["mean"], ".3f"),
        _format_number(row["sd"], ".3f"),
        _format_number(row["difference"], "+.3f"),
        "-" if isnan(low) else f"{low:+.3f} to {high:+.3f}",
        f"{row['verdict']} ({'; '.join(notes)})" if notes else row["verdict"],
    ]


def _format_number(value: float, form: str) -> str:
    return "-" if isnan(value) else format(value, form)


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---"] * len(header)
    text = ""
    for cells in [header, rule, *rows]:
        text += "| " + " | ".join(_escape(cell) for cell in cells) + " |\n"
    return text


def _escape(text: str) -> str:
    """Keep the text within one cell and one line of Markdown."""
    return " ".join(text.replace("|", "\\|").splitlines())


def write_summary(sweep: Path, summary: Summary) -> None:
    paths = [sweep / name for name in _SUMMARY_FILES]
    with protect_user_files("summarize", *paths):
        write_text(sweep / "summary.md", as_markdown(summary))
        write_text(sweep / "summary.csv", _format_csv(summary.rows))
        write_text(sweep / "summary_collections.csv", _format_csv(summary.by_collection))
        write_bytes(sweep / "summary.png", _plot_summary(summary))


def _format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    return pd.DataFrame(rows).to_csv(index=False, na_rep="nan")


def _plot_summary(summary: Summary) -> bytes:
    base = next(row for row in summary.rows if row["verdict"] == "reference")
    rows = list(summary.rows)
    if summary.has_several_collections:
        rows += summary.by_collection
    panels: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for row in rows:
        # A row is named only by what differs, since a search varies a dozen keys.
        changes = [f"{key}={row[key]}" for key in summary.keys if row[key] != base[key]]
        name = " ".join(changes) if changes else "the reference"
        title = row.get("collection", "the mean")
        panels[title][name] = (row["difference"], row["margin"])
    return plots.plot_differences(panels)
