"""QuantizeLinear and DequantizeLinear. They declare tensors' ranges, and usually add no layer."""

from dataclasses import replace

import numpy as np
from onnx import helper

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.frontend.value_types import create_encoding
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.layer import Function
from midge.compiler.ops.unary import add_unary_function
from midge.core.arrays import Array


def add_quantization(
    builder: Builder, view: View, encoding: IntegerEncoding, rounding: Function | None = None
) -> View:
    """Return `view` rounded to `encoding`, to nearest or by `rounding`, and declare its range.

    The rounding is a function of one element, which is fused or found to be the identity.
    """
    span = encoding.tensor_range
    if span is None or (not rounding and builder.exact_encodings.get(view.tensor) == encoding):
        return replace(view, encoding=encoding)
    result = add_unary_function(builder, view, rounding or encoding.round_values)
    source = builder.producers[result.tensor].inputs[0]
    if source not in builder.exact_encodings:
        low, high = builder.graph.ranges.get(source.name, span)
        builder.declare_range(source, (min(low, span[0]), max(high, span[1])))
    builder.declare_encoding(result.tensor, encoding)
    return replace(result, encoding=encoding)


def reinterpret_integers(builder: Builder, view: View, scale: float, zero_point: int) -> View:
    """Return the integers of `view`, encoding (integer - `zero_point`) * `scale`."""
    old = view.encoding
    old_scale, old_zero_point = (old.scale, old.zero_point) if old else (1.0, 0)
    if zero_point == old_zero_point and np.isclose(scale, old_scale, rtol=1e-6, atol=0):
        return view
    result = add_unary_function(
        builder, view, lambda x: (x / old_scale + (old_zero_point - zero_point)) * scale
    )
    if not old:
        return result
    encoding = replace(old, scale=scale, zero_point=zero_point)
    builder.declare_encoding(result.tensor, encoding)
    return replace(result, encoding=encoding)


def get_activation_parameters(node: Node) -> tuple[float, int]:
    """Return inputs 2 and 3 of `node`: the one scale and zero point of a computed value."""
    scales, zero_points = (np.unique(np.asarray(node.get_constant(i, 0), float)) for i in (1, 2))
    if len(scales) != 1 or len(zero_points) != 1:
        node.raise_unsupported(
            "activations need one scale for the whole tensor; only weights may have more"
        )
    if not (0 < scales[0] < np.inf and zero_points[0].is_integer()):
        node.raise_unsupported(
            f"needs a positive scale and a whole zero point, got {scales[0]} and {zero_points[0]}"
        )
    return float(scales[0]), int(zero_points[0])


@register_importer("QuantizeLinear")
def _import_quantize_linear(builder: Builder, node: Node) -> Value:
    element_type = node.attributes.get("output_dtype") or helper.np_dtype_to_tensor_dtype(
        node.get_constant(2, np.uint8(0)).dtype
    )
    if not (encoding := create_encoding(element_type)):
        node.raise_unsupported("quantises to a floating-point type; use an integer type")
    if isinstance(view := node.inputs[0], View):
        scale, zero_point = get_activation_parameters(node)
        return add_quantization(
            builder, view, replace(encoding, scale=scale, zero_point=zero_point)
        )
    scales, zero_points = _broadcast_parameters(node)
    steps = np.rint(node.get_constant(0).astype(np.float32) / scales.astype(np.float32))
    return np.asarray(encoding.encode_values(steps + zero_points))


@register_importer("DequantizeLinear")
def _import_dequantize_linear(builder: Builder, node: Node) -> Value:
    if isinstance(view := node.inputs[0], View):
        result = reinterpret_integers(builder, view, *get_activation_parameters(node))
        return replace(result, encoding=None)
    scales, zero_points = _broadcast_parameters(node)
    builder.weight_scales[node.proto.output[0]] = scales
    return np.asarray((node.get_constant(0).astype(np.float64) - zero_points) * scales, np.float32)


def _broadcast_parameters(node: Node) -> list[Array]:
    """Return the scales and zero points of `node`, shaped to broadcast to its constant input."""
    shape, axis = node.get_constant(0).shape, node.attributes.get("axis", 1)
    parameters = []
    for input_index in (1, 2):
        values = np.asarray(node.get_constant(input_index, 0)).astype(np.float64)
        if values.size == 1:
            values = values.reshape(())
        elif block_size := node.attributes.get("block_size"):
            values = values.take(np.arange(shape[axis]) // block_size, axis)
        else:
            values = np.moveaxis(values.reshape(shape[axis], *[1] * (len(shape) - 1)), 0, axis)
        parameters.append(values)
    return parameters
