"""`make reproduce`: the valid split's scores beside the quoted ones, each with a verdict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isnan
from statistics import fmean
from typing import Any, TypedDict

import numpy as np

from pipeline.graph.collections import COLLECTIONS
from pipeline.report.intervals import interval
from pipeline.report.metrics import cell
from pipeline.report.page import Section
from pipeline.report.quoted import BETWEEN_RERUNS, LEADERBOARD, Quoted
from pipeline.support.progress import print_table

_LEAST_TOLERANCE = {"layout": 0.02, "tile": 0.005}
_HEADER = (
    *("collection", "untrained", "ours", "95 % interval", "quoted", "source", "difference"),
    *("tolerance", "verdict"),
)


class Scored(TypedDict):
    """One collection, scored by the protocol of its quoted figure."""

    scores: list[tuple[int, str, float]]  # a seed, a graph and its score
    untrained: float
    schedule: float  # the share of the recipe's training that ran
    reasons: list[str]  # why it cannot stand beside the quoted figure


def verdicts(scored: Mapping[str, Scored], quoted: Quoted) -> dict[str, Any]:
    """The rows of `reproduction.json`. The mean is over the collections with a quoted figure."""
    rows = {
        name: {**_row({name: scored[name]}, quoted), "scores": scored[name]["scores"]}
        for name in COLLECTIONS
        if name in scored
    }
    if both := {name: each for name, each in scored.items() if name in quoted.scores}:
        lacks = len(both) < len(quoted.scores)
        rows["mean"] = _row(both, quoted, *["a collection is missing"] * lacks)
    return rows


def _row(scored: Mapping[str, Scored], quoted: Quoted, *reasons: str) -> dict[str, Any]:
    ours = interval({(s, name): v for each in scored.values() for s, name, v in each["scores"]})
    has_figure, kinds = scored.keys() <= quoted.scores.keys(), {COLLECTIONS[n].kind for n in scored}
    figure = fmean(quoted.scores[name] for name in scored) if has_figure else None
    least = max(_LEAST_TOLERANCE[kind] for kind in kinds)
    tolerance = float(np.clip(np.nan_to_num(ours.margin), least, BETWEEN_RERUNS))
    why_not = list(dict.fromkeys([*(r for e in scored.values() for r in e["reasons"]), *reasons]))
    schedule = fmean(each["schedule"] for each in scored.values())
    if why_not or figure is None:
        verdict = "not comparable"
    elif ours.mean >= figure - tolerance:
        verdict = "above" if ours.mean > figure + tolerance else "reproduced"
    else:
        verdict = "not reached" if schedule < 1 else "below"
    lowest = -1 if kinds == {"layout"} else -np.inf  # a slowdown has no bound
    ends = np.clip([ours.mean - ours.margin, ours.mean + ours.margin], lowest, 1).tolist()
    return {
        "score": ours.mean,
        "margin": None if isnan(ours.margin) else ours.margin,
        "interval": None if isnan(ours.margin) else ends,
        "untrained": fmean(each["untrained"] for each in scored.values()),
        "quoted": figure,
        "source": quoted.source if has_figure else None,
        "difference": None if figure is None else ours.mean - figure,
        "tolerance": tolerance,
        "schedule": schedule,
        "verdict": verdict,
        "reasons": why_not,
    }


def section(result: Mapping[str, Any]) -> Section:
    rows = result["rows"]
    points = _grouped({name: row["reasons"] for name, row in rows.items()})
    for other in result["also_quoted"]:
        figures = ", ".join(f"{name} {score:.3f}" for name, score in other["scores"].items())
        points.append((f"{other['why_not']}, so they give no verdict:", f"{figures} (quoted)."))
    points += [
        (f"{name} was submitted without any {' or '.join(splits)} graph.", "")
        for name, splits in result["submitted_without"].items()
    ]
    points.append(_leaderboard(result["leaderboard"]))
    seeds = len(result["seeds"])
    text = (
        f"The valid split, scored for {seeds} seed{'s' * (seeds > 1)} by networks that never "
        f"trained on it{', though it chose their checkpoints' * result['chosen_on_valid']}. The "
        "interval is over graphs and seeds. The tolerance is its half-width, but at least "
        f"{_LEAST_TOLERANCE['layout']} ({_LEAST_TOLERANCE['tile']} for tile), and at most the "
        f"{BETWEEN_RERUNS} that competitors report between reruns."
    )
    cells = [_cells(name, row) for name, row in rows.items()]
    return Section("Beside the published scores", text, _HEADER, cells, points=points)


def _cells(name: str, row: Mapping[str, Any]) -> list[str]:
    is_short = row["schedule"] < 1
    return [
        *(name, cell(row["untrained"], ".3f"), cell(row["score"], ".3f")),
        "{:.3f} to {:.3f}".format(*row["interval"]) if row["interval"] else "-",
        *(cell(row["quoted"], ".3f"), row["source"] or "-"),
        *(cell(row["difference"], "+.3f"), cell(row["tolerance"], ".3f")),
        row["verdict"] + f", with {_percent(row['schedule'])} of the schedule" * is_short,
    ]


def _percent(share: float) -> str:
    return f"{min(100 * share, 99):.2g} %"


def _leaderboard(ours: Mapping[str, str] | None) -> tuple[str, str]:
    public, private = LEADERBOARD["1st place, ensemble"]
    winner = f"The winner's were {public} and {private} (quoted)."
    if ours:
        scores = f"{ours['public']} public and {ours['private']} private"
        return f"On the leaderboard, this submission scored {scores}.", winner
    only = "Only `make submit` gives the public and private leaderboard scores."
    return "These are validation scores.", f"{only} {winner}"


def _grouped(reasons: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    names = defaultdict(list)
    for name, own in reasons.items():
        for reason in own:
            names[reason].append(name)
    return [(f"No verdict, as {why}:", ", ".join(each)) for why, each in names.items()]


def show_reproduction(result: Mapping[str, Any]) -> None:
    shown = section(result)
    print(f"{shown.title}. {shown.text}")
    print_table(shown.header, shown.rows)
    for point in shown.points:
        print(*point)


def show_prospects(
    quoted: Quoted, reasons: Mapping[str, Sequence[str]], shares: Mapping[str, float]
) -> None:
    """Before training: which collections can get a verdict."""
    rows = (
        [
            *(name, cell(quoted.scores.get(name), ".3f")),
            "all" if shares[name] >= 1 else _percent(shares[name]),
            "no" if why_not else "yes",
        ]
        for name, why_not in reasons.items()
    )
    header = ["collection", f"{quoted.source} (quoted)", "share of the schedule", "gets a verdict"]
    print_table(header, rows)
    for point in _grouped(reasons):
        print(*point)
