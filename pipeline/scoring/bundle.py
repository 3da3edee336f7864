"""A loaded bundle: from a graph or its file to scores."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.arrays import Floats
from pipeline.data.inputs import Source, read_graph, require_candidates
from pipeline.data.tree import collection_of
from pipeline.errors import InputError
from pipeline.features.featurizer import distinct_example
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.models.device import choose_device, gpu_memory_explained
from pipeline.models.weights import from_bytes
from pipeline.plugins import allow
from pipeline.scoring.ranker import Ranker
from pipeline.scoring.stored import StoredBundle, read_bundle

if TYPE_CHECKING:
    from pipeline.costs.model import CostModel


class Bundle:
    """A trained model. `pipeline.load` makes one."""

    def __init__(self, stored: StoredBundle, device: str, memory_mb: int) -> None:
        self._stored, self._memory = stored, memory_mb * 2**20
        target = choose_device(device)
        self._rankers = {
            name: Ranker(
                [from_bytes(content, target).network for content in networks],
                stored.rerankers.get(COLLECTIONS[name].kind if name in COLLECTIONS else name),
            )
            for name, networks in stored.networks.items()
        }

    @property
    def simulated(self) -> bool:
        """Whether it was trained on simulated data, and so knows nothing of real TPUs."""
        return self._stored.simulated

    def score(self, graph: Source, collection: str | None = None) -> Floats:
        """One float64 per config, in the file's order; lower is faster.

        `collection` picks that collection's own networks, if the bundle has any, and the blend's
        weights for its source. It is read from the path of a file in the dataset's tree.
        """
        read, collection, ranker = self._open(graph, collection)
        if not len(read.configs):
            return np.zeros(0)
        example, number = distinct_example(read, self._stored.prune, self._stored.features)
        with gpu_memory_explained():
            return ranker.scores([example], collection, self._memory)[0][number]

    def by_scorer(self, graph: Graph, collection: str | None) -> dict[str, Floats]:
        """For `rank --scores`."""
        _, collection, ranker = self._open(graph, collection)
        example, number = distinct_example(graph, self._stored.prune, self._stored.features)
        with gpu_memory_explained():
            scores = ranker.by_scorer(example, collection, self._memory)
        return {name: values[number] for name, values in scores.items()}

    def cost_model(
        self, graph: Source, history: bool = False, *, collection: str | None = None, seed: int = 0
    ) -> "CostModel":
        """Prepares the graph once, to predict, update, propose and explain.

        `history` says that the graph's candidates came from a search, so that how often it kept
        an option is evidence.
        """
        from pipeline.costs.model import CostModel  # scipy, which scoring does without
        from pipeline.scoring.costing import Costing

        read, _, ranker = self._open(graph, collection)
        require_candidates(read)
        if isinstance(read.configs, LayoutConfigs) and not len(read.configs.nodes):
            raise InputError("the graph has no configurable node, so there is nothing to choose")
        example, _ = distinct_example(read, self._stored.prune, self._stored.features)
        names = read.exact.names if read.exact else None
        with gpu_memory_explained():
            costing = Costing(ranker.networks, self._memory)
            return CostModel(
                costing.space(example, read.configs, history=history, names=names), seed
            )

    def _open(self, source: Source, collection: str | None) -> tuple[Graph, str | None, Ranker]:
        graph = read_graph(source)
        if not collection and isinstance(source, str | os.PathLike):
            collection = found.name if (found := collection_of(Path(source))) else None
        if collection and (
            collection not in COLLECTIONS or COLLECTIONS[collection].kind != graph.kind
        ):
            raise InputError(f"{collection!r} is not a {graph.kind} collection")
        ranker = self._rankers.get(collection or "") or self._rankers.get(graph.kind)
        if ranker is None:
            raise InputError(f"the bundle has no {graph.kind} model")
        return graph, collection, ranker


def load_bundle(folder: Path, device: str, memory_mb: int, plugins: Sequence[str]) -> Bundle:
    for entry in plugins:
        allow(entry)
    return Bundle(read_bundle(folder), device, memory_mb)
