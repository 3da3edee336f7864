"""A private copy of the module `zipfile` that uses zlib-ng, which is several times as fast as zlib.

`zipfile` takes no codec as an argument, and patching the shared module would change a user's own
program. The copy has its own classes, so its `BadZipFile` is not the usual one.
"""

from collections.abc import Callable
from functools import partialmethod
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from zlib_ng import zlib_ng

__all__ = ["zipfile"]


def _copy_zipfile() -> ModuleType:
    spec = find_spec("zipfile")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(zlib=zlib_ng, crc32=zlib_ng.crc32)
    module.ZipExtFile._read2 = partialmethod(_read_when_needed, module.ZipExtFile._read2)
    return module


def _read_when_needed(member: Any, read: Callable[[Any, int], bytes], wanted: int) -> bytes:
    """Read a member's next compressed bytes, but only when the last ones are used up.

    `zipfile` keeps as many waiting as it is to inflate, and copies them twice in every call.
    Layouts inflate seventyfold, so that took a tenth of the time to ingest them.
    """
    if getattr(member._decompressor, "unconsumed_tail", None):  # only deflate has one
        return b""
    return read(member, wanted)


if TYPE_CHECKING:
    import zipfile
else:
    zipfile = _copy_zipfile()
