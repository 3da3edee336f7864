"""What a bundle holds, once it is in memory.

Scoring knows the parts only by the three protocols here. So the migration can hand it the parts of
an older bundle, whose scores must stay as they were while today's code moves on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.blend import Weights
from pipeline.ensemble.score_table import FIRST_MODEL, ScoreTable
from pipeline.features.example import Example
from pipeline.features.featurizer import build_distinct_example
from pipeline.features.settings import FeatureSettings
from pipeline.graph.graph import Graph
from pipeline.graph.prune import PruneSettings
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.models.network import Network
from pipeline.models.serialization import from_bytes, model_of
from pipeline.support.arrays import Floats, Ints


class BundledModel(Protocol):
    @property
    def features(self) -> FeatureSettings: ...

    @property
    def networks(self) -> Mapping[str, Sequence[bytes]]:
        """The networks by kind, and by collection where that has networks of its own."""

    def example(self, graph: Graph) -> tuple[Example, Ints]:
        """Return the graph as the model reads it, and each config's number in that."""

    def load(self, content: bytes, device: torch.device) -> Network[Any]: ...


class BundledReranker(Protocol):
    """See rerank/reranker.py."""

    @property
    def nbytes(self) -> int: ...

    @property
    def models(self) -> Sequence[str]: ...

    def rerank(
        self,
        example: Example,
        network: NetworkScores,
        further: Sequence[Floats],
        prior: Prior,
        memory: float,
    ) -> Floats: ...


class BundledBlend(Protocol):
    """See ensemble/blend.py."""

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights: ...

    def apply(self, table: ScoreTable, collection: str | None) -> ScoreTable: ...


@dataclass(frozen=True)
class StoredModel:
    prune: PruneSettings
    features: FeatureSettings
    networks: Mapping[str, Sequence[bytes]]

    def example(self, graph: Graph) -> tuple[Example, Ints]:
        return build_distinct_example(graph, self.prune, self.features)

    def load(self, content: bytes, device: torch.device) -> Network[Any]:
        return from_bytes(content, device).network


@dataclass(frozen=True)
class StoredBundle:
    models: Mapping[str, BundledModel]  # by name, the first model first
    prior: Prior  # of the untrained model, which the blend and the reranker may use
    rerankers: Mapping[str, Mapping[str, BundledReranker]]  # by kind, and by their scores' name
    blends: Mapping[str, BundledBlend]  # by kind; without one, the first model is alone
    simulated: bool
    trained_on: tuple[str, ...] | None  # the graphs' hashes, sorted, if it has a record

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in ("layout", "tile") if kind in self.models[FIRST_MODEL].networks]

    def settings(self, kind: str) -> dict[str, dict[str, Any]]:
        """Return the `model` section of each model that has networks of that kind, by its name."""
        return {
            name: model_of(model.networks[kind][0])
            for name, model in self.models.items()
            if kind in model.networks
        }


def extend_training_record(
    record: Sequence[str] | None, graphs: Sequence[PreparedGraph]
) -> tuple[str, ...] | None:
    """Add the graphs to a bundle's `trained_on`. A bundle without a record still has none."""
    if record is None:
        return None
    return tuple(sorted({*record, *(graph.structure for graph in graphs)}))


def select_recorded(
    record: Sequence[str] | None, graphs: Sequence[PreparedGraph]
) -> list[PreparedGraph]:
    """Return the graphs that a bundle with this `trained_on` has trained on, or may have.

    Up to format 4 the record holds fingerprints, which follow the order of the nodes.
    """
    if record is None:
        return list(graphs)
    hashes = set(record)
    hashes.update([graph.structure for graph in graphs if graph.fingerprint in hashes])
    return [graph for graph in graphs if graph.structure in hashes]
