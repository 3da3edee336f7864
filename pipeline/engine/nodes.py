"""What every node of a cluster must have in common with the machine that runs the command."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.support import plugins
from pipeline.support.code import sources_at_start
from pipeline.support.files import sha256_of
from pipeline.support.progress import join_first_few

_DISTRIBUTIONS = ("tpurank", "lightgbm", "numpy", "polars", "scipy", "torch")


@contextmanager
def open_node_comparison(data: Sequence[Path], cache: Path) -> Iterator[Callable[[], list[str]]]:
    """Yield a function that lists how the machine that runs it differs from this one."""
    data_sizes = {path: _file_size(path) for path in data}
    plugin_hashes = {}
    for plugin in plugins.allowed_plugins().values():
        for source in plugin.sources:
            plugin_hashes[source.path] = hashlib.sha256(source.content).hexdigest()
    cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".shared-", dir=cache) as folder:
        snapshot = _Snapshot(
            data_sizes=data_sizes,
            folder_in_cache=Path(folder),
            versions=_installed_versions(),
            source_hashes=_source_hashes(),
            plugin_hashes=plugin_hashes,
        )
        yield snapshot.list_differences


@dataclass(frozen=True)
class _Snapshot:
    """What the machine that runs the command has."""

    data_sizes: Mapping[Path, int | None]
    folder_in_cache: Path  # a new one, which a node sees only if it shares the cache
    versions: Mapping[str, str]
    source_hashes: Mapping[str, str]
    plugin_hashes: Mapping[Path, str]

    def list_differences(self) -> list[str]:
        """Describe each way in which the machine that calls this differs from the snapshot."""
        differences = []
        files = [path for path, size in self.data_sizes.items() if _file_size(path) != size]
        if files:
            differences.append(
                f"data files are missing there, or of another size: {join_first_few(files, 2)}"
            )

        try:
            (self.folder_in_cache / "written").touch()
        except OSError as error:
            cache = self.folder_in_cache.parent
            differences.append(f"the cache {cache} is not shared and writable: {error.strerror}")

        for name, installed in _installed_versions().items():
            expected = self.versions[name]
            if installed != expected:
                differences.append(f"it has {name} {installed}, and this machine has {expected}")

        modules = {name for name, _ in self.source_hashes.items() ^ _source_hashes().items()}
        if modules:
            differences.append(f"its code differs in {join_first_few(sorted(modules))}")

        for path, digest in self.plugin_hashes.items():
            if not path.is_file() or sha256_of(path) != digest:
                differences.append(f"the plug-in file {path} is missing there, or differs")
        return differences


def _file_size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _installed_versions() -> dict[str, str]:
    # A build's suffix is dropped, since only some nodes may have torch's build for GPUs.
    return {name: version(name).partition("+")[0] for name in _DISTRIBUTIONS}


def _source_hashes() -> dict[str, str]:
    return {name: hashlib.sha256(text).hexdigest() for name, text in sources_at_start().items()}
