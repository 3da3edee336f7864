"""`model=lightgbm`: boosted trees that score whole configs, with no network.

It follows the competition's 11th place in its columns (tables.py), and in learning from pairs of
configs. Theirs reads a pair in one row, and must compare each config with others to score it. Here
the loss of a pair is logistic in the difference of two scores, so each config is scored once.

A layout config is scored in two steps. The first trees give each of its parts a cost, and those are
added up. The second trees read that sum beside the whole config's columns, and add what is no sum.
A kernel's config has no parts, so the second trees correct the tile rule.
"""

import json
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from scipy.sparse import block_diag
from torch import Tensor

from pipeline.features.example import Example
from pipeline.models.gnn.settings import Prior, default_among
from pipeline.models.network import Boosted, Boosting, Collator, Footprint, Inputs, Model
from pipeline.models.trees.lightgbm_process import Pairs, predict_trees, rounded, train_ranker
from pipeline.models.trees.tables import Tables, config_names, part_names, tables_of
from pipeline.support.arrays import Floats, Ints, starts, weighted_rank
from pipeline.support.settings import PositiveCount, settings

_SUMS = ("part_scores", "option_scores", "copy_scores")  # the first trees', as columns
_ON_PARTS = {"feature_fraction": 0.7, "lambda_l2": 100, "min_data_in_leaf": 1}
_ON_CONFIGS = {"feature_fraction": 0.3, "lambda_l2": 30}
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
        return [(example, tables_of(example, self.prior)) for example in examples]

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Batch]]:
        tables = tables_of(example, self.prior)
        return ((rows, [(example, tables.take(rows))]) for rows in self.chunks(example, memory))


class BoostedTrees(Boosted[Batch]):
    reads_whole_configs = True

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.options = options
        self.trees: list[Trees] = []  # fine-tuning and a warm start each add to these

    def collator(self) -> TableCollator:
        return TableCollator(self.device, Footprint(_VALUES_PER_CONFIG), self.options.prior)

    def forward(self, batch: Batch) -> Tensor:
        """Trees know little of an architecture that they never saw, so there the prior counts."""
        scores = self._scores([tables for _, tables in batch])
        if self.inputs.kind == "layout":
            ((example, tables),), enough = batch, self.inputs.features.familiarity.enough
            new = np.interp(self.inputs.familiarity(example), [0, enough], [1, 0])
            scores += self.options.prior_weight * new * tables.prior
        return torch.from_numpy(scores)

    def fit(self, graphs: Iterable[tuple[Example, float]], plan: Boosting) -> list[float]:
        deadline, rng = time.monotonic() + plan.seconds, np.random.default_rng(plan.seed)
        tables, pairs = self._training_set(graphs, plan, rng)
        scores, columns = self._scores(tables), self.inputs.config_columns
        params = {"num_iterations": plan.rounds, "learning_rate": plan.learning_rate}
        params |= {"seed": plan.seed % 2**31, "num_threads": torch.get_num_threads()}
        params |= {"num_leaves": self.options.width, "extra_trees": True, "max_bin": 63}
        on_parts, importances, losses = None, {}, list[float]()
        if parts := [each.parts for each in tables if each.parts]:
            on_parts, importances["layout parts"], losses = train_ranker(
                np.vstack([each.columns for each in parts]),
                part_names(columns),
                Pairs(pairs, scores, block_diag([each.of_configs for each in parts], "csr")),
                params | _ON_PARTS,
                (deadline - time.monotonic()) / 2,
            )
        rows, summed = _config_rows(tables, on_parts)
        kind = self.inputs.kind
        on_configs, importances[f"{kind} configs"], later = train_ranker(
            rows,
            [*_SUMS * bool(parts), *config_names(kind, columns)],
            Pairs(pairs, scores + summed),
            params | _ON_CONFIGS | {"num_leaves": max(self.options.width // 2, 2)},
            deadline - time.monotonic(),
        )
        self.trees.append(Trees(on_parts, on_configs, importances))
        return later[: len(losses)] if parts else later

    def _training_set(
        self, graphs: Iterable[tuple[Example, float]], plan: Boosting, rng: np.random.Generator
    ) -> tuple[list[Tables], Ints]:
        """Graphs until a table has `max_rows` rows, and (2, pairs) of a slower and a faster row."""
        tables, pairs, sizes = [], [], np.zeros(2, np.int64)  # of the configs and of the parts
        most = max(self.options.max_rows // plan.graphs, _FEWEST_CONFIGS)
        for example, weight in graphs:
            rows = np.sort(rng.permutation(len(example.configs))[:most])
            count = weight * min(self.options.pairs, _PAIRS_PER_CONFIG * len(rows))
            pairs.append(sizes[0] + _pairs(example.take(rows), int(np.ceil(count)), plan.top, rng))
            tables.append(own := tables_of(example, self.options.prior).take(rows))
            sizes += len(rows), len(own.parts.share) if own.parts else 0
            if sizes.max() >= self.options.max_rows:
                break
        return tables, np.hstack(pairs)

    def _scores(self, tables: Sequence[Tables]) -> Floats:
        start = _RULE_WEIGHT * (self.inputs.kind == "tile")
        scores = start * np.concatenate([each.prior for each in tables])
        for trees in self.trees:
            rows, summed = _config_rows(tables, trees.on_parts)
            scores += summed + predict_trees(trees.on_configs, rows)
        return scores

    @property
    def importances(self) -> dict[str, dict[str, float]]:
        return self.trees[-1].importances

    @property
    def size(self) -> int:
        """The number of leaves."""
        texts = "".join(f"{each.on_parts}{each.on_configs}" for each in self.trees)
        return sum(int(tree.split()[0]) for tree in islice(texts.split("\nnum_leaves="), 1, None))

    def get_extra_state(self) -> Tensor:
        packed = zlib.compress(json.dumps([asdict(each) for each in self.trees]).encode())
        return torch.frombuffer(bytearray(packed), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.trees = [Trees(**each) for each in json.loads(zlib.decompress(state.numpy().data))]


def _config_rows(tables: Sequence[Tables], on_parts: str | None) -> tuple[Floats, Floats]:
    """What the second trees read, and (configs,) the scores by the first."""
    rows = np.vstack([each.configs for each in tables])
    if not on_parts:
        return rows, np.zeros(len(rows))
    parts = [each.parts for each in tables if each.parts]
    costs = predict_trees(on_parts, np.vstack([each.columns for each in parts]))
    by_graph = np.split(costs, starts(np.array([len(each.share) for each in parts]))[1:-1])
    sums = np.vstack(
        [
            each.summed(np.column_stack([cost, cost * ~each.is_copy, cost * each.is_copy]))
            for each, cost in zip(parts, by_graph, strict=True)
        ]
    )
    return np.hstack([rounded(sums), rows]), sums[:, 0]


def _pairs(example: Example, count: int, top: int, rng: np.random.Generator) -> Ints:
    """(2, pairs) drawn as tau counts them; with `top`, one of each is likely among the fastest."""
    runtime = example.runtime
    mass = example.configs.counts * ~np.isnan(runtime) + 1e-12
    favoured = mass / (top + len(mass) * weighted_rank(runtime)) ** (2 * bool(top))
    one, other = (rng.choice(len(mass), count, p=each / each.sum()) for each in (favoured, mass))
    pairs = np.where(runtime[one] > runtime[other], [one, other], [other, one])
    return pairs[:, runtime[pairs[0]] > runtime[pairs[1]]]


def _auto_settings(*_: object) -> dict[str, Any]:
    return {"prior": default_among([])["prior"]}


MODEL = Model(Settings, BoostedTrees, auto_settings=_auto_settings, has_weights=False)
