"""Where the model is wrong: its option effects beside those fitted to the measurements.

Only graphs that the networks did not train on are read. A group's *lost tau* is how far the
additive fit's tau falls when that group alone gets the predicted effects.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND
from pipeline.graph.collections import TEST_FILE
from pipeline.graph.effects import as_runtimes, centre_by_group, fit_effects
from pipeline.report.operations import Operations, Row
from pipeline.report.page import Section
from pipeline.support.arrays import Floats, fixed_sample, tau_between

_EXAMINED_GRAPHS = 60
_EXAMINED_GROUPS = 20  # per graph
_LISTED_GROUPS = 12
_LISTED_PER_GRAPH = 3
_MIN_LOST_TAU = 0.001
_COLUMN_FORMATS = {
    "graph": "",
    "operations": "",
    "largest": "",
    "lost tau": ".3f",
    "option": "",
    "predicted": ".2%",
    "fitted": ".2%",
}


def diagnose(results: Sequence[Result], *, with_held_out: bool) -> list[Section]:
    """Return the report's section on the groups that lose the most tau, unless none loses any."""
    shards = []
    for result in results:
        if result.trial.kind == "layout":
            held_out = result.held_out_shards if with_held_out else []
            shards += [(result, shard) for shard in [*held_out, *result.target_shards]]
    step = len(shards) // _EXAMINED_GRAPHS + 1
    faults = []
    for result, shard in shards[::step]:
        for graph, table in result.read_labelled_tables([shard]):
            if graph.learnable:
                wrong_groups = find_wrong_groups(graph, table.by_row(BLEND))
                for fault in _select_worst(wrong_groups, _LISTED_PER_GRAPH):
                    faults.append(fault | {"graph": graph.file.id})
    if not faults:
        return []
    rows = [
        [format(fault[column], form) for column, form in _COLUMN_FORMATS.items()]
        for fault in _select_worst(faults, _LISTED_GROUPS)
    ]
    text = (
        "Each row is a tied group of a graph that was not trained on. Its lost tau is how far the "
        "additive fit falls when that group alone gets the predicted effects. The option is the "
        "one that it errs most on, as output / first operand / second operand, minor axis first."
    )
    return [Section("The operations that lose the most tau", text, list(_COLUMN_FORMATS), rows)]


def find_wrong_groups(graph: PreparedGraph, scores: Floats) -> Iterator[Row]:
    """Yield a row for each group that loses tau under `scores`, which are of the graph's rows."""
    rows = fixed_sample(len(scores), TEST_FILE)
    sample = graph.load_unmasked().take(rows)
    configs = sample.example.layouts
    config_scores = np.zeros(len(configs))
    config_scores[sample.number] = scores[rows]
    effects = np.stack([graph.read_effects(), fit_effects(configs, as_runtimes(config_scores))])
    fitted, predicted = np.where(np.isnan(effects).any(axis=0), 0, effects)  # both (options,)

    def sum_by_row(effect: Floats) -> Floats:
        return configs.sum_by_config(effect)[sample.number]

    # A score's scale does not change its order, so it is brought to that of the measurements.
    fitted_spread = _interquartile_range(sum_by_row(fitted))
    predicted_spread = _interquartile_range(sum_by_row(predicted))
    error = predicted * fitted_spread / (predicted_spread or 1) - fitted
    weighted_error = np.abs(centre_by_group(configs, error)) * configs.option_shares
    group_error = np.bincount(configs.option_group, weighted_error)
    fitted_tau = tau_between(sum_by_row(fitted), sample.runtime)
    operations = Operations(sample.example)
    for group in np.argsort(-group_error)[:_EXAMINED_GROUPS]:
        in_group = configs.option_group == group
        lost_tau = fitted_tau - tau_between(sum_by_row(fitted + error * in_group), sample.runtime)
        if lost_tau >= _MIN_LOST_TAU:
            worst_option = np.argmax(np.abs(error) * configs.option_shares * in_group)
            yield operations.describe_group(group) | {
                "lost tau": lost_tau,
                "option": operations.group_option_text(group, configs.options[worst_option]),
                "predicted": predicted[worst_option],
                "fitted": fitted[worst_option],
            }


def _interquartile_range(values: Floats) -> float:
    upper, lower = np.quantile(values, [0.75, 0.25])
    return upper - lower


def _select_worst(faults: Iterable[Row], count: int) -> list[Row]:
    return sorted(faults, key=lambda fault: -fault["lost tau"])[:count]
