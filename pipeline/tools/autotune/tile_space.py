"""The configs of a tile kernel: any tile sizes can be scored, and the file's are proposed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.features.example import Example
from pipeline.features.tile_sizes import covers, tile_costs
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import TILE_WIDTH, TileConfigs
from pipeline.graph.effects import nats_per_score
from pipeline.report.operations import Row
from pipeline.support.arrays import Floats, Ints, distinct_rows
from pipeline.support.errors import InputError
from pipeline.tools.autotune.space import Keys, Space

# How wrong the networks may be, as standard deviations in nats.
_OFFSET, _OVERALL, _TREND, _BUMPS, _NOISE = 1.0, 0.3, 0.05, 0.2, 0.02
_WILD, _DOUBT = 5, 3  # an error's excess over that many usual ones is noise, that many times over
_WAVES = 256  # random Fourier features: bumps as of a Gaussian process (Rahimi and Recht, 2007)
_LISTS = ("kernel", "output", "input")  # each is six bounds, their sum and their product
_BOUNDS = np.arange(TILE_WIDTH).reshape(len(_LISTS), -1)[:, :MAX_RANK]


def bounds_by_name(config: Floats) -> Row:
    listed = zip(_LISTS, config[_BOUNDS].astype(np.int64), strict=True)
    return {f"{name}_bounds": each[each > 0].tolist() for name, each in listed}


class TileSpace(Space):
    """Values are log runtimes. The weights are an offset, a factor on the networks' values, a trend
    along each column that describes a tiling, and waves over those columns.
    """

    def __init__(
        self, example: Example, bounds: Floats, scorer: Callable[[Example], Floats]
    ) -> None:
        """`example` has the distinct configs among `bounds`, which are the file's rows."""
        self._example, self._scorer, self.candidates = example, scorer, bounds
        self._distinct, scores = example.tiles.bounds, scorer(example)
        self._best, self._scale = scores.min(), nats_per_score(scores)
        columns = self._columns(self._distinct)
        self._varies = columns.std(axis=0) > 1e-6
        self._mean, self._spread = (f(columns[:, self._varies], axis=0) for f in (np.mean, np.std))
        rng, width = np.random.default_rng(0), len(self._mean)
        self._waves = rng.normal(0, 1.5 / np.sqrt(max(width, 1)), (width, _WAVES))
        self._phases = rng.uniform(0, 2 * np.pi, _WAVES)
        self.variance = np.square([_OFFSET, _OVERALL, *[_TREND] * width, *[_BUMPS] * _WAVES])
        # Every config is scored once and remembered, which makes it the same in any batch.
        self._row_of = {key.tobytes(): row for row, key in enumerate(self._distinct)}
        self._design = self._designed(self._distinct, scores)

    def keys(self, configs: NDArray[Any]) -> Keys:
        if configs.shape[1:] != (TILE_WIDTH,):
            raise InputError(
                f"the configs have shape {configs.shape}. "
                f"Give (n, {TILE_WIDTH}) rows of config_feat."
            )
        if (wrong := ~((configs >= 0) & (configs < 1e30))).any():
            number, column = np.argwhere(wrong)[0]
            raise InputError(f"config {number}: {configs[number, column]} is no tile size")
        return np.ascontiguousarray(configs, np.float32)

    def configs(self, keys: Keys) -> Floats:
        return keys

    def values(self, keys: Keys, weights: Floats) -> Floats:
        rows, back = np.unique(self._rows(keys), return_inverse=True)
        design = self._design[rows]
        return (design[:, 1] + np.einsum("ij,j->i", design, weights))[back]

    def design(self, keys: Keys) -> Floats:
        rows = self._rows(keys)  # this may add to the design
        return self._design[rows]

    def runtimes(self, values: Floats) -> Floats:
        return np.exp(values)

    def measured(self, runtimes: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        values = np.log(runtimes)
        values += np.quantile(predicted, 0.25) - np.quantile(values, 0.25)
        # The waves can fit any one value, so a wild one must be doubted before they do.
        errors = np.abs(values - predicted - np.median(values - predicted))
        excess = errors - _WILD * max(float(np.median(errors)), _BUMPS)
        return values, _NOISE**2 + (_DOUBT * excess.clip(min=0)) ** 2

    def promising(
        self, weights: Floats, risk: Floats, rng: np.random.Generator, near: Keys | None = None
    ) -> Iterator[Keys]:
        return self.in_order(self._distinct, weights, risk, rng)

    def traits(self, keys: Keys) -> tuple[Ints, int]:
        """The power of two of each bound, and of each list's product: large tiles do not fit."""
        powers = np.log2(keys + 1).astype(np.int64).clip(max=63)
        return powers + 64 * np.arange(TILE_WIDTH), 64 * TILE_WIDTH

    def options(self) -> list[Row]:
        rows = distinct_rows(self.candidates)[0].tolist()
        return [{"config": row} | self.chosen(self.candidates[row])[0] for row in rows]

    def chosen(self, key: Keys) -> list[Row]:
        return [{name: str(bounds) for name, bounds in self.by_name(key).items()}]

    def by_name(self, key: Keys) -> Row:
        return bounds_by_name(key)

    def contrast(self, pair: Keys, weights: Floats) -> tuple[list[str], list[Row]]:
        """From the second config to the first, one bound at a time."""
        changed = np.argwhere(np.not_equal(*pair[:, _BOUNDS])).tolist()
        path = np.tile(pair[1], (len(changed) + 1, 1))
        for step, (which, axis) in enumerate(changed, start=1):
            path[step:, _BOUNDS[which, axis]] = pair[0, _BOUNDS[which, axis]]
            bounds, total = path[step, _BOUNDS[which]], _BOUNDS[which, -1] + 1
            path[step:, total : total + 2] = bounds.sum(), bounds[bounds > 0].prod() * bounds.any()
        path[-1] = pair[0]
        runtimes = self.runtimes(self.values(path, weights))
        waste = covers(self._with(path))[0].waste
        tensor = self._example.sites.tensors[0, 0]
        return "bounds axis shape size against padding padding_against percent".split(), [
            {
                "bounds": _LISTS[which],
                "axis": axis,
                "shape": str(tensor.shape[tensor.layout >= 0].astype(int).tolist()),
                "size": int(pair[0, _BOUNDS[which, axis]]),
                "against": int(pair[1, _BOUNDS[which, axis]]),
                "padding": float(waste[step + 1]),
                "padding_against": float(waste[step]),
                "percent": float(100 * (runtimes[step + 1] - runtimes[step]) / runtimes[0]),
            }
            for step, (which, axis) in enumerate(changed)
        ]

    def _rows(self, keys: Keys) -> Ints:
        contents = np.ascontiguousarray(keys).view(f"V{4 * TILE_WIDTH}").ravel().tolist()
        if new := [each for each in dict.fromkeys(contents) if each not in self._row_of]:
            bounds = np.frombuffer(b"".join(new), np.float32).reshape(-1, TILE_WIDTH)
            design = self._designed(bounds, self._scorer(self._with(bounds)))
            self._row_of |= {each: row for row, each in enumerate(new, len(self._design))}
            self._design = np.vstack([self._design, design])
        return np.fromiter(map(self._row_of.__getitem__, contents), np.int64, len(contents))

    def _with(self, bounds: Floats) -> Example:
        configs = TileConfigs(bounds, np.ones(len(bounds), np.int64))
        return replace(self._example, configs=configs, runtime=np.full(len(bounds), np.nan))

    def _columns(self, bounds: Floats) -> Floats:
        example = self._with(bounds)
        output, kernel = covers(example)
        costs = tile_costs(example, output, kernel)
        overall = [costs.steps, costs.bytes_moved, costs.step_bytes + 1, output.waste, kernel.waste]
        return np.log(np.column_stack([bounds[:, _BOUNDS.ravel()] + 1, *overall]))

    def _designed(self, bounds: Floats, scores: Floats) -> Floats:
        columns = (self._columns(bounds)[:, self._varies] - self._mean) / self._spread
        waves = np.cos(columns @ self._waves + self._phases) * np.sqrt(2 / _WAVES)
        value = self._scale * (scores - self._best)
        return np.column_stack([np.ones(len(bounds)), value, columns, waves])
