"""`make reproduce`: the valid split's scores beside the quoted ones, each with a verdict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isnan
from statistics import fmean
from typing import Any, NotRequired, TypedDict

import numpy as np

from pipeline.graph.collections import COLLECTIONS
from pipeline.report.intervals import Interval, estimate_interval
from pipeline.report.metrics import format_cell
from pipeline.report.page import Section
from pipeline.report.quoted import BEST, BETWEEN_RERUNS, LEADERBOARD, Quoted
from pipeline.support.progress import print_table

_MIN_TOLERANCE = {"layout": 0.02, "tile": 0.005}
_HEADER = (
    "collection",
    "untrained",
    "ours",
    "95 % interval",
    "quoted",
    "source",
    "difference",
    "tolerance",
    "verdict",
    "best published",
)


class Scored(TypedDict):
    """Holds one collection's scores, by the protocol of its quoted figure."""

    scores: list[tuple[int, str, float]]  # a seed, a graph and its score
    untrained: float
    schedule: float  # the share of the recipe's training that ran
    reasons: list[str]  # why it cannot stand beside the quoted figure
    twins: NotRequired[dict[str, list[str]]]  # by valid graph, the train files that hold it too


def make_verdicts(scored: Mapping[str, Scored], quoted: Quoted) -> dict[str, Any]:
    """Return the rows of `reproduction.json`. The mean is over those with a quoted figure."""
    rows = {}
    for name in COLLECTIONS:
        if name in scored:
            rows[name] = _compare({name: scored[name]}, quoted)
            rows[name]["scores"] = scored[name]["scores"]
            rows[name]["twins"] = scored[name].get("twins", {})
    with_figure = {name: scored[name] for name in scored if name in quoted.scores}
    if with_figure:
        is_incomplete = len(with_figure) < len(quoted.scores)
        rows["mean"] = _compare(with_figure, quoted, is_incomplete=is_incomplete)
    return rows


def _compare(
    scored: Mapping[str, Scored], quoted: Quoted, *, is_incomplete: bool = False
) -> dict[str, Any]:
    """Return the row that compares the mean over these collections with the quoted mean."""
    scores: dict[tuple[int, str], float] = {}
    reasons: list[str] = []
    for collection in scored.values():
        scores |= {(seed, graph): score for seed, graph, score in collection["scores"]}
        reasons += collection["reasons"]
    if is_incomplete:
        reasons.append("a collection is missing")

    measured = estimate_interval(scores)
    has_figure = scored.keys() <= quoted.scores.keys()
    figure = fmean(quoted.scores[name] for name in scored) if has_figure else None
    kinds = {COLLECTIONS[name].kind for name in scored}
    min_tolerance = max(_MIN_TOLERANCE[kind] for kind in kinds)
    tolerance = float(np.clip(np.nan_to_num(measured.margin), min_tolerance, BETWEEN_RERUNS))
    schedule = fmean(collection["schedule"] for collection in scored.values())
    if reasons or figure is None:
        verdict = "not comparable"
    elif measured.mean > figure + tolerance:
        verdict = "above"
    elif measured.mean >= figure - tolerance:
        verdict = "reproduced"
    else:
        verdict = "not reached" if schedule < 1 else "below"
    return {
        "score": measured.mean,
        "margin": None if isnan(measured.margin) else measured.margin,
        "interval": _clip_interval(measured, only_layout=kinds == {"layout"}),
        "untrained": fmean(collection["untrained"] for collection in scored.values()),
        "quoted": figure,
        "source": quoted.source if has_figure else None,
        "best_quoted": fmean(BEST.scores[name] for name in scored),
        "difference": None if figure is None else measured.mean - figure,
        "tolerance": tolerance,
        "schedule": schedule,
        "verdict": verdict,
        "reasons": list(dict.fromkeys(reasons)),
    }


def _clip_interval(measured: Interval, *, only_layout: bool) -> list[float] | None:
    """Return the interval's ends within the range that the score can have."""
    if isnan(measured.margin):
        return None
    lowest = -1 if only_layout else -np.inf  # a slowdown has no bound
    ends = [measured.mean - measured.margin, measured.mean + measured.margin]
    return np.clip(ends, lowest, 1).tolist()


def reproduction_section(result: Mapping[str, Any]) -> Section:
    """Turn the contents of `reproduction.json` into a section of the report."""
    rows = result["rows"]
    points = _explain_missing_verdicts({name: row["reasons"] for name, row in rows.items()})
    points += _name_twins(rows)
    for other in result["also_quoted"]:
        figures = ", ".join(f"{name} {score:.3f}" for name, score in other["scores"].items())
        points.append((f"{other['why_not']}, so they give no verdict:", f"{figures} (quoted)."))
    for name, splits in result["submitted_without"].items():
        points.append((f"{name} was submitted without any {' or '.join(splits)} graph.", ""))
    points.append(_describe_leaderboard(result["leaderboard"]))
    text = _describe_method(len(result["seeds"]), chosen_on_valid=result["chosen_on_valid"])
    cells = [_format_row(name, row) for name, row in rows.items()]
    return Section("Beside the published scores", text, _HEADER, cells, points=points)


def _name_twins(rows: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str]]:
    points = []
    for row in rows.values():
        for graph, train_files in row.get("twins", {}).items():
            cause = f"The train split holds it as {', '.join(train_files)}."
            points.append((f"{graph} was trained on, as by the published teams.", cause))
    return points


def _describe_method(seed_count: int, *, chosen_on_valid: bool) -> str:
    seeds = "seeds" if seed_count > 1 else "seed"
    caveat = ", though it chose their checkpoints" if chosen_on_valid else ""
    return (
        f"The valid split, scored for {seed_count} {seeds} by networks that never trained on "
        f"it{caveat}. The interval is over graphs and seeds. The tolerance is its half-width, but "
        f"at least {_MIN_TOLERANCE['layout']} ({_MIN_TOLERANCE['tile']} for tile), and at most the "
        f"{BETWEEN_RERUNS} that competitors report between reruns. The last column quotes the "
        "best figure that any team has published for the official valid split."
    )


def _format_row(name: str, row: Mapping[str, Any]) -> list[str]:
    ends = "-"
    if row["interval"]:
        low, high = row["interval"]
        ends = f"{low:.3f} to {high:.3f}"
    verdict = row["verdict"]
    if row["schedule"] < 1:
        verdict += f", with {_format_share(row['schedule'])} of the schedule"
    return [
        name,
        format_cell(row["untrained"], ".3f"),
        format_cell(row["score"], ".3f"),
        ends,
        format_cell(row["quoted"], ".3f"),
        row["source"] or "-",
        format_cell(row["difference"], "+.3f"),
        format_cell(row["tolerance"], ".3f"),
        verdict,
        format_cell(row.get("best_quoted"), ".3f"),
    ]


def _format_share(share: float) -> str:
    """Write a share below 1 so that it never rounds to 100 %."""
    return f"{min(100 * share, 99):.2g} %"


def _describe_leaderboard(scores: Mapping[str, str] | None) -> tuple[str, str]:
    public, private = LEADERBOARD["1st place, ensemble"]
    winner = f"The winner's were {public} and {private} (quoted)."
    if scores:
        both = f"{scores['public']} public and {scores['private']} private"
        return f"On the leaderboard, this submission scored {both}.", winner
    hint = "Only `make submit` gives the public and private leaderboard scores."
    return "These are validation scores.", f"{hint} {winner}"


def _explain_missing_verdicts(reasons_by_row: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Return one point per reason, which names the rows that it applies to."""
    rows_by_reason = defaultdict(list)
    for name, reasons in reasons_by_row.items():
        for reason in reasons:
            rows_by_reason[reason].append(name)
    return [
        (f"No verdict, as {reason}:", ", ".join(names)) for reason, names in rows_by_reason.items()
    ]


def show_reproduction(result: Mapping[str, Any]) -> None:
    shown = reproduction_section(result)
    print(f"{shown.title}. {shown.text}")
    print_table(shown.header, shown.rows)
    for start, rest in shown.points:
        print(start, rest)


def show_prospects(
    quoted: Quoted, reasons: Mapping[str, Sequence[str]], shares: Mapping[str, float]
) -> None:
    """Print, before training, which collections can get a verdict."""
    rows = []
    for name in reasons:
        figure = format_cell(quoted.scores.get(name), ".3f")
        share = "all" if shares[name] >= 1 else _format_share(shares[name])
        rows.append([name, figure, share, "no" if reasons[name] else "yes"])
    header = ["collection", f"{quoted.source} (quoted)", "share of the schedule", "gets a verdict"]
    print_table(header, rows)
    for start, rest in _explain_missing_verdicts(reasons):
        print(start, rest)
