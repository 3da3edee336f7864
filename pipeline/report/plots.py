"""The figures, each as PNG bytes."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from pipeline.data.tree import GraphFile
from pipeline.support.arrays import Floats

P = ParamSpec("P")

_BLUE, _RED, _GREY = "#2563a8", "#c2410c", "#9ca3af"
_POINTS = 1000  # in one panel
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a $ in a file's name is only a $
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _png(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    @wraps(draw)
    def rendered(*args: P.args, **kwargs: P.kwargs) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(
                buffer, format="png", dpi=110, metadata={"Software": None}
            )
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
            below.legend(frameon=False, fontsize=7, ncols=2)
    return figure


@_png
def runtime_against_rank(graphs: Mapping[str, Floats]) -> Figure:
    """By title: the measured runtimes, in the predicted order."""
    rows = -(-len(graphs) // 4)
    figure = Figure((9, 2.4 * rows))  # with fixed margins: solving for many panels is slow
    figure.subplots_adjust(0.07, 0.18 / rows, 0.98, 1 - 0.2 / rows, wspace=0.3, hspace=0.65)
    for place, (title, runtime) in enumerate(graphs.items()):
        axes, slower = figure.add_subplot(rows, 4, place + 1), 100 * (runtime / runtime.min() - 1)
        rank = np.arange(1, len(runtime) + 1)
        shown = np.unique(np.append(rank[:: len(rank) // _POINTS + 1], rank[:20])) - 1
        axes.plot(rank[shown], np.sort(slower)[shown], color=_GREY, linewidth=1)
        size = 6 if len(rank) < 100 else 2.5
        axes.plot(rank[shown], slower[shown], ".", markersize=size, alpha=0.6, color=_BLUE)
        if slower.max() > 10 * np.median(slower) > 0:  # a few slow ones would flatten the rest
            axes.set_yscale("symlog", linthresh=10 ** np.round(np.log10(np.median(slower))))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=0)
        axes.set(xlabel="predicted rank", ylabel="" if place % 4 else "% slower than the fastest")
        axes.locator_params("x", nbins=3, integer=True)
        axes.tick_params(labelsize=7)
        axes.set_title(title, fontsize=8)
    return figure


@_png
def importance(gains: Mapping[str, Mapping[str, float]]) -> Figure:
    """By model and column: LightGBM's total gain."""
    figure = Figure((9, 2.6 * len(gains)), layout="constrained")
    for axes, (kind, gain) in zip(
        figure.subplots(len(gains), squeeze=False)[:, 0], gains.items(), strict=True
    ):
        names = sorted(filter(gain.get, gain), key=gain.__getitem__)[-10:]
        shares = [gain[name] / (sum(gain.values()) or 1) for name in names]
        axes.barh(range(len(names)), shares, color=_BLUE, tick_label=names)
        axes.set(title=kind, xlabel="share of the gain")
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
        axes.plot(
            trials[failed], np.full(failed.sum(), np.nanmax(over)), "x", color=_RED, label="failed"
        )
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


@_png
def effects_against_fitted(graphs: Mapping[str, Floats]) -> Figure:
    """By title: (2, options) the fitted and the predicted effects, in per cent."""
    rows = -(-len(graphs) // 4)
    figure = Figure((9, 2.5 * rows))
    figure.subplots_adjust(0.08, 0.2 / rows, 0.98, 1 - 0.2 / rows, wspace=0.35, hspace=0.7)
    for place, (title, effects) in enumerate(graphs.items()):
        axes, most = figure.add_subplot(rows, 4, place + 1), 1.3 * effects.max(initial=1)
        axes.plot([0, most], [0, most], color=_GREY, linewidth=1)
        axes.plot(*effects, ".", markersize=4, alpha=0.6, color=_BLUE, clip_on=False)
        axes.set_xscale("symlog", linthresh=0.1)
        axes.set_yscale("symlog", linthresh=0.1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
        axes.set(xlim=(0, most), ylim=(0, most), xlabel="fitted, %")
        axes.set_ylabel("" if place % 4 else "predicted, %")
        axes.tick_params(labelsize=7)
        axes.set_title(title, fontsize=8)
    return figure


def panel_title(file: GraphFile, score: float) -> str:
    stem = file.path.stem if len(file.path.stem) < 30 else f"...{file.path.stem[-26:]}"
    return f"{file.collection}, {score:.3f}\n{stem}"


@_png
def size_against_score(rows: Sequence[Mapping[str, Any]]) -> Figure:
    kinds = list(dict.fromkeys(row["kind"] for row in rows))
    figure = Figure((9, 3.6), layout="constrained")
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        for row in (row for row in rows if row["kind"] == kind):
            label = f"{row['model']} ({row['whole_ms']:.1f} ms)"
            axes.semilogx(row["bytes"], row["score"], "o", label=label)
        axes.set(title=kind, xlabel="bytes on disk", ylabel="competition metric")
        axes.legend(
            fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=2, frameon=False
        )
    return figure
