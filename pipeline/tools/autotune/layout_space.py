"""The configs of a layout graph: any combination of its groups' options."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.graph.configs import SLOTS, LayoutConfigs
from pipeline.report.operations import Operations, Row
from pipeline.support.arrays import Bools, Floats, Ints
from pipeline.support.errors import InputError
from pipeline.tools.autotune.layout_rows import KeyReader
from pipeline.tools.autotune.probing import AdditiveModel
from pipeline.tools.autotune.space import Keys, Space

# How wrong the networks may be, as standard deviations.
_OFFSET_SD = 1.0  # of the runtime
_OVERALL_SD = 0.3  # of all terms together, as a factor
_RELATIVE_SD = 0.75  # of each effect, and of each pair's terms
_OPTION_SD = 1e-3  # of the runtime, for any option
_LAYOUT_SD_BY_SLOT = (3e-3, 1e-3, 1e-3)  # of the runtime, for any layout
_NOISE_SD = 2e-3  # of the runtime
_NON_ADDITIVE_SD = 0.015  # of what a config loses to the fastest
# On other hardware than the networks describe.
_MAX_PREDICTED_TERM = 0.1  # of the runtime; measurements that bear the terms out scale them up
_SD_PER_BYTE_SHARE = 0.5  # of the runtime, for a layout of a group that moves all the bytes

_LOWEST_PLAUSIBLE_VALUE = 0.1
_AVOIDANCE_PENALTY = 1e3
# Groups per proposal. With many at once, one very slow option hides what all the others did.
_MAX_CHANGES = 5
_DESCENT_SWEEPS = 4
_RANDOM_TRIES = 2000
_EXPLANATION_COLUMNS = (
    "node",
    "name",
    "source",
    "operation",
    "shape",
    "group",
    "layout",
    "against",
    "padding",
    "padding_against",
    "percent",
)


class LayoutSpace(Space):
    """Values are relative runtimes, which an `AdditiveModel` gives. The weights correct its terms:

    weights[0]              is an offset,
    weights[1]              is added to the factor 1 on all terms,
    weights[2 : 2 + pairs]  are added to that factor for one pair's table each,
    the rest                are added to the effects. There is one per layout of each slot, which
                            the options of a group share, and one per option.
    """

    def __init__(
        self,
        configs: LayoutConfigs,
        listed_counts: Ints,
        model: AdditiveModel,
        operations: Operations,
        blame_sites: Callable[[Keys], Floats],
    ) -> None:
        """Only each group's first `listed_counts` options are proposed.

        `blame_sites` says how much (sites,) of two configs' difference is due to each site.
        """
        self._configs = configs
        self._model = model
        self._operations = operations
        self._blame_sites = blame_sites
        self._reader = KeyReader(configs, operations.example.sites)
        self._first_option = configs.option_start[:-1]
        self._group_slices = [slice(start, stop) for start, stop in pairwise(configs.option_start)]
        self._is_proposable = self._find_proposable_options(listed_counts)
        self.candidates = configs.choices.T
        self.trait_count = len(configs.options)

        # An option belongs to a class for each of its three layouts, and to one of its own.
        classes = configs.option_classes[[*range(SLOTS), -1]]
        _, class_numbers = np.unique(classes, return_inverse=True)
        class_numbers = class_numbers.reshape(classes.shape)  # (4, options)
        self._weights_of_option = 2 + len(model.pairs) + class_numbers
        pair_sds = [_RELATIVE_SD] * len(model.pairs)
        class_sds = self._class_sds(class_numbers)
        self.prior_variance = np.square([_OFFSET_SD, _OVERALL_SD, *pair_sds, *class_sds])

    def for_other_hardware(self) -> "LayoutSpace":
        """Return a copy in which measurements overrule the networks from the first on.

        Any layout may then differ from the compiler's, in proportion to its group's bytes.
        """
        configs = self._configs
        space = copy(self)
        space._model = replace(
            self._model,
            effect=_MAX_PREDICTED_TERM * np.tanh(self._model.effect),
            tables=[_MAX_PREDICTED_TERM * np.tanh(table) for table in self._model.tables],
        )
        example = self._operations.example
        byte_share = np.bincount(configs.group, example.work[example.layouts.nodes, 0])
        is_chosen = configs.options.reshape(len(configs.options), SLOTS, -1)[..., 0] >= 0
        is_constrained = np.vstack([is_chosen.T, is_chosen.any(axis=1)])  # (4, options)
        sds = _OPTION_SD + _SD_PER_BYTE_SHARE * byte_share[configs.option_group] * is_constrained
        space.prior_variance = self.prior_variance.copy()
        space.prior_variance[self._weights_of_option] = np.square(sds)
        return space

    def read_keys(self, configs: NDArray[Any]) -> Keys:
        return self._reader.read(configs)

    def can_predict(self, keys: Keys) -> Bools:
        return np.asarray(self._reader.is_possible[keys + self._first_option].all(axis=1))

    def can_propose(self, keys: Keys) -> Bools:
        return np.asarray(self._is_proposable[keys + self._first_option].all(axis=1))

    def to_configs(self, keys: Keys) -> Floats:
        return self._layouts(keys).astype(np.float32)

    def values(self, keys: Keys, weights: Floats) -> Floats:
        return self._correct_model(weights).total(keys) + weights[0]

    def design(self, keys: Keys) -> Floats:
        design = np.zeros((len(keys), len(self.prior_variance)))
        design[:, 0] = 1
        design[:, 1] = self._model.total(keys) - 1
        for column, term in enumerate(self._model.pair_terms(keys), start=2):
            design[:, column] = term
        columns = self._weights_of_option[:, keys + self._first_option]  # (4, configs, groups)
        design[np.arange(len(keys))[:, None], columns] = 1
        return design

    def to_runtimes(self, values: Floats) -> Floats:
        """A sum of terms can reach 0 or less, so implausibly low values are bent upwards."""
        lowest = _LOWEST_PLAUSIBLE_VALUE
        bent = lowest / (2 - np.minimum(values, lowest) / lowest)
        return np.where(values >= lowest, values, bent)

    def to_values(self, runtimes: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        # The two scales are matched at their lower quartiles.
        fast_runtime = np.quantile(runtimes, 0.25)
        values = runtimes / fast_runtime * np.quantile(self.to_runtimes(predicted), 0.25)
        lost = np.abs(values - np.quantile(values, 0.25))
        return values, (_NOISE_SD * values) ** 2 + (_NON_ADDITIVE_SD * lost) ** 2

    def generate_proposals(
        self, weights: Floats, risk: Floats, rng: np.random.Generator, near: Keys | None = None
    ) -> Iterator[Keys]:
        """Yield the best config, then those that are one change away from it, then random ones."""
        model = self._correct_model(weights)
        is_avoided = rng.random(len(risk)) < risk
        effect = model.effect + _AVOIDANCE_PENALTY * is_avoided
        model = replace(model, effect=np.where(self._is_proposable, effect, np.inf))

        best = self._minimise(model)
        if near is not None and (best != near).sum() > _MAX_CHANGES:
            best = self._make_best_changes(near, model)
        yield best
        yield from self._generate_neighbours(best, model)
        for _ in range(_RANDOM_TRIES):
            random_costs = np.where(self._is_proposable, rng.random(len(effect)), np.inf)
            yield self._choose_cheapest(random_costs)

    def traits(self, keys: Keys) -> Ints:
        """A layout config's traits are its options."""
        return keys + self._first_option

    def describe_options(self) -> list[Row]:
        rows = []
        for group, options in enumerate(self._group_slices):
            group_row = self._operations.describe_group(group)
            for number in np.flatnonzero(self._is_proposable[options]).tolist():
                rows.append(self._describe_option(group, number) | group_row)
        return rows

    def describe_config(self, key: Keys) -> list[Row]:
        return [
            self._describe_option(group, number) | self._operations.describe_group(group)
            for group, number in enumerate(key.tolist())
        ]

    def to_json(self, key: Keys) -> Row:
        return self._operations.by_name(self._layouts(key[None])[0])

    def explain_difference(self, pair: Keys, weights: Floats) -> tuple[list[str], list[Row]]:
        """The table has a row for each site whose layouts differ."""
        percent = self._percent_by_site(pair, weights)
        layouts, layouts_against = self._layouts(pair)
        padding = self._operations.padding(layouts)
        padding_against = self._operations.padding(layouts_against)
        group = self._configs.group
        differs = pair[0] != pair[1]
        rows = []
        for site in np.flatnonzero(differs[group]).tolist():
            comparison = {
                "group": int(group[site]),
                "layout": self._operations.site_option_text(site, layouts[site]),
                "against": self._operations.site_option_text(site, layouts_against[site]),
                "padding": float(padding[site]),
                "padding_against": float(padding_against[site]),
                "percent": float(percent[site]),
            }
            rows.append(self._operations.describe_site(site) | comparison)
        return list(_EXPLANATION_COLUMNS), rows

    def _find_proposable_options(self, listed_counts: Ints) -> Bools:
        group = self._configs.option_group
        number_in_group = np.arange(len(group)) - self._first_option[group]
        is_proposable = self._reader.is_possible & (number_in_group < listed_counts[group])
        if not np.logical_or.reduceat(is_proposable, self._first_option).all():
            raise InputError(
                "every layout that the graph's file gives one of its nodes is impossible: it names "
                "an axis twice, or one that the tensor lacks"
            )
        return is_proposable

    def _class_sds(self, class_numbers: Ints) -> Floats:
        """Return the prior standard deviation of each class's weight.

        It grows with what all the options of the class are predicted to lose to their group's best.
        """
        effect = self._model.effect
        proposable_effect = np.where(self._is_proposable, effect, np.inf)
        best_effect = np.minimum.reduceat(proposable_effect, self._first_option)
        loss = np.abs(effect - best_effect[self._configs.option_group])  # (options,)

        class_count = class_numbers.max() + 1
        least_loss = np.full(class_count, np.inf)
        base_sd = np.empty(class_count)
        for classes, sd in zip(class_numbers, [*_LAYOUT_SD_BY_SLOT, _OPTION_SD], strict=True):
            np.minimum.at(least_loss, classes, loss)
            base_sd[classes] = sd
        return base_sd + _RELATIVE_SD * least_loss

    def _correct_model(self, weights: Floats) -> AdditiveModel:
        """Apply all weights but the offset."""
        model = self._model
        factor = 1 + weights[1]
        effect = factor * model.effect + weights[self._weights_of_option].sum(axis=0)
        pair_weights = weights[2 : 2 + len(model.pairs)]
        tables = [
            (factor + weight) * table
            for table, weight in zip(model.tables, pair_weights, strict=True)
        ]
        return replace(model, effect=effect, tables=tables)

    def _percent_by_site(self, pair: Keys, weights: Floats) -> Floats:
        """Share out the first config's runtime less the second's, in per cent of the second's."""
        gap_by_group = self._gap_by_group(pair, self._correct_model(weights))
        values = self.values(pair, weights)
        runtime, runtime_against = self.to_runtimes(values)
        runtime_per_value = 1
        if runtime != runtime_against:
            runtime_per_value = (runtime - runtime_against) / (values[0] - values[1])
        percent_by_group = 100 * runtime_per_value / runtime_against * gap_by_group
        group = self._configs.group
        blame = self._blame_sites(pair)
        return percent_by_group[group] * blame / np.bincount(group, blame)[group]

    def _gap_by_group(self, pair: Keys, model: AdditiveModel) -> Floats:
        """Share out the gap between two configs' values.

        The term of two linked groups goes to those of them in which the configs differ.
        """
        differs = pair[0] != pair[1]
        effects = model.effect[pair + self._first_option]  # (2, groups)
        gaps = effects[0] - effects[1]
        for groups, terms in zip(model.pairs, model.pair_terms(pair), strict=True):
            gaps[groups] += (terms[0] - terms[1]) * differs[groups] / max(differs[groups].sum(), 1)
        return gaps

    def _minimise(self, model: AdditiveModel) -> Keys:
        """Start from each group's best option, and do coordinate descent on the linked groups."""
        key = self._choose_cheapest(model.effect)
        linked_groups = np.unique(model.pairs).tolist()
        for _ in range(_DESCENT_SWEEPS):
            for group in linked_groups:
                key[group] = self._option_costs(group, key, model).argmin()
        return key

    def _make_best_changes(self, key: Keys, model: AdditiveModel) -> Keys:
        """Return a copy of `key` with the few changes that gain the most."""
        gains = []
        for group, chosen in enumerate(key):
            costs = self._option_costs(group, key, model)
            gains.append(costs[chosen] - costs.min())
        changed = key.copy()
        for group in np.argsort(-np.array(gains), kind="stable")[:_MAX_CHANGES].tolist():
            changed[group] = self._option_costs(group, changed, model).argmin()
        return changed

    def _generate_neighbours(self, key: Keys, model: AdditiveModel) -> Iterator[Keys]:
        """Yield `key` with each proposable option put into it, from the cheapest change on."""
        extra_by_group = []
        for group, chosen in enumerate(key):
            costs = self._option_costs(group, key, model)
            extra_by_group.append(costs - costs[chosen])
        extra = np.concatenate(extra_by_group)  # (options,)
        for option in np.argsort(extra)[: np.isfinite(extra).sum()].tolist():
            group = self._configs.option_group[option]
            neighbour = key.copy()
            neighbour[group] = option - self._first_option[group]
            yield neighbour

    def _choose_cheapest(self, option_costs: Floats) -> Keys:
        cheapest = [option_costs[options].argmin() for options in self._group_slices]
        return np.array(cheapest, self.candidates.dtype)

    def _option_costs(self, group: int, key: Keys, model: AdditiveModel) -> Floats:
        """Return what each of a group's options costs while the other groups choose as in `key`."""
        costs = model.effect[self._group_slices[group]].copy()
        pairs, ends = np.nonzero(model.pairs == group)
        for pair, end in zip(pairs, ends, strict=True):
            other_end = 1 - end
            other_group = model.pairs[pair, other_end]
            costs += model.tables[pair].take(key[other_group], axis=other_end)
        return costs

    def _describe_option(self, group: int, number: int) -> Row:
        option = self._configs.options[self._first_option[group] + number]
        layout = self._operations.group_option_text(group, option)
        return {"group": group, "option": number, "layout": layout}

    def _layouts(self, keys: Keys) -> Ints:
        """Return the rows (configs, sites, 18) of `node_config_feat`."""
        return self._configs.options[(keys + self._first_option)[:, self._configs.group]]
