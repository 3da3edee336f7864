"""Scores on the full dataset, as their authors report them. None was measured here."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

# How a figure was computed on the official valid split; see `protocols.py`.
Protocol = Literal["all configs", "paper"]


class Quoted(NamedTuple):
    source: str
    scores: Mapping[str, float]  # by collection: Kendall tau, or 1 - the top-5 slowdown
    protocol: Protocol | None  # None if it cannot be repeated
    why_not: str = ""


def _layout(*taus: float) -> dict[str, float]:
    names = ["layout:xla:default", "layout:xla:random", "layout:nlp:default", "layout:nlp:random"]
    return dict(zip(names, taus, strict=True))


SIXTH = Quoted(
    "6th place", _layout(0.455, 0.671, 0.539, 0.927) | {"tile:xla": 0.975}, "all configs"
)
WINNER = Quoted(
    "TGraph, second-hand",
    _layout(0.479, 0.684, 0.563, 0.971),
    None,
    "TGraph's figures may be of folds that its authors selected, and not of the valid split",
)
GST = Quoted(
    "GST, 33rd place",
    _layout(0.319, 0.557, 0.505, 0.885),
    None,
    "GST's figures are on a split of its authors' own",
)
PAPER = Quoted(
    "dataset paper, second-hand", _layout(0.12, 0.19, 0.30, 0.58) | {"tile:xla": 0.970}, "paper"
)
LEADERBOARD = {  # public, private
    "1st place, ensemble": (0.757, 0.736),
    "1st place, single model": (0.748, 0.714),
    "6th place": (0.694, 0.705),
    "11th place, LightGBM only": (0.728, 0.701),
}
BETWEEN_RERUNS = 0.13  # the most tau that the 2nd and 3rd places saw between identical runs


def figures_for(model: str) -> list[Quoted]:
    """The first gives the verdict. The 6th place's are the best whose protocol is known."""
    return {"gst": [GST], "baseline": [PAPER]}.get(model, [SIXTH, WINNER])
