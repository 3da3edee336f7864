"""From networks and a featurized graph to its cost model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.configs import Configs, LayoutConfigs, TileConfigs
from pipeline.models.gnn.prior import node_sizes
from pipeline.models.inference import mean_scores
from pipeline.models.network import Network
from pipeline.report.operations import Operations
from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.layout_space import LayoutSpace
from pipeline.tools.autotune.probing import AdditiveModel, by_site, probe
from pipeline.tools.autotune.space import Keys, Space
from pipeline.tools.autotune.tile_space import TileSpace

_MOST_PROBED = 500_000  # options x groups; mask_rcnn, with 70 groups, has a tenth of that
_BY_SIZE = 1e-6  # of the runtime; it settles who is blamed where the networks blame no one


@dataclass(frozen=True)
class CostModelBuilder:
    """The rerankers take no part: a blend of ranks has no meaning for one config alone."""

    networks: Sequence[Network[Any]]  # of one model
    memory: float

    def space(
        self,
        example: Example,
        configs: Configs,
        *,
        history: bool,
        names: Sequence[str] | None = None,
    ) -> Space:
        """`configs` are the file's, and `example` has the distinct ones.

        Options after those that they choose can be predicted, and are never proposed.
        """
        if isinstance(configs, TileConfigs):
            return TileSpace(example, configs.bounds, self._scores)
        listed = configs.choices.max(axis=1).astype(np.int64) + 1
        terms = self._terms(example, configs, listed, history=history)
        blame = partial(self._blame, example, configs)
        return LayoutSpace(configs, listed, terms, Operations(example, names), blame)

    def alone(self, example: Example) -> Floats:
        """(configs,) in the order of a cost model without history or measurements."""
        if example.kind == "tile" or not len(example.layouts.nodes):
            return self._scores(example)
        configs = example.layouts
        terms = self._terms(example, configs, configs.option_counts, history=False)
        return terms.total(configs.choices.T)

    def _terms(
        self, example: Example, configs: LayoutConfigs, listed: Ints, *, history: bool
    ) -> AdditiveModel:
        if self.networks[0].base_cost and len(configs.options) * len(listed) > _MOST_PROBED:
            return by_site(configs, partial(self._site_costs, example), listed, history=history)
        scorer, refit = partial(self._scores_under, example), self.networks[0].reads_whole_configs
        return probe(example, configs, scorer, listed, history=history, refit=refit)

    def _site_costs(self, example: Example, configs: LayoutConfigs, rows: Ints) -> Floats:
        both, number = self._under(example, configs)
        costs = [each.node_costs(both, number[rows], self.memory) for each in self.networks]
        return np.array(costs).mean(axis=0)[:, example.layouts.nodes]

    def _scores(self, example: Example) -> Floats:
        return mean_scores(self.networks, [example], self.memory)[0].scores

    def _scores_under(self, example: Example, configs: LayoutConfigs) -> Floats:
        distinct, number = self._under(example, configs)
        return self._scores(distinct)[number]

    def _under(self, example: Example, configs: LayoutConfigs) -> tuple[Example, Ints]:
        """The example with other configs of its graph, merged; and each one's number in it."""
        configs = replace(configs, nodes=example.layouts.nodes)
        runtime = np.full(len(configs), np.nan)
        return replace(example, configs=configs, runtime=runtime, searched=None).visible()

    def _blame(self, example: Example, configs: LayoutConfigs, pair: Keys) -> Floats:
        """(sites,) how differently the networks cost each under the two configs."""
        choices = pair.T.astype(configs.choices.dtype)
        both, number = self._under(
            example, replace(configs, choices=choices, counts=np.ones(2, int))
        )
        blame = _BY_SIZE * node_sizes(example)
        for network in self.networks:
            if (costs := network.node_costs(both, number, self.memory)) is not None:
                blame += np.abs(costs[0] - costs[1]) / (network.base_cost + costs[1].sum())
        return np.asarray(blame[example.layouts.nodes])
