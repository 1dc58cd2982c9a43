"""The element types and the layouts of a model's inputs and outputs."""

import re
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.ports import get_channel_axis
from midge.core.errors import MidgeError

CHANNEL_DENOTATION = "DATA_CHANNEL"
"""ONNX's mark for the channel dimension of a value."""
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_TYPE_NAMES = {number: name for name, number in onnx.TensorProto.DataType.items()}
_MOVING_OPERATORS = ("Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def create_encoding(element_type: int) -> IntegerEncoding | None:
    """Return the plain encoding of the ONNX `element_type`, or None if it is no integer type."""
    if element_type == onnx.TensorProto.BOOL:
        return IntegerEncoding("bool", 0, 1)
    if not (match := re.fullmatch(r"(U?INT)(\d+)", _TYPE_NAMES.get(element_type, ""))):
        return None
    kind, bits = match[1].lower(), int(match[2])
    minimum = 0 if kind == "uint" else -(2 ** (bits - 1))
    return IntegerEncoding(f"{kind}{max(bits, 8)}", minimum, minimum + 2**bits - 1)


def find_input_encoding(
    info: onnx.ValueInfoProto, graph: onnx.GraphProto
) -> IntegerEncoding | None:
    """Return the encoding of the input `info` of `graph`, or None if it is floating point.

    It has the scale and zero point of the first DequantizeLinear that reads the input, if any.
    """
    element_type = info.type.tensor_type.elem_type
    if element_type in FLOAT_TYPES:
        return None
    if not (encoding := create_encoding(element_type)):
        raise MidgeError(
            f"input {info.name!r} has the type {_TYPE_NAMES.get(element_type, element_type)}; "
            "it must be floating point of 16 bits or more, or an integer"
        )
    constants, names = get_stored_constants(graph), {info.name}
    for node in graph.node:
        if not names.intersection(node.input[:1]):
            continue
        if node.op_type in _MOVING_OPERATORS:
            names.update(node.output)
        elif node.op_type == "DequantizeLinear":
            parameters = [constants.get(name) for name in node.input[1:] if name]
            values = [numpy_helper.to_array(x).astype(float).ravel() for x in parameters if x]
            if [x.size for x in values] == [1] * max(len(parameters), 1):
                scale, zero_point = np.concatenate([*values, np.zeros(1)])[:2].tolist()
                if 0 < scale < np.inf:
                    return replace(encoding, scale=scale, zero_point=int(zero_point))
    return encoding


def get_stored_constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the initializers of `graph` and the tensors of its Constant nodes, by name."""
    return {tensor.name: tensor for tensor in graph.initializer} | {
        name: helper.get_attribute_value(attribute)
        for node in graph.node
        if node.op_type == "Constant"
        for name, attribute in zip(node.output, node.attribute, strict=False)
        if attribute.type == onnx.AttributeProto.TENSOR
    }


def find_port_axis(info: onnx.ValueInfoProto, shape: tuple[int, ...]) -> int:
    """Return the axis that `info` marks as its channels, or else the usual one for `shape`."""
    marks = [dimension.denotation for dimension in info.type.tensor_type.shape.dim]
    is_marked = CHANNEL_DENOTATION in marks and len(marks) == len(shape)
    return marks.index(CHANNEL_DENOTATION) if is_marked else get_channel_axis(shape)
