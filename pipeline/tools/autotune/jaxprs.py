"""Giving layouts to the dots and convolutions of a traced JAX function."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, primitives

from pipeline.features.product_shapes import Axes

_PRODUCTS = (primitives.dot_general_p, primitives.conv_general_dilated_p)

# Of the output and the two operands, each with its minor axis first. None leaves one free.
Layouts = Sequence[Axes | None]


def replace_products(traced: ClosedJaxpr, replace: Callable[[JaxprEqn], JaxprEqn]) -> ClosedJaxpr:
    """Return a copy with each product replaced, also inside calls, loops and branches."""
    # JAX lowers a jaxpr once however often it is called, so the copies must be shared as well.
    copies: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        if not isinstance(value, Jaxpr | ClosedJaxpr):
            return value
        if id(value) not in copies:
            if isinstance(value, Jaxpr):
                equations = [copy_equation(equation) for equation in value.eqns]
                copies[id(value)] = value.replace(eqns=equations)
            else:
                copies[id(value)] = value.replace(jaxpr=copy(value.jaxpr))
        return copies[id(value)]

    def copy_equation(equation: JaxprEqn) -> JaxprEqn:
        if equation.primitive in _PRODUCTS:
            return replace(equation)
        return equation.replace(params=jax.tree.map(copy, equation.params))

    return copy(traced)


def add_scope(equation: JaxprEqn, name: str) -> JaxprEqn:
    """Return the equation inside a named scope, which its HLO instruction's metadata will show."""
    source_info = equation.source_info
    name_stack = source_info.name_stack.extend(name)
    return equation.replace(source_info=source_info.replace(name_stack=name_stack))


def constrain_product(equation: JaxprEqn, layouts: Layouts, scope: str) -> JaxprEqn:
    """Return a call that computes the same product, with its tensors in those layouts.

    All that lies between the constraints is in `scope`. A copy there undoes one of the layouts.
    """
    output_layout, lhs_layout, rhs_layout = layouts

    def product(lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        lhs = _begin_constraint(lhs, lhs_layout)
        rhs = _begin_constraint(rhs, rhs_layout)
        with jax.named_scope(scope):
            lhs = _end_constraint(lhs, lhs_layout)
            rhs = _end_constraint(rhs, rhs_layout)
            output = equation.primitive.bind(lhs, rhs, **equation.params)
            output = _begin_constraint(output, output_layout)
        return _end_constraint(output, output_layout)

    with equation.ctx.manager:
        traced = jax.make_jaxpr(jax.jit(product))(*(operand.aval for operand in equation.invars))
    (call,) = traced.eqns
    return call.replace(
        invars=equation.invars, outvars=equation.outvars, source_info=equation.source_info
    )


def _begin_constraint(tensor: jax.Array, layout: Axes | None) -> jax.Array:
    """XLA:CPU meets a `with_layout_constraint` by copying there and back around the product.

    But it keeps all tensors row-major, so a transposed one has the layout. The barrier stops the
    two transposes from cancelling, and XLA folds the inner one into the product if it can.
    """
    if layout is None or jax.default_backend() != "cpu":
        return tensor
    return jax.lax.optimization_barrier(tensor.transpose(layout[::-1]))


def _end_constraint(tensor: jax.Array, layout: Axes | None) -> jax.Array:
    if layout is None:
        return tensor
    major_to_minor = layout[::-1]
    if jax.default_backend() != "cpu":
        return with_layout_constraint(tensor, Layout(major_to_minor))
    return tensor.transpose(np.argsort(major_to_minor).tolist())
