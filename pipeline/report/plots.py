"""The figures, each as PNG bytes."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import networkx as nx
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.stats import rankdata

from pipeline.arrays import Floats
from pipeline.graph.graph import Kind

P = ParamSpec("P")

_BLUE, _RED, _GREY = "#2563a8", "#c2410c", "#9ca3af"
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
def learning_curves(curves: Mapping[Kind, Mapping[str, pl.DataFrame]]) -> Figure:
    """By kind and member: `step`, `loss` and `valid_score`."""
    figure = Figure((9, 5), layout="constrained")
    columns = figure.subplots(2, len(curves), squeeze=False, sharex="col").T
    for (above, below), (kind, members) in zip(columns, curves.items(), strict=True):
        for name, curve in members.items():
            window, scored = len(curve) // 20 + 1, curve.drop_nulls("valid_score")
            above.plot(curve["step"], curve["loss"].rolling_mean(window), label=name, linewidth=1)
            below.plot(scored["step"], scored["valid_score"], ".-", linewidth=1)
        above.set(title=kind, ylabel="training loss (moving mean)")
        below.set(xlabel="step", ylabel="validation score")
        if len(members) <= 8:
            above.legend(frameon=False, fontsize=7)
    return figure


@_png
def rank_against_rank(graphs: Mapping[str, tuple[Floats, Floats]]) -> Figure:
    """By title: (runtime, score)."""
    rows = -(-len(graphs) // 4)
    figure = Figure((9, 2.5 * rows))  # with fixed margins: solving for dozens of panels is slow
    figure.subplots_adjust(0.05, 0.2 / rows, 0.99, 1 - 0.2 / rows, wspace=0.25, hspace=0.65)
    for place, (title, (runtime, score)) in enumerate(graphs.items(), start=1):
        axes = figure.add_subplot(rows, 4, place, xticks=[], yticks=[])
        axes.plot(rankdata(runtime), rankdata(score), ".", markersize=3, alpha=0.5, color=_BLUE)
        axes.set(xlabel="true rank", ylabel="predicted rank")
        axes.set_title(title, fontsize=8)
    return figure


@_png
def importance(gains: Mapping[str, Mapping[str, float]]) -> Figure:
    """By model and column: LightGBM's total gain."""
    figure = Figure((9, 2.6 * len(gains)), layout="constrained")
    for axes, (kind, gain) in zip(
        figure.subplots(len(gains), squeeze=False)[:, 0], gains.items(), strict=True
    ):
        names = sorted(gain, key=gain.__getitem__)[-12:]
        axes.barh(names, [gain[name] / (sum(gain.values()) or 1) for name in names], color=_BLUE)
        axes.set(title=kind, xlabel="share of the gain")
    return figure


@_png
def pruned_graph(graph: nx.DiGraph, labels: Mapping[int, str]) -> Figure:
    """Nodes have `configurable`; those in `labels` stand out."""
    figure = Figure((9, 5.5), layout="constrained")
    axes = figure.subplots()
    axes.set_axis_off()
    parts = sorted(nx.weakly_connected_components(graph), key=len, reverse=True)
    columns = int(np.ceil(np.sqrt(len(parts) * 1.6)))
    position: dict[int, Floats] = {}
    for i, part in enumerate(parts):  # pruning leaves many islands; each gets a cell of a grid
        cell = (2.4 * (i % columns), -2.4 * (i // columns))
        position |= nx.kamada_kawai_layout(graph.subgraph(part).to_undirected(), center=cell)
    colours = [
        _RED if node in labels else _BLUE if about["configurable"] else _GREY
        for node, about in graph.nodes(data=True)
    ]
    sizes = [520 if node in labels else 25 for node in graph]
    nx.draw_networkx_edges(graph, position, ax=axes, edge_color=_GREY, node_size=sizes, arrowsize=6)
    nx.draw_networkx_nodes(graph, position, ax=axes, node_color=colours, node_size=sizes)
    nx.draw_networkx_labels(graph, position, labels, ax=axes, font_size=7, font_color="white")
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
def differences(names: Sequence[str], difference: Floats, margin: Floats) -> Figure:
    figure = Figure((8, 1.2 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color=_GREY)
    axes.errorbar(
        difference, range(len(names)), xerr=np.nan_to_num(margin), fmt="o", color=_BLUE, capsize=3
    )
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="difference from the reference (95 % interval)", ylim=(len(names) - 0.5, -0.5))
    return figure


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
