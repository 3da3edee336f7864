"""Programs as users have them: StableHLO text, HLO text, and PyTorch-XLA's dumps. jaxlib parses."""

import re
from importlib import import_module

from pipeline.formats.text import decoded
from pipeline.support.errors import InputError

_PARSERS = ("jaxlib._hlo", "jaxlib._jax")  # jaxlib has no public name for either
_HEAD = 2**20  # bytes; a dump begins with a stack trace
_BEGINNINGS = {
    "HLO": re.compile(r"^\s*HloModule\s", re.MULTILINE),
    "StableHLO": re.compile(r"^\s*(module|func\.func)\b.*[{(]", re.MULTILINE),
}
_DUMPED = re.compile(r"^## BEGIN_GRAPH\s(.*?)^(?:## END_GRAPH|Graph Hash:)", re.MULTILINE | re.S)


def text_format(content: bytes) -> str | None:
    head = decoded(content[:_HEAD]).read()
    return next((name for name, begins in _BEGINNINGS.items() if begins.search(head)), None)


def serialized_modules(content: bytes, name: str) -> list[bytes]:
    """An HloModuleProto for each program in text of that format. A dump may hold several."""
    try:
        _hlo, _jax = map(import_module, _PARSERS)
    except ImportError:
        raise InputError(
            f"this is {name} text, which takes jaxlib to read. Install the extra `jax`: "
            "`pip install '.[jax]'` in the checkout."
        ) from None
    parser = _hlo.hlo_module_from_text
    if name == "StableHLO":
        parser = _jax.mlir.mlir_module_to_xla_computation
    text = decoded(content).read()
    try:
        modules = map(parser, _DUMPED.findall(text) or [text])
        return [module.as_serialized_hlo_module_proto() for module in modules]
    except RuntimeError as error:
        raise InputError(f"jaxlib cannot read this {name} text: {error}") from None
