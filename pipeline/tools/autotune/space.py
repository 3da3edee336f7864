"""What a cost model needs to know of one graph's configs, whether of layouts or of tile sizes.

A *key* is a config in its shortest form: a row of option numbers, or of `config_feat`. A *value* is
a relative runtime on the scale where its causes add up. The networks give each key a value, and
`design(keys) @ weights` corrects that. A *trait* is a property of a config that could make it fail.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.graph.configs import Configs, LayoutConfigs
from pipeline.report.operations import Row
from pipeline.support.arrays import Bools, Floats, Ints

Keys = NDArray[Any]  # (configs, width), or (width,) for one config
_ROWS_AT_ONCE = 256


def keys_of(configs: Configs) -> Keys:
    return configs.choices.T if isinstance(configs, LayoutConfigs) else configs.bounds


def split_into_chunks(keys: Keys) -> list[Keys]:
    """Split the keys for work that takes far more memory per config than a key does."""
    return np.split(keys, range(_ROWS_AT_ONCE, len(keys), _ROWS_AT_ONCE))


class Space(ABC):
    candidates: Keys  # the configs of the graph's file
    prior_variance: Floats  # (weights,); the first weight is an offset
    trait_count: int

    @abstractmethod
    def read_keys(self, configs: NDArray[Any]) -> Keys:
        """Check configs that a user gave, and return their keys."""

    @abstractmethod
    def to_configs(self, keys: Keys) -> Floats:
        """Return the configs as rows of `node_config_feat` or `config_feat`."""

    @abstractmethod
    def values(self, keys: Keys, weights: Floats) -> Floats:
        """Return the networks' values (configs,), as corrected by `weights`."""

    @abstractmethod
    def design(self, keys: Keys) -> Floats:
        """Return the design matrix (configs, weights) of the correction."""

    @abstractmethod
    def to_runtimes(self, values: Floats) -> Floats:
        """Return relative runtimes, which are positive and rise with `values`."""

    @abstractmethod
    def to_values(self, runtimes: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """Bring measured runtimes, in any unit, to the scale of their `predicted` values.

        Return those values, and the usual variance of their noise.
        """

    @abstractmethod
    def generate_proposals(
        self, weights: Floats, risk: Floats, rng: np.random.Generator, near: Keys | None = None
    ) -> Iterator[Keys]:
        """Yield keys, roughly from the lowest value to the highest.

        `risk` (traits,) is the chance that each trait is avoided. A space of many independent
        choices starts with keys that differ little from `near`.
        """

    @abstractmethod
    def traits(self, keys: Keys) -> Ints:
        """Return each config's traits (configs, k), as numbers below `trait_count`."""

    @abstractmethod
    def describe_options(self) -> list[Row]:
        """Return a readable table of what there is to choose."""

    @abstractmethod
    def describe_config(self, key: Keys) -> list[Row]:
        """Return a readable table of what one config chooses."""

    @abstractmethod
    def to_json(self, key: Keys) -> Row:
        """Return one config's layouts or bounds by name."""

    @abstractmethod
    def explain_difference(self, pair: Keys, weights: Floats) -> tuple[list[str], list[Row]]:
        """Return the columns and the rows of a table of what two configs differ in.

        Its `percent` adds up to the first config's runtime less the second's.
        """

    def keys_from_bytes(self, contents: list[bytes]) -> Keys:
        """Stack keys that were turned into bytes so that they could be hashed."""
        flat = np.frombuffer(b"".join(contents), self.candidates.dtype)
        return flat.reshape(-1, self.candidates.shape[1]).copy()

    def can_predict(self, keys: Keys) -> Bools:
        """Return which of these configs of the graph's file can be predicted."""
        return np.ones(len(keys), bool)

    def can_propose(self, keys: Keys) -> Bools:
        return self.can_predict(keys)

    def generate_proposals_among(
        self, keys: Keys, weights: Floats, risk: Floats, rng: np.random.Generator
    ) -> Iterator[Keys]:
        """Yield `keys` in the order of their values, but those with an avoided trait last."""
        is_avoided = rng.random(len(risk)) < risk  # (traits,)
        has_avoided_trait = np.concatenate(
            [is_avoided[self.traits(chunk)].any(axis=1) for chunk in split_into_chunks(keys)]
        )
        order = np.lexsort((self.values(keys, weights), has_avoided_trait))
        return (keys[row] for row in order)
