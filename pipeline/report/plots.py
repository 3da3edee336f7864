"""The figures, each as PNG bytes."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from pipeline.support.arrays import Floats

P = ParamSpec("P")

_BLUE, _RED, _GREY = "#2563a8", "#c2410c", "#9ca3af"
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a $ in a file's name is only a $
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _png(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    def rendered(*args: P.args, **kwargs: P.kwargs) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, buffer = draw(*args, **kwargs), io.BytesIO()
            figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
        return buffer.getvalue()

    return rendered


@_png
def learning_curves(curves: Mapping[str, Mapping[str, pl.DataFrame]]) -> Figure:
    """By title and network: `step`, `loss` and `valid_score`."""
    figure = Figure((max(9, 3 * len(curves)), 5.5), layout="constrained")
    columns = figure.subplots(2, len(curves), squeeze=False, sharex="col", height_ratios=[3, 2]).T
    for (above, below), (title, members) in zip(columns, curves.items(), strict=True):
        for name, curve in members.items():
            window, scored = len(curve) // 20 + 1, curve.drop_nulls("valid_score")
            above.plot(scored["step"], scored["valid_score"], ".-", linewidth=1)
            below.plot(curve["step"], curve["loss"].rolling_mean(window), label=name, linewidth=1)
        above.set(title=title, ylabel="validation score")
        if not any(curve["valid_score"].count() for curve in members.values()):
            above.set_axis_off()
            above.text(0.5, 0.5, "no validation scores", ha="center", transform=above.transAxes)
        below.set(xlabel="step", ylabel="training loss (moving mean)")
        if len(members) <= 8:
            below.legend(frameon=False, fontsize=7)
    return figure


@_png
def best_so_far(runtimes: Floats) -> Figure:
    """By trial; NaN for one that failed."""
    figure = Figure((8, 4), layout="constrained")
    axes, trials = figure.subplots(), np.arange(1, len(runtimes) + 1)
    over = 100 * (runtimes / np.nanmin(runtimes) - 1)
    axes.plot(trials, over, ".", color=_GREY, label="measured")
    axes.step(trials, np.fmin.accumulate(over), where="post", color=_BLUE, label="best so far")
    if (failed := np.isnan(runtimes)).any():
        at_the_top = np.full(failed.sum(), np.nanmax(over))
        axes.plot(trials[failed], at_the_top, "x", color=_RED, label="failed")
    axes.set_yscale("symlog", linthresh=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="trial", ylabel="% slower than the best that was found", ylim=(-0.01, None))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


@_png
def differences(panels: Mapping[str, Mapping[str, tuple[float, float]]]) -> Figure:
    """By title and row: a difference and its margin. The first panel has every row."""
    names = list(next(iter(panels.values())))
    labels = [textwrap.fill(name, 70, max_lines=5) for name in names]
    height = 1.4 + 0.16 * (2 + max(label.count("\n") for label in labels)) * len(names)
    figure = Figure((max(10, 3 + 2.2 * len(panels)), height), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, (title, rows) in zip(row, panels.items(), strict=True):
        difference, margin = np.array([rows.get(name, (np.nan, 0)) for name in names]).T
        axes.axvline(0, color=_GREY)
        style: Any = {"fmt": "o", "color": _BLUE, "capsize": 3}
        axes.errorbar(difference, range(len(names)), xerr=np.nan_to_num(margin), **style)
        axes.set_yticks(range(len(names)), labels)
        axes.locator_params("x", nbins=4)
        axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
    figure.supxlabel("difference from the reference (95 % interval)", fontsize=9)
    return figure
