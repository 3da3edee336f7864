"""From StableHLO to HLO, after the small edits without which jaxlib refuses a sound module."""

import re
from typing import Any

from jaxlib._jax import mlir
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from pipeline.formats.hlo_schema import STAND_IN, dynamic_dimension_error
from pipeline.support.errors import InputError


def convert_text(text: str) -> list[bytes]:
    """Return a serialized HloModuleProto for each module in the text.

    Modules may follow one another, with or without the line that MLIR's tools split at.
    """
    with _make_context():
        modules = []
        for part in re.split(r"(?m)^// -----$", text):
            modules += _convert_all(_parse_mlir(part))
        return modules


def convert_bytecode(content: bytes) -> list[bytes]:
    """Return a serialized HloModuleProto for each module in the bytecode."""
    with _make_context() as context:
        if b"StableHLO_v" in content[:32]:
            return _convert_all(stablehlo.deserialize_portable_artifact(context, content))
        return _convert_all(_parse_mlir(content))


def _make_context() -> Any:
    context = ir.Context()
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    mhlo.register_mhlo_dialect(context)
    for dialect in (chlo, sdy, stablehlo):
        dialect.register_dialect(context)
    return context


def _parse_mlir(source: str | bytes) -> Any:
    try:
        return ir.Module.parse(source)
    except ir.MLIRError as error:
        raise ValueError(str(error)) from None


def _convert_all(parsed: Any) -> list[bytes]:
    """Convert each module. MLIR wraps several in an outer one, and parses none as an empty one."""
    operations = [op.operation for op in parsed.body]
    if not operations:
        return []
    inner_modules = [operation for operation in operations if operation.name == "builtin.module"]
    return [_convert_module(module) for module in inner_modules or [parsed.operation]]


def _convert_module(module: Any) -> bytes:
    main = _ensure_main(module)
    _require_static_shapes(main)
    _replace_weights_without_data(module)
    text = module.get_asm(enable_debug_info=True, use_local_scope=True)
    computation = mlir.mlir_module_to_xla_computation(text)
    return bytes(computation.as_serialized_hlo_module_proto())


def _ensure_main(module: Any) -> Any:
    """Return the entry function, after renaming it to `main` if it has another name."""
    body = module.regions[0].blocks[0]
    functions = {op.name.value: op for op in body if op.operation.name == "func.func"}
    if "main" in functions:
        return functions["main"]
    public = [name for name, op in functions.items() if _is_public(op)]
    if len(public) != 1:
        cause = f"its public functions are {', '.join(public)}" if public else "none is public"
        raise InputError(f"the module has no function `main`, and {cause}; name the entry `main`")
    ir.SymbolTable.set_symbol_name(functions[public[0]], "main")
    return functions[public[0]]


def _is_public(function: Any) -> bool:
    return "sym_visibility" not in function.attributes or function.visibility.value == "public"


def _require_static_shapes(main: Any) -> None:
    for number, input_type in enumerate(main.type.inputs):
        # A dynamic dimension with an upper bound takes that bound as its size.
        if "?" in str(input_type) and "bounds<" not in str(input_type):
            raise dynamic_dimension_error(f"argument {number}, {input_type},")


def _replace_weights_without_data(module: Any) -> None:
    """Put a custom call in the place of each constant whose data is a resource.

    jaxlib converts no such constant, and only its shape matters here.
    """
    constants = []

    def collect_constant(operation: Any) -> Any:
        if operation.name.endswith(".constant"):
            constants.append(operation)
        return ir.WalkResult.ADVANCE

    module.walk(collect_constant)
    for constant in constants:
        value = constant.attributes["value"]
        is_tensor = "tensor" in str(constant.result.type)
        if is_tensor and not isinstance(value, ir.DenseElementsAttr):
            with ir.InsertionPoint(constant), constant.location:
                stand_in = stablehlo.CustomCallOp([constant.result.type], [], STAND_IN)
            constant.result.replace_all_uses_with(stand_in.result)
            constant.erase()
