"""`model=lightgbm`: boosted trees that score whole configs, with no network.

It follows the competition's 11th place in its columns (tables.py), and in learning from pairs of
configs. Theirs reads a pair in one row, and must compare each config with others to score it. Here
the loss of a pair is logistic in the difference of two scores, so each config is scored once.

A layout config is scored in two steps. The first trees give each of its parts a cost, and those are
added up. The second trees read that sum beside the whole config's columns, and add what is no sum.
A kernel's config has no parts, so the second trees correct the tile rule.
"""

import json
import math
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from scipy.sparse import block_diag
from torch import Tensor

from pipeline.features.example import Example
from pipeline.models.gnn.settings import Prior, find_default_model
from pipeline.models.network import Boosted, Collator, Footprint, Inputs, Model
from pipeline.models.trees.lightgbm_process import Pairs, predict_trees, round_columns, train_trees
from pipeline.models.trees.tables import Parts, Tables, build_tables, config_names, part_names
from pipeline.support.arrays import Floats, Ints, starts, weighted_rank
from pipeline.support.settings import PositiveCount, settings

_SUM_COLUMNS = ("part_scores", "option_scores", "copy_scores")  # what the first trees give
# There are few layout graphs, so their trees are held back by random splits and a strong penalty.
# A kernel's runtime jumps at exact sizes, which random splits miss.
_PART_PARAMS = {
    "feature_fraction": 0.7,
    "lambda_l2": 100,
    "min_data_in_leaf": 1,
    "extra_trees": True,
}
_CONFIG_PARAMS = {
    "layout": {"feature_fraction": 0.3, "lambda_l2": 30, "extra_trees": True},
    "tile": {"feature_fraction": 0.3, "lambda_l2": 3},
}
_RULE_WEIGHT = 8  # the log-odds that a nat of the tile rule starts with
_PAIRS_PER_CONFIG = 10  # at most, or a file of 20 configs would weigh as much as one of 1,000
_FEWEST_CONFIGS = 64  # per graph, however many graphs share `max_rows`
_VALUES_PER_CONFIG = 4096  # its parts and its columns, in float64 and in float32


@settings
class Settings:
    width: Annotated[int, Field(ge=2, le=4096)]
    attention: bool
    pairs: PositiveCount
    max_rows: PositiveCount
    prior_weight: NonNegativeFloat
    prior: Prior


@dataclass(frozen=True)
class Trees:
    """What one training adds, in LightGBM's text format."""

    on_parts: str | None
    on_configs: str
    importances: dict[str, dict[str, float]]


Batch = Sequence[tuple[Example, Tables]]


@dataclass(frozen=True)
class TableCollator(Collator[Batch]):
    prior: Prior

    def collate(self, examples: Sequence[Example], memory: float) -> Batch:
        return [(example, build_tables(example, self.prior)) for example in examples]

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Batch]]:
        tables = build_tables(example, self.prior)
        for rows in self.chunks(example, memory):
            yield rows, [(example, tables.take(rows))]


class BoostedTrees(Boosted[Batch]):
    reads_whole_configs = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.settings = settings
        self.trees: list[Trees] = []  # fine-tuning and a warm start each add to these

    def collator(self) -> TableCollator:
        return TableCollator(self.device, Footprint(_VALUES_PER_CONFIG), self.settings.prior)

    def forward(self, batch: Batch) -> Tensor:
        """Trees know little of an architecture that they never saw, so there the prior counts."""
        scores = self._score([tables for _, tables in batch])
        if self.inputs.kind == "layout":
            example, tables = batch[0]  # a batch holds one layout graph
            enough = self.inputs.features.familiarity.enough
            novelty = np.interp(self.inputs.familiarity(example), [0, enough], [1, 0])
            scores += self.settings.prior_weight * novelty * tables.prior
        return torch.from_numpy(scores)

    def _score(self, tables: Sequence[Tables]) -> Floats:
        prior_weight = _RULE_WEIGHT if self.inputs.kind == "tile" else 0
        scores = prior_weight * np.concatenate([table.prior for table in tables])
        for trees in self.trees:
            rows, part_scores = _config_rows(tables, trees.on_parts)
            scores += part_scores + predict_trees(trees.on_configs, rows)
        return scores

    def fit(
        self,
        graphs: Iterable[tuple[Example, float]],
        *,
        graph_count: int,
        rounds: int,
        learning_rate: float,
        top: int,
        seed: int,
        seconds: float,
    ) -> list[float]:
        deadline = time.monotonic() + seconds
        tables, pairs = self._draw_training_set(graphs, graph_count, top, seed)
        scores = self._score(tables)
        params = self._lightgbm_params(rounds, learning_rate, seed)
        names = config_names(self.inputs.kind, self.inputs.config_columns)
        parts = _parts_of(tables)
        importances = {}

        on_parts = None
        if parts:
            on_parts, importances["layout parts"], part_losses = train_trees(
                rows=np.vstack([table.columns for table in parts]),
                names=part_names(self.inputs.config_columns),
                pairs=Pairs(pairs, scores, block_diag([table.by_config for table in parts], "csr")),
                params=params | _PART_PARAMS,
                seconds=(deadline - time.monotonic()) / 2,
            )
            names = [*_SUM_COLUMNS, *names]

        rows, part_scores = _config_rows(tables, on_parts)
        leaves = max(self.settings.width // 2, 2)
        on_configs, importances[f"{self.inputs.kind} configs"], losses = train_trees(
            rows=rows,
            names=names,
            pairs=Pairs(pairs, scores + part_scores),
            params=params | _CONFIG_PARAMS[self.inputs.kind] | {"num_leaves": leaves},
            seconds=deadline - time.monotonic(),
        )
        self.trees.append(Trees(on_parts, on_configs, importances))
        # A round counts as done only if both steps had the time for it.
        return losses[: len(part_losses)] if parts else losses

    def _lightgbm_params(self, rounds: int, learning_rate: float, seed: int) -> dict[str, Any]:
        return {
            "num_iterations": rounds,
            "learning_rate": learning_rate,
            "seed": seed % 2**31,
            "num_threads": torch.get_num_threads(),
            "num_leaves": self.settings.width,
            "max_bin": 63,
        }

    def _draw_training_set(
        self, graphs: Iterable[tuple[Example, float]], graph_count: int, top: int, seed: int
    ) -> tuple[list[Tables], Ints]:
        """Sample configs from the graphs, until either table has `max_rows` rows.

        Return each graph's tables, and (2, pairs) a slower and a faster one among all the configs.
        """
        rng = np.random.default_rng(seed)
        configs_per_graph = max(self.settings.max_rows // graph_count, _FEWEST_CONFIGS)
        tables, pairs = [], []
        config_count = 0
        part_count = 0
        for example, weight in graphs:
            rows = np.sort(rng.permutation(len(example.configs))[:configs_per_graph])
            pair_count = math.ceil(weight * min(self.settings.pairs, _PAIRS_PER_CONFIG * len(rows)))
            pairs.append(config_count + _draw_pairs(example.take(rows), pair_count, top, rng))
            table = build_tables(example, self.settings.prior).take(rows)
            tables.append(table)
            config_count += len(rows)
            if table.parts:
                part_count += table.parts.count
            if max(config_count, part_count) >= self.settings.max_rows:
                break
        return tables, np.hstack(pairs)

    @property
    def importances(self) -> dict[str, dict[str, float]]:
        return self.trees[-1].importances

    @property
    def size(self) -> int:
        """Return the number of leaves."""
        return sum(
            _count_leaves(trees.on_parts or "") + _count_leaves(trees.on_configs)
            for trees in self.trees
        )

    def get_extra_state(self) -> Tensor:
        packed = zlib.compress(json.dumps([asdict(trees) for trees in self.trees]).encode())
        return torch.frombuffer(bytearray(packed), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        stored = json.loads(zlib.decompress(state.numpy().data))
        self.trees = [Trees(**fields) for fields in stored]


def _count_leaves(model: str) -> int:
    return sum(int(count) for count in re.findall(r"\nnum_leaves=(\d+)", model))


def _parts_of(tables: Sequence[Tables]) -> list[Parts]:
    return [table.parts for table in tables if table.parts]


def _config_rows(tables: Sequence[Tables], on_parts: str | None) -> tuple[Floats, Floats]:
    """Return the rows that the second trees read, and (configs,) the first trees' scores."""
    rows = np.vstack([table.configs for table in tables])
    if not on_parts:
        return rows, np.zeros(len(rows))
    parts = _parts_of(tables)
    costs = predict_trees(on_parts, np.vstack([table.columns for table in parts]))
    part_start = starts(np.array([table.count for table in parts]))
    sums_by_graph = []
    for table, cost in zip(parts, np.split(costs, part_start[1:-1]), strict=True):
        option_cost = cost * ~table.is_copy
        copy_cost = cost * table.is_copy
        sums_by_graph.append(table.sum_by_config(np.column_stack([cost, option_cost, copy_cost])))
    sums = np.vstack(sums_by_graph)  # (configs, _SUM_COLUMNS)
    return np.hstack([round_columns(sums), rows]), sums[:, 0]


def _draw_pairs(example: Example, count: int, top: int, rng: np.random.Generator) -> Ints:
    """Draw (2, pairs) a slower and a faster config, as tau counts pairs. Ties are dropped.

    With `top`, one config of each pair is likely to be among the fastest.
    """
    runtime = example.runtime
    weights = example.configs.counts * ~np.isnan(runtime) + 1e-12
    first_weights = weights
    if top:
        first_weights = weights / (top + len(weights) * weighted_rank(runtime)) ** 2
    first = rng.choice(len(weights), count, p=first_weights / first_weights.sum())
    second = rng.choice(len(weights), count, p=weights / weights.sum())
    pairs = np.where(runtime[first] > runtime[second], [first, second], [second, first])
    return pairs[:, runtime[pairs[0]] > runtime[pairs[1]]]


def _auto_settings(*_: object) -> dict[str, Any]:
    return {"prior": find_default_model([])["prior"]}


MODEL = Model(Settings, BoostedTrees, auto_settings=_auto_settings, has_weights=False)
