"""The importers of the operators that reduce whole axes."""

import math
from collections.abc import Sequence

import numpy as np

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Function
from midge.compiler.ops.arithmetic import add_binary_operation
from midge.compiler.ops.functions import compute_log, compute_sqrt
from midge.compiler.ops.sums import add_mean_or_max, add_sum
from midge.compiler.ops.unary import add_unary_function

_SUMS: dict[str, tuple[Function | None, Function | None]] = {
    "GlobalAveragePool": (None, None),
    "ReduceL1": (np.abs, None),
    "ReduceL2": (np.square, compute_sqrt),
    "ReduceLogSum": (None, compute_log),
    "ReduceMean": (None, None),
    "ReduceSum": (None, None),
    "ReduceSumSquare": (np.square, None),
}
"""The functions before and after the sum."""


def move_axes_first(view: View, axes: Sequence[int]) -> tuple[View, list[int]]:
    """Return `view` with `axes` in front, and those axes as ascending, non-negative numbers."""
    if not all(-view.ndim <= axis < view.ndim for axis in axes):
        raise ValueError(f"axes {list(map(int, axes))} do not exist in shape {view.shape}")
    axes = sorted(int(axis) % view.ndim for axis in axes)
    return View(view.tensor, np.moveaxis(view.index, axes, range(len(axes)))), axes


@register_importer(*_SUMS, "GlobalMaxPool", "ReduceMax", "ReduceMin")
@register_importer("ReduceLogSumExp", "ReduceProd")
def _import_reduce(builder: Builder, node: Node) -> Value:
    view = node.get_view()
    axes = node.attributes.get("axes", node.get_constant(1, []))
    if node.operator.startswith("Global"):
        axes = range(2, view.ndim)
    elif not len(axes) and not node.attributes.get("noop_with_empty_axes"):
        axes = range(view.ndim)
    terms, axes = move_axes_first(view, axes)
    result = _add_reduction(builder, node, terms, len(axes))
    keeps_axes = node.attributes.get("keepdims", 1)
    return View(result.tensor, np.expand_dims(result.index, axes)) if keeps_axes else result


def _add_reduction(builder: Builder, node: Node, terms: View, axis_count: int) -> View:
    """Add the reduction of `node` over the first `axis_count` axes of `terms`."""

    def apply_function(view: View, function: Function | None) -> View:
        return add_unary_function(builder, view, function) if function else view

    def add_maximum(view: View) -> View:
        return add_mean_or_max(builder, view, axis_count, True) if axis_count else view

    def add_total(view: View, weight: float = 1) -> View:
        return add_sum(builder, view, axis_count, weight) if axis_count else view

    if node.operator in _SUMS:
        before, after = _SUMS[node.operator]
        is_mean = node.operator in ("GlobalAveragePool", "ReduceMean")
        weight = 1 / math.prod(terms.shape[:axis_count]) if is_mean else 1
        return apply_function(add_total(apply_function(terms, before), weight), after)
    if node.operator == "ReduceMin":
        return apply_function(add_maximum(apply_function(terms, np.negative)), np.negative)
    if node.operator == "ReduceProd":
        factors = View(terms.tensor, terms.index.reshape(-1, *terms.shape[axis_count:]))
        return _add_product(builder, node, factors)
    maximum = add_maximum(terms)
    if node.operator != "ReduceLogSumExp":
        return maximum
    weights = apply_function(add_binary_operation(builder, node, "Sub", terms, maximum), np.exp)
    logarithm = apply_function(add_total(weights), compute_log)
    return add_binary_operation(builder, node, "Add", maximum, logarithm)


def _add_product(builder: Builder, node: Node, factors: View) -> View:
    """Add the product over the first axis of `factors`, by multiplying its halves."""
    tensor, index, half = factors.tensor, factors.index, len(factors.index) // 2
    if not half:
        return View(tensor, index[0, ...])
    halves = View(tensor, index[:half]), View(tensor, index[half : 2 * half])
    product = _add_product(builder, node, add_binary_operation(builder, node, "Mul", *halves))
    if len(index) % 2:
        return add_binary_operation(builder, node, "Mul", product, View(tensor, index[-1, ...]))
    return product
