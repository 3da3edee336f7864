"""Scoring one graph with a bundle: its models, then the reranker and the rules, then the blend."""

from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from pipeline.bundle.contents import StoredBundle
from pipeline.data.prepared import MergedGraph
from pipeline.ensemble.score_table import BLEND, FIRST, RERANKERS, ScoreTable
from pipeline.ensemble.scorers import scored_by_model, scored_by_rules
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.graph.graph import Graph
from pipeline.models.device import cuda_lost_in_fork
from pipeline.models.inference import NetworkScores
from pipeline.models.network import Network
from pipeline.models.rules import RULES
from pipeline.support.errors import InputError

# Whether a search found the candidates, or the same graph with a search's candidates. None: judge.
History = bool | Graph | None


class Ranker:
    def __init__(self, stored: StoredBundle, device: torch.device, memory: float) -> None:
        self.stored, self.memory, self._device = stored, memory, device
        self._loaded: dict[tuple[str, str, torch.device], list[Network[Any]]] = {}
        for name, model in stored.models.items():  # so that a fault shows now
            for serves in model.networks:
                self._networks(name, serves)

    @property
    def pairs_files(self) -> bool:
        return any(model.features.pairs_files for model in self.stored.models.values())

    def networks(self, name: str, graph: Graph, collection: str | None) -> list[Network[Any]]:
        """Those of one model that serve the graph. A further model may have none of its kind."""
        if collection and (
            collection not in COLLECTIONS or COLLECTIONS[collection].kind != graph.kind
        ):
            raise InputError(f"{collection!r} is not a {graph.kind} collection")
        if graph.kind not in self.stored.kinds:
            raise InputError(f"the bundle has no {graph.kind} model")
        has_own = collection in self.stored.models[name].networks
        return self._networks(name, collection if collection and has_own else graph.kind)

    def runtime_model(self, graph: Graph, collection: str | None) -> str:
        """The first model whose scores are runtimes and not only ranks, or else the first model."""
        for name in self.stored.models:
            if any(each.predicts_runtimes for each in self.networks(name, graph, collection)):
                return name
        return FIRST

    def table(
        self, graph: Graph, collection: str | None, history: History, *, whole: bool = False
    ) -> ScoreTable:
        """Unless it is to be `whole`, it leaves out the scorers without weight for this graph."""
        stored, networks = self.stored, self.networks(FIRST, graph, collection)
        first = self._read_by(FIRST, graph, history)
        (table,) = scored_by_model(FIRST, networks, [first], self.memory)
        if not len(graph.configs):
            return table.with_scores({BLEND: table.scores[FIRST]})
        blend, reranker = stored.blends.get(graph.kind), stored.rerankers.get(graph.kind)
        weighted = blend.weights_of(table, collection) if blend else {}
        reranker = reranker if whole or weighted.keys() & RERANKERS else None
        further, wanted = [], {*weighted, *(reranker.models if reranker else ())}
        for name in list(stored.models)[1:]:
            if (whole or name in wanted) and (networks := self.networks(name, graph, collection)):
                own = [self._read_by(name, graph, history)]
                further += scored_by_model(name, networks, own, self.memory)
        if reranker:
            network = NetworkScores(table.scores[FIRST], table.familiarity)
            stacked = table.as_its_configs(further, reranker.models)
            scores = reranker.rerank(first.example, network, stacked, stored.prior, self.memory)
            table = table.with_scores(dict(zip(RERANKERS, scores, strict=False)))
        if rules := [name for name in RULES if whole or name in weighted]:
            further.append(scored_by_rules(first, stored.prior, rules))
        table = reduce(ScoreTable.joined, further, table)
        if blend:
            return blend.completed(table, collection)
        return table.with_scores({BLEND: table.scores[FIRST]})

    def _networks(self, name: str, serves: str) -> list[Network[Any]]:
        device = torch.device("cpu") if cuda_lost_in_fork() else self._device
        if (name, serves, device) not in self._loaded:
            model = self.stored.models[name]
            contents = model.networks.get(serves, ())
            self._loaded[name, serves, device] = [model.load(each, device) for each in contents]
        return self._loaded[name, serves, device]

    def _read_by(self, name: str, graph: Graph, history: History) -> MergedGraph:
        model = self.stored.models[name]
        example, number = model.example(graph)
        if not isinstance(history, Graph):
            example = replace(example, history=history)
        elif model.features.pairs_files:
            example = replace(example, searched=model.example(history.sampled(TEST_FILE))[0])
        return MergedGraph(example, number, graph.runtime)
