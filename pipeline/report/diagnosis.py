"""Where the model is wrong: its option effects beside those fitted to the measurements.

Only graphs that the networks did not train on are read. A group's *lost tau* is how far the
additive fit's tau falls when that group alone gets the predicted effects.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.prepared import MergedGraph, PreparedGraph
from pipeline.data.tree import GraphFile
from pipeline.ensemble.result import ScoredShard, labelled_tables
from pipeline.ensemble.score_table import BLEND
from pipeline.graph import opcodes
from pipeline.graph.collections import TEST_FILE
from pipeline.graph.effects import as_runtimes, centred, fit_effects
from pipeline.report import plots
from pipeline.report.operations import Operations, option_text
from pipeline.report.page import Section
from pipeline.support.arrays import Floats, fixed_sample, tau_between

_GRAPHS, _GROUPS = 60, 20  # that are examined; the groups per graph
_PLOTTED, _LISTED, _PER_GRAPH = 8, 12, 3
_WORTH_LISTING = 0.001  # of tau


@dataclass(frozen=True)
class Fault:
    """Of one tied group."""

    lost: float
    operations: Counter[str]
    shape: str  # of its largest output
    option: str  # the one that it errs most on
    predicted: float  # that option's effects
    fitted: float


@dataclass(frozen=True)
class Diagnosis:
    file: GraphFile
    tau: float
    effects: Floats  # (2, options) fitted and predicted
    faults: Sequence[Fault]  # the worst first


def diagnosis(shards: Sequence[ScoredShard]) -> list[Section]:
    layout = [shard for shard in shards if shard.graphs[0].file.kind == "layout"]
    found = [
        diagnose(graph, table.by_row(BLEND))
        for graph, table in labelled_tables(layout[:: len(layout) // _GRAPHS + 1])
        if graph.learnable
    ]
    if not found:
        return []
    found.sort(key=lambda each: -sum(fault.lost for fault in each.faults))
    panels = {plots.panel_title(d.file, d.tau): 100 * d.effects for d in found[:_PLOTTED]}
    return [
        Section(
            "Where it is wrong: option effects",
            "Each point is an option, with how much slower it is than the best of its tied group: "
            f"as fitted to the measurements, and as predicted. Of {len(found)} valid and held-out "
            "graphs, these lose the most. Order matters more than size: points on any rising line "
            "rank well.",
            png=plots.effects_against_fitted(panels),
        ),
        _worst_groups(found),
        _by_operation(found),
    ]


def diagnose(graph: PreparedGraph, scores: Floats) -> Diagnosis:
    """`scores` are of the graph's rows."""
    rows = fixed_sample(len(scores), TEST_FILE)
    sample, scores = graph.measured().take(rows), scores[rows]
    by_config = np.zeros(len(sample.example.configs))
    by_config[sample.number] = scores
    predicted = fit_effects(sample.example.layouts, as_runtimes(by_config)).effect
    effects = np.stack([graph.effects().effect, predicted])
    known = ~np.isnan(effects).any(axis=0)
    faults = sorted(_faults(sample, np.where(known, effects, 0)), key=lambda fault: -fault.lost)
    return Diagnosis(graph.file, tau_between(scores, sample.runtime), effects[:, known], faults)


def _faults(graph: MergedGraph, effects: Floats) -> Iterator[Fault]:
    example, configs = graph.example, graph.example.layouts

    def runtimes(effect: Floats) -> Floats:
        return configs.summed(effect)[graph.number]

    # A score's scale does not change its order, so it is brought to that of the measurements.
    spreads = [np.subtract(*np.quantile(runtimes(each), [0.75, 0.25])) for each in effects]
    fitted, error = effects[0], effects[1] * spreads[0] / (spreads[1] or 1) - effects[0]
    weight = np.abs(centred(configs, error)) * configs.option_shares
    best, about = tau_between(runtimes(fitted), graph.runtime), Operations(example, None)
    for group in np.argsort(-np.bincount(configs.option_group, weight))[:_GROUPS]:
        own, sites = configs.option_group == group, np.flatnonzero(configs.group == group)
        lost = best - tau_between(runtimes(fitted + error * own), graph.runtime)
        option = np.argmax(np.abs(error) * configs.option_shares * own)
        largest = sites[example.sites.tensors.nbytes[sites, 0].argmax()]
        if lost >= _WORTH_LISTING:
            operations = Counter(opcodes.NAMES[each] for each in example.sites.opcode[sites])
            shape, layout = str(about.about(largest)["shape"]), option_text(configs.options[option])
            yield Fault(lost, operations, shape, layout, effects[1, option], fitted[option])


def _worst_groups(found: Sequence[Diagnosis]) -> Section:
    faults = [(each.file.id, fault) for each in found for fault in each.faults[:_PER_GRAPH]]
    return Section(
        "The operations that lose the most tau",
        "Each row is a tied group. Its lost tau is how far the additive fit falls when that group "
        "alone gets the predicted effects. The option is the one that it errs most on, as output / "
        "first operand / second operand, minor axis first.",
        ["graph", "operations", "largest output", "lost tau", "option", "predicted", "fitted"],
        [
            [
                name.removeprefix("layout:"),
                ", ".join(f"{count} {kind}" for kind, count in fault.operations.most_common()),
                *(fault.shape, f"{fault.lost:.3f}", fault.option),
                *(f"{fault.predicted:.2%}", f"{fault.fitted:.2%}"),
            ]
            for name, fault in sorted(faults, key=lambda each: -each[1].lost)[:_LISTED]
        ],
    )


def _by_operation(found: Sequence[Diagnosis]) -> Section:
    graphs, lost = Counter(each.file.collection for each in found), dict[tuple[str, str], float]()
    for each in found:
        for fault in each.faults:
            for kind, count in fault.operations.items():
                key, share = (each.file.collection, kind), count / fault.operations.total()
                lost[key] = lost.get(key, 0) + share * fault.lost / graphs[key[0]]
    kinds = sorted({kind for _, kind in lost})
    return Section(
        "The same by kind of operation",
        "Lost tau per graph. A group's loss is shared out among its operations. Groups' losses "
        "overlap, so these need not add up to the gap to the additive fit.",
        ["collection", "graphs", *kinds],
        [
            [name, str(count), *(f"{lost.get((name, kind), 0):.3f}" for kind in kinds)]
            for name, count in sorted(graphs.items())
        ],
    )
