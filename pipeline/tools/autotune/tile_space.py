"""The configs of a tile kernel: any tile sizes can be scored, and the file's are proposed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.features.example import Example
from pipeline.features.tile_sizes import compute_covers, tile_costs
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import TILE_WIDTH, TileConfigs
from pipeline.graph.effects import nats_per_score
from pipeline.report.operations import Row
from pipeline.support.arrays import Floats, Ints, distinct_rows
from pipeline.support.errors import InputError
from pipeline.tools.autotune.space import Keys, Space

# How wrong the networks may be, as standard deviations in nats.
_OFFSET_SD = 1.0
_OVERALL_SD = 0.3
_TREND_SD = 0.05
_FOURIER_SD = 0.2
_NOISE_SD = 0.02

_OUTLIER_THRESHOLD = 5  # usual errors
_OUTLIER_SD = 3  # times an error's excess over that threshold
_FOURIER_FEATURES = 256  # they stand in for a Gaussian process (Rahimi and Recht, 2007)
_POWERS_OF_TWO = 64
_LISTS = ("kernel", "output", "input")  # each is six bounds, their sum and their product
_BOUND_COLUMNS = np.arange(TILE_WIDTH).reshape(len(_LISTS), -1)[:, :MAX_RANK]  # (lists, axes)
_EXPLANATION_COLUMNS = (
    "bounds",
    "axis",
    "shape",
    "size",
    "against",
    "padding",
    "padding_against",
    "percent",
)


def bounds_by_name(config: Floats) -> Row:
    lists = zip(_LISTS, config[_BOUND_COLUMNS].astype(np.int64), strict=True)
    return {f"{name}_bounds": bounds[bounds > 0].tolist() for name, bounds in lists}


class TileSpace(Space):
    """Values are log runtimes.

    The weights are an offset, a factor on the networks' values, a trend along each feature of a
    tiling, and the coefficients of random Fourier features of those features.
    """

    trait_count = _POWERS_OF_TWO * TILE_WIDTH

    def __init__(
        self, example: Example, bounds: Floats, scorer: Callable[[Example], Floats]
    ) -> None:
        """`example` has the distinct configs among `bounds`, which are the file's rows."""
        self._example = example
        self._scorer = scorer
        self.candidates = bounds
        self._distinct = example.tiles.bounds
        scores = scorer(example)
        self._best_score = scores.min()
        self._nats_per_score = nats_per_score(scores)

        features = self._tiling_features(self._distinct)
        self._varies = features.std(axis=0) > 1e-6
        self._feature_mean = features[:, self._varies].mean(axis=0)
        self._feature_sd = features[:, self._varies].std(axis=0)
        width = len(self._feature_mean)
        rng = np.random.default_rng(0)
        self._frequencies = rng.normal(0, 1.5 / np.sqrt(max(width, 1)), (width, _FOURIER_FEATURES))
        self._phases = rng.uniform(0, 2 * np.pi, _FOURIER_FEATURES)
        sds = [_OFFSET_SD, _OVERALL_SD] + [_TREND_SD] * width + [_FOURIER_SD] * _FOURIER_FEATURES
        self.prior_variance = np.square(sds)

        # Every config is scored once and remembered, which makes it the same in any batch.
        self._design = self._build_design(self._distinct, scores)
        self._row_by_key = {key.tobytes(): row for row, key in enumerate(self._distinct)}

    def read_keys(self, configs: NDArray[Any]) -> Keys:
        if configs.shape[1:] != (TILE_WIDTH,):
            raise InputError(
                f"the configs have shape {configs.shape}. "
                f"Give (n, {TILE_WIDTH}) rows of config_feat."
            )
        is_size = (configs >= 0) & (configs < 1e30)
        if not is_size.all():
            number, column = np.argwhere(~is_size)[0]
            raise InputError(f"config {number}: {configs[number, column]} is no tile size")
        return np.ascontiguousarray(configs, np.float32)

    def to_configs(self, keys: Keys) -> Floats:
        return keys

    def values(self, keys: Keys, weights: Floats) -> Floats:
        rows, place_of_key = np.unique(self._find_or_add_rows(keys), return_inverse=True)
        design = self._design[rows]
        network_values = design[:, 1]
        return (network_values + np.einsum("ij,j->i", design, weights))[place_of_key]

    def design(self, keys: Keys) -> Floats:
        rows = self._find_or_add_rows(keys)  # first, since it may replace the design
        return self._design[rows]

    def to_runtimes(self, values: Floats) -> Floats:
        return np.exp(values)

    def to_values(self, runtimes: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        values = np.log(runtimes)
        values += np.quantile(predicted, 0.25) - np.quantile(values, 0.25)
        # The Fourier features can fit any one value, so an outlier must count as noisy beforehand.
        errors = np.abs(values - predicted - np.median(values - predicted))
        usual_error = max(float(np.median(errors)), _FOURIER_SD)
        excess = (errors - _OUTLIER_THRESHOLD * usual_error).clip(min=0)
        return values, _NOISE_SD**2 + (_OUTLIER_SD * excess) ** 2

    def generate_proposals(
        self, weights: Floats, risk: Floats, rng: np.random.Generator, near: Keys | None = None
    ) -> Iterator[Keys]:
        return self.generate_proposals_among(self._distinct, weights, risk, rng)

    def traits(self, keys: Keys) -> Ints:
        """A tile config's traits are the power of two of each column: large tiles do not fit."""
        powers = np.log2(keys + 1).astype(np.int64).clip(max=_POWERS_OF_TWO - 1)
        return powers + _POWERS_OF_TWO * np.arange(TILE_WIDTH)

    def describe_options(self) -> list[Row]:
        rows = distinct_rows(self.candidates)[0].tolist()
        return [{"config": row} | _bounds_as_text(self.candidates[row]) for row in rows]

    def describe_config(self, key: Keys) -> list[Row]:
        return [_bounds_as_text(key)]

    def to_json(self, key: Keys) -> Row:
        return bounds_by_name(key)

    def explain_difference(self, pair: Keys, weights: Floats) -> tuple[list[str], list[Row]]:
        """The table has a row for each step from the second config to the first."""
        key, key_against = pair
        changes = np.argwhere(key[_BOUND_COLUMNS] != key_against[_BOUND_COLUMNS]).tolist()
        path = _build_path(key_against, key, changes)
        runtimes = self.to_runtimes(self.values(path, weights))
        output_cover, _ = compute_covers(self._example_with(path))
        output = self._example.sites.tensors[0, 0]
        rows = [
            {
                "bounds": _LISTS[list_number],
                "axis": axis,
                "shape": str(output.shape[output.layout >= 0].astype(int).tolist()),
                "size": int(key[_BOUND_COLUMNS[list_number, axis]]),
                "against": int(key_against[_BOUND_COLUMNS[list_number, axis]]),
                "padding": float(output_cover.waste[step + 1]),
                "padding_against": float(output_cover.waste[step]),
                "percent": float(100 * (runtimes[step + 1] - runtimes[step]) / runtimes[0]),
            }
            for step, (list_number, axis) in enumerate(changes)
        ]
        return list(_EXPLANATION_COLUMNS), rows

    def _find_or_add_rows(self, keys: Keys) -> Ints:
        """Return each key's row of the design. Keys that are new get scored and added to it."""
        contents = np.ascontiguousarray(keys).view(f"V{4 * TILE_WIDTH}").ravel().tolist()
        new_keys = [key for key in dict.fromkeys(contents) if key not in self._row_by_key]
        if new_keys:
            bounds = np.frombuffer(b"".join(new_keys), np.float32).reshape(-1, TILE_WIDTH)
            new_design = self._build_design(bounds, self._scorer(self._example_with(bounds)))
            for row, key in enumerate(new_keys, start=len(self._design)):
                self._row_by_key[key] = row
            self._design = np.vstack([self._design, new_design])
        return np.array([self._row_by_key[key] for key in contents], np.int64)

    def _example_with(self, bounds: Floats) -> Example:
        configs = TileConfigs(bounds, np.ones(len(bounds), np.int64))
        return replace(self._example, configs=configs, runtime=np.full(len(bounds), np.nan))

    def _tiling_features(self, bounds: Floats) -> Floats:
        example = self._example_with(bounds)
        output, kernel = compute_covers(example)
        costs = tile_costs(example, output, kernel)
        columns = [
            bounds[:, _BOUND_COLUMNS.ravel()] + 1,
            costs.steps,
            costs.bytes_moved,
            costs.step_bytes + 1,
            output.waste,
            kernel.waste,
        ]
        return np.log(np.column_stack(columns))

    def _build_design(self, bounds: Floats, scores: Floats) -> Floats:
        varying = self._tiling_features(bounds)[:, self._varies]
        features = (varying - self._feature_mean) / self._feature_sd
        angles = features @ self._frequencies + self._phases
        fourier_features = np.cos(angles) * np.sqrt(2 / _FOURIER_FEATURES)
        network_values = self._nats_per_score * (scores - self._best_score)
        return np.column_stack([np.ones(len(bounds)), network_values, features, fourier_features])


def _bounds_as_text(config: Floats) -> Row:
    return {name: str(bounds) for name, bounds in bounds_by_name(config).items()}


def _build_path(start: Keys, end: Keys, changes: list[list[int]]) -> Keys:
    """Return the configs that lead from `start` to `end`, by one change of a list's axis each."""
    path = np.tile(start, (len(changes) + 1, 1))
    for step, (list_number, axis) in enumerate(changes, start=1):
        columns = _BOUND_COLUMNS[list_number]
        path[step:, columns[axis]] = end[columns[axis]]
        bounds = path[step, columns]
        sum_column = columns[-1] + 1
        path[step:, sum_column] = bounds.sum()
        path[step:, sum_column + 1] = bounds[bounds > 0].prod() if bounds.any() else 0
    path[-1] = end
    return path
