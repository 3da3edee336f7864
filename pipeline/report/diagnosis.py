"""Where the model is wrong: its option effects beside those fitted to the measurements.

Only graphs that the networks did not train on are read. A group's *lost tau* is how far the
additive fit's tau falls when that group alone gets the predicted effects.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.result import ScoredShard, labelled_tables
from pipeline.ensemble.score_table import BLEND
from pipeline.graph.collections import TEST_FILE
from pipeline.graph.effects import as_runtimes, centred, fit_effects
from pipeline.report.operations import Operations, Row, option_text
from pipeline.report.page import Section
from pipeline.support.arrays import Floats, fixed_sample, tau_between

_GRAPHS, _GROUPS = 60, 20  # that are examined; the groups per graph
_LISTED, _PER_GRAPH = 12, 3
_WORTH_LISTING = 0.001  # of tau
_FORMATS = {"graph": "", "operations": "", "largest": "", "lost tau": ".3f", "option": ""}
_FORMATS |= {"predicted": ".2%", "fitted": ".2%"}


def diagnosis(shards: Sequence[ScoredShard]) -> list[Section]:
    layout = [shard for shard in shards if shard.graphs[0].file.kind == "layout"]
    faults = []
    for graph, table in labelled_tables(layout[:: len(layout) // _GRAPHS + 1]):
        found = list(wrong_groups(graph, table.by_row(BLEND))) if graph.learnable else []
        faults += [fault | {"graph": graph.file.id} for fault in _worst(found, _PER_GRAPH)]
    rows = [
        [format(f[key], form) for key, form in _FORMATS.items()] for f in _worst(faults, _LISTED)
    ]
    text = (
        "Each row is a tied group of a graph that was not trained on. Its lost tau is how far the "
        "additive fit falls when that group alone gets the predicted effects. The option is the "
        "one that it errs most on, as output / first operand / second operand, minor axis first."
    )
    return [Section("The operations that lose the most tau", text, [*_FORMATS], rows)] * bool(rows)


def wrong_groups(graph: PreparedGraph, scores: Floats) -> Iterator[Row]:
    """`scores` are of the graph's rows."""
    rows = fixed_sample(len(scores), TEST_FILE)
    sample = graph.measured().take(rows)
    configs, by_config = sample.example.layouts, np.zeros(len(sample.example.configs))
    by_config[sample.number] = scores[rows]
    effects = np.stack([graph.effects(), fit_effects(configs, as_runtimes(by_config))])
    fitted, predicted = effects = np.where(np.isnan(effects).any(axis=0), 0, effects)

    def runtimes(effect: Floats) -> Floats:
        return configs.summed(effect)[sample.number]

    # A score's scale does not change its order, so it is brought to that of the measurements.
    spreads = [np.subtract(*np.quantile(runtimes(each), [0.75, 0.25])) for each in effects]
    error = predicted * spreads[0] / (spreads[1] or 1) - fitted
    weight = np.abs(centred(configs, error)) * configs.option_shares
    best = tau_between(runtimes(fitted), sample.runtime)
    for group in np.argsort(-np.bincount(configs.option_group, weight))[:_GROUPS]:
        own = configs.option_group == group
        lost = best - tau_between(runtimes(fitted + error * own), sample.runtime)
        option = np.argmax(np.abs(error) * configs.option_shares * own)
        if lost >= _WORTH_LISTING:
            about = {"lost tau": lost, "option": option_text(configs.options[option])}
            about |= {"predicted": predicted[option], "fitted": fitted[option]}
            yield Operations(sample.example, None).of_group(group) | about


def _worst(faults: Sequence[Row], count: int) -> list[Row]:
    return sorted(faults, key=lambda fault: -fault["lost tau"])[:count]
