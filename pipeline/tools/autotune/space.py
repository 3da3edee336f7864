"""What a cost model needs to know of one graph's configs, whichever their kind.

A *key* is a config in its shortest form: a row of option numbers, or of `config_feat`. A *value* is
a relative runtime on the scale where its causes add up. The networks give each key a value, and
weights on the columns of `design` correct that.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.report.operations import Row
from pipeline.support.arrays import Floats

Keys = NDArray[Any]  # (configs, width)
_ROWS_AT_ONCE = 256


def in_chunks(keys: Keys) -> list[Keys]:
    """For work that takes far more memory than a key."""
    return np.split(keys, range(_ROWS_AT_ONCE, len(keys), _ROWS_AT_ONCE))


class Space(ABC):
    candidates: Keys  # the file's own configs
    variance: Floats  # (weights,) beforehand; the first weight is an offset

    @abstractmethod
    def keys(self, configs: NDArray[Any]) -> Keys:
        """Checks configs that a user gave."""

    @abstractmethod
    def configs(self, keys: Keys) -> Floats:
        """In the published form."""

    @abstractmethod
    def values(self, keys: Keys, weights: Floats) -> Floats:
        """(configs,)."""

    @abstractmethod
    def design(self, keys: Keys) -> Floats:
        """(configs, weights)."""

    @abstractmethod
    def runtimes(self, values: Floats) -> Floats:
        """Positive, and rising with `values`."""

    @abstractmethod
    def measured(self, runtimes: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """Runtimes in any unit as values, and the usual variance of their noise."""

    @abstractmethod
    def promising(
        self, weights: Floats, risk: Floats, rng: np.random.Generator, near: Keys | None = None
    ) -> Iterator[Keys]:
        """Configs, about in the order of their values. `risk` is by entry of `traits`.

        A space of many independent choices starts with those that differ little from `near`.
        """

    @abstractmethod
    def traits(self, keys: Keys) -> tuple[NDArray[Any], int]:
        """(configs, k) what could make each fail, as numbers below the second result."""

    @abstractmethod
    def options(self) -> list[Row]:
        """What there is to choose, readable."""

    @abstractmethod
    def chosen(self, key: Keys) -> list[Row]:
        """One config, readable."""

    @abstractmethod
    def by_name(self, key: Keys) -> Row:
        """One config, for JSON."""

    @abstractmethod
    def contrast(self, pair: Keys, weights: Floats) -> tuple[list[str], list[Row]]:
        """Columns and rows, whose `percent` add up to the first's runtime less the second's."""

    def allows(self, keys: Keys) -> NDArray[np.bool_]:
        """(configs,) which of the file's own can be predicted."""
        return np.ones(len(keys), bool)

    def offers(self, keys: Keys) -> NDArray[np.bool_]:
        """(configs,) which may be proposed."""
        return self.allows(keys)

    def in_order(
        self, keys: Keys, weights: Floats, risk: Floats, rng: np.random.Generator
    ) -> Iterator[Keys]:
        """As `promising`, but among `keys`."""
        shunned, chunks = rng.random(len(risk)) < risk, in_chunks(keys)
        avoided = np.concatenate([shunned[self.traits(each)[0]].any(axis=1) for each in chunks])
        return (keys[i] for i in np.lexsort((self.values(keys, weights), avoided)))
