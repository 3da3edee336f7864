"""A loaded bundle: from a graph or its file to scores."""

import os
from pathlib import Path

import numpy as np

from pipeline.arrays import Floats
from pipeline.data.inputs import read_graph
from pipeline.data.tree import collection_of
from pipeline.errors import InputError
from pipeline.features.featurizer import distinct_example
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Graph
from pipeline.models.device import choose_device, gpu_memory_explained
from pipeline.models.weights import from_bytes
from pipeline.scoring.ranker import Ranker
from pipeline.scoring.stored import StoredBundle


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

    def score(self, graph: str | os.PathLike[str] | Graph, collection: str | None = None) -> Floats:
        """One float64 per config, in the file's order; lower is faster.

        `collection` picks that collection's own networks, if the bundle has any, and the blend's
        weights for its source. It is read from the path of a file in the dataset's tree.
        """
        if not isinstance(graph, Graph):
            if not collection and (found := collection_of(Path(graph))):
                collection = found.name
            graph = read_graph(Path(graph))
        if collection and (
            collection not in COLLECTIONS or COLLECTIONS[collection].kind != graph.kind
        ):
            raise InputError(f"{collection!r} is not a {graph.kind} collection")
        ranker = self._rankers.get(collection or "") or self._rankers.get(graph.kind)
        if ranker is None:
            raise InputError(f"the bundle has no {graph.kind} model")
        if not len(graph.configs):
            return np.zeros(0)
        example, number = distinct_example(graph, self._stored.prune, self._stored.features)
        with gpu_memory_explained():
            return ranker.scores([example], collection, self._memory)[0][number]
