"""The importers of the normalizations that use the statistics of their own input."""

import math
from collections.abc import Sequence

import numpy as np

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Function
from midge.compiler.ops.arithmetic import add_binary_operation
from midge.compiler.ops.normalization_patterns import add_normalization
from midge.compiler.ops.reductions import move_axes_first
from midge.compiler.ops.sums import add_sum
from midge.compiler.ops.unary import add_unary_function
from midge.core.arrays import Floats

_TINY = 1e-9


@register_importer("LayerNormalization", "RMSNormalization")
def _import_layer_normalization(builder: Builder, node: Node) -> list[Value]:
    view, is_centered = node.get_view(), node.operator == "LayerNormalization"
    axes = range(range(view.ndim)[node.attributes.get("axis", -1)], view.ndim)
    result = _normalize_axes(builder, view, axes, is_centered, _create_inverse_root(node))
    result = _add_affine(builder, node, result, node.inputs[1:])
    if len(node.proto.output) == 1:
        return [result]

    def add_mean(values: View) -> View:
        weight = 1 / math.prod(view.shape[axes[0] :])
        means = add_sum(builder, move_axes_first(values, axes)[0], len(axes), weight)
        return View(means.tensor, np.expand_dims(means.index, tuple(axes)))

    deviations = add_binary_operation(builder, node, "Sub", view, means := add_mean(view))
    variances = add_mean(add_unary_function(builder, deviations, np.square))
    return [result, means, add_unary_function(builder, variances, _create_inverse_root(node))]


@register_importer("GroupNormalization", "InstanceNormalization")
def _import_group_normalization(builder: Builder, node: Node) -> Value:
    view = node.get_view()
    batch_size, channel_count, *pixels = view.shape
    group_count = node.attributes.get("num_groups", channel_count)
    if channel_count % group_count:
        node.raise_unsupported(f"{channel_count} channels do not form {group_count} equal groups")
    groups = View(view.tensor, view.index.reshape(batch_size * group_count, -1))
    result = add_normalization(builder, groups, True, _create_inverse_root(node))
    # Before opset 21, GroupNormalization has one scale and bias for each group.
    parameters = [
        x.repeat(channel_count // len(x)).reshape(-1, *[1] * len(pixels))
        for x in map(node.get_constant, (1, 2))
    ]
    return _add_affine(
        builder, node, View(result.tensor, result.index.reshape(view.shape)), parameters
    )


@register_importer("MeanVarianceNormalization")
def _import_mean_variance_normalization(builder: Builder, node: Node) -> Value:
    view, epsilon = node.get_view(), node.attributes.get("epsilon", _TINY)
    axes = node.attributes.get("axes", [0, 2, 3]) or range(view.ndim)
    return _normalize_axes(builder, view, axes, True, lambda x: 1 / (x**0.5 + epsilon))


@register_importer("LpNormalization")
def _import_lp_normalization(builder: Builder, node: Node) -> Value:
    view, axis = node.get_view(), node.attributes.get("axis", -1)
    if node.attributes.get("p", 2) == 2:
        count = view.shape[axis]
        return _normalize_axes(
            builder, view, [axis], False, lambda x: (count * x + _TINY**2) ** -0.5
        )
    terms, _ = move_axes_first(add_unary_function(builder, view, np.abs), [axis])
    norms = add_unary_function(builder, add_sum(builder, terms, 1, 1), lambda x: x + _TINY)
    divisors = View(norms.tensor, np.expand_dims(norms.index, axis))
    return add_binary_operation(builder, node, "Div", view, divisors)


def _create_inverse_root(node: Node) -> Function:
    epsilon = node.attributes.get("epsilon", 1e-5)

    def compute_gain(variance: Floats) -> Floats:
        return 1 / np.sqrt(variance + epsilon)

    return compute_gain


def _normalize_axes(
    builder: Builder, view: View, axes: Sequence[int], is_centered: bool, gain_function: Function
) -> View:
    moved, axes = move_axes_first(view, axes)
    groups = View(view.tensor, moved.index.reshape(math.prod(moved.shape[: len(axes)]), -1).T)
    result = add_normalization(builder, groups, is_centered, gain_function)
    index = result.index.T.reshape(moved.shape)
    return View(result.tensor, np.moveaxis(index, range(len(axes)), axes))


def _add_affine(
    builder: Builder, node: Node, view: View, parameters: Sequence[Value | None]
) -> View:
    """Apply the scale and the bias in `parameters`. Fusion folds them into the normalization."""
    for operator, value in zip(("Mul", "Add"), parameters, strict=False):
        if value is not None:
            view = add_binary_operation(builder, node, operator, view, value)
    return view
