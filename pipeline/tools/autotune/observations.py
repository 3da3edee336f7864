"""The measurements that a cost model has been given, and what its failures are blamed on."""

from math import isnan
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.space import Keys, Space

_MAX_FITTED = 600  # distinct configs; the fit takes their cube
_ABSURD_FACTOR = 1e4  # from the median runtime
_CHANCE_AFTER_A_FAILURE = 0.05  # that a trait is tried again, if it alone can be at fault


class Successes(NamedTuple):
    keys: Keys
    runtimes: Floats  # (configs,) the median of each one's repeats
    repeats: Ints  # (configs,)


class _Success(NamedTuple):
    runtime: float
    key: bytes
    repeats: int


class Observations:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._runtimes: dict[bytes, list[float]] = {}  # by key; NaN for a failed run

    def __len__(self) -> int:
        """Count the distinct configs."""
        return len(self._runtimes)

    def __contains__(self, key: bytes) -> bool:
        return key in self._runtimes

    def add(self, keys: Keys, runtimes: Floats) -> None:
        for key, runtime in zip(keys, runtimes.tolist(), strict=True):
            self._runtimes.setdefault(key.tobytes(), []).append(runtime)

    def select_successes(self) -> Successes:
        """Return the configs that ran, with the fastest first.

        If they are too many to fit, half are the fastest and half are spread over the others.
        """
        successes = sorted(
            _Success(median(runtimes), key, len(runtimes))
            for key, runtimes in self._credible_runtimes().items()
            if runtimes
        )
        if len(successes) > _MAX_FITTED:
            half = _MAX_FITTED // 2
            places = np.linspace(half, len(successes) - 1, half, dtype=int)
            successes = successes[:half] + [successes[place] for place in places]
        return Successes(
            keys=self._space.keys_from_bytes([success.key for success in successes]),
            runtimes=np.array([success.runtime for success in successes]),
            repeats=np.array([success.repeats for success in successes]),
        )

    def estimate_risk(self) -> Floats:
        """Return the chance (traits,) with which a proposal should avoid each trait.

        The blame for a failed config is shared among those of its traits that never succeeded.
        """
        space = self._space
        traits = space.traits(space.keys_from_bytes(list(self._runtimes)))  # (configs, k)
        failed = np.array([not runtimes for runtimes in self._credible_runtimes().values()], bool)
        never_succeeded = np.bincount(traits[~failed].ravel(), minlength=space.trait_count) == 0
        is_suspect = never_succeeded[traits[failed]]  # (failures, k)
        shares = is_suspect / is_suspect.sum(axis=1, keepdims=True).clip(min=1)
        blame = np.bincount(traits[failed].ravel(), shares.ravel(), minlength=space.trait_count)
        return 1 - _CHANCE_AFTER_A_FAILURE**blame

    def _credible_runtimes(self) -> dict[bytes, list[float]]:
        """Return the runtimes without failures, which some tuners mark by a number such as 1e10."""
        numeric: list[float] = []
        for runtimes in self._runtimes.values():
            numeric += [runtime for runtime in runtimes if not isnan(runtime)]
        usual = median_low(numeric) if numeric else 1

        def is_credible(runtime: float) -> bool:
            return 1 / _ABSURD_FACTOR < runtime / usual < _ABSURD_FACTOR

        return {
            key: [runtime for runtime in runtimes if is_credible(runtime)]
            for key, runtimes in self._runtimes.items()
        }
