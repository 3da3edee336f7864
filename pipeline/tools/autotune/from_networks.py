"""From networks and a featurized graph to its cost model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.configs import Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph
from pipeline.models.gnn.prior import node_sizes
from pipeline.models.inference import mean_scores
from pipeline.models.network import Network
from pipeline.report.operations import Operations
from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.layout_space import LayoutSpace
from pipeline.tools.autotune.probing import AdditiveModel, probe, probe_jointly
from pipeline.tools.autotune.space import Keys, Space
from pipeline.tools.autotune.tile_space import TileSpace

_MAX_PROBED = 500_000  # options x groups; mask_rcnn, with 70 groups, has a tenth of that
_BLAME_BY_SIZE = 1e-6  # of the runtime; it decides where the networks blame no site


@dataclass(frozen=True)
class CostModelBuilder:
    """The rerankers take no part: a blend of ranks has no meaning for one config alone."""

    networks: Sequence[Network[Any]]  # of one model
    memory: float

    def build_space(
        self,
        example: Example,
        configs: Configs,
        *,
        history: bool,
        graph: Graph | None = None,
    ) -> Space:
        """Build the space of a file's `configs`, of which `example` has the distinct ones.

        Options after those that the configs choose can be predicted, and are never proposed.
        """
        if isinstance(configs, TileConfigs):
            return TileSpace(example, configs.bounds, self._score)
        listed_counts = configs.choices.max(axis=1).astype(np.int64) + 1
        return LayoutSpace(
            configs,
            listed_counts,
            model=self._build_additive_model(example, configs, listed_counts, history=history),
            operations=Operations(example, graph),
            blame_sites=partial(self._blame_sites, example, configs),
        )

    def score_without_history(self, example: Example) -> Floats:
        """Return scores (configs,) in the order of a cost model without history or measurements."""
        if example.kind == "tile" or not len(example.layouts.nodes):
            return self._score(example)
        configs = example.layouts
        model = self._build_additive_model(example, configs, configs.option_counts, history=False)
        return model.total(configs.choices.T)

    def _build_additive_model(
        self, example: Example, configs: LayoutConfigs, listed_counts: Ints, *, history: bool
    ) -> AdditiveModel:
        network = self.networks[0]
        if network.base_cost and len(configs.options) * len(listed_counts) > _MAX_PROBED:
            site_costs = partial(self._site_costs, example)
            return probe_jointly(configs, site_costs, listed_counts, history=history)
        return probe(
            example,
            configs,
            scorer=partial(self._score_configs, example),
            listed_counts=listed_counts,
            history=history,
            refit=network.reads_whole_configs,
        )

    def _site_costs(self, example: Example, configs: LayoutConfigs, rows: Ints) -> Floats:
        """Return the networks' mean cost (rows, sites) under those rows of `configs`."""
        distinct, number = _replace_configs(example, configs)
        costs = [
            network.node_costs(distinct, number[rows], self.memory) for network in self.networks
        ]
        return np.array(costs).mean(axis=0)[:, example.layouts.nodes]

    def _score(self, example: Example) -> Floats:
        return mean_scores(self.networks, [example], self.memory)[0].scores

    def _score_configs(self, example: Example, configs: LayoutConfigs) -> Floats:
        distinct, number = _replace_configs(example, configs)
        return self._score(distinct)[number]

    def _blame_sites(self, example: Example, configs: LayoutConfigs, pair: Keys) -> Floats:
        """Return how differently (sites,) the networks cost each site under the two configs."""
        choices = pair.T.astype(configs.choices.dtype)
        two_configs = replace(configs, choices=choices, counts=np.ones(2, int))
        distinct, number = _replace_configs(example, two_configs)
        blame = _BLAME_BY_SIZE * node_sizes(example)
        for network in self.networks:
            costs = network.node_costs(distinct, number, self.memory)
            if costs is not None:
                blame += np.abs(costs[0] - costs[1]) / (network.base_cost + costs[1].sum())
        return np.asarray(blame[example.layouts.nodes])


def _replace_configs(example: Example, configs: LayoutConfigs) -> tuple[Example, Ints]:
    """Return the example with the distinct ones of `configs`, and each config's number in it."""
    configs = replace(configs, nodes=example.layouts.nodes)
    runtime = np.full(len(configs), np.nan)
    return replace(example, configs=configs, runtime=runtime, searched=None).as_model_reads()
