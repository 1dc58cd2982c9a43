"""The importers of elementwise arithmetic, which choose the cheapest layers for each case."""

from functools import partial, reduce

import numpy as np

from midge.compiler.frontend.builder import Builder, find_channel_axis, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.binary import OPERATIONS, Binary
from midge.compiler.ops.depthwise import add_channel_scaling
from midge.compiler.ops.elementwise import (
    add_broadcast_layer,
    add_expression,
    add_if_unary,
    get_broadcast_shape,
)
from midge.compiler.ops.expression import Term
from midge.compiler.ops.formula import Formula
from midge.compiler.ops.functions import create_leaky_relu
from midge.compiler.ops.normalization_patterns import add_if_normalization
from midge.compiler.ops.unary import Unary, add_unary_function
from midge.core.arrays import Floats


def _compute_finite_log(x: Floats) -> Floats:
    """Return the logarithm of `x`. At zero it is finite, and its exponential is still tiny."""
    return np.log(np.where(x == 0, 1e-9, x))


_QUOTIENT = Term("Mul", [0, Term(np.reciprocal, [1])])
_LOG_RATIO = Term("Sub", [Term(lambda x: np.log(np.abs(x)), [index]) for index in range(2)])
_SIGN = Term("Mul", [Term(np.sign, [0]), Term(lambda x: np.where(x < 0, -1.0, 1.0), [1])])
_ANGLE = Term("Mul", [_SIGN, Term(lambda x: np.arctan(np.exp(x)), [_LOG_RATIO])])
"""The arc tangent of a quotient, whose own range would be unbounded."""
_LOG_POWER = Term("Mul", [Term(_compute_finite_log, [0]), 1])


def add_binary_operation(
    builder: Builder, node: Node, operator: str, first: Value, second: Value
) -> View:
    """Add the layers for `first` `operator` `second` of `node`, and return the result."""
    operation, shape = OPERATIONS[operator], get_broadcast_shape(node, [first, second])
    neutral = operator in ("Mul", "Div")
    if isinstance(first, View) and not isinstance(second, View) and (second == neutral).all():
        return View(first.tensor, np.broadcast_to(first.index, shape))
    if result := add_if_unary(builder, node, operation, [first, second]):
        return result
    if isinstance(first, View) and isinstance(second, View):
        if result := add_if_normalization(builder, operator, first, second):
            return result
        if operator == "Add" and (gated := _fuse_residual_gate(builder, first, second)):
            return View(gated, np.broadcast_to(first.index, shape))
    if operator == "Div":
        if not isinstance(second, View):
            return add_binary_operation(builder, node, "Mul", first, 1 / second.astype(np.float32))
        return add_expression(builder, node, _QUOTIENT, [first, second])
    is_swapped = not isinstance(first, View)
    view, other = (second, first) if is_swapped else (first, second)
    assert isinstance(view, View)
    if not isinstance(other, View) and other.size == max(other.shape):
        broadcast = View(view.tensor, np.broadcast_to(view.index, shape))
        axis, vector = len(shape) - other.ndim + int(np.argmax(other.shape)), other.ravel()
        offset = operation(vector, 0) if is_swapped else operation(0, vector)
        sign = -1 if operator == "Sub" and is_swapped else 1
        gain = vector if operator == "Mul" else np.full(other.size, sign)
        if axis == find_channel_axis(broadcast) or other.size * 4 > broadcast.index.size:
            return add_channel_scaling(builder, broadcast, axis, gain, offset)
    return add_broadcast_layer(builder, node, _create_binary, [first, second], operator)


def get_operands(node: Node) -> list[Value]:
    """Return the inputs of `node`, none of which may be omitted."""
    if any(value is None for value in node.inputs):
        node.raise_unsupported("one of its inputs is missing")
    return [value for value in node.inputs if value is not None]


@register_importer(*OPERATIONS)
def _import_arithmetic(builder: Builder, node: Node) -> Value:
    return add_binary_operation(builder, node, node.operator, *get_operands(node))


@register_importer("Max", "Mean", "Min", "Sum")
def _import_variadic(builder: Builder, node: Node) -> Value:
    def add_extremum(first: Value, second: Value) -> View:
        return add_expression(builder, node, Term(node.operator, [0, 1]), [first, second])

    is_extremum = node.operator in ("Max", "Min")
    add_pair = add_extremum if is_extremum else partial(add_binary_operation, builder, node, "Add")
    values = sorted(get_operands(node), key=lambda value: not isinstance(value, View))
    result = reduce(add_pair, values)
    if node.operator == "Mean":
        return add_binary_operation(builder, node, "Div", result, np.array(len(values)))
    return result


@register_importer("Pow")
def _import_power(builder: Builder, node: Node) -> Value:
    """With a varying exponent, a negative base gives NaN, which calibration reports."""
    values = get_operands(node)
    if result := add_if_unary(builder, node, _compute_power, values):
        return result
    logarithms = add_expression(builder, node, _LOG_POWER, values)
    return add_unary_function(builder, logarithms, lambda x: np.exp(np.minimum(x, 80)))


@register_importer("Atan")
def _import_arc_tangent(builder: Builder, node: Node) -> Value:
    view = node.get_view()
    layer = builder.producers.get(view.tensor)
    if not (isinstance(layer, Formula) and layer.expression is _QUOTIENT):
        return add_unary_function(builder, view, np.arctan)
    parameters = node.operator, _ANGLE, layer.operands
    output = builder.add_layer(Formula, list(layer.inputs), view.tensor.shape, *parameters)
    return View(output, view.index)


@register_importer("Mod")
def _import_modulo(builder: Builder, node: Node) -> Value:
    operation = np.fmod if node.attributes.get("fmod") else np.mod
    if not (result := add_if_unary(builder, node, operation, get_operands(node))):
        node.raise_unsupported("one of its inputs must be a scalar constant")
    return result


@register_importer("PRelu")
def _import_prelu(builder: Builder, node: Node) -> Value:
    view, slopes = get_operands(node)
    if isinstance(view, View) and not isinstance(slopes, View) and slopes.min() == slopes.max():
        return add_unary_function(builder, view, create_leaky_relu(float(slopes.flat[0])))
    view = node.get_view()
    below = add_binary_operation(
        builder, node, "Mul", add_unary_function(builder, view, lambda x: np.minimum(x, 0)), slopes
    )
    return add_binary_operation(
        builder, node, "Add", add_unary_function(builder, view, create_leaky_relu(0)), below
    )


def _compute_power(base: Floats, exponent: Floats) -> Floats:
    is_whole = np.ndim(exponent) == 0 and exponent % 1 == 0
    return np.power(base if is_whole or np.ndim(base) == 0 else np.maximum(base, 0), exponent)


def _create_binary(name: str, inputs: list[Tensor], output: Tensor, operator: str) -> Binary:
    """Return a Binary layer. Its fast kernels expect the broadcast input second."""
    if operator != "Sub":
        inputs.sort(key=lambda tensor: -tensor.size)
    return Binary(name, inputs, output, operator)


def _fuse_residual_gate(builder: Builder, first: View, second: View) -> Tensor | None:
    """Rewrite x + x * gate as x * (1 + gate) if the gate is one pixel, or else return None."""
    for plain, gated in ((first, second), (second, first)):
        product = builder.producers.get(gated.tensor)
        if isinstance(product, Binary) and product.operator == "Mul":
            x, gate = product.inputs
            same = x is plain.tensor and np.array_equal(plain.index, gated.index)
            if same and x.shape == gated.tensor.shape and gate.shape[:2] == (1, 1):
                raised = builder.add_layer(Unary, [gate], gate.shape, lambda values: values + 1)
                return builder.add_layer(Binary, [x, raised], x.shape, "Mul")
    return None
