"""A bundle as a folder: `bundle.json`, and the files that it names.

`bundle.json` has the format; each model's pruning, features and network files; the rerankers; the
blends' weights; the plug-ins that it needs; hashes of its models' code; and its own checksum. Every
other file is named by its SHA-256. It is a network (see models/serialization.py), trees in
LightGBM's text format, or the hashes of the training graphs. None is a pickle.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.bundle.contents import StoredBundle
from pipeline.bundle.manifest import FORMAT, from_manifest, to_manifest
from pipeline.bundle.migration.manifest import migrate
from pipeline.models.registry import BUILT_IN_MODELS
from pipeline.support.errors import InputError
from pipeline.support.files import DRAFT, write_bytes, write_json
from pipeline.support.plugins import allowed_plugins
from pipeline.support.progress import log
from pipeline.support.provenance import hash_module, is_edited

MANIFEST = "bundle.json"
_CONTENT_NAME = re.compile(r"[0-9a-f]{64}\.(safetensors|txt)")


def write_bundle(folder: Path, bundle: StoredBundle) -> None:
    """Files are named by their content and the manifest goes last, so it is whole at all times."""
    files: dict[str, bytes] = {}

    def store(content: bytes, suffix: str) -> str:
        name = f"{hashlib.sha256(content).hexdigest()}.{suffix}"
        files[name] = content
        return name

    manifest = to_manifest(bundle, store)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(folder / MANIFEST, manifest | {"checksum": _checksum(manifest)})
    for path in folder.iterdir():
        is_of_a_bundle = _CONTENT_NAME.fullmatch(path.name) or path.suffix == DRAFT
        if is_of_a_bundle and path.name not in files:
            path.unlink()


def copy_bundle(source: Path, target: Path) -> None:
    write_bundle(target, read_bundle(source))


def read_bundle(folder: Path) -> StoredBundle:
    """Read a bundle, or the one in a run's folder."""
    folder = folder.expanduser()
    if (folder / "bundle" / MANIFEST).is_file():
        folder /= "bundle"
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST}. Name a run's bundle/.")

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
        _warn_of_edited_models(folder, manifest.get("code", {}))
        read_file = partial(_read_checked_file, folder)
        if manifest["format"] < FORMAT:
            return migrate(manifest, read_file)
        return from_manifest(manifest, read_file)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the bundle {folder} is damaged ({cause}); copy it again, or rerun what made it"
        ) from None


def _read_checked_file(folder: Path, name: str) -> bytes:
    content = (folder / name).read_bytes() if _CONTENT_NAME.fullmatch(name) else b""
    if name.endswith(".txt"):  # git may check it out with Windows' line ends
        content = content.replace(b"\r\n", b"\n")
    if hashlib.sha256(content).hexdigest() != name.partition(".")[0]:
        raise ValueError(f"{name} does not match its checksum")
    return content


def _require_plugins(folder: Path, needed: Mapping[str, Mapping[str, str]]) -> None:
    missing = [plugin["entry"] for name, plugin in needed.items() if name not in allowed_plugins()]
    if missing:
        raise InputError(
            f"the bundle {folder} needs the plug-ins {missing}, and never imports code by itself. "
            "If you trust them, name them: with --plugins, or as plugins=[...] in an override or "
            "in pipeline.load."
        )
    for name, plugin in needed.items():
        if allowed_plugins()[name].digest != plugin["digest"]:
            log.warning("the plug-in %s has been edited since %s was trained", name, folder)


def _warn_of_edited_models(folder: Path, trained_with: Mapping[str, Mapping[str, Any]]) -> None:
    """Code that differs with no edit on either side is a later release, which keeps the scores."""
    for name, code in trained_with.items():
        module = BUILT_IN_MODELS.get(name)
        if module and (code["edited"] or is_edited(module)) and hash_module(module) != code["hash"]:
            log.warning("the code of model=%s has been edited since %s was trained", name, folder)


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
