"""A trained model as a folder: `bundle.json`, and the files it names.

`bundle.json` has the format, the pruning and feature settings with their constants, the files that
serve each kind and collection, the blend's weights, the plug-ins that it needs, and its checksum.
The other files are named by their SHA-256: a network (see models/serialization.py), a reranker in
LightGBM's text format, or the fingerprints of the training graphs. None is a pickle.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.data.prepared import PreparedGraph
from pipeline.features.settings import FeatureSettings
from pipeline.graph.prune import PruneSettings
from pipeline.legacy.bundles import reranker_class, upgraded_manifest, upgraded_network
from pipeline.models.serialization import model_of
from pipeline.rerank.reranker import Reranker
from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes, write_json
from pipeline.support.plugins import allowed
from pipeline.support.progress import log
from pipeline.support.settings import parse

FORMAT = 3
MANIFEST = "bundle.json"
_TREES = ("model", "option_model", "familiar_model")
_CONTENT_NAME = re.compile(r"[0-9a-f]{64}\.(safetensors|txt)")


@dataclass(frozen=True)
class StoredBundle:
    prune: PruneSettings
    features: FeatureSettings
    simulated: bool
    networks: Mapping[str, Sequence[bytes]]  # by kind, and by collection where that has its own
    rerankers: Mapping[str, Reranker]  # by kind
    trained_on: frozenset[str] | None = None  # the graphs' fingerprints; format 1 has none

    @property
    def needs_history(self) -> bool:
        """The layout networks of format 1 rank at random without a search's frequencies."""
        return self.features.revision == 1 and self.features.uses("frequency")

    def also_trained_on(self, graphs: Sequence[PreparedGraph]) -> frozenset[str] | None:
        known = self.trained_on
        return None if known is None else known | {graph.fingerprint for graph in graphs}


def write_bundle(folder: Path, bundle: StoredBundle) -> None:
    """Files are named by their content and the manifest goes last, so it is whole at all times."""
    files: dict[str, bytes] = {}

    def stored(content: bytes, suffix: str) -> str:
        name = f"{hashlib.sha256(content).hexdigest()}.{suffix}"
        files[name] = content
        return name

    manifest = {
        "format": FORMAT,
        "simulated": bundle.simulated,
        "prune": asdict(bundle.prune),
        "featurize": asdict(bundle.features),
        "networks": {
            name: [stored(content, "safetensors") for content in networks]
            for name, networks in bundle.networks.items()
        },
        "rerankers": {
            kind: asdict(reranker)
            | {
                key: stored(text.encode(), "txt")
                for key in _TREES
                if (text := getattr(reranker, key))
            }
            for kind, reranker in bundle.rerankers.items()
        },
    }
    if bundle.trained_on is not None:
        manifest["trained_on"] = stored("\n".join(sorted(bundle.trained_on)).encode(), "txt")
    if needed := _plugins_of(bundle):
        manifest["plugins"] = needed
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(folder / MANIFEST, manifest | {"checksum": _checksum(manifest)})
    for path in folder.iterdir():
        if path.name not in files and (
            _CONTENT_NAME.fullmatch(path.name) or path.suffix == ".draft"
        ):
            path.unlink()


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
        networks = {name: list(map(checked, files)) for name, files in manifest["networks"].items()}
        if manifest["format"] < FORMAT:
            manifest = upgraded_manifest(manifest)
            networks = {name: list(map(upgraded_network, each)) for name, each in networks.items()}
        listed = manifest.get("trained_on")
        return StoredBundle(
            trained_on=frozenset(checked(listed).decode().split()) if listed else None,
            prune=parse(PruneSettings, manifest["prune"], "prune"),
            features=parse(FeatureSettings, manifest["featurize"], "featurize"),
            simulated=manifest["simulated"],
            networks=networks,
            rerankers={
                kind: reranker_class(fields)(
                    **fields
                    | {key: checked(fields[key]).decode() for key in _TREES if fields.get(key)}
                )
                for kind, fields in manifest["rerankers"].items()
            },
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the bundle {folder} is damaged ({cause}); copy it again, or rerun what made it"
        ) from None


def _plugins_of(bundle: StoredBundle) -> dict[str, dict[str, str]]:
    names = {model_of(networks[0])["name"] for networks in bundle.networks.values()}
    return {
        name: {"entry": plugin.entry, "digest": plugin.digest}
        for name, plugin in allowed().items()
        if name in names or name in bundle.features.groups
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
