"""A model of an older bundle whose features or networks differ from today's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from pipeline.bundle.contents import StoredModel
from pipeline.bundle.migration.features import first_example
from pipeline.bundle.migration.gnn import EarlyGnn, early_layers
from pipeline.bundle.migration.published import early_published
from pipeline.features.example import Example
from pipeline.features.settings import FeatureSettings
from pipeline.graph.graph import Graph
from pipeline.models.gnn.network import LayoutGnn
from pipeline.models.network import Network
from pipeline.models.registry import ModelSpec
from pipeline.models.serialization import StorableNetwork, description_of, from_bytes, to_bytes
from pipeline.support.arrays import Ints


@dataclass(frozen=True)
class EarlyModel:
    stored: StoredModel  # its networks' headers say what is early about them; see manifest.py
    has_first_columns: bool  # the features of format 1

    @property
    def features(self) -> FeatureSettings:
        return self.stored.features

    @property
    def networks(self) -> Mapping[str, Sequence[bytes]]:
        return self.stored.networks

    @property
    def needs_history(self) -> bool:
        return self.has_first_columns and self.features.uses("frequency")

    def example(self, graph: Graph) -> tuple[Example, Ints]:
        if self.has_first_columns:
            return first_example(graph, self.stored.prune, self.features).visible()
        return self.stored.example(graph)

    def load(self, content: bytes, device: torch.device) -> Network[Any]:
        early = description_of(content)["early"]
        network = from_bytes(content, device, partial(_build, early)).network
        if early and isinstance(network, LayoutGnn):
            network = EarlyGnn(network, early)
        network.predicts_runtimes &= not self.has_first_columns
        return network.to(device).eval()

    def trainable(self) -> StoredModel | None:
        """Today's networks, with those of the weights that they have a place for."""
        contents = [content for each in self.networks.values() for content in each]
        designs = [description_of(content)["early"].get("first_design") for content in contents]
        if self.has_first_columns or any(designs):
            return None
        networks = {serves: list(map(_nearest, each)) for serves, each in self.networks.items()}
        return replace(self.stored, networks=networks)


def _build(early: Mapping[str, Any], spec: ModelSpec) -> Network[Any]:
    if spec.model["name"] == "shared":
        return early_layers(spec, early)
    return early_published(spec) if early else spec.build()


def _nearest(content: bytes) -> bytes:
    build = partial(_build, description_of(content)["early"])
    old = from_bytes(content, torch.device("cpu"), build)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = old.spec.build()
    own, weights = network.state_dict(), old.network.state_dict()
    fitting = {k: v for k, v in weights.items() if k in own and v.shape == own[k].shape}
    network.load_state_dict(own | fitting)
    return to_bytes(StorableNetwork(old.spec, network))
