"""From StableHLO to HLO, after the small edits without which jaxlib refuses a sound module."""

import re
from typing import Any

from jaxlib._jax import mlir
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from pipeline.formats.hlo_schema import STAND_IN, dynamic_dimension
from pipeline.support.errors import InputError


def from_text(text: str) -> list[bytes]:
    """Modules may follow one another, with or without the line that MLIR's tools split at."""
    with _context():
        return [each for part in re.split(r"(?m)^// -----$", text) for each in _in(_parsed(part))]


def from_bytecode(content: bytes) -> list[bytes]:
    with _context() as context:
        if b"StableHLO_v" in content[:32]:
            return _in(stablehlo.deserialize_portable_artifact(context, content))
        return _in(_parsed(content))


def _context() -> Any:
    context, registry = ir.Context(), ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    mhlo.register_mhlo_dialect(context)
    for dialect in (chlo, sdy, stablehlo):
        dialect.register_dialect(context)
    return context


def _parsed(source: str | bytes) -> Any:
    try:
        return ir.Module.parse(source)
    except ir.MLIRError as error:
        raise ValueError(str(error)) from None


def _in(parsed: Any) -> list[bytes]:
    inner = [each.operation for each in parsed.body if each.operation.name == "builtin.module"]
    return [_converted(each) for each in inner or [parsed.operation] * bool(list(parsed.body))]


def _converted(module: Any) -> bytes:
    _require_static(_as_main(module))
    _replace_weights_without_data(module)
    text = module.get_asm(enable_debug_info=True, use_local_scope=True)
    computation = mlir.mlir_module_to_xla_computation(text)
    return bytes(computation.as_serialized_hlo_module_proto())


def _as_main(module: Any) -> Any:
    """The entry function, which is renamed if it has another name."""
    body = module.regions[0].blocks[0]
    functions = {op.name.value: op for op in body if op.operation.name == "func.func"}
    if "main" in functions:
        return functions["main"]
    public = [name for name, op in functions.items() if _is_public(op)]
    if len(public) != 1:
        found = f"its public functions are {', '.join(public)}" if public else "none is public"
        raise InputError(f"the module has no function `main`, and {found}; name the entry `main`")
    ir.SymbolTable.set_symbol_name(functions[public[0]], "main")
    return functions[public[0]]


def _is_public(function: Any) -> bool:
    return "sym_visibility" not in function.attributes or function.visibility.value == "public"


def _require_static(main: Any) -> None:
    """A dimension with an upper bound is padded to that bound, so it has a size."""
    for number, given in enumerate(main.type.inputs):
        if "?" in str(given) and "bounds<" not in str(given):
            raise dynamic_dimension(f"argument {number}, {given},")


def _replace_weights_without_data(module: Any) -> None:
    """Only a constant's shape matters here, and jaxlib converts none whose data is a resource."""
    found = []

    def note(operation: Any) -> Any:
        if operation.name.endswith(".constant"):
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.walk(note)
    for constant in found:
        value, is_tensor = constant.attributes["value"], "tensor" in str(constant.result.type)
        if is_tensor and not isinstance(value, ir.DenseElementsAttr):
            with ir.InsertionPoint(constant), constant.location:
                stand_in = stablehlo.CustomCallOp([constant.result.type], [], STAND_IN)
            constant.result.replace_all_uses_with(stand_in.result)
            constant.erase()
