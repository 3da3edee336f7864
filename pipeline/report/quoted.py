"""Scores on the full dataset, as their authors report them. None was measured here."""

from typing import NamedTuple


class Quoted(NamedTuple):
    score: float  # on the valid split, in the competition's metric
    source: str


def _layout(source: str, *taus: float) -> dict[str, Quoted]:
    names = ["layout:xla:default", "layout:xla:random", "layout:nlp:default", "layout:nlp:random"]
    return {name: Quoted(tau, source) for name, tau in zip(names, taus, strict=True)}


SIXTH = _layout("6th place", 0.455, 0.671, 0.539, 0.927) | {"tile:xla": Quoted(0.975, "6th place")}
WINNER = _layout("TGraph, second-hand", 0.479, 0.684, 0.563, 0.971)
BEST = SIXTH | WINNER
# By `model.name`: its own figures, and the layout epochs that they took. Others stand beside BEST.
PUBLISHED = {
    "tgraph": (BEST, 750),
    "gst": (_layout("33rd place, own split", 0.319, 0.557, 0.505, 0.885), 1000),
    "baseline": (
        _layout("dataset paper, unconfirmed", 0.12, 0.19, 0.30, 0.58)
        | {"tile:xla": Quoted(0.970, "dataset paper, second-hand")},
        50,
    ),
}
LEADERBOARD = {  # public, private
    "1st place, ensemble": (0.757, 0.736),
    "1st place, single model": (0.748, 0.714),
    "6th place": (0.694, 0.705),
    "11th place, LightGBM only": (0.728, 0.701),
}
BETWEEN_RERUNS = 0.13  # the most tau that the 2nd and 3rd places saw between identical runs
