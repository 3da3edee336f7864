"""Scores on the full dataset, as their authors report them. None was measured here."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

# How a figure was computed on the official valid split; see `protocols.py`.
Protocol = Literal["all configs", "paper"]


class Quoted(NamedTuple):
    source: str
    scores: Mapping[str, float]  # by collection: Kendall tau, or 1 - the top-5 slowdown
    protocol: Protocol | None  # None if it cannot be repeated
    why_not: str = ""  # why it cannot


SIXTH = Quoted(
    source="6th place",
    scores={
        "layout:xla:default": 0.455,
        "layout:xla:random": 0.671,
        "layout:nlp:default": 0.539,
        "layout:nlp:random": 0.927,
        "tile:xla": 0.975,
    },
    protocol="all configs",
)
BEST = Quoted(
    source="the best on the valid split",
    scores={
        "layout:xla:default": 0.460,  # the 6th place's GIN
        "layout:xla:random": 0.71,  # these three are the 16th place's
        "layout:nlp:default": 0.55,
        "layout:nlp:random": 0.96,
        "tile:xla": 0.975,  # the 6th place's
    },
    protocol=None,
    why_not="The best published figures are of several teams",
)
WINNER = Quoted(
    source="TGraph, second-hand",
    scores={
        "layout:xla:default": 0.479,
        "layout:xla:random": 0.684,
        "layout:nlp:default": 0.563,
        "layout:nlp:random": 0.971,
    },
    protocol=None,
    why_not=(
        "TGraph's figures may be of folds that its authors selected, and not of the valid split"
    ),
)
GST = Quoted(
    source="GST, 33rd place",
    scores={
        "layout:xla:default": 0.319,
        "layout:xla:random": 0.557,
        "layout:nlp:default": 0.505,
        "layout:nlp:random": 0.885,
    },
    protocol=None,
    why_not="GST's figures are on a split of its authors' own",
)
PAPER = Quoted(
    source="dataset paper, second-hand",
    scores={
        "layout:xla:default": 0.12,
        "layout:xla:random": 0.19,
        "layout:nlp:default": 0.30,
        "layout:nlp:random": 0.58,
        "tile:xla": 0.970,
    },
    protocol="paper",
)
LEADERBOARD = {  # public, private
    "1st place, ensemble": (0.757, 0.736),
    "1st place, single model": (0.748, 0.714),
    "6th place": (0.694, 0.705),
    "11th place, LightGBM only": (0.728, 0.701),
}
BETWEEN_RERUNS = 0.13  # the most tau that the 2nd and 3rd places saw between identical runs


def figures_for(model: str) -> list[Quoted]:
    """Return the figures to compare a model with. The first of them gives the verdict."""
    if model == "gst":
        return [GST]
    if model == "baseline":
        return [PAPER]
    return [SIXTH, WINNER]  # the 6th place's are the best whose protocol is known
