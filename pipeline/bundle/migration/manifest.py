"""From an older `bundle.json` to today's contents.

Before format 4, a bundle has one model. Formats 1 and 2 did not store the constants that decide
their scores, and `constants.json` has the values that both were made with.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.bundle.contents import (
    BundledBlend,
    BundledModel,
    BundledReranker,
    StoredBundle,
)
from pipeline.bundle.manifest import ReadFile, from_manifest, read_training_record
from pipeline.bundle.migration.blends import MixtureBlend, StandardScoreBlend
from pipeline.bundle.migration.model import EarlyModel, UnmaskedModel
from pipeline.bundle.migration.pairs import PairReranker
from pipeline.bundle.migration.reranking import RERANKERS, OptionReranker
from pipeline.ensemble.blend import Weights
from pipeline.ensemble.score_table import FIRST_MODEL, RERANKER
from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.prune import PruneSettings
from pipeline.models.gnn.settings import Prior
from pipeline.models.serialization import description_of, with_description
from pipeline.rerank.reranker import Reranker
from pipeline.support.settings import parse

CONSTANTS = json.loads(Path(__file__).with_name("constants.json").read_bytes())
_UNSTATED: dict[str, dict[str, Any]] = {  # by model: the settings that a network may leave out
    "shared": {"readout": "total", "caution": 0, "pooled": 0},
    "tgraph": {"deduplicate": True},
    "baseline": {"segment_size": 5000, "attention": False, "deduplicate": True},
    "gst": {"dropout": 0, "attention": False, "deduplicate": True},
}

Fields = Mapping[str, Any]


def migrate(manifest: Fields, read: ReadFile) -> StoredBundle:
    if manifest["format"] == 4:
        return _migrate_format_4(manifest, read)
    return _migrate_one_model(manifest, read)


def _migrate_format_4(manifest: Fields, read: ReadFile) -> StoredBundle:
    """Its networks are today's, and its rerankers and blends are not."""
    rerankers: dict[str, Mapping[str, BundledReranker]] = {}
    for kind, fields in manifest["rerankers"].items():
        if kind == "tile":
            rerankers[kind] = {RERANKER: _read_trees(fields, "config_trees", read)}
        else:
            if_new = _read_trees(fields, "option_trees", read)
            if_familiar = _read_trees(fields, "familiar_trees", read)
            rerankers[kind] = {RERANKER: OptionReranker(if_new, if_familiar)}
    blends = {
        kind: MixtureBlend(b["weights"], b["weights_if_familiar"], b["models"], b["shortlist"])
        for kind, b in manifest["blends"].items()
    }
    bundle = from_manifest({**manifest, "rerankers": {}, "blends": {}}, read)
    models = {name: UnmaskedModel(**vars(model)) for name, model in bundle.models.items()}
    return replace(bundle, models=models, rerankers=rerankers, blends=blends)


def _migrate_one_model(manifest: Fields, read: ReadFile) -> StoredBundle:
    values, prior, has_first_columns = _migrate_features(manifest["featurize"])
    features = parse(FeatureSettings, values, "featurize")
    networks = {
        served: [_migrate_network(read(name), manifest["format"]) for name in files]
        for served, files in manifest["networks"].items()
    }
    stored = UnmaskedModel(parse(PruneSettings, manifest["prune"], "prune"), features, networks)
    model: BundledModel = stored
    if has_first_columns or any(description_of(n[0]).get("early") for n in networks.values()):
        model = EarlyModel(stored, has_first_columns)
    rerankers = {kind: CONSTANTS["rerank"] | r for kind, r in manifest["rerankers"].items()}
    return StoredBundle(
        models={FIRST_MODEL: model},
        prior=parse(Prior, prior, "featurize.prior"),
        rerankers={kind: _migrate_rerankers(fields, read) for kind, fields in rerankers.items()},
        blends={kind: _migrate_blend(fields, features) for kind, fields in rerankers.items()},
        simulated=manifest["simulated"],
        trained_on=read_training_record(manifest.get("trained_on"), read),
    )


def _migrate_features(stated: Fields) -> tuple[dict[str, Any], dict[str, Any], bool]:
    """Return today's settings, the prior that was among them, and whether they are format 1's."""
    values = CONSTANTS["featurize"] | stated
    prior = values.pop("prior")
    has_first_columns = values.pop("revision", 1) == 1
    if has_first_columns:
        values["groups"] = values["groups"] | {"paired": False}
    return values, prior, has_first_columns


def _migrate_network(content: bytes, version: int) -> bytes:
    """Give it today's header, whose key `early` says how it differs from today's network."""
    description = description_of(content)
    inputs = description["inputs"]
    name = description["model"]["name"]
    model = _UNSTATED.get(name, {}) | description["model"]
    is_layout = inputs["kind"] == "layout"
    inputs["features"], prior, _ = _migrate_features(inputs["features"])
    shrinkage = inputs.pop("shrinkage", {})
    experience = inputs.pop("experience", {})
    inputs["seen"] = shrinkage.get("seen", [])

    early: dict[str, Any] = {}
    if name == "shared":
        strength = shrinkage.get("new", experience.get("elsewhere", 1))
        model |= {"prior": prior, "strength_on_new_nodes": strength}
        model["caution"] = model["caution"] or float(strength != 1)
        if model.pop("readout") == "total":  # it had no shrinkage, but its students need some
            early["total"] = True
            model |= {"strength_on_new_nodes": 0.1, "caution": 5}
        shapes = model.pop("shapes", experience.get("seen", []))
        revision = model.pop("revision", 1 if version < 3 else 2)
        padding_prior = model.pop("padding_prior")
        if revision == 1 and is_layout:
            early["shapes"] = shapes
        if padding_prior and is_layout:
            early["padding_prior"] = padding_prior
    elif name == "tgraph":
        revision = model.pop("revision", 1)
        if revision < 3 and not is_layout:
            early["activated_configs"] = True
            model["attention"] = model["attention"] if revision == 2 else False
    elif name in _UNSTATED and model.pop("revision", 1) == 1:
        early["first_design"] = True
    return with_description(content, description | {"model": model, "early": early})


def _read_trees(fields: Fields, key: str, read: ReadFile) -> Reranker:
    """Return today's reranker with the trees of that key, which may be absent."""
    return Reranker(
        trees=read(fields[key]).decode() if fields.get(key) else None,
        models=fields.get("models", []),
        plugin_columns=fields.get("plugin_columns", []),
        shortlist=fields["shortlist"],
        small_effect=fields["small_effect"],
        fitted_configs=fields["fitted_configs"],
    )


def _migrate_rerankers(fields: Fields, read: ReadFile) -> dict[str, BundledReranker]:
    """The fields tell the designs apart, since a bundle's copy got the newest format number."""
    if fields["kind"] == "tile":
        return {RERANKER: _read_trees(fields, "model", read)}
    is_additive = not fields.get("weights_if_familiar")
    by_options = OptionReranker(
        if_new=_read_trees(fields, "option_model", read),
        if_familiar=_read_trees(fields, "familiar_model", read),
        robust_fit=fields["robust_fit"],
        is_additive=is_additive,
    )
    if not fields.get("model"):
        return {RERANKER: by_options}
    by_pairs = PairReranker(read(fields["model"]).decode(), fields["anchors"], not is_additive)
    if is_additive and not by_options.if_new.trees:
        return {RERANKER: by_pairs}
    return {RERANKERS[0]: by_pairs, RERANKERS[1]: by_options}


def _migrate_blend(fields: Fields, features: FeatureSettings) -> BundledBlend:
    shortlist = fields["shortlist"] if fields["kind"] == "tile" else None
    if not fields.get("weights"):
        return StandardScoreBlend(fields["weight"], shortlist)

    def migrate_weights(stated: Mapping[str, Weights]) -> dict[str, Weights]:
        by_collection = {}
        for name, weights in stated.items():
            # Without frequencies, all candidates got the weights of the random collections.
            if not features.uses("frequency"):
                weights = stated.get(name.replace(":default", ":random"), weights)
            weights = dict(weights)
            # A lone reranker by options has the first name, as its scores always had.
            if not fields["model"] and COLLECTIONS[name].kind == "layout":
                weights[RERANKER] = weights.pop(RERANKERS[1], 0)
            by_collection[name] = weights
        return by_collection

    if_new = migrate_weights(fields["weights"])
    if_familiar = migrate_weights(fields.get("weights_if_familiar") or fields["weights"])
    return MixtureBlend(if_new, if_familiar, [FIRST_MODEL], shortlist)
