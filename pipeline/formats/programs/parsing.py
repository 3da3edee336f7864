"""Telling the exported forms of a program apart, and having jaxlib parse them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from pipeline.formats.hlo_schema import STAND_IN
from pipeline.formats.text import decoded
from pipeline.support.errors import InputError

_BYTECODE = b"ML\xefR"
_HEAD = 2**20  # bytes; a dump begins with a stack trace
_MOST_QUOTED = 400  # letters of jaxlib's message, which may end with the whole module
_BEGINNINGS = {
    "HLO": re.compile(r"^\s*(HloModule|ENTRY|ROOT)\s", re.MULTILINE),
    "StableHLO": re.compile(r'^\s*(module|func\.func|"builtin\.module)\b.*[{(]', re.MULTILINE),
    "lazy IR": re.compile(r"^IR \{", re.MULTILINE),
}
_DUMPED = re.compile(r"^## BEGIN_GRAPH\s(.*?)^(?:## END_GRAPH|Graph Hash:)", re.MULTILINE | re.S)
# XLA's parser would fill such a constant with gigabytes of made-up values.
_ELIDED = re.compile(r"\bconstant\([\s({]*\.\.\.[\s.,{}()]*\)")


def serialized_modules(content: bytes) -> list[bytes]:
    """An HloModuleProto for each program in the file. There is none if its form is unknown."""
    if bytecode := _bytecode_in(content):
        with jaxlib_reading("MLIR bytecode"):
            from pipeline.formats.programs.stablehlo import from_bytecode

            return from_bytecode(bytecode)
    head = decoded(content[:_HEAD]).read()
    if not (form := next((name for name, each in _BEGINNINGS.items() if each.search(head)), None)):
        return []
    if form == "lazy IR":
        raise InputError(
            "this is PyTorch-XLA's lazy IR, which is not yet an XLA program. Run the model again "
            "with XLA_SAVE_TENSORS_FMT=hlo."
        )
    text = decoded(content).read()
    with jaxlib_reading(f"{form} text"):
        from pipeline.formats.programs.stablehlo import from_text

        read = _from_hlo if form == "HLO" else from_text
        return [module for each in _DUMPED.findall(text) or [text] for module in read(each)]


@contextmanager
def jaxlib_reading(form: str) -> Iterator[None]:
    try:
        import_module("jaxlib._hlo")  # it has no public name
    except ImportError:
        raise InputError(
            f"this is {form}, which takes jaxlib 0.10.2 or later to read. Install the extra `jax`: "
            "`pip install '.[jax]'` in the checkout."
        ) from None
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise InputError(f"jaxlib cannot read this {form}: {str(error)[:_MOST_QUOTED]}") from None


def _bytecode_in(content: bytes) -> bytes | None:
    """A serialized `jax.export` is a flatbuffer, in which the bytecode follows its length."""
    if content.startswith(_BYTECODE):
        return content
    if (first := content.find(_BYTECODE + b"\rStableHLO_v")) < 4:
        return None
    return content[first : first + int.from_bytes(content[first - 4 : first], "little")]


def _from_hlo(text: str) -> list[bytes]:
    from jaxlib._hlo import hlo_module_from_text

    text = _ELIDED.sub(f'custom-call(), custom_call_target="{STAND_IN}"', text)
    first, *others = re.split(r"^(?=[ \t]*HloModule\s)", text, flags=re.MULTILINE)
    modules = [first] * bool(_BEGINNINGS["HLO"].search(first)) + others
    return [hlo_module_from_text(each).as_serialized_hlo_module_proto() for each in modules]
