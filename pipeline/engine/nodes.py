"""What every node of a cluster must have in common with the machine that runs the command."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.engine.code import sources_at_start
from pipeline.support import plugins
from pipeline.support.files import sha256_of
from pipeline.support.progress import some

_DISTRIBUTIONS = ("tpurank", "lightgbm", "numpy", "polars", "scipy", "torch")


@contextmanager
def comparison(data: Sequence[Path], cache: Path) -> Iterator[Callable[[], list[str]]]:
    """Gives a function that lists how the machine that runs it differs from this one."""
    sizes = {path: _size(path) for path in data}
    sources = [source for plugin in plugins.allowed().values() for source in plugin.sources]
    of_plugins = {each.path: hashlib.sha256(each.content).hexdigest() for each in sources}
    cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".shared-", dir=cache) as marker:
        yield partial(_differences, sizes, Path(marker), _versions(), _code(), of_plugins)


def _differences(
    sizes: Mapping[Path, int | None],
    marker: Path,
    versions: Mapping[str, str],
    code: Mapping[str, str],
    of_plugins: Mapping[Path, str],
) -> list[str]:
    found, own_code = [], _code()
    if files := [path for path, size in sizes.items() if _size(path) != size]:
        found.append(f"data files are missing there, or of another size: {some(files, 2)}")
    try:
        (marker / "written").touch()
    except OSError as error:
        found.append(f"the cache {marker.parent} is not shared and writable: {error.strerror}")
    found += [
        f"it has {name} {own}, and this machine has {versions[name]}"
        for name, own in _versions().items()
        if own != versions[name]
    ]
    if modules := sorted({name for name, _ in code.items() ^ own_code.items()}):
        found.append(f"its code differs in {some(modules)}")
    found += [
        f"the plug-in file {path} is missing there, or differs"
        for path, digest in of_plugins.items()
        if not path.is_file() or sha256_of(path) != digest
    ]
    return found


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _versions() -> dict[str, str]:
    """Without a build's suffix, since only some nodes may have torch's build for GPUs."""
    return {name: version(name).partition("+")[0] for name in _DISTRIBUTIONS}


def _code() -> dict[str, str]:
    return {name: hashlib.sha256(text).hexdigest() for name, text in sources_at_start().items()}
