"""A model of an older bundle whose features or networks differ from today's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from pipeline.bundle.contents import BundledModel, StoredModel
from pipeline.bundle.migration.features import build_format_1_example
from pipeline.bundle.migration.gnn import EarlyGnn, build_early_layers
from pipeline.bundle.migration.published import build_early_published
from pipeline.features.example import Example
from pipeline.features.featurizer import describe_nodes, featurize_nodes
from pipeline.features.settings import FeatureSettings
from pipeline.graph.graph import Graph
from pipeline.graph.prune import prune
from pipeline.models.gnn.network import LayoutGnn
from pipeline.models.network import Network
from pipeline.models.registry import ModelSpec
from pipeline.models.serialization import (
    StorableNetwork,
    change_description,
    description_of,
    from_bytes,
    to_bytes,
)
from pipeline.support.arrays import Ints


class UnmaskedModel(StoredModel):
    """Up to format 4, a feature group that was switched off lost only its own columns.

    The prior, the rules, the trees and the other groups still read its dot dimensions or its sizes.
    """

    def example(self, graph: Graph) -> tuple[Example, Ints]:
        pruned = prune(graph, self.prune)
        nodes = describe_nodes(graph, pruned, self.features)
        return featurize_nodes(nodes, pruned, self.features).as_model_reads()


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

    def example(self, graph: Graph) -> tuple[Example, Ints]:
        if self.has_first_columns:
            return build_format_1_example(graph, self.stored.prune, self.features).as_model_reads()
        return self.stored.example(graph)

    def load(self, content: bytes, device: torch.device) -> Network[Any]:
        early = description_of(content)["early"]
        network = from_bytes(content, device, partial(_build_network, early)).network
        if early and isinstance(network, LayoutGnn):
            network = EarlyGnn(network, early)
        if self.has_first_columns:
            network.predicts_runtimes = False
        return network.to(device).eval()


def needs_history(model: BundledModel) -> bool:
    """Return whether its layout scores mean nothing unless a search found the candidates."""
    is_format_1 = isinstance(model, EarlyModel) and model.has_first_columns
    return is_format_1 and model.features.uses("frequency")


def to_trainable(model: BundledModel) -> StoredModel | None:
    """Return the nearest model that today's code can train further, or None if there is none."""
    if isinstance(model, EarlyModel):
        contents = [content for networks in model.networks.values() for content in networks]
        has_first_design = any(description_of(c)["early"].get("first_design") for c in contents)
        if model.has_first_columns or has_first_design:
            return None
        networks = {served: list(map(_convert, c)) for served, c in model.networks.items()}
        model = replace(model.stored, networks=networks)
    assert isinstance(model, StoredModel)
    # The fold networks of formats 3 and 4 had a smaller vote, which further training must not keep.
    networks = {
        served: [change_description(content, {}, vote=1) for content in contents]
        for served, contents in model.networks.items()
    }
    return replace(model, networks=networks)


def _build_network(early: Mapping[str, Any], spec: ModelSpec) -> Network[Any]:
    if spec.model["name"] == "shared":
        return build_early_layers(spec, early)
    return build_early_published(spec) if early else spec.build()


def _convert(content: bytes) -> bytes:
    """Return today's network, with those of the stored weights that it has a place for."""
    build = partial(_build_network, description_of(content)["early"])
    old = from_bytes(content, torch.device("cpu"), build)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = old.spec.build()
    weights = network.state_dict()
    for name, stored in old.network.state_dict().items():
        if name in weights and stored.shape == weights[name].shape:
            weights[name] = stored
    network.load_state_dict(weights)
    return to_bytes(StorableNetwork(old.spec, network))
