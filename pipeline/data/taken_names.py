"""Telling one program in several forms from several programs with one name."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.identity import hash_structure
from pipeline.support.errors import InputError
from pipeline.support.progress import log


class _Owner(NamedTuple):
    path: Path
    structure: str
    configs: str


class TakenNames:
    """The IDs or the file names that a command has given to graphs so far."""

    def __init__(self) -> None:
        self._owners: dict[str, _Owner] = {}

    def take(self, name: str, path: Path, graph: Graph) -> bool:
        """Give the name to the graph, and return True. Return False if it repeats the name's owner.

        Raise if a different graph has the name.
        """
        new = _Owner(path, hash_structure(graph), _hash_configs(graph))
        owner = self._owners.setdefault(name, new)
        if owner is new:
            return True
        has_other_configs = len(graph.configs) > 0 and new.configs != owner.configs
        if new.structure != owner.structure or has_other_configs:
            raise InputError(f"{owner.path} also gives {name}, and they differ; rename one")
        log.info("%s is left out, since %s gives the same %s", path, owner.path, name)
        return False


def _hash_configs(graph: Graph) -> str:
    configs = graph.configs
    if isinstance(configs, LayoutConfigs):
        arrays = [configs.nodes, configs.group, configs.options, configs.choices]
    else:
        arrays = [configs.bounds]
    digest = hashlib.sha256()
    for array in [*arrays, graph.runtime]:
        digest.update(array.tobytes())
    return digest.hexdigest()
