"""tpurank: ranking XLA compiler configs by runtime.

`__init__.pyi` lists the whole public Python interface, and docs/python.md describes it. Each name
is imported when it is first used, so that `import pipeline` loads neither torch nor pandas.
"""

import lazy_loader

__version__ = "0.1.0"
DEFAULT_MEMORY_MB = 384  # as in conf/common.yaml

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [*_names, "__version__"]
