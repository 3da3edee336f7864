"""The figures, each as PNG bytes."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec

import matplotlib.style
import networkx as nx
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.support.arrays import Floats

P = ParamSpec("P")

_BLUE = "#2563a8"
_RED = "#c2410c"
_GREY = "#9ca3af"
_LETTERS = "ABCDEFGH"  # for the groups that lose the most
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a $ in a file's name is only a $
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _render_as_png(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    """Draw in matplotlib's default style, since a user's may need a LaTeX that is absent."""

    def render(*args: P.args, **kwargs: P.kwargs) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = draw(*args, **kwargs)
            figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
        return buffer.getvalue()

    return render


@_render_as_png
def plot_learning_curves(curves: Mapping[str, Mapping[str, pl.DataFrame]]) -> Figure:
    """Plot a column per title. `curves[title][network]` has `step`, `loss` and `valid_score`."""
    figure = Figure((max(9, 3 * len(curves)), 5.5), layout="constrained")
    grid = figure.subplots(2, len(curves), squeeze=False, sharex="col", height_ratios=[3, 2])
    for column, (title, by_network) in enumerate(curves.items()):
        _draw_validation_scores(grid[0, column], title, by_network)
        _draw_losses(grid[1, column], by_network)
    return figure


def _draw_validation_scores(axes: Axes, title: str, curves: Mapping[str, pl.DataFrame]) -> None:
    for curve in curves.values():
        scored = curve.drop_nulls("valid_score")
        axes.plot(scored["step"], scored["valid_score"], ".-", linewidth=1)
    axes.set(title=title, ylabel="validation score")
    if not any(curve["valid_score"].count() for curve in curves.values()):
        axes.set_axis_off()
        axes.text(0.5, 0.5, "no validation scores", ha="center", transform=axes.transAxes)


def _draw_losses(axes: Axes, curves: Mapping[str, pl.DataFrame]) -> None:
    for name, curve in curves.items():
        window = len(curve) // 20 + 1
        axes.plot(curve["step"], curve["loss"].rolling_mean(window), label=name, linewidth=1)
    axes.set(xlabel="step", ylabel="training loss (moving mean)")
    if len(curves) <= 8:
        axes.legend(frameon=False, fontsize=7)


@_render_as_png
def plot_best_so_far(runtimes: Floats) -> Figure:
    """Plot a search's runtimes (trials,), in which NaN is a trial that failed."""
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    trials = np.arange(1, len(runtimes) + 1)
    slowdown = 100 * (runtimes / np.nanmin(runtimes) - 1)
    axes.plot(trials, slowdown, ".", color=_GREY, label="measured")
    axes.step(trials, np.fmin.accumulate(slowdown), where="post", color=_BLUE, label="best so far")
    failed = np.isnan(runtimes)
    if failed.any():
        at_the_top = np.full(failed.sum(), np.nanmax(slowdown))
        axes.plot(trials[failed], at_the_top, "x", color=_RED, label="failed")
    axes.set_yscale("symlog", linthresh=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="trial", ylabel="% slower than the best that was found", ylim=(-0.01, None))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


@_render_as_png
def plot_differences(panels: Mapping[str, Mapping[str, tuple[float, float]]]) -> Figure:
    """Plot `panels[title][row]`, a difference and its margin. The first panel has every row."""
    first_panel = next(iter(panels.values()))
    names = list(first_panel)
    labels = [textwrap.fill(name, 70, max_lines=5) for name in names]
    line_breaks = max(label.count("\n") for label in labels)
    height = 1.4 + 0.16 * (2 + line_breaks) * len(names)
    figure = Figure((max(10, 3 + 2.2 * len(panels)), height), layout="constrained")
    (all_axes,) = figure.subplots(1, len(panels), squeeze=False, sharey=True)
    places = range(len(names))
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        difference, margin = np.array([rows.get(name, (np.nan, 0)) for name in names]).T
        axes.axvline(0, color=_GREY)
        axes.errorbar(
            difference, places, xerr=np.nan_to_num(margin), fmt="o", color=_BLUE, capsize=3
        )
        axes.set_yticks(places, labels)
        axes.locator_params("x", nbins=4)
        axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
    figure.supxlabel("difference from the reference (95 % interval)", fontsize=9)
    return figure


class Scatter(NamedTuple):
    """Some configs of one graph."""

    title: str
    name: str
    scores: Floats
    slowdown: Floats  # over the fastest config, as a fraction


@_render_as_png
def plot_rankings(panels: Mapping[str, Sequence[Scatter]]) -> Figure:
    """Plot a row of graphs per collection, each as its measured runtimes by predicted rank."""
    figure = Figure((10, 0.3 + 2.4 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), 3, squeeze=False)
    for row, (collection, scatters) in zip(grid, panels.items(), strict=True):
        for axes, scatter in zip(row, scatters, strict=False):
            rank = np.sort(scatter.scores).searchsorted(scatter.scores)
            percentile = 100 * rank / len(rank)
            axes.plot(percentile, 100 * scatter.slowdown, ".", color=_BLUE, markersize=3, alpha=0.5)
            axes.set_title(f"{scatter.title}\n{scatter.name[:44]}", fontsize=9)
        for axes in row[len(scatters) :]:
            axes.set_axis_off()
        row[0].set_ylabel(f"{collection}\n% slower than the fastest")
    figure.supxlabel("predicted rank, in % of the configs", fontsize=9)
    return figure


@_render_as_png
def plot_familiarity(points: Mapping[str, Sequence[tuple[float, float, float]]]) -> Figure:
    """Plot by collection each graph's familiarity, its tau, and the untrained model's tau."""
    figure = Figure((10, 3.2), layout="constrained")
    (all_axes,) = figure.subplots(1, len(points), squeeze=False, sharey=True)
    for axes, collection in zip(all_axes, sorted(points), strict=True):
        familiarity, tau, untrained = np.array(sorted(points[collection])).T
        percent = 100 * familiarity
        for value in np.unique(percent):
            (equal,) = np.nonzero(100 * familiarity == value)
            step = min(2, 12 / len(equal))
            percent[equal] += step * (np.arange(len(equal)) - (len(equal) - 1) / 2)
        axes.vlines(percent, untrained, tau, color=_GREY, linewidth=0.8)
        axes.plot(percent, untrained, "o", color=_GREY, markerfacecolor="white", label="untrained")
        axes.plot(percent, tau, "o", color=_BLUE, label="blend")
        axes.set(title=collection, xlabel="familiar nodes, in %", xlim=(-10, 110))
    all_axes[0].set_ylabel("tau")
    legend = all_axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    return figure


@_render_as_png
def plot_groups(groups: nx.DiGraph) -> Figure:
    """Draw nodes that have `sites`, `lost_tau` and `label`. The first few that lose are named."""
    figure = Figure((10, 6), layout="constrained")
    axes = figure.subplots()
    position = _lay_out(groups)
    lost_tau = [groups.nodes[group]["lost_tau"] for group in groups]
    sizes = [160 * groups.nodes[group]["sites"] ** 0.3 for group in groups]
    nx.draw_networkx_edges(groups, position, ax=axes, node_size=sizes, edge_color=_GREY, width=0.7)
    circles = nx.draw_networkx_nodes(
        groups,
        position,
        ax=axes,
        node_size=sizes,
        node_color=lost_tau,
        cmap="YlOrRd",
        vmin=0,
        vmax=max(*lost_tau, 0.01),
        edgecolors=_GREY,
    )
    figure.colorbar(circles, location="left", label="lost tau", shrink=0.6, aspect=30)
    losing = [group for group in groups if groups.nodes[group]["lost_tau"]]
    key = []
    for letter, group in zip(_LETTERS, losing, strict=False):
        axes.annotate(letter, position[group], (9, 7), textcoords="offset points", weight="bold")
        key.append(f"{letter}: {groups.nodes[group]['label']}")
    axes.text(1.02, 1, "\n\n".join(key), transform=axes.transAxes, va="top")
    axes.set_axis_off()
    return figure


def _lay_out(graph: nx.DiGraph) -> Any:
    """Place the nodes by their distances. Unconnected ones count as just beyond the farthest."""
    distances = dict(nx.shortest_path_length(graph.to_undirected()))
    apart = 1 + max(max(row.values()) for row in distances.values())
    filled = {node: dict.fromkeys(graph, apart) | row for node, row in distances.items()}
    return nx.kamada_kawai_layout(graph, filled)
