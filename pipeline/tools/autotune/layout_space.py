"""The configs of a layout graph: any combination of its groups' options."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.graph.configs import SLOTS, LayoutConfigs
from pipeline.report.operations import Operations, Row, option_text
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError
from pipeline.tools.autotune.layout_rows import KeyReader
from pipeline.tools.autotune.probing import AdditiveModel
from pipeline.tools.autotune.space import Keys, Space

# How wrong the networks may be, as standard deviations.
_OFFSET, _OVERALL = 1.0, 0.3  # of the runtime; of all effects together, as a factor
_RELATIVE = 0.75  # of each effect, and of each pair's terms
_ANY_OPTION, _ANY_LAYOUT = 1e-3, (3e-3, 1e-3, 1e-3)  # of the runtime; the latter by slot
_NOISE, _UNADDITIVE = 2e-3, 0.015  # of the runtime; of what a config loses to the fastest
_LEAST_VALUE = 0.1
# Groups per proposal. With many at once, one very slow option hides what all the others did.
_MOST_CHANGES = 5
_SWEEPS, _RANDOM_TRIES = 4, 2000

Blame = Callable[[Keys], Floats]  # (sites,) how much of two configs' difference is each one's


class LayoutSpace(Space):
    """The weights are: an offset, a factor on all terms, one on each pair's, and additions to the
    effects. Those are per option, and per layout of each slot, which a group's options share.
    """

    def __init__(
        self,
        configs: LayoutConfigs,
        listed: Ints,
        terms: AdditiveModel,
        operations: Operations,
        blame: Blame,
    ) -> None:
        self._configs, self._terms = configs, terms
        self._operations, self._blame = operations, blame
        self._reader = KeyReader(configs, operations.example.sites)
        self._first = configs.option_start[:-1]
        self._groups = [slice(*ends) for ends in pairwise(configs.option_start)]
        place = np.arange(len(configs.options)) - self._first[configs.option_group]
        self._offered = self._reader.possible & (place < listed[configs.option_group])
        if not np.logical_or.reduceat(self._offered, self._first).all():
            raise InputError(
                "every layout that the graph's file gives one of its nodes is impossible: it names "
                "an axis twice, or one that the tensor lacks"
            )
        self.candidates = configs.choices.T

        classes = configs.option_classes[[*range(SLOTS), -1]]
        _, number = np.unique(classes, return_inverse=True)
        self._added = 2 + len(terms.pairs) + number.reshape(classes.shape)  # (4, options) weights
        best = np.minimum.reduceat(np.where(self._offered, terms.effect, np.inf), self._first)
        over_best = np.abs(terms.effect - best[configs.option_group])
        least = np.full(number.max() + 1, np.inf)  # what all options with that layout lose
        np.minimum.at(least, number.ravel(), np.tile(over_best, len(classes)))
        floor = np.empty(len(least))
        floor[number.ravel()] = np.repeat([*_ANY_LAYOUT, _ANY_OPTION], len(over_best))
        of_pairs = [_RELATIVE] * len(terms.pairs)
        self.variance = np.square([_OFFSET, _OVERALL, *of_pairs, *(floor + _RELATIVE * least)])

    def keys(self, configs: NDArray[Any]) -> Keys:
        return self._reader.read(configs)

    def allows(self, keys: Keys) -> NDArray[np.bool_]:
        return np.asarray(self._reader.possible[keys + self._first].all(axis=1))

    def offers(self, keys: Keys) -> NDArray[np.bool_]:
        return np.asarray(self._offered[keys + self._first].all(axis=1))

    def configs(self, keys: Keys) -> Floats:
        return self._layouts(keys).astype(np.float32)

    def values(self, keys: Keys, weights: Floats) -> Floats:
        return self._corrected(weights).total(keys) + weights[0]

    def design(self, keys: Keys) -> Floats:
        design, pairs = np.zeros((len(keys), len(self.variance))), len(self._terms.pairs)
        design[:, 0], design[:, 1] = 1, self._terms.total(keys) - 1
        design[:, 2 : 2 + pairs] = np.reshape(
            list(self._terms.of_pairs(keys)), (pairs, len(keys))
        ).T
        design[np.arange(len(keys))[:, None], self._added[:, keys + self._first]] = 1
        return design

    def runtimes(self, values: Floats) -> Floats:
        """A sum of terms can promise the impossible."""
        low = _LEAST_VALUE / (2 - np.minimum(values, _LEAST_VALUE) / _LEAST_VALUE)
        return np.where(values >= _LEAST_VALUE, values, low)

    def measured(self, runtimes: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        fast = np.quantile(runtimes, 0.25)
        values = runtimes / fast * np.quantile(self.runtimes(predicted), 0.25)
        lost = np.abs(values - np.quantile(values, 0.25))
        return values, (_NOISE * values) ** 2 + (_UNADDITIVE * lost) ** 2

    def promising(
        self, weights: Floats, risk: Floats, rng: np.random.Generator, near: Keys | None = None
    ) -> Iterator[Keys]:
        """The best config, then those a change away from it, and then any."""
        terms, avoided = self._corrected(weights), rng.random(len(risk)) < risk
        effect = np.where(self._offered, terms.effect + 1e3 * avoided, np.inf)
        terms = replace(terms, effect=effect)
        key = self._least(effect)
        for group in np.unique(terms.pairs).tolist() * _SWEEPS:
            key[group] = self._choices(group, key, terms).argmin()
        if near is not None and (key != near).sum() > _MOST_CHANGES:
            key = self._changed(near, terms)
        yield key
        costs = [self._choices(group, key, terms) for group in range(len(key))]
        extra = np.concatenate(
            [each - each[chosen] for each, chosen in zip(costs, key, strict=True)]
        )
        for option in np.argsort(extra)[: np.isfinite(extra).sum()].tolist():
            changed, group = key.copy(), self._configs.option_group[option]
            changed[group] = option - self._first[group]
            yield changed
        for _ in range(_RANDOM_TRIES):
            luck = np.where(self._offered, rng.random(len(effect)), np.inf)
            yield self._least(luck)

    def traits(self, keys: Keys) -> tuple[Ints, int]:
        return keys + self._first, len(self._configs.options)

    def options(self) -> list[Row]:
        return [
            self._option(about, number)
            for about in map(self._operations.of_group, range(len(self._first)))
            for number in np.flatnonzero(self._offered[self._groups[about["group"]]]).tolist()
        ]

    def chosen(self, key: Keys) -> list[Row]:
        return [self._option(self._operations.of_group(g), n) for g, n in enumerate(key.tolist())]

    def by_name(self, key: Keys) -> Row:
        return self._operations.by_name(self._layouts(key[None])[0])

    def contrast(self, pair: Keys, weights: Floats) -> tuple[list[str], list[Row]]:
        """A pair's term goes to those of its groups that differ, and a group's to its sites."""
        terms, differs = self._corrected(weights), pair[0] != pair[1]
        by_group = np.subtract(*terms.effect[pair + self._first])
        for ends, both in zip(terms.pairs, terms.of_pairs(pair), strict=True):
            by_group[ends] += np.subtract(*both) * differs[ends] / max(differs[ends].sum(), 1)
        values, group = self.values(pair, weights), self._configs.group
        first, second = self.runtimes(values)
        scale = (first - second) / (values[0] - values[1]) if first != second else 1
        blame, layouts = self._blame(pair), self._layouts(pair)
        percent = 100 * scale / second * by_group[group] * blame / np.bincount(group, blame)[group]
        padding = [self._operations.padding(each) for each in layouts]
        columns = "node name operation shape group layout against padding padding_against percent"
        return columns.split(), [
            self._operations.about(site)
            | {
                "group": int(group[site]),
                "layout": option_text(layouts[0, site]),
                "against": option_text(layouts[1, site]),
                "padding": float(padding[0][site]),
                "padding_against": float(padding[1][site]),
                "percent": float(percent[site]),
            }
            for site in np.flatnonzero(differs[group]).tolist()
        ]

    def _changed(self, key: Keys, terms: AdditiveModel) -> Keys:
        """With the few changes that gain the most."""
        costs = [self._choices(group, key, terms) for group in range(len(key))]
        gains = np.array([each[own] - each.min() for each, own in zip(costs, key, strict=True)])
        changed = key.copy()
        for group in np.argsort(-gains, kind="stable")[:_MOST_CHANGES]:
            changed[group] = self._choices(group, changed, terms).argmin()
        return changed

    def _least(self, by_option: Floats) -> Keys:
        return np.array([by_option[own].argmin() for own in self._groups], self.candidates.dtype)

    def _option(self, about: Row, number: int) -> Row:
        layout = option_text(self._configs.options[self._first[about["group"]] + number])
        return {"group": about["group"], "option": number, "layout": layout} | about

    def _layouts(self, keys: Keys) -> Ints:
        return self._configs.options[(keys + self._first)[:, self._configs.group]]

    def _corrected(self, weights: Floats) -> AdditiveModel:
        terms, overall = self._terms, 1 + weights[1]
        effect = overall * terms.effect + weights[self._added].sum(axis=0)
        tables = [(overall + own) * t for t, own in zip(terms.tables, weights[2:], strict=False)]
        return replace(terms, effect=effect, tables=tables)

    def _choices(self, group: int, key: Keys, terms: AdditiveModel) -> Floats:
        """What each of a group's options costs, while the other groups choose as in `key`."""
        costs = terms.effect[self._groups[group]].copy()
        for pair, end in zip(*np.nonzero(terms.pairs == group), strict=True):
            costs += terms.tables[pair].take(key[terms.pairs[pair, 1 - end]], 1 - end)
        return costs
