"""The networks' scores for a layout graph, as a sum of terms that need no network.

Attention and option frequency make a score depend on the other candidates. So those are fixed
once, as a *context*, and probes are scored beside them with a count of 0, which leaves it as it
is. Each probe differs from a fast config in one group, or in two that a copy edge joins. So
the sum misses what three groups do together.

That takes a probe per option, each as long as the graph. Thousands of untied sites need `by_site`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import as_runtimes, fit_effects, mean_effects, nats_per_score
from pipeline.support.arrays import Floats, Ints, fixed_sample, ranges, run_of, starts

_DRAWN_CONTEXT, _SEARCHED_CONTEXT = 1000, 4000  # configs
_MOST_PAIR_PROBES = 8000
_JOINT_PROBES = 128


@dataclass(frozen=True)
class AdditiveModel:
    """A config's relative runtime is 1, plus its options' effects, plus its pairs' terms."""

    first: Ints  # (groups,) each one's first option
    effect: Floats  # (options,) 0 for each group's option in the fast config
    pairs: Ints  # (pairs, 2) groups
    tables: list[Floats]  # per pair, (options of the first, options of the second)

    def total(self, keys: Ints) -> Floats:
        """(configs,) from option numbers (configs, groups)."""
        total = np.ones(len(keys))
        # One term after another, so that no sum's order depends on the size of the batch.
        for first, chosen in zip(self.first, keys.T, strict=True):
            total += self.effect[first:].take(chosen)
        return np.asarray(sum(self.of_pairs(keys), total))

    def of_pairs(self, keys: Ints) -> Iterator[Floats]:
        """Per pair, (configs,)."""
        for (a, b), table in zip(self.pairs.tolist(), self.tables, strict=True):
            yield table[keys[:, a], keys[:, b]]


def probe(
    example: Example,
    configs: LayoutConfigs,
    scorer: Callable[[LayoutConfigs], Floats],
    listed: Ints,
    *,
    history: bool,
    refit: bool,
) -> AdditiveModel:
    """`configs` have all their slots. The context has only each group's first `listed` options.

    With `refit`, the effects also take up what the probes miss of the context's scores.
    """
    context = _searched(configs) if history else _balanced(configs, listed, _DRAWN_CONTEXT)

    def scores(probes: Ints) -> Floats:
        return scorer(_beside(context, probes))

    first = scores(context.choices[:, :0])
    scale = nats_per_score(first)
    effect = fit_effects(context, as_runtimes(first))
    fast = np.array([np.nanargmin(each) for each in np.split(effect, configs.option_start[1:-1])])

    group, counts, pairs = configs.option_group, configs.option_counts, _linked(example, listed)
    sizes = counts[pairs].prod(axis=1)
    (a, b), entry = pairs.repeat(sizes, axis=0).T, ranges(0 * sizes, sizes)
    probes = np.tile(fast.astype(context.choices.dtype)[:, None], len(group) + len(entry))
    single, double = np.split(np.arange(probes.shape[1]), [len(group)])
    probes[group, single] = single - configs.option_start[group]
    probes[a, double], probes[b, double] = of_a, of_b = np.divmod(entry, counts[b])

    found = scores(probes)[len(context) :]
    excess = np.expm1(scale * (found - found[fast[0]]))
    apart = excess[configs.option_start[a] + of_a] + excess[configs.option_start[b] + of_b]
    terms = np.split(excess[double] - apart, starts(sizes)[1:])
    tables = [each.reshape(counts[pair]) for each, pair in zip(terms, pairs, strict=False)]
    probed = AdditiveModel(configs.option_start[:-1], excess[single], pairs, tables)
    if not refit:
        return probed
    missed = np.exp(scale * (first - found[fast[0]])) - probed.total(context.choices.T)
    effect = probed.effect + mean_effects(context, missed)
    return replace(probed, effect=effect - effect[probed.first + fast][group])


def by_site(
    configs: LayoutConfigs,
    site_costs: Callable[[LayoutConfigs, Ints], Floats],
    listed: Ints,
    *,
    history: bool,
) -> AdditiveModel:
    """In linear time: a few probes change all groups at once, and each site's cost is read alone.

    `site_costs` gives (rows, sites) for those rows. There are no terms for pairs.
    """
    counts, first = configs.option_counts, configs.option_start[:-1]
    context = _searched(configs) if history else _balanced(configs, listed, _JOINT_PROBES)
    probes = _balanced(configs, counts, max(_JOINT_PROBES, int(counts.max()))).choices
    costs = site_costs(_beside(context, probes), len(context) + np.arange(probes.shape[1]))
    chosen = (probes.T + first).ravel()
    by_group = np.array([np.bincount(configs.group, each) for each in costs])
    mean = np.bincount(chosen, by_group.ravel()) / np.bincount(chosen)
    is_listed = np.arange(len(mean)) < (first + listed)[configs.option_group]
    least = np.minimum.reduceat(np.where(is_listed, mean, np.inf), first)
    effect = (mean - least[configs.option_group]) / (1 + least.sum())
    return AdditiveModel(first, effect, np.zeros((0, 2), int), [])


def _beside(context: LayoutConfigs, probes: Ints) -> LayoutConfigs:
    choices = np.hstack([context.choices, probes.astype(context.choices.dtype)])
    counts = np.append(context.counts, np.zeros(probes.shape[1], np.int64))
    return replace(context, choices=choices, counts=counts)


def _balanced(configs: LayoutConfigs, listed: Ints, count: int) -> LayoutConfigs:
    """Each group has its listed options equally often, in a random order of its own."""
    even = np.arange(count) % listed[:, None]
    choices = np.random.default_rng(0).permuted(even, axis=1).astype(configs.choices.dtype)
    return replace(configs, choices=choices, counts=np.ones(count, np.int64))


def _searched(configs: LayoutConfigs) -> LayoutConfigs:
    distinct, _ = configs.merged()  # so that the order of the file's rows does not matter
    drawn = fixed_sample(int(distinct.counts.sum()), _SEARCHED_CONTEXT)
    rows, counts = np.unique(run_of(drawn, distinct.counts), return_counts=True)
    return replace(distinct.take(rows), counts=counts)


def _linked(example: Example, counts: Ints) -> Ints:
    """(pairs, 2) groups that feed one another, from the most bytes down to what can be probed."""
    sites, group = example.sites, example.layouts.group
    site, slot, source = (sites.feeders.links if sites.feeders else np.zeros((0, 3), int)).T
    source = group[source]
    if producers := sites.producers:
        site, slot, source = producers.site, producers.slot, producers.group
    ends = np.sort(np.column_stack([group[site], source]), axis=1)
    kept = (ends[:, 0] >= 0) & (ends[:, 0] < ends[:, 1]) & (counts[ends] > 1).all(1)
    pairs, number = np.unique(ends[kept], axis=0, return_inverse=True)
    nbytes = np.bincount(number, sites.bytes_moved[site, slot][kept], len(pairs))
    pairs = pairs[np.argsort(-nbytes, kind="stable")]
    return pairs[np.cumsum(counts[pairs].prod(axis=1)) <= _MOST_PAIR_PROBES]
