"""`make reproduce`: the valid split's scores beside the quoted ones, each with a verdict."""

from collections.abc import Callable, Mapping, Sequence
from math import isnan
from typing import Any

import numpy as np

from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.report.intervals import Scores, interval, within
from pipeline.report.metrics import cell
from pipeline.report.page import Section
from pipeline.report.quoted import BETWEEN_RERUNS, Quoted
from pipeline.support.progress import print_table

_LEAST_TOLERANCE = {"layout": 0.02, "tile": 0.005}
_HEADER = (
    *("collection", "untrained", "ours", "95 % interval", "quoted", "source", "difference"),
    *("tolerance", "verdict"),
)


def verdicts(
    scores: Scores,
    untrained: Scores,
    quoted: Mapping[str, Quoted],
    against: Callable[[str], list[str]],
) -> dict[str, Any]:
    """The rows of `reproduction.json`. The mean is over the collections with a quoted figure.

    `against` gives the reasons why a collection's score cannot stand beside the quoted one.
    """
    scored = [name for name in COLLECTIONS if within(scores, name)]

    def row(names: Sequence[str], reasons: Sequence[str]) -> dict[str, Any]:
        ours = {key: each for key, each in scores.items() if collection_in(key[1]) in names}
        theirs = [quoted[name] for name in names if name in quoted]
        # Less the quoted figures, or the collections' own differences would widen the interval.
        offset = {name: quoted[name].score if name in quoted else 0 for name in names}
        gap = interval({k: each - offset[collection_in(k[1]) or ""] for k, each in ours.items()})
        figure = float(np.mean(list(offset.values())))
        least = max(_LEAST_TOLERANCE[COLLECTIONS[name].kind] for name in names)
        tolerance = float(np.clip(np.nan_to_num(gap.margin, nan=1), least, BETWEEN_RERUNS))
        verdict = "above" if gap.mean > 0 else "below"
        verdict = "reproduced" if abs(gap.mean) <= tolerance else verdict
        reasons = list(dict.fromkeys([*reasons, *["no figure is quoted"] * (not theirs)]))
        return {
            "score": gap.mean + figure,
            "margin": None if isnan(gap.margin) else gap.margin,
            "untrained": interval({key: untrained[key] for key in ours}).mean,
            "quoted": figure if theirs else None,
            "source": "; ".join(dict.fromkeys(each.source for each in theirs)) or None,
            "difference": gap.mean if theirs else None,
            "tolerance": tolerance,
            "verdict": "not comparable" if reasons else verdict,
            "reasons": reasons,
        }

    rows = {name: row([name], against(name)) for name in scored}
    if both := [name for name in scored if name in quoted]:
        reasons = [reason for name in both for reason in against(name)]
        rows["mean"] = row(both, reasons + ["a collection is missing"] * (len(both) < len(quoted)))
    return rows


def section(result: Mapping[str, Any]) -> Section:
    rows, reasons = [], dict[str, list[str]]()
    for name, row in result["rows"].items():
        score, margin = row["score"], row["margin"]
        rows.append(
            [
                *(name, cell(row["untrained"], ".3f"), cell(score, ".3f")),
                "-" if margin is None else f"{score - margin:.3f} to {score + margin:.3f}",
                *(cell(row["quoted"], ".3f"), "" if name == "mean" else row["source"] or "-"),
                *(cell(row["difference"], "+.3f"), cell(row["tolerance"], ".3f"), row["verdict"]),
            ]
        )
        for reason in row["reasons"]:
            reasons.setdefault(reason, []).append(name)
    points = [(f"Not comparable, as {why}:", ", ".join(names)) for why, names in reasons.items()]
    points += [
        (f"{name} was submitted without any {' or '.join(splits)} graph.", "")
        for name, splits in result["submitted_without"].items()
    ]
    text = (
        f"The valid split, scored for {len(result['seeds'])} seeds by networks that never trained "
        f"on it{', though it chose their checkpoints' * result['chosen_on_valid']}. The interval "
        "is over graphs and seeds. The tolerance is its half-width, but at least "
        f"{_LEAST_TOLERANCE['layout']} ({_LEAST_TOLERANCE['tile']} for tile), and at most the "
        f"{BETWEEN_RERUNS} that competitors report between reruns."
    )
    return Section("Beside the published scores", text, _HEADER, rows, points=points)


def show_reproduction(result: Mapping[str, Any]) -> None:
    shown = section(result)
    print(f"{shown.title}. {shown.text}")
    print_table(shown.header, shown.rows)
    for point in shown.points:
        print(*point)
