"""From networks and a featurized graph to its cost model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.autotune.layout_rows import Operations
from pipeline.autotune.layout_space import LayoutSpace
from pipeline.autotune.probing import AdditiveModel, by_site, probe
from pipeline.autotune.space import Keys, Space
from pipeline.autotune.tile_space import TileSpace
from pipeline.features.example import Example
from pipeline.graph.configs import Configs, LayoutConfigs, TileConfigs
from pipeline.models.gnn.attribution import node_costs
from pipeline.models.gnn.network import LayoutGnn
from pipeline.models.gnn.prior import node_sizes
from pipeline.models.inference import ensemble_scores
from pipeline.models.network import Network
from pipeline.support.arrays import Floats, Ints

_MOST_PROBED = 500_000  # options x groups; mask_rcnn, with 70 groups, has a tenth of that
_BY_SIZE = 1e-6  # of the runtime; it settles who is blamed where the networks blame no one


@dataclass(frozen=True)
class CostModelBuilder:
    """The rerankers take no part: a blend of ranks has no meaning for one config alone."""

    networks: Sequence[Network[Any]]  # with none, all configs seem equal until some are measured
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
        ours = [n for n in self.networks if isinstance(n, LayoutGnn) and n.options.has_prior]
        if ours and len(configs.options) * len(listed) > _MOST_PROBED:
            return by_site(
                configs, partial(self._site_costs, ours, example), listed, history=history
            )
        return probe(
            example, configs, partial(self._scores_under, example), listed, history=history
        )

    def _site_costs(
        self, networks: Sequence[LayoutGnn], example: Example, configs: LayoutConfigs, rows: Ints
    ) -> Floats:
        both, number = self._under(example, configs)
        total = sum(node_costs(each, both, number[rows], self.memory) for each in networks)
        return np.asarray(total)[:, example.layouts.nodes] / len(networks)

    def _scores(self, example: Example) -> Floats:
        if not self.networks:
            return np.zeros(len(example.configs))
        return ensemble_scores(self.networks, [example], self.memory)[0].scores

    def _scores_under(self, example: Example, configs: LayoutConfigs) -> Floats:
        distinct, number = self._under(example, configs)
        return self._scores(distinct)[number]

    def _under(self, example: Example, configs: LayoutConfigs) -> tuple[Example, Ints]:
        """The example with other configs of its graph, merged; and each one's number in it."""
        configs = replace(configs, nodes=example.layouts.nodes)
        if self.networks and not example.features.operand_slots:
            configs = configs.without_operand_slots()
        runtime = np.full(len(configs), np.nan)
        return replace(example, configs=configs, runtime=runtime, searched=None).distinct()

    def _blame(self, example: Example, configs: LayoutConfigs, pair: Keys) -> Floats:
        """(sites,) how differently the networks cost each under the two configs."""
        choices = pair.T.astype(configs.choices.dtype)
        both, number = self._under(
            example, replace(configs, choices=choices, counts=np.ones(2, int))
        )
        blame = _BY_SIZE * node_sizes(example)
        for network in self.networks:
            if isinstance(network, LayoutGnn):
                first, second = node_costs(network, both, number, self.memory)
                blame += np.abs(first - second) / (network.options.has_prior + second.sum())
        return np.asarray(blame[example.layouts.nodes])
