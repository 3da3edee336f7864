"""Telling the exported forms of a program apart, and having jaxlib parse them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from pipeline.formats.hlo_schema import STAND_IN
from pipeline.formats.text import decode_text
from pipeline.support.errors import InputError

_BYTECODE_MAGIC = b"ML\xefR"
_HEAD_BYTES = 2**20  # in which a program must begin; a dump has a stack trace before it
_MAX_QUOTED = 400  # letters of jaxlib's message, which may end with the whole module
_BEGINNINGS = {
    "HLO": re.compile(r"^\s*(HloModule|ENTRY|ROOT)\s", re.MULTILINE),
    "StableHLO": re.compile(r'^\s*(module|func\.func|"builtin\.module)\b.*[{(]', re.MULTILINE),
    "lazy IR": re.compile(r"^IR \{", re.MULTILINE),
}
# A program in a dump of PyTorch-XLA.
_DUMPED = re.compile(r"^## BEGIN_GRAPH\s(.*?)^(?:## END_GRAPH|Graph Hash:)", re.MULTILINE | re.S)
_DUMPED_STARTS = ("TensorsGraphInfo:", "## BEGIN_GRAPH")  # each of its programs has these lines
# XLA's parser would fill such a constant with gigabytes of made-up values.
_ELIDED = re.compile(r"\bconstant\([\s({]*\.\.\.[\s.,{}()]*\)")


def parse_programs(content: bytes) -> list[bytes]:
    """Return a serialized HloModuleProto for each program, or none if the form is unknown."""
    if bytecode := _find_bytecode(content):
        with require_jaxlib("MLIR bytecode"):
            from pipeline.formats.programs.stablehlo import convert_bytecode

            return convert_bytecode(bytecode)
    form = _detect_text_form(content)
    if form is None:
        return []
    if form == "lazy IR":
        raise InputError(
            "this is PyTorch-XLA's lazy IR, which is not yet an XLA program. Run the model again "
            "with XLA_SAVE_TENSORS_FMT=hlo."
        )
    text = decode_text(content).read()
    with require_jaxlib(f"{form} text"):
        from pipeline.formats.programs.stablehlo import convert_text

        convert = _convert_hlo_text if form == "HLO" else convert_text
        modules = []
        for program in _split_dump(text):
            modules += convert(program)
        return modules


@contextmanager
def require_jaxlib(form: str) -> Iterator[None]:
    """Raise if jaxlib is missing, and turn its errors in the block into an InputError."""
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
        raise InputError(f"jaxlib cannot read this {form}: {str(error)[:_MAX_QUOTED]}") from None


def _split_dump(text: str) -> list[str]:
    """Return the programs in a dump of PyTorch-XLA. Any other text is returned whole."""
    programs = _DUMPED.findall(text)
    begun = max(len(re.findall(f"^{start}", text, re.MULTILINE)) for start in _DUMPED_STARTS)
    if len(programs) < begun:
        raise InputError(
            f"it begins {begun} graphs and ends only {len(programs)}, so one is cut off. Delete "
            "that graph from the file, or dump the model again."
        )
    return programs or [text]


def _detect_text_form(content: bytes) -> str | None:
    head = decode_text(content[:_HEAD_BYTES]).read()
    for form, beginning in _BEGINNINGS.items():
        if beginning.search(head):
            return form
    return None


def _find_bytecode(content: bytes) -> bytes | None:
    """Return the MLIR bytecode that the file is, or that a serialized `jax.export` holds."""
    if content.startswith(_BYTECODE_MAGIC):
        return content
    # An export is a flatbuffer, in which the bytecode follows four bytes with its length.
    start = content.find(_BYTECODE_MAGIC + b"\rStableHLO_v")
    if start < 4:
        return None
    length = int.from_bytes(content[start - 4 : start], "little")
    return content[start : start + length]


def _convert_hlo_text(text: str) -> list[bytes]:
    from jaxlib._hlo import hlo_module_from_text

    text = _ELIDED.sub(f'custom-call(), custom_call_target="{STAND_IN}"', text)
    preamble, *modules = re.split(r"^(?=[ \t]*HloModule\s)", text, flags=re.MULTILINE)
    if _BEGINNINGS["HLO"].search(preamble):  # it is a module without the HloModule line
        modules.insert(0, f"HloModule program\n{preamble}")
    return [hlo_module_from_text(module).as_serialized_hlo_module_proto() for module in modules]
