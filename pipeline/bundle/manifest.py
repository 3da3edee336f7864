"""`bundle.json` in today's format: from a bundle's contents to it, and back."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from pipeline.bundle.contents import StoredBundle, StoredModel
from pipeline.ensemble.blend import Blend
from pipeline.ensemble.score_table import RERANKER
from pipeline.features.settings import FeatureSettings
from pipeline.graph.prune import PruneSettings
from pipeline.models.gnn.settings import Prior
from pipeline.models.registry import BUILT_IN_MODELS
from pipeline.rerank.reranker import Reranker
from pipeline.support.plugins import allowed_plugins
from pipeline.support.provenance import hash_module, is_edited
from pipeline.support.settings import parse

FORMAT = 5

StoreFile = Callable[[bytes, str], str]  # from a file's content and suffix to its name
ReadFile = Callable[[str], bytes]  # from a file's name to its content


def to_manifest(bundle: StoredBundle, store: StoreFile) -> dict[str, Any]:
    """Only today's parts can be written, and not those that the migration makes."""
    models = {}
    for name, model in bundle.models.items():
        assert isinstance(model, StoredModel)
        models[name] = {
            "prune": asdict(model.prune),
            "featurize": asdict(model.features),
            "networks": {
                served: [store(network, "safetensors") for network in networks]
                for served, networks in model.networks.items()
            },
        }
    rerankers = {}
    for kind, by_name in bundle.rerankers.items():
        reranker = by_name[RERANKER]
        assert isinstance(reranker, Reranker)
        trees = store(reranker.trees.encode(), "txt") if reranker.trees else None
        rerankers[kind] = asdict(reranker) | {"trees": trees}
    blends = {}
    for kind, blend in bundle.blends.items():
        assert isinstance(blend, Blend)
        blends[kind] = asdict(blend)
    record = bundle.trained_on
    return {
        "format": FORMAT,
        "simulated": bundle.simulated,
        "models": models,
        "prior": asdict(bundle.prior),
        "rerankers": rerankers,
        "blends": blends,
        "trained_on": None if record is None else store("\n".join(record).encode(), "txt"),
        "plugins": _list_plugins(bundle),
        "code": _describe_model_code(bundle),
    }


def from_manifest(manifest: Mapping[str, Any], read: ReadFile) -> StoredBundle:
    models = {
        name: StoredModel(
            parse(PruneSettings, model["prune"], "prune"),
            parse(FeatureSettings, model["featurize"], "featurize"),
            {served: list(map(read, files)) for served, files in model["networks"].items()},
        )
        for name, model in manifest["models"].items()
    }
    rerankers = {}
    for kind, fields in manifest["rerankers"].items():
        trees = read(fields["trees"]).decode() if fields["trees"] else None
        rerankers[kind] = {RERANKER: Reranker(**fields | {"trees": trees})}
    return StoredBundle(
        models=models,
        prior=parse(Prior, manifest["prior"], "prior"),
        rerankers=rerankers,
        blends={kind: Blend(**fields) for kind, fields in manifest["blends"].items()},
        simulated=manifest["simulated"],
        trained_on=read_training_record(manifest["trained_on"], read),
    )


def read_training_record(name: str | None, read: ReadFile) -> tuple[str, ...] | None:
    return tuple(read(name).decode().split()) if name else None


def _list_plugins(bundle: StoredBundle) -> dict[str, dict[str, str]]:
    """Return the plug-ins among its models and its feature groups."""
    names = {model["name"] for kind in bundle.kinds for model in bundle.settings(kind).values()}
    names |= {group for model in bundle.models.values() for group in model.features.groups}
    return {
        name: {"entry": plugin.entry, "digest": plugin.digest}
        for name, plugin in allowed_plugins().items()
        if name in names
    }


def _describe_model_code(bundle: StoredBundle) -> dict[str, dict[str, Any]]:
    """Return for each of its built-in models a hash of the code, and whether that was edited."""
    names = {model["name"] for kind in bundle.kinds for model in bundle.settings(kind).values()}
    return {
        name: {"hash": hash_module(module), "edited": is_edited(module)}
        for name, module in BUILT_IN_MODELS.items()
        if name in names
    }
