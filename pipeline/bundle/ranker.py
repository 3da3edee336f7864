"""Scoring one graph with a bundle: its models, then the reranker and the rules, then the blend."""

from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from pipeline.bundle.contents import StoredBundle
from pipeline.data.prepared import MergedGraph
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL, ScoreTable
from pipeline.ensemble.scorers import score_with_model, score_with_rules
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.graph.graph import Graph
from pipeline.models.device import cuda_lost_in_fork
from pipeline.models.inference import NetworkScores
from pipeline.models.network import Network
from pipeline.models.rules import RULES
from pipeline.support.errors import InputError

# It says whether a search found the candidates, or is the same graph with a search's candidates.
# With None, that is judged from the candidates.
History = bool | Graph | None


class Ranker:
    def __init__(self, stored: StoredBundle, device: torch.device, memory: float) -> None:
        self.stored = stored
        self.memory = memory
        self._device = device
        self._loaded: dict[tuple[str, str, torch.device], list[Network[Any]]] = {}
        for name, model in stored.models.items():  # so that a fault shows now
            for served in model.networks:
                self._load_networks(name, served)

    @property
    def pairs_files(self) -> bool:
        return any(model.features.pairs_files for model in self.stored.models.values())

    def networks(self, name: str, graph: Graph, collection: str | None) -> list[Network[Any]]:
        """Return one model's networks for the graph. A further model may have none of its kind."""
        if collection and (
            collection not in COLLECTIONS or COLLECTIONS[collection].kind != graph.kind
        ):
            raise InputError(f"{collection!r} is not a {graph.kind} collection")
        if graph.kind not in self.stored.kinds:
            raise InputError(f"the bundle has no {graph.kind} model")
        if collection and collection in self.stored.models[name].networks:
            return self._load_networks(name, collection)
        return self._load_networks(name, graph.kind)

    def runtime_model(self, graph: Graph, collection: str | None) -> str:
        """Return the first model that predicts runtimes and not only ranks, or else the first."""
        for name in self.stored.models:
            if any(network.predicts_runtimes for network in self.networks(name, graph, collection)):
                return name
        return FIRST_MODEL

    def score(
        self, graph: Graph, collection: str | None, history: History, *, whole: bool = False
    ) -> ScoreTable:
        """Return the blend's scores and those that it needs. A `whole` table has all scorers'."""
        stored = self.stored
        networks = self.networks(FIRST_MODEL, graph, collection)
        first = self._featurize(FIRST_MODEL, graph, history)
        (table,) = score_with_model(FIRST_MODEL, networks, [first], self.memory)
        blend = stored.blends.get(graph.kind)
        if not len(graph.configs):
            return table.with_scores({BLEND: table.scores[FIRST_MODEL]})

        rerankers = stored.rerankers.get(graph.kind, {})
        wanted = set(blend.weights_of(table, collection)) if blend else set()
        if whole:
            wanted.update(stored.models, rerankers, RULES)
        rerankers = {name: reranker for name, reranker in rerankers.items() if name in wanted}
        for reranker in rerankers.values():
            wanted.update(reranker.models)

        further = {}
        for name in list(stored.models)[1:]:
            networks = self.networks(name, graph, collection)
            if name in wanted and networks:
                merged = self._featurize(name, graph, history)
                (further[name],) = score_with_model(name, networks, [merged], self.memory)
        network = NetworkScores(table.scores[FIRST_MODEL], table.familiarity)
        for name, reranker in rerankers.items():
            stacked = [table.average_by_config(further[n].by_row(n)) for n in reranker.models]
            scores = reranker.rerank(first.example, network, stacked, stored.prior, self.memory)
            table = table.with_scores({name: scores})
        rules = [name for name in RULES if name in wanted]
        of_rules = [score_with_rules(first, stored.prior, rules)] if rules else []
        table = reduce(ScoreTable.join, [*further.values(), *of_rules], table)

        if blend:
            return blend.apply(table, collection)
        return table.with_scores({BLEND: table.scores[FIRST_MODEL]})

    def _load_networks(self, name: str, served: str) -> list[Network[Any]]:
        """Return a model's networks for a kind or a collection. Each is loaded once per device."""
        device = torch.device("cpu") if cuda_lost_in_fork() else self._device
        key = (name, served, device)
        if key not in self._loaded:
            model = self.stored.models[name]
            contents = model.networks.get(served, ())
            self._loaded[key] = [model.load(content, device) for content in contents]
        return self._loaded[key]

    def _featurize(self, name: str, graph: Graph, history: History) -> MergedGraph:
        model = self.stored.models[name]
        example, number = model.example(graph)
        if not isinstance(history, Graph):
            example = replace(example, history=history)
        elif model.features.pairs_files:
            searched, _ = model.example(history.sample_configs(TEST_FILE))
            example = replace(example, searched=searched)
        return MergedGraph(example, number, graph.runtime)
