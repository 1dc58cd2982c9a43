"""Broadcast the operands of an elementwise operator, and choose the cheapest layer for it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from midge.compiler.frontend.builder import (
    Builder,
    find_channel_axis,
    get_element_indices,
    get_pixel_grid,
    get_source_and_index,
)
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.expression import Expression, evaluate_expression
from midge.compiler.ops.formula import Formula, Operand
from midge.compiler.ops.unary import Unary, add_unary_function, compose_functions
from midge.core.arrays import Array, Floats


def get_broadcast_shape(node: Node, values: Sequence[Value]) -> tuple[int, ...]:
    """Return the common shape of the operands `values` of `node`."""
    shape = np.broadcast_shapes(*(value.shape for value in values))
    node.check_size(shape)
    return shape


def add_if_unary(
    builder: Builder, node: Node, operation: Callable[..., Array], values: Sequence[Value]
) -> View | None:
    """Add `operation` of `values` as a function of one element, as for x * sigmoid(x).

    Return None unless each of `values` is a uniform constant or a function of the same elements.
    """
    views = [value for value in values if isinstance(value, View)]
    constants = [value for value in values if not isinstance(value, View)]
    if any(x.min() != x.max() for x in constants) or not all(
        np.array_equal(view.index, views[0].index) for view in views[1:]
    ):
        return None
    ancestors = {view.tensor: _find_unary_ancestors(builder, view.tensor) for view in views}
    candidates = ancestors[views[0].tensor]
    common = next((x for x in candidates if all(x in other for other in ancestors.values())), None)
    if common is None:
        return None
    operands: list[Function | float] = [
        ancestors[x.tensor][common] if isinstance(x, View) else float(x.flat[0]) for x in values
    ]

    def apply_operation(x: Floats) -> Floats:
        results = operation(*(f if isinstance(f, float) else f(x) for f in operands))
        return np.broadcast_to(results, x.shape).astype(x.dtype)

    index = np.broadcast_to(views[0].index, get_broadcast_shape(node, values))
    return add_unary_function(builder, View(common, index), apply_operation)


def add_expression(
    builder: Builder, node: Node, expression: Expression, values: Sequence[Value]
) -> View:
    """Add the layers for `expression` of the operands `values` of `node`, and return the result."""

    def evaluate_operands(*operands: Floats) -> Floats:
        return evaluate_expression(expression, operands)

    operands = [Operand(index) for index in range(len(values))]
    return add_if_unary(builder, node, evaluate_operands, values) or add_broadcast_layer(
        builder, node, Formula, values, node.operator, expression, operands
    )


def add_broadcast_layer(
    builder: Builder,
    node: Node,
    layer_class: Callable[..., Layer],
    values: Sequence[Value],
    *parameters: Any,
) -> View:
    """Add a `layer_class` layer with `parameters` whose inputs are `values`, and return its result.

    Each input has length 1 along the axes on which it is constant.
    """
    shape = get_broadcast_shape(node, values)
    full = shape or (1,)
    main = max((x for x in values if isinstance(x, View)), key=lambda view: view.index.size)
    axis = find_channel_axis(View(main.tensor, np.broadcast_to(main.index, full)))
    broadcast = np.moveaxis(np.broadcast_to(main.index, full), axis, -1)
    pixels, pixel_grid = broadcast.shape[:-1], get_pixel_grid(main.tensor, broadcast)
    inputs = []
    for value in values:
        source, index = get_source_and_index(value)
        index = np.moveaxis(np.broadcast_to(index, full), axis, -1).reshape(*pixel_grid, -1)
        for along in range(3):
            if (index == (single := index.take([0], along))).all():
                index = single
        inputs.append(builder.gather_elements(source, index))
    size = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
    output = builder.add_layer(layer_class, inputs, size, *parameters)
    index = np.broadcast_to(get_element_indices(output), (*pixel_grid, full[axis]))
    return View(output, np.moveaxis(index.reshape(*pixels, -1), -1, axis).reshape(shape))


def _find_unary_ancestors(builder: Builder, tensor: Tensor) -> dict[Tensor, Function]:
    """Return the tensors of which `tensor` is an elementwise function, nearest first."""
    functions: dict[Tensor, Function] = {tensor: np.positive}
    while isinstance(layer := builder.producers.get(tensor), Unary):
        functions[layer.inputs[0]] = compose_functions(layer.function, functions[tensor])
        tensor = layer.inputs[0]
    return functions
