"""A bundle as a folder: `bundle.json`, and the files that it names.

`bundle.json` has the format; each model's pruning, features and network files; the rerankers; the
blends' weights; the plug-ins that it needs; and its own checksum. Every other file is named by its
SHA-256. It is a network (see models/serialization.py), trees in LightGBM's text format, or the
fingerprints of the training graphs. None is a pickle.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipeline.bundle.contents import StoredBundle, StoredModel
from pipeline.bundle.migration.manifest import migrated
from pipeline.ensemble.blend import Blend
from pipeline.features.settings import FeatureSettings
from pipeline.graph.prune import PruneSettings
from pipeline.models.gnn.settings import Prior
from pipeline.rerank.reranker import TREES, Reranker
from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes, write_json
from pipeline.support.plugins import allowed
from pipeline.support.progress import log
from pipeline.support.settings import parse

FORMAT = 4
MANIFEST = "bundle.json"
_CONTENT_NAME = re.compile(r"[0-9a-f]{64}\.(safetensors|txt)")


def write_bundle(folder: Path, bundle: StoredBundle) -> None:
    """Files are named by their content and the manifest goes last, so it is whole at all times."""
    files: dict[str, bytes] = {}

    def stored(content: bytes, suffix: str) -> str:
        name = f"{hashlib.sha256(content).hexdigest()}.{suffix}"
        files[name] = content
        return name

    manifest = _manifest_of(bundle, stored)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(folder / MANIFEST, manifest | {"checksum": _checksum(manifest)})
    for path in folder.iterdir():
        is_ours = _CONTENT_NAME.fullmatch(path.name) or path.suffix == ".draft"
        if is_ours and path.name not in files:
            path.unlink()


def _manifest_of(bundle: StoredBundle, stored: Callable[[bytes, str], str]) -> dict[str, Any]:
    models, rerankers, blends = {}, {}, {}
    for name, model in bundle.models.items():
        assert isinstance(model, StoredModel)
        networks = {k: [stored(n, "safetensors") for n in v] for k, v in model.networks.items()}
        settings = {"prune": asdict(model.prune), "featurize": asdict(model.features)}
        models[name] = settings | {"networks": networks}
    for kind, reranker in bundle.rerankers.items():
        assert isinstance(reranker, Reranker)
        fields = asdict(reranker)
        trees = {key: stored(fields[key].encode(), "txt") for key in TREES if fields[key]}
        rerankers[kind] = fields | trees
    for kind, blend in bundle.blends.items():
        assert isinstance(blend, Blend)
        blends[kind] = asdict(blend)
    seen = bundle.trained_on
    return {
        "format": FORMAT,
        "simulated": bundle.simulated,
        "models": models,
        "prior": asdict(bundle.prior),
        "rerankers": rerankers,
        "blends": blends,
        "trained_on": None if seen is None else stored("\n".join(seen).encode(), "txt"),
        "plugins": _plugins_of(bundle),
    }


def copy_bundle(source: Path, target: Path) -> None:
    write_bundle(target, read_bundle(source))


def read_bundle(folder: Path) -> StoredBundle:
    """`folder` is a bundle, or a run's folder with one in it."""
    folder = folder.expanduser()
    if (folder / "bundle" / MANIFEST).is_file():
        folder /= "bundle"
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST}. Name a run's bundle/.")

    def checked(name: str) -> bytes:
        content = (folder / name).read_bytes() if _CONTENT_NAME.fullmatch(name) else b""
        if name.endswith(".txt"):  # git may check it out with Windows' line ends
            content = content.replace(b"\r\n", b"\n")
        if hashlib.sha256(content).hexdigest() != name.partition(".")[0]:
            raise ValueError(f"{name} does not match its checksum")
        return content

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder} has bundle format {manifest['format']}, which is newer than the "
                f"version {FORMAT} that this tpurank reads; upgrade tpurank"
            )
        if manifest.pop("checksum") != _checksum(manifest):
            raise ValueError(f"{MANIFEST} does not match its checksum")
        _require_plugins(folder, manifest.get("plugins", {}))
        return (migrated if manifest["format"] < FORMAT else _contents_of)(manifest, checked)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the bundle {folder} is damaged ({cause}); copy it again, or rerun what made it"
        ) from None


def _contents_of(manifest: Mapping[str, Any], read: Callable[[str], bytes]) -> StoredBundle:
    models = {
        name: StoredModel(
            parse(PruneSettings, each["prune"], "prune"),
            parse(FeatureSettings, each["featurize"], "featurize"),
            {serves: list(map(read, files)) for serves, files in each["networks"].items()},
        )
        for name, each in manifest["models"].items()
    }
    rerankers = {
        kind: Reranker(**each | {key: read(each[key]).decode() for key in TREES if each[key]})
        for kind, each in manifest["rerankers"].items()
    }
    listed = manifest["trained_on"]
    return StoredBundle(
        models,
        parse(Prior, manifest["prior"], "prior"),
        rerankers,
        {kind: Blend(**each) for kind, each in manifest["blends"].items()},
        manifest["simulated"],
        tuple(read(listed).decode().split()) if listed else None,
    )


def _plugins_of(bundle: StoredBundle) -> dict[str, dict[str, str]]:
    names = {model["name"] for kind in bundle.kinds for model in bundle.settings(kind).values()}
    names |= {group for model in bundle.models.values() for group in model.features.groups}
    return {
        name: {"entry": plugin.entry, "digest": plugin.digest}
        for name, plugin in allowed().items()
        if name in names
    }


def _require_plugins(folder: Path, needed: Mapping[str, Mapping[str, str]]) -> None:
    if missing := [about["entry"] for name, about in needed.items() if name not in allowed()]:
        raise InputError(
            f"the bundle {folder} needs the plug-ins {missing}, and never imports code by itself. "
            "If you trust them, name them: with --plugins, or as plugins=[...] in an override or "
            "in pipeline.load."
        )
    for name, about in needed.items():
        if allowed()[name].digest != about["digest"]:
            log.warning("the plug-in %s has been edited since %s was trained", name, folder)


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
