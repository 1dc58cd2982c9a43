"""Einsum of one or two operands, lowered to sums and a matrix product."""

import math
import re
from collections.abc import Mapping, Sequence

from onnx import helper

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ops.arithmetic import get_operands
from midge.compiler.ops.matmul import import_product
from midge.compiler.ops.sums import add_sum


@register_importer("Einsum")
def _import_einsum(builder: Builder, node: Node) -> Value:
    equation = node.attributes["equation"].replace(" ", "")
    *inputs, output = re.split(",|->", equation)
    if not re.fullmatch(r"[a-zA-Z]*(,[a-zA-Z]*)?->[a-zA-Z]*", equation) or any(
        len(set(letters)) < len(letters) for letters in inputs
    ):
        node.raise_unsupported(
            "needs one or two operands, an explicit output, and no ellipsis or diagonal"
        )
    # The computed operand goes first, so that a constant one becomes a convolution's weights.
    operands = list(zip(get_operands(node), inputs, strict=True))
    operands.sort(key=lambda operand: not isinstance(operand[0], View))
    sizes = {k: n for value, axes in operands for k, n in zip(axes, value.shape, strict=True)}
    if len(operands) == 1:
        return _arrange_axes(builder, *operands[0], list(output), sizes)
    (first, first_axes), (second, second_axes) = operands
    batch = "".join(k for k in output if k in first_axes and k in second_axes)
    rows = "".join(k for k in output if k not in second_axes)
    columns = "".join(k for k in output if k not in first_axes)
    inner = "".join(k for k in first_axes if k in second_axes and k not in output)
    factors: list[Value | None] = [
        _arrange_axes(builder, first, first_axes, [*batch, rows, inner], sizes),
        _arrange_axes(builder, second, second_axes, [*batch, inner, columns], sizes),
    ]
    proto = helper.make_node(node.operator, ["", ""], node.proto.output, node.name)
    product, axes = (
        import_product(builder, Node(proto, node.opset, factors)),
        batch + rows + columns,
    )
    result = View(product.tensor, product.index.reshape([sizes[k] for k in axes]))
    return _arrange_axes(builder, result, axes, list(output), sizes)


def _arrange_axes(
    builder: Builder, value: Value, axes: str, groups: Sequence[str], sizes: Mapping[str, int]
) -> Value:
    """Return `value`, whose axes are the letters `axes`, with one axis for each of `groups`.

    Axes that are in no group are summed.
    """
    kept = "".join(groups)
    summed = [k for k in axes if k not in kept]
    order = [axes.index(k) for k in (*summed, *kept)]
    shape = [math.prod(sizes[k] for k in group) for group in groups]
    if not isinstance(value, View):
        return value.transpose(order).sum(tuple(range(len(summed)))).reshape(shape)
    view = View(value.tensor, value.index.transpose(order))
    view = add_sum(builder, view, len(summed), 1) if summed else view
    return View(view.tensor, view.index.reshape(shape))
