"""A trained model as a folder: `bundle.json`, and the files it names (see docs/formats.md)."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from pipeline.arrays import Floats
from pipeline.errors import InputError
from pipeline.features.featurizer import FeatureSettings, featurize
from pipeline.files import write_bytes, write_json
from pipeline.formats.dataset import COLLECTIONS, collection_of, kind_of
from pipeline.formats.inputs import read_graph
from pipeline.graph.graph import Graph
from pipeline.graph.prune import PruneSettings, prune
from pipeline.models.weights import from_bytes
from pipeline.ranker import Ranker, choose_device
from pipeline.rerank.reranker import Reranker
from pipeline.settings import parse

FORMAT = 1
MANIFEST = "bundle.json"
_CONTENT_NAME = re.compile(r"[0-9a-f]{64}\.(safetensors|txt)")


@dataclass(frozen=True)
class Contents:
    prune: PruneSettings
    features: FeatureSettings
    simulated: bool
    networks: Mapping[str, Sequence[bytes]]  # by kind, and by collection where that has its own
    rerankers: Mapping[str, Reranker]  # by kind


class Bundle:
    """A trained model. `pipeline.load` makes one."""

    def __init__(self, contents: Contents, device: str, memory_mb: int) -> None:
        self._contents, self._memory = contents, memory_mb * 2**20
        target = choose_device(device)
        self._rankers = {
            name: Ranker(
                [from_bytes(content, target).network for content in networks],
                contents.rerankers.get(kind_of(name)),
            )
            for name, networks in contents.networks.items()
        }

    @property
    def simulated(self) -> bool:
        """Whether it was trained on simulated data, and so knows nothing of real TPUs."""
        return self._contents.simulated

    def score(self, graph: str | os.PathLike[str] | Graph, collection: str | None = None) -> Floats:
        """One float64 per config, in the file's order; lower is faster.

        `collection` picks that collection's own networks, if the bundle has any. It is read from
        the path of a file in the dataset's tree.
        """
        if not isinstance(graph, Graph):
            collection = collection or collection_of(Path(graph))
            graph = read_graph(Path(graph))
        if collection and (collection not in COLLECTIONS or kind_of(collection) != graph.kind):
            raise InputError(f"{collection!r} is not a {graph.kind} collection")
        ranker = self._rankers.get(collection or "") or self._rankers.get(graph.kind)
        if ranker is None:
            raise InputError(f"the bundle has no {graph.kind} model")
        if not len(graph.configs):
            return np.zeros(0)
        pruned = prune(graph, self._contents.prune)
        example, number = featurize(graph, pruned, self._contents.features).distinct()
        return ranker.scores([example], self._memory)[0][number]


def write_bundle(folder: Path, contents: Contents) -> None:
    """Files are named by their content and the manifest goes last, so it is whole at all times."""
    files: dict[str, bytes] = {}

    def stored(content: bytes, suffix: str) -> str:
        name = f"{hashlib.sha256(content).hexdigest()}.{suffix}"
        files[name] = content
        return name

    manifest = {
        "format": FORMAT,
        "simulated": contents.simulated,
        "prune": asdict(contents.prune),
        "featurize": asdict(contents.features),
        "networks": {
            name: [stored(content, "safetensors") for content in networks]
            for name, networks in contents.networks.items()
        },
        "rerankers": {
            kind: asdict(reranker) | {"model": stored(reranker.model.encode(), "txt")}
            for kind, reranker in contents.rerankers.items()
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / f".{folder.name}.lock"):
        for name, content in files.items():
            write_bytes(folder / name, content)
        write_json(folder / MANIFEST, manifest | {"checksum": _checksum(manifest)})
        for path in folder.iterdir():
            if path.name not in files and (
                _CONTENT_NAME.fullmatch(path.name) or path.suffix == ".draft"
            ):
                path.unlink()


def read_bundle(folder: Path) -> Contents:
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
        return Contents(
            prune=parse(PruneSettings, manifest["prune"], "prune"),
            features=parse(FeatureSettings, manifest["featurize"], "featurize"),
            simulated=manifest["simulated"],
            networks={
                name: list(map(checked, files)) for name, files in manifest["networks"].items()
            },
            rerankers={
                kind: Reranker(**fields | {"model": checked(fields["model"]).decode()})
                for kind, fields in manifest["rerankers"].items()
            },
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"the bundle {folder} is damaged ({cause}); copy it again, or rerun what made it"
        ) from None


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
