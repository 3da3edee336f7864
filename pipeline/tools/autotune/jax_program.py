"""A JAX function as a graph, and the same function with the layouts that were chosen for that."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Annotated, Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from pydantic import BaseModel, Field

from pipeline.features.product_shapes import Axes
from pipeline.formats.protobuf import read_lowered
from pipeline.graph import opcodes
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.graph import Graph
from pipeline.graph.identity import hash_operations
from pipeline.report.operations import SLOT_NAMES, Row
from pipeline.support.errors import InputError
from pipeline.support.progress import join_first_few
from pipeline.support.settings import parse_argument
from pipeline.tools.autotune.compiled_hlo import find_copies
from pipeline.tools.autotune.jaxprs import Layouts, add_scope, constrain_product, replace_products

Function = Callable[..., Any]

_SCOPE = "tpurank_product_"
_FULL_LOCATIONS = "jax_include_full_tracebacks_in_locations"  # without it, HLO shows no scopes
_REMEDY = "Layouts hold for one function and one set of shapes; run `autotune` on these."
_LayoutText = Annotated[str, Field(pattern=r"^\{\d(,\d)*\}$")]


class Choice(BaseModel):
    """One instruction's entry in what `CostModel.layouts` gives."""

    program: str
    operation: str
    shape: str
    output: _LayoutText | None
    operand_0: _LayoutText | None
    operand_1: _LayoutText | None

    @property
    def layouts(self) -> Layouts:
        return [_parse_layout(text) for text in (self.output, self.operand_0, self.operand_1)]


def apply_layouts(f: Function, layouts: object) -> Function:
    """Return `f` jitted with those layouts. They are checked when a call shows the shapes."""
    choices = parse_choices(layouts)

    @wraps(f, updated=())
    def with_layouts(*arguments: Any, **keywords: Any) -> Any:
        function = f
        if keywords:  # the order of the arguments is part of the program
            bound = inspect.signature(f).bind(*arguments, **keywords)
            function = partial(f, **bound.kwargs)
            arguments = bound.args
        return JaxProgram(function, arguments).with_layouts(choices)(*arguments)

    return jax.jit(with_layouts)


class JaxProgram:
    """A function that was traced for some arguments' shapes.

    It is lowered with each product in a numbered scope, which leads from the graph's node back to
    the equation.
    """

    def __init__(self, f: Function, arguments: Sequence[Any]) -> None:
        self.name = getattr(f, "__name__", "f")
        self._traced, outputs = jax.make_jaxpr(f, return_shape=True)(*arguments)
        self._output_tree = jax.tree.structure(outputs)
        products: list[JaxprEqn] = []

        def number(equation: JaxprEqn) -> JaxprEqn:
            products.append(equation)
            return add_scope(equation, f"{_SCOPE}{len(products) - 1}")

        self.graph = self._to_graph(replace_products(self._traced, number))
        self._product_numbers = {equation: number for number, equation in enumerate(products)}
        self.equations: dict[int, JaxprEqn] = {}  # by node
        for node, origin in self.graph.origins.items():
            product_number = _find_product_number(origin.scopes)
            if product_number is not None and self.graph.opcode[node] != opcodes.RESHAPE:
                equation = products[product_number]
                if all(tensor.ndim <= MAX_RANK for tensor in _tensors_of(equation)):
                    self.equations[node] = equation

    def with_layouts(self, choices: dict[str, Choice]) -> Function:
        """Return the function, not yet jitted, with those layouts for its products."""
        layouts_by_equation = self._match_equations(choices)

        def constrain(equation: JaxprEqn) -> JaxprEqn:
            chosen = layouts_by_equation.get(equation, ())
            scope = f"{_SCOPE}{self._product_numbers[equation]}"
            return constrain_product(equation, chosen, scope) if any(chosen) else equation

        return partial(self._call, replace_products(self._traced, constrain))

    def keep_taken(self, layouts: Row, compiled: jax.stages.Compiled) -> Row:
        """Return `layouts` without those that XLA undid, by a copy next to their product.

        XLA merges axes and swaps operands, so a copy's tensor is known only by its size.
        """
        copies = {
            (_find_product_number(copy.scopes), copy.elements) for copy in find_copies(compiled)
        }
        taken = {}
        for name, row in layouts.items():
            equation = self.equations[row["node"]]
            number = self._product_numbers[equation]
            taken[name] = row | {
                slot: None
                for slot, tensor in zip(SLOT_NAMES, _tensors_of(equation), strict=True)
                if (number, tensor.size) in copies
            }
        return taken

    def _to_graph(self, traced: ClosedJaxpr) -> Graph:
        """The graph is the same on whichever devices the arguments lie."""
        avals: list[Any] = traced.in_avals
        shapes = [
            jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in avals
        ]
        function = jaxpr_as_fun(traced)
        function.__name__ = self.name  # warnings name it
        return read_lowered(lower_with_scopes(function, shapes))

    def _call(self, traced: ClosedJaxpr, *arguments: Any) -> Any:
        outputs = jaxpr_as_fun(traced)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._output_tree, outputs)

    def _match_equations(self, choices: dict[str, Choice]) -> dict[JaxprEqn, Layouts]:
        """Reshapes, and products that JAX makes only while it lowers, are left to the compiler."""
        program = hash_operations(self.graph)
        node_by_name = {name: node for node, name in enumerate(self.graph.names or ())}
        layouts_by_equation: dict[JaxprEqn, Layouts] = {}
        for name, choice in choices.items():
            if choice.program != program:
                raise InputError(f"{self._describe_mismatch(name, choice)} {_REMEDY}")
            if name not in node_by_name:
                raise InputError(
                    f"{self.name} has no instruction {name!r}. An .npz file keeps no names, so "
                    "take the layouts from the program itself."
                )
            equation = self.equations.get(node_by_name[name])
            if equation is None:
                continue
            _check_ranks(name, choice.layouts, equation)
            if layouts_by_equation.setdefault(equation, choice.layouts) != choice.layouts:
                raise InputError(
                    f"{name} is in a function that is called several times, and another call "
                    "has other layouts for it. Give them all the same."
                )
        return layouts_by_equation

    def _describe_mismatch(self, name: str, choice: Choice) -> str:
        shapes = join_first_few([aval.str_short() for aval in self._traced.in_avals])
        return (
            f"the layouts of {name}, a {choice.operation} of shape {choice.shape}, were found for "
            f"another program than {self.name}({shapes})."
        )


def lower_with_scopes(function: Function, arguments: Sequence[Any]) -> jax.stages.Lowered:
    users_setting = getattr(jax.config, _FULL_LOCATIONS)
    jax.config.update(_FULL_LOCATIONS, True)
    try:
        return jax.jit(function).lower(*arguments)
    finally:
        jax.config.update(_FULL_LOCATIONS, users_setting)


def parse_choices(layouts: object) -> dict[str, Choice]:
    return parse_argument("layouts", layouts, dict[str, Choice])


def _find_product_number(scopes: str) -> int | None:
    scope = re.search(rf"{_SCOPE}(\d+)", scopes)
    return int(scope[1]) if scope else None


def _parse_layout(text: str | None) -> Axes | None:
    if text is None:
        return None
    return tuple(int(axis) for axis in text.strip("{}").split(","))


def _tensors_of(equation: JaxprEqn) -> list[Any]:
    """Return the types of the output and the two operands."""
    return [variable.aval for variable in [*equation.outvars, *equation.invars]]


def _check_ranks(name: str, layouts: Layouts, equation: JaxprEqn) -> None:
    for layout, tensor in zip(layouts, _tensors_of(equation), strict=True):
        if layout is not None and sorted(layout) != list(range(tensor.ndim)):
            raise InputError(
                f"{name} has a layout with the axes {list(layout)} for its tensor "
                f"{tensor.str_short()}. A layout must name each axis once."
            )
