"""The cost model that `bundle.cost_model` gives. docs/autotuning.md describes it."""

from __future__ import annotations

from functools import cached_property, partial
from math import isnan
from statistics import median, median_low
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt

from pipeline.report.operations import Row
from pipeline.support.arrays import Floats, numbers
from pipeline.support.errors import InputError
from pipeline.support.settings import argument
from pipeline.tools.autotune.regression import Posterior
from pipeline.tools.autotune.space import Keys, Space, in_chunks

if TYPE_CHECKING:
    import pandas as pd

_MOST_FITTED = 600  # distinct configs; the fit takes their cube
_BOLDNESS = 0.7  # of a full Thompson draw, which explores more than a short search can use
_CREDIBLE = 2  # standard deviations
_ABSURD = 1e4  # times the median runtime
_HALF_INTERVAL = 1.2816  # standard deviations, for 80 %


class CostModel:
    """Relative runtimes of one graph's configs, from a bundle and from any measurements."""

    def __init__(self, space: Space, seed: int = 0) -> None:
        self.space, self._seed = space, argument("seed", seed, NonNegativeInt)
        self._posterior = Posterior.prior(np.append(0, space.variance[1:]))
        self._runs: dict[bytes, list[float]] = {}  # by key; NaN for a failed run

    def afresh(self, seed: int = 0) -> CostModel:
        """A model of the same graph without the measurements. It needs no preparing."""
        return CostModel(self.space, seed)

    @cached_property
    def options(self) -> pd.DataFrame:
        """One row per option of each tied group; for tile, per distinct config of the file."""
        return _frame(self.space.options())

    def predict(self, configs: ArrayLike) -> Floats:
        """(n,) about 1 for a fast config, and the same alone as in any batch."""
        return self.space.runtimes(self.space.values(self._keys(configs), self._posterior.mean))

    def uncertainty(self, configs: ArrayLike) -> Floats:
        """(n,) the standard deviation of each prediction, without the noise of measuring."""
        space, keys = self.space, self._keys(configs)
        chunks = in_chunks(keys)
        spread = np.concatenate([self._posterior.deviation(space.design(each)) for each in chunks])
        values = space.values(keys, self._posterior.mean)
        return (space.runtimes(values + spread) - space.runtimes(values - spread)) / 2

    def update(self, configs: ArrayLike, runtimes: ArrayLike) -> None:
        """Add measurements, in any one unit. NaN is a run that failed."""
        keys = self._keys(configs)
        measured = np.atleast_1d(numbers(runtimes, "runtimes").astype(np.float64))
        if measured.shape != (len(keys),):
            raise InputError(
                f"there are {len(keys)} configs, but runtimes of shape {measured.shape}"
            )
        if (wrong := (measured <= 0) | np.isinf(measured)).any():
            raise InputError(f"{measured[wrong][0]} is no runtime; give NaN for a run that failed")
        for key, runtime in zip(keys, measured.tolist(), strict=True):
            self._runs.setdefault(key.tobytes(), []).append(runtime)
        keys, typical, repeats = self._successes()
        if len(keys):
            space = self.space
            predicted = space.values(keys, 0 * space.variance)
            values, noise = space.measured(typical, predicted)
            self._posterior = Posterior.fit(
                space.variance, space.design(keys), values - predicted, noise / np.sqrt(repeats)
            )

    def propose(self, n: int, *, among: ArrayLike | None = None, short: bool = False) -> Floats:
        """Up to n distinct configs that were not measured; fewer only if no more can be found.

        Each is the best under one plausible correction of the model (Thompson sampling), among
        those near the incumbent. With `short`, layout configs are rows of option numbers.
        """
        n, short = argument("n", n, NonNegativeInt), argument("short", short, bool)
        listed = None if among is None else self._keys(among)
        rng, risk = np.random.default_rng([self._seed, len(self._runs)]), self._risk()
        space, found = self.space, list[bytes]()
        near = self._incumbent() if listed is None else None
        nearby = partial(space.promising, near=near)
        promising = nearby if listed is None else partial(space.in_order, listed)
        for number in range(n):
            boldness = _BOLDNESS * bool(number or self._runs)  # the first is the predicted best
            weights = self._posterior.mean + boldness * self._posterior.draw(rng)
            offers = (key.tobytes() for key in promising(weights, risk, rng))
            new = (key for key in offers if key not in self._runs and key not in found)
            if (key := next(new, None)) is None:
                break
            found.append(key)
        keys = self._stacked(found)
        return keys.astype(np.int64) if short and keys.dtype.kind != "f" else space.configs(keys)

    def best(self) -> Floats:
        """The config that is predicted to be fastest, whether it was measured or not."""
        return np.asarray(self.space.configs(self._best()[None])[0])

    def explain(self, config: ArrayLike, against: ArrayLike | None = None) -> pd.DataFrame:
        """What makes `config` slower than `against`, by default the predicted best.

        Each is one config, or its row in the graph's file. `percent` adds up to the difference,
        in per cent of the runtime of `against`.
        """
        columns, rows = self.space.contrast(self._pair(config, against), self._posterior.mean)
        return _frame(sorted(rows, key=lambda row: -row["percent"]), columns)

    def difference(
        self, config: ArrayLike, against: ArrayLike | None = None
    ) -> tuple[float, float, float]:
        """The sum of `explain`'s `percent`, and the ends of its 80 % interval."""
        space, pair = self.space, self._pair(config, against)
        first, second = space.values(pair, self._posterior.mean)
        (spread,) = _HALF_INTERVAL * self._posterior.deviation(np.diff(space.design(pair), axis=0))
        ends = space.runtimes(first + spread * np.array([0, -1, 1]))
        percent, low, high = (100 * (ends / space.runtimes(np.array([second])) - 1)).tolist()
        return percent, low, high

    def layouts(self, config: ArrayLike) -> Row:
        """One config for JSON: layouts by instruction name, as XLA writes them, or tile bounds."""
        return self.space.by_name(self._key(config))

    def describe(self, config: ArrayLike) -> pd.DataFrame:
        """The rows of `options` that one config chooses."""
        return _frame(self.space.chosen(self._key(config)))

    def _pair(self, config: ArrayLike, against: ArrayLike | None) -> Keys:
        second = self._best() if against is None else self._key(against)
        return np.stack([self._key(config), second])

    def _incumbent(self) -> Keys:
        """The best config that was measured, unless the predicted best is credibly better."""
        keys, space, posterior = self._successes()[0], self.space, self._posterior
        if not len(keys := keys[space.offers(keys)]):
            return self._best()
        pair = np.stack([keys[space.values(keys, posterior.mean).argmin()], self._best()])
        gain = np.subtract(*space.values(pair, posterior.mean))
        (spread,) = posterior.deviation(np.diff(space.design(pair), axis=0))
        return np.asarray(pair[int(gain > _CREDIBLE * spread)])

    def _best(self) -> Keys:
        """Without what failures are more likely than not to be due to."""
        rng, risk = np.random.default_rng(0), self._risk().round()
        return next(self.space.promising(self._posterior.mean, risk, rng))

    def _keys(self, configs: ArrayLike) -> Keys:
        """One number, or a list of them, names rows of the graph's file."""
        given, known = numbers(configs, "configs"), self.space.candidates
        if given.ndim > 1:
            return self.space.keys(given)
        if not given.size:
            return self._stacked([])
        rows = np.atleast_1d(given)
        if len(wrong := rows[(rows.dtype.kind not in "iu") | (rows < 0) | (rows >= len(known))]):
            raise InputError(
                f"the graph's file has the configs 0 to {len(known) - 1}, and no {wrong[0]}. Give "
                "row numbers, or a list of configs."
            )
        return self.space.keys(known[rows])

    def _key(self, config: ArrayLike) -> Keys:
        return np.asarray(self._keys(numbers(config, "a config")[None])[0])

    def _stacked(self, contents: list[bytes]) -> Keys:
        like = self.space.candidates
        return np.frombuffer(b"".join(contents), like.dtype).reshape(-1, like.shape[1]).copy()

    def _credible(self) -> dict[bytes, list[float]]:
        """Without failures, which some tuners mark by a huge number such as 1e10."""
        usual = median_low([r for each in self._runs.values() for r in each if not isnan(r)] or [1])
        return {
            key: [r for r in each if 1 / _ABSURD < r / usual < _ABSURD]
            for key, each in self._runs.items()
        }

    def _successes(self) -> tuple[Keys, Floats, Floats]:
        """Keys, median runtimes and repeats. Of very many: the fastest, and a spread."""
        runs = self._credible()
        listed = sorted((median(each), key, len(each)) for key, each in runs.items() if each)
        if len(listed) > _MOST_FITTED:
            half = _MOST_FITTED // 2
            spread = np.linspace(half, len(listed) - 1, half, dtype=int)
            listed = listed[:half] + [listed[i] for i in spread]
        keys = self._stacked([key for _, key, _ in listed])
        return keys, np.array([each[0] for each in listed]), np.array([each[2] for each in listed])

    def _risk(self) -> Floats:
        """By trait, the chance of avoiding it. A failure blames those that never succeeded."""
        traits, count = self.space.traits(self._stacked(list(self._runs)))
        failed = np.array([not runs for runs in self._credible().values()], bool)
        suspect = (np.bincount(traits[~failed].ravel(), minlength=count) == 0)[traits[failed]]
        blame = suspect / suspect.sum(axis=1, keepdims=True).clip(min=1)
        return 1 - 0.05 ** np.bincount(traits[failed].ravel(), blame.ravel(), count)


def _frame(rows: list[Row], columns: list[str] | None = None) -> Any:
    import pandas as pd  # slow to import, and predicting does without

    return pd.DataFrame(rows, columns=columns)
