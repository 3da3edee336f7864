"""The cost model that `bundle.cost_model` gives. docs/autotuning.md describes it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt

from pipeline.report.operations import Row
from pipeline.support.arrays import Floats, parse_numbers
from pipeline.support.errors import InputError
from pipeline.support.settings import parse_argument
from pipeline.tools.autotune.observations import Observations
from pipeline.tools.autotune.regression import Posterior
from pipeline.tools.autotune.space import Keys, Space, split_into_chunks

if TYPE_CHECKING:
    import pandas as pd

_EXPLORATION = 0.7  # of a full Thompson draw, which explores more than a short search can use
_CREDIBLE_GAIN = 2  # standard deviations
_HALF_INTERVAL = 1.2816  # standard deviations, for 80 %


class CostModel:
    """Predicts relative runtimes of one graph's configs, from a bundle and any measurements."""

    def __init__(self, space: Space, seed: int = 0) -> None:
        self.space = space
        self._seed = parse_argument("seed", seed, NonNegativeInt)
        # The offset stands for the unit of the measurements, so without any it is certain.
        self._posterior = Posterior.from_prior(np.append(0, space.prior_variance[1:]))
        self._observations = Observations(space)

    def afresh(self, seed: int = 0) -> CostModel:
        """Return a model of the same graph without the measurements. It needs no preparing."""
        return CostModel(self.space, seed)

    @cached_property
    def options(self) -> pd.DataFrame:
        """This table has a row per option of each tied group, or per distinct tile config."""
        return _to_frame(self.space.describe_options())

    def predict(self, configs: ArrayLike) -> Floats:
        """Return relative runtimes (n,), which are about 1 for a fast config.

        A config's prediction is the same alone as in any batch.
        """
        return self.space.to_runtimes(self._values(self._read_keys(configs)))

    def uncertainty(self, configs: ArrayLike) -> Floats:
        """Return each prediction's standard deviation (n,), without the noise of measuring."""
        space = self.space
        keys = self._read_keys(configs)
        deviations = np.concatenate(
            [self._posterior.deviation(space.design(chunk)) for chunk in split_into_chunks(keys)]
        )
        values = self._values(keys)
        return (space.to_runtimes(values + deviations) - space.to_runtimes(values - deviations)) / 2

    def update(self, configs: ArrayLike, runtimes: ArrayLike) -> None:
        """Add measurements, in any one unit. NaN is a run that failed."""
        keys = self._read_keys(configs)
        self._observations.add(keys, _read_runtimes(runtimes, len(keys)))
        self._refit()

    def propose(self, n: int, *, among: ArrayLike | None = None, short: bool = False) -> Floats:
        """Return n distinct configs that were not measured, or fewer if no more can be found.

        Each is the best under one plausible correction of the model (Thompson sampling), among
        those near the incumbent. With `short`, layout configs are rows of option numbers.
        """
        n = parse_argument("n", n, NonNegativeInt)
        short = parse_argument("short", short, bool)
        keys = self._propose_keys(n, None if among is None else self._read_keys(among))
        are_option_numbers = keys.dtype.kind != "f"
        if short and are_option_numbers:
            return keys.astype(np.int64)
        return self.space.to_configs(keys)

    def best(self) -> Floats:
        """Return the config that is predicted to be fastest, whether it was measured or not."""
        return np.asarray(self.space.to_configs(self._find_best()[None])[0])

    def explain(self, config: ArrayLike, against: ArrayLike | None = None) -> pd.DataFrame:
        """Tabulate what makes `config` slower than `against`, by default the predicted best.

        Each is one config, or its row in the graph's file. `percent` adds up to the difference,
        in per cent of the runtime of `against`.
        """
        pair = self._read_pair(config, against)
        columns, rows = self.space.explain_difference(pair, self._posterior.mean)
        return _to_frame(sorted(rows, key=lambda row: -row["percent"]), columns)

    def difference(
        self, config: ArrayLike, against: ArrayLike | None = None
    ) -> tuple[float, float, float]:
        """Return the sum of `explain`'s `percent`, and the ends of its 80 % interval."""
        pair = self._read_pair(config, against)
        value, value_against = self._values(pair)
        margin = _HALF_INTERVAL * self._deviation_of_gap(pair)
        runtimes = self.space.to_runtimes(np.array([value, value - margin, value + margin]))
        runtime_against = self.space.to_runtimes(np.array([value_against]))
        percent, low, high = (100 * (runtimes / runtime_against - 1)).tolist()
        return percent, low, high

    def layouts(self, config: ArrayLike) -> Row:
        """Return one config for JSON: layouts by instruction, as XLA writes them, or its bounds."""
        return self.space.to_json(self._read_key(config))

    def describe(self, config: ArrayLike) -> pd.DataFrame:
        """Return the rows of `options` that one config chooses."""
        return _to_frame(self.space.describe_config(self._read_key(config)))

    def _values(self, keys: Keys) -> Floats:
        return self.space.values(keys, self._posterior.mean)

    def _deviation_of_gap(self, pair: Keys) -> float:
        """Return the standard deviation of the difference between two configs' values."""
        (deviation,) = self._posterior.deviation(np.diff(self.space.design(pair), axis=0))
        return deviation

    def _refit(self) -> None:
        """Fit the weights to the errors that the networks make on the configs that ran."""
        space = self.space
        successes = self._observations.select_successes()
        if not len(successes.keys):
            return
        predicted = space.values(successes.keys, np.zeros_like(space.prior_variance))
        measured, noise = space.to_values(successes.runtimes, predicted)
        self._posterior = Posterior.fit(
            prior_variance=space.prior_variance,
            design=space.design(successes.keys),
            errors=measured - predicted,
            noise_variance=noise / np.sqrt(successes.repeats),
        )

    def _propose_keys(self, count: int, among: Keys | None) -> Keys:
        rng = np.random.default_rng([self._seed, len(self._observations)])
        risk = self._observations.estimate_risk()
        incumbent = self._find_incumbent() if among is None else None
        proposed: list[bytes] = []
        for _ in range(count):
            # The very first proposal is the predicted best.
            exploration = _EXPLORATION if proposed or self._observations else 0.0
            weights = self._posterior.mean + exploration * self._posterior.draw_error(rng)
            if among is None:
                keys = self.space.generate_proposals(weights, risk, rng, near=incumbent)
            else:
                keys = self.space.generate_proposals_among(among, weights, risk, rng)
            new_key = self._find_first_new(keys, proposed)
            if new_key is None:
                break
            proposed.append(new_key)
        return self.space.keys_from_bytes(proposed)

    def _find_first_new(self, keys: Iterator[Keys], proposed: list[bytes]) -> bytes | None:
        for key in keys:
            content = key.tobytes()
            if content not in self._observations and content not in proposed:
                return content
        return None

    def _find_incumbent(self) -> Keys:
        """Return the best measured config, unless the predicted best is credibly better."""
        measured = self._observations.select_successes().keys
        measured = measured[self.space.can_propose(measured)]
        if not len(measured):
            return self._find_best()
        best_measured = measured[self._values(measured).argmin()]
        best_predicted = self._find_best()
        pair = np.stack([best_measured, best_predicted])
        values = self._values(pair)
        if values[0] - values[1] > _CREDIBLE_GAIN * self._deviation_of_gap(pair):
            return best_predicted
        return best_measured

    def _find_best(self) -> Keys:
        """Return the predicted best config, avoiding the traits that probably cause failures."""
        risk = self._observations.estimate_risk().round()
        rng = np.random.default_rng(0)
        return next(self.space.generate_proposals(self._posterior.mean, risk, rng))

    def _read_keys(self, configs: ArrayLike) -> Keys:
        """Read a list of configs. One number, or a list of them, names rows of the graph's file."""
        given = parse_numbers(configs, "configs")
        if given.ndim > 1:
            return self.space.read_keys(given)
        if not given.size:
            return self.space.keys_from_bytes([])
        candidates = self.space.candidates
        rows = np.atleast_1d(given)
        are_integers = rows.dtype.kind in "iu"
        wrong = rows[(rows < 0) | (rows >= len(candidates))] if are_integers else rows
        if len(wrong):
            raise InputError(
                f"the graph's file has the configs 0 to {len(candidates) - 1}, and no {wrong[0]}. "
                "Give row numbers, or a list of configs."
            )
        return self.space.read_keys(candidates[rows])

    def _read_key(self, config: ArrayLike) -> Keys:
        return np.asarray(self._read_keys(parse_numbers(config, "a config")[None])[0])

    def _read_pair(self, config: ArrayLike, against: ArrayLike | None) -> Keys:
        key_against = self._find_best() if against is None else self._read_key(against)
        return np.stack([self._read_key(config), key_against])


def _read_runtimes(runtimes: ArrayLike, count: int) -> Floats:
    measured = np.atleast_1d(parse_numbers(runtimes, "runtimes").astype(np.float64))
    if measured.shape != (count,):
        raise InputError(f"there are {count} configs, but runtimes of shape {measured.shape}")
    wrong = measured[(measured <= 0) | np.isinf(measured)]
    if len(wrong):
        raise InputError(f"{wrong[0]} is no runtime; give NaN for a run that failed")
    return measured


def _to_frame(rows: list[Row], columns: list[str] | None = None) -> Any:
    import pandas as pd  # slow to import, and predicting does without

    return pd.DataFrame(rows, columns=columns)
