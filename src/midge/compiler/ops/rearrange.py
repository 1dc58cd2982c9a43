"""ONNX operators that only rearrange a view."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.frontend.value_types import FLOAT_TYPES, create_encoding
from midge.compiler.ops.arithmetic import add_binary_operation
from midge.compiler.ops.gather import PADDING
from midge.compiler.ops.unary import add_unary_function


@register_importer(
    "DepthToSpace", "Expand", "Flatten", "Gather", "Reshape", "Slice", "SpaceToDepth"
)
@register_importer(
    "GatherElements", "GatherND", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"
)
def import_rearrangement(builder: Builder, node: Node) -> list[Value]:
    """Apply the operator of `node` to its input's indices. This adds no layer."""
    view = node.get_view()
    parameters = [node.get_constant(input_index) for input_index in range(1, len(node.inputs))]
    return [View(view.tensor, index) for index in node.evaluate_reference(view.index, *parameters)]


def get_cast_type(node: Node) -> int:
    """Return the ONNX element type to which the Cast or CastLike `node` converts."""
    if node.operator == "Cast":
        return int(node.attributes["to"])
    like = node.inputs[1]
    if isinstance(like, View):
        like = np.zeros((), like.encoding.dtype if like.encoding else np.float32)
    return helper.np_dtype_to_tensor_dtype(np.asarray(like).dtype)


@register_importer("Cast", "CastLike")
def _import_cast(builder: Builder, node: Node) -> Value:
    """Cast a floating-point or boolean value. frontend/integers.py casts integers."""
    view, element_type = node.get_view(), get_cast_type(node)
    if element_type in (*FLOAT_TYPES, TensorProto.BFLOAT16):
        return view
    if element_type == TensorProto.BOOL:
        return add_unary_function(builder, view, lambda x: np.abs(np.sign(x)))
    encoding = create_encoding(element_type)
    if not encoding or encoding.maximum < 127:
        node.raise_unsupported("needs a float of 16 bits or more, or an integer of 8 bits or more")
    # A whole number may have been dequantized to slightly less.
    result = add_unary_function(
        builder, view, lambda x: encoding.round_values(np.trunc(x * (1 + 2**-20)))
    )
    builder.declare_encoding(result.tensor, encoding)
    return replace(result, encoding=encoding)


@register_importer("Dropout", "Identity")
def _import_identity(builder: Builder, node: Node) -> Value:
    if node.operator == "Dropout" and node.get_constant(2, False):
        node.raise_unsupported("is in training mode; export the model after calling eval()")
    return node.get_view()


@register_importer("Pad")
def _import_pad(builder: Builder, node: Node) -> Value:
    """Pad the view. A convolution that reads it turns a zero border into its own padding."""
    view, mode = node.get_view(), node.attributes.get("mode", "constant")
    fill = np.asarray(node.get_constant(2, 0)).item() if mode == "constant" else 0
    if not abs(fill) < 1e4:
        node.raise_unsupported("cannot pad with so large a value; use the next operator's own pads")
    widths = np.zeros((view.ndim, 2), int)
    widths[node.get_constant(3, slice(None))] = node.get_constant(1).reshape(2, -1).T
    node.check_size(tuple(view.shape + widths.sum(axis=1)))
    cuts = np.maximum(-widths, 0)
    # A cut that is longer than the data goes on into the padding at the other end.
    added = widths + cuts - np.maximum(cuts[:, ::-1] - np.array(view.shape)[:, None], 0)
    kept = tuple(slice(a, max(size - b, 0)) for (a, b), size in zip(cuts, view.shape, strict=True))
    result = View(view.tensor, np.pad(view.index[kept] - PADDING, added, mode) + PADDING)
    if not fill:
        return result
    border = np.pad(np.zeros(view.index[kept].shape), added, constant_values=fill)
    return add_binary_operation(builder, node, "Add", result, border)


@register_importer("Shape", "Size")
def _import_shape(builder: Builder, node: Node) -> Value:
    return node.evaluate_reference(node.get_view().index)[0]
