"""The networks' scores for a layout graph, as a sum of terms that need no network.

Attention and option frequency make a score depend on the other candidates. So those are fixed
once, as a *context*, and probes are scored beside them with a count of 0, which leaves it as it
is. Each probe differs from a fast config in one group, or in two that a copy edge joins. So
the sum misses what three groups do together.

That takes a probe per option, each as long as the graph. A graph with thousands of untied sites
needs `probe_jointly` instead.

`listed_counts` (groups,) is how many of each group's first options the graph's file lists. The
context chooses only among those, and the probes among all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import as_runtimes, fit_effects, mean_effects, nats_per_score
from pipeline.support.arrays import Floats, Ints, fixed_sample, ranges, run_of, starts

_BALANCED_CONTEXT = 1000  # configs
_SEARCHED_CONTEXT = 4000  # configs
_MAX_PAIR_PROBES = 8000
_JOINT_PROBES = 128


@dataclass(frozen=True)
class AdditiveModel:
    """A config's relative runtime is 1, plus its options' effects, plus its pairs' terms."""

    first_option: Ints  # (groups,)
    effect: Floats  # (options,) 0 for each group's option in the fast config
    pairs: Ints  # (pairs, 2) groups
    tables: list[Floats]  # per pair, (options of the first, options of the second)

    def total(self, keys: Ints) -> Floats:
        """Return the relative runtimes (configs,) of option numbers (configs, groups)."""
        total = np.ones(len(keys))
        # One term after another, so that no sum's order depends on the size of the batch.
        for first, chosen in zip(self.first_option, keys.T, strict=True):
            total += self.effect[first:].take(chosen)
        for term in self.pair_terms(keys):
            total += term
        return total

    def pair_terms(self, keys: Ints) -> Iterator[Floats]:
        """Yield each pair's term (configs,)."""
        for (left, right), table in zip(self.pairs.tolist(), self.tables, strict=True):
            yield table[keys[:, left], keys[:, right]]


def probe(
    example: Example,
    configs: LayoutConfigs,
    scorer: Callable[[LayoutConfigs], Floats],
    listed_counts: Ints,
    *,
    history: bool,
    refit: bool,
) -> AdditiveModel:
    """Score a probe for each option, and for each combination of two linked groups' options.

    `configs` have all their slots. With `refit`, the effects also take up what the probes miss of
    the context's scores.
    """
    context = _make_context(configs, listed_counts, _BALANCED_CONTEXT, history=history)
    context_scores = scorer(_append_probes(context, context.choices[:, :0]))
    scale = nats_per_score(context_scores)
    fast_key = _find_fast_key(context, context_scores)

    pairs = _find_linked_pairs(example, listed_counts)
    probes = _make_probes(configs, fast_key, pairs)
    probe_scores = scorer(_append_probes(context, probes))[len(context) :]
    # The probe of the option that the first group has anyway is the fast config itself.
    fast_score = probe_scores[fast_key[0]]
    excess = np.expm1(scale * (probe_scores - fast_score))
    model = _split_into_terms(configs, pairs, excess)
    if not refit:
        return model

    context_runtimes = np.exp(scale * (context_scores - fast_score))
    missed = context_runtimes - model.total(context.choices.T)
    effect = model.effect + mean_effects(context, missed)
    fast_effect = effect[model.first_option + fast_key]  # (groups,)
    return replace(model, effect=effect - fast_effect[configs.option_group])


def probe_jointly(
    configs: LayoutConfigs,
    site_costs: Callable[[LayoutConfigs, Ints], Floats],
    listed_counts: Ints,
    *,
    history: bool,
) -> AdditiveModel:
    """Take linear time: a few probes change all groups at once, and each site's cost is read alone.

    `site_costs(configs, rows)` has the shape (rows, sites). The result has no terms for pairs.
    """
    first_option = configs.option_start[:-1]
    context = _make_context(configs, listed_counts, _JOINT_PROBES, history=history)
    probe_count = max(_JOINT_PROBES, int(configs.option_counts.max()))
    probes = _draw_balanced(configs, configs.option_counts, probe_count).choices
    costs = site_costs(_append_probes(context, probes), len(context) + np.arange(probe_count))

    group_costs = np.array([np.bincount(configs.group, row) for row in costs])  # (probes, groups)
    chosen = (probes.T + first_option).ravel()
    mean_cost = np.bincount(chosen, group_costs.ravel()) / np.bincount(chosen)  # (options,)
    is_listed = np.arange(len(mean_cost)) < (first_option + listed_counts)[configs.option_group]
    least_cost = np.minimum.reduceat(np.where(is_listed, mean_cost, np.inf), first_option)
    effect = (mean_cost - least_cost[configs.option_group]) / (1 + least_cost.sum())
    return AdditiveModel(first_option, effect, pairs=np.zeros((0, 2), int), tables=[])


def _make_context(
    configs: LayoutConfigs, listed_counts: Ints, balanced_count: int, *, history: bool
) -> LayoutConfigs:
    if history:
        return _sample_searched(configs)
    return _draw_balanced(configs, listed_counts, balanced_count)


def _draw_balanced(configs: LayoutConfigs, option_counts: Ints, count: int) -> LayoutConfigs:
    """Give each group its first `option_counts` options equally often, in its own random order."""
    in_turn = np.arange(count) % option_counts[:, None]
    choices = np.random.default_rng(0).permuted(in_turn, axis=1).astype(configs.choices.dtype)
    return replace(configs, choices=choices, counts=np.ones(count, np.int64))


def _sample_searched(configs: LayoutConfigs) -> LayoutConfigs:
    distinct, _ = configs.merge_duplicates()  # so that the order of the file's rows does not matter
    drawn = fixed_sample(int(distinct.counts.sum()), _SEARCHED_CONTEXT)
    rows, counts = np.unique(run_of(drawn, distinct.counts), return_counts=True)
    return replace(distinct.take(rows), counts=counts)


def _append_probes(context: LayoutConfigs, probes: Ints) -> LayoutConfigs:
    choices = np.hstack([context.choices, probes.astype(context.choices.dtype)])
    counts = np.append(context.counts, np.zeros(probes.shape[1], np.int64))
    return replace(context, choices=choices, counts=counts)


def _find_fast_key(context: LayoutConfigs, scores: Floats) -> Ints:
    """Return each group's best option under an additive fit to the scores."""
    effect = fit_effects(context, as_runtimes(scores))
    by_group = np.split(effect, context.option_start[1:-1])
    return np.array([np.nanargmin(group_effect) for group_effect in by_group])


def _make_probes(configs: LayoutConfigs, fast_key: Ints, pairs: Ints) -> Ints:
    """Return choices (groups, probes): one probe per option, then one per entry of each table."""
    option_count = len(configs.options)
    groups, options = _table_entries(configs, pairs)
    fast_column = fast_key.astype(configs.choices.dtype)[:, None]
    probes = np.tile(fast_column, option_count + len(groups))

    singles = np.arange(option_count)
    probes[configs.option_group, singles] = singles - configs.option_start[configs.option_group]
    doubles = option_count + np.arange(len(groups))
    probes[groups, doubles[:, None]] = options
    return probes


def _table_entries(configs: LayoutConfigs, pairs: Ints) -> tuple[Ints, Ints]:
    """Return the two groups and their option numbers, both (entries, 2), of all tables' entries."""
    table_sizes = configs.option_counts[pairs].prod(axis=1)
    groups = pairs.repeat(table_sizes, axis=0)
    place_in_table = ranges(np.zeros_like(table_sizes), table_sizes)
    options = np.column_stack(np.divmod(place_in_table, configs.option_counts[groups[:, 1]]))
    return groups, options


def _split_into_terms(configs: LayoutConfigs, pairs: Ints, excess: Floats) -> AdditiveModel:
    """Build the model from each probe's excess over the fast config's runtime.

    A pair's term is what its probe costs beyond the effects of its two options.
    """
    effect, excess_of_doubles = np.split(excess, [len(configs.options)])
    groups, options = _table_entries(configs, pairs)
    both_effects = effect[configs.option_start[groups] + options]  # (entries, 2)
    entries = excess_of_doubles - (both_effects[:, 0] + both_effects[:, 1])
    shapes = configs.option_counts[pairs]
    bounds = starts(shapes.prod(axis=1))
    tables = [
        entries[bounds[pair] : bounds[pair + 1]].reshape(shape) for pair, shape in enumerate(shapes)
    ]
    return AdditiveModel(configs.option_start[:-1], effect, pairs, tables)


def _find_linked_pairs(example: Example, option_counts: Ints) -> Ints:
    """Return groups (pairs, 2) that feed one another.

    Those that pass the most bytes come first, and there are as many as can be probed.
    """
    site, slot, source_group = example.operand_sources()
    ends = np.sort(np.column_stack([example.layouts.group[site], source_group]), axis=1)
    joins_two_groups = (ends[:, 0] >= 0) & (ends[:, 0] < ends[:, 1])
    kept = joins_two_groups & (option_counts[ends] > 1).all(axis=1)
    pairs, pair_of_link = np.unique(ends[kept], axis=0, return_inverse=True)
    link_bytes = example.sites.bytes_moved[site, slot][kept]
    pair_bytes = np.bincount(pair_of_link, link_bytes, minlength=len(pairs))
    pairs = pairs[np.argsort(-pair_bytes, kind="stable")]
    return pairs[np.cumsum(option_counts[pairs].prod(axis=1)) <= _MAX_PAIR_PROBES]
