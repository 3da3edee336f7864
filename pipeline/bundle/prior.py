"""The untrained model as a bundle, which the name `prior` stands for."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from pipeline.bundle.contents import StoredBundle, StoredModel
from pipeline.bundle.folder import MANIFEST, read_bundle
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.features.featurizer import build_distinct_example
from pipeline.features.moments import sample_columns
from pipeline.features.settings import FeatureSettings
from pipeline.formats.npz import read_mapping
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LAYOUT_WIDTH, TILE_WIDTH
from pipeline.graph.prune import PruneSettings
from pipeline.models.gnn.settings import find_default_model, find_prior
from pipeline.models.network import Inputs
from pipeline.models.registry import ModelSpec
from pipeline.models.serialization import StorableNetwork, to_bytes
from pipeline.support.progress import log
from pipeline.support.settings import packaged_conf, parse

# The heads are 0, so what lies below them changes no score, and may as well be tiny.
_SMALLEST = {"width": 4, "rounds": 0, "attention": False, "pooled": 0}
_ONE_NODE = {
    "node_feat": np.zeros((1, columns.WIDTH)),
    "node_opcode": [opcodes.DOT],
    "edge_index": np.zeros((0, 2)),
}
_ONE_CONFIG = (
    {"node_config_ids": [0], "node_config_feat": -np.ones((1, 1, LAYOUT_WIDTH))},
    {"config_feat": np.zeros((1, TILE_WIDTH))},
)


def names_prior(path: Path) -> bool:
    """Return whether the path stands for the untrained model. A real bundle there comes first."""
    is_bundle = any((path / folder / MANIFEST).exists() for folder in ("", "bundle"))
    return path.absolute() == Path("prior").absolute() and not is_bundle


def open_bundle(path: Path) -> StoredBundle:
    return build_untrained_bundle() if names_prior(path) else read_bundle(path)


@cache
def build_untrained_bundle() -> StoredBundle:
    log.warning(
        "`prior` is untrained: an analytical cost model, which no measurement has corrected"
    )
    pruning, features = read_default_inputs()
    networks: dict[str, list[bytes]] = {}
    for config in _ONE_CONFIG:  # a graph of each kind shows which columns a network reads
        example, _ = build_distinct_example(read_mapping(_ONE_NODE | config), pruning, features)
        inputs = Inputs(
            kind=example.kind,
            features=features,
            node_width=example.node_columns.shape[1],
            config_columns=sample_columns(example).names,
            collection=None,
        )
        spec = ModelSpec(find_default_model([]) | _SMALLEST, inputs)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            networks[example.kind] = [to_bytes(StorableNetwork(spec, spec.build()))]
    models = {FIRST_MODEL: StoredModel(pruning, features, networks)}
    return StoredBundle(models, find_prior([]), {}, {}, simulated=False, trained_on=())


def read_default_inputs() -> tuple[PruneSettings, FeatureSettings]:
    """Return the pruning and the features of a run without overrides."""
    features = packaged_conf("featurize/default") | packaged_conf("constants")["featurize"]
    return parse(PruneSettings, packaged_conf("prune/default")), parse(FeatureSettings, features)
