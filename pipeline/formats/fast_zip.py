"""A private copy of the module `zipfile` that uses zlib-ng, which is several times as fast as zlib.

`zipfile` takes no codec as an argument, and patching the shared module would change a user's own
program. The copy has its own classes, so its `BadZipFile` is not the usual one.
"""

from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

from zlib_ng import zlib_ng

__all__ = ["zipfile"]


def _copy_zipfile() -> ModuleType:
    spec = find_spec("zipfile")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(zlib=zlib_ng, crc32=zlib_ng.crc32)
    return module


if TYPE_CHECKING:
    import zipfile
else:
    zipfile = _copy_zipfile()
