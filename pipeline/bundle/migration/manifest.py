"""From an older `bundle.json` to today's contents. Every such bundle has one model.

Formats 1 and 2 did not store the constants that decide their scores. `constants.json` has the
values that both were made with.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pipeline.bundle.contents import BundledBlend, BundledModel, StoredBundle, StoredModel
from pipeline.bundle.migration.model import EarlyModel
from pipeline.bundle.migration.pairs import PairReranker
from pipeline.bundle.migration.reranking import EarlyReranker, StandardScoreBlend
from pipeline.ensemble.blend import Blend, Weights
from pipeline.ensemble.score_table import FIRST, RERANKER
from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.prune import PruneSettings
from pipeline.models.gnn.settings import Prior
from pipeline.models.serialization import description_of, with_description
from pipeline.rerank.reranker import Reranker
from pipeline.support.settings import parse

CONSTANTS = json.loads(Path(__file__).with_name("constants.json").read_bytes())
_TREES = {"config_trees": "model", "option_trees": "option_model"}
_TREES |= {"familiar_trees": "familiar_model"}
_UNSTATED = {  # by model: the settings that an older network may leave out
    "shared": {"readout": "total", "caution": 0, "pooled": 0},
    "tgraph": {"deduplicate": True},
    "baseline": {"segment_size": 5000, "attention": False, "deduplicate": True},
    "gst": {"dropout": 0, "attention": False, "deduplicate": True},
}


def migrated(manifest: Mapping[str, Any], read: Callable[[str], bytes]) -> StoredBundle:
    """`read` gives the content of a file that the manifest names."""
    values, prior, has_first_columns = _features(manifest["featurize"])
    features = parse(FeatureSettings, values, "featurize")
    networks = {
        serves: [_network(read(name), manifest["format"]) for name in files]
        for serves, files in manifest["networks"].items()
    }
    stored = StoredModel(parse(PruneSettings, manifest["prune"], "prune"), features, networks)
    model: BundledModel = stored
    if has_first_columns or any(description_of(n[0]).get("early") for n in networks.values()):
        model = EarlyModel(stored, has_first_columns)
    rerankers = {kind: CONSTANTS["rerank"] | each for kind, each in manifest["rerankers"].items()}
    listed = manifest.get("trained_on")
    return StoredBundle(
        {FIRST: model},
        parse(Prior, prior, "featurize.prior"),
        {kind: _reranker(each, read) for kind, each in rerankers.items()},
        {kind: _blend(each, features) for kind, each in rerankers.items()},
        manifest["simulated"],
        tuple(read(listed).decode().split()) if listed else None,
    )


def _features(stated: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], bool]:
    """Today's settings; the prior, which was among them; and whether it has format 1's columns."""
    values = CONSTANTS["featurize"] | stated
    prior, has_first_columns = values.pop("prior"), values.pop("revision", 1) == 1
    if has_first_columns:
        values["groups"] = values["groups"] | {"paired": False}
    return values, prior, has_first_columns


def _network(content: bytes, version: int) -> bytes:
    """With today's header. Its key `early` says how the network differs from today's, if at all."""
    described = description_of(content)
    inputs, name = described["inputs"], described["model"]["name"]
    model, early = _UNSTATED.get(name, {}) | described["model"], dict[str, Any]()
    inputs["features"], prior, _ = _features(inputs["features"])
    shrinkage, experience = inputs.pop("shrinkage", {}), inputs.pop("experience", {})
    inputs["seen"], is_layout = shrinkage.get("seen", []), inputs["kind"] == "layout"
    if name == "shared":
        strength = shrinkage.get("new", experience.get("elsewhere", 1))
        model |= {"prior": prior, "strength_on_new_nodes": strength}
        model["caution"] = model["caution"] or float(strength != 1)
        if model.pop("readout") == "total":  # it had no shrinkage, but its students need some
            early["total"], model["strength_on_new_nodes"], model["caution"] = True, 0.1, 5
        shapes = model.pop("shapes", experience.get("seen", []))
        if model.pop("revision", 1 if version < 3 else 2) == 1 and is_layout:
            early["shapes"] = shapes
        if (padding_prior := model.pop("padding_prior")) and is_layout:
            early["padding_prior"] = padding_prior
    elif name == "tgraph":
        if (revision := model.pop("revision", 1)) < 3 and not is_layout:
            early["activated_configs"] = True
            model["attention"] = model["attention"] if revision == 2 else False
    elif name in _UNSTATED and model.pop("revision", 1) == 1:
        early["first_design"] = True
    return with_description(content, described | {"model": model, "early": early})


def _reranker(fields: Mapping[str, Any], read: Callable[[str], bytes]) -> Reranker | EarlyReranker:
    """Told apart by their fields: a copy of an older bundle was written in the newest format."""
    settings = {key: fields[key] for key in ("shortlist", "small_effect", "fitted_configs")}
    settings |= {new: read(fields[old]).decode() for new, old in _TREES.items() if fields.get(old)}
    if fields["kind"] == "tile":
        return Reranker(**settings)
    is_additive, of_pairs = not fields.get("weights_if_familiar"), settings.pop("config_trees", "")
    pairs = PairReranker(of_pairs, fields["anchors"], not is_additive) if of_pairs else None
    if pairs or is_additive or fields["robust_fit"]:
        return EarlyReranker(Reranker(**settings), pairs, fields["robust_fit"], is_additive)
    return Reranker(**settings)


def _blend(fields: Mapping[str, Any], features: FeatureSettings) -> BundledBlend:
    shortlist = fields["shortlist"] if fields["kind"] == "tile" else None
    if not fields.get("weights"):
        return StandardScoreBlend(fields["weight"], shortlist)
    new, familiar = (
        _weights(each, has_pairs=bool(fields["model"]), as_random=not features.uses("frequency"))
        for each in (fields["weights"], fields.get("weights_if_familiar") or fields["weights"])
    )
    return Blend(new, familiar, [FIRST], shortlist)


def _weights(
    stated: Mapping[str, Weights], *, has_pairs: bool, as_random: bool
) -> dict[str, Weights]:
    """A lone reranker by options is now called `reranker`, as its scores always were.

    Without the frequency features, all candidates got the weights of the random collections.
    """
    found = {}
    for name in stated:
        uniform = name.replace(":default", ":random")
        found[name] = dict(stated.get(uniform, stated[name]) if as_random else stated[name])
        if not has_pairs and COLLECTIONS[name].kind == "layout":
            found[name][RERANKER] = found[name].pop("options", 0)
    return found
