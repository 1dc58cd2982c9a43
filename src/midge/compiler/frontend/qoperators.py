"""Expand ONNX Runtime's QOperator and dynamic forms to float operators between QDQ nodes."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from midge.compiler.frontend.node_writer import NodeWriter
from midge.core.errors import MidgeError

_DOMAINS = ("", "ai.onnx", "com.microsoft")
_OPERAND_COUNTS = {
    "QLinearAdd": 2,
    "QLinearAveragePool": 1,
    "QLinearConv": 2,
    "QLinearConvTranspose": 2,
    "QLinearGlobalAveragePool": 1,
    "QLinearLeakyRelu": 1,
    "QLinearMatMul": 2,
    "QLinearMul": 2,
    "QLinearReduceMean": 1,
    "QLinearSigmoid": 1,
    "QLinearSoftmax": 1,
}
"""Each operand is three inputs. The output's scale and zero point follow, and then any bias."""
_WEIGHT_AXES = {"Conv": 0, "ConvTranspose": 1, "MatMul": -1}
_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")
_EXPANDED = (
    *_OPERAND_COUNTS,
    *_INTEGER_PRODUCTS,
    "DynamicQuantizeLinear",
    "DynamicQuantizeLSTM",
    "QGemm",
    "QLinearConcat",
)


def expand_quantized_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model`, or a copy in QDQ form if it has operators that compute on integers."""
    if not any(map(_is_expanded, model.graph.node)):
        return model
    model = copy.deepcopy(model)
    expander = _Expander(model.graph)
    for node in model.graph.node:
        expander.node_name = node.name or "".join(node.output[:1])
        try:
            expander.expand_node(node)
        except (ValueError, IndexError):
            raise MidgeError(
                f"node {expander.node_name!r} ({node.op_type}): an input or an attribute is "
                "missing or damaged"
            ) from None
    nodes = copy.deepcopy(expander.nodes)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(expander.initializers)
    return model


def _is_expanded(node: onnx.NodeProto) -> bool:
    is_qdq = node.op_type in ("DequantizeLinear", "QuantizeLinear")
    is_vendor_qdq = is_qdq and node.domain == "com.microsoft"
    return is_vendor_qdq or (node.op_type in _EXPANDED and node.domain in _DOMAINS)


class _Expander(NodeWriter):
    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        self._producers = {name: node for node in graph.node for name in node.output}
        self._readers: dict[str, list[onnx.NodeProto]] = {x.name: [] for x in graph.output}
        self._outputs = set(self._readers)
        for node in graph.node:
            for name in node.input:
                self._readers.setdefault(name, []).append(node)

    def expand_node(self, node: onnx.NodeProto) -> None:
        """Append `node`, or the nodes that replace it."""
        if not _is_expanded(node):
            self.nodes.append(node)
            return
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        inputs, output = list(node.input), node.output[0]
        if node.op_type in _OPERAND_COUNTS:
            self._expand_qlinear(node, attributes)
        elif node.op_type in _INTEGER_PRODUCTS:
            self._expand_integer_product(node, attributes)
        elif node.op_type == "QGemm":
            self._expand_gemm([*inputs, "", "", ""], output, attributes)
        elif node.op_type == "QLinearConcat":
            parts = [self._dequantize_value(inputs[i : i + 3]) for i in range(2, len(inputs), 3)]
            self._quantize_value(self.add_node("Concat", *parts, **attributes), inputs[:2], output)
        elif node.op_type == "DynamicQuantizeLinear":
            self._expand_dynamic_quantization(node)
        elif node.op_type == "DynamicQuantizeLSTM":
            for index, start in ((1, 8), (2, 10)):
                weights = self._dequantize_value([inputs[index], *inputs[start : start + 2]], -1)
                inputs[index] = self.add_node("Transpose", weights, perm=[0, 2, 1])
            self.add_node("LSTM", *inputs[:8], **attributes)
            self.nodes[-1].output[:] = node.output
        else:
            self.add_node(node.op_type, *inputs, output=output, **attributes)

    def _dequantize_value(self, inputs: Sequence[Any], axis: int = 1) -> str:
        return self.add_node("DequantizeLinear", *inputs, axis=axis)

    def _quantize_value(self, name: str, parameters: Sequence[str], output: str) -> None:
        if not parameters[1]:
            raise ValueError("the zero point, which gives the type, is omitted")
        self.add_node("QuantizeLinear", name, *parameters, output=output)

    def _dequantize_bias(self, inputs: Sequence[str], bias: str) -> list[str]:
        if not bias:
            return []
        return [self._dequantize_value([bias, self.add_node("Mul", inputs[1], inputs[4])], -1)]

    def _expand_qlinear(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        operator, inputs = node.op_type.removeprefix("QLinear"), [*node.input, ""]
        end = 3 * _OPERAND_COUNTS[node.op_type]
        axis = _WEIGHT_AXES.get(operator, 1)
        operands = [self._dequantize_value(inputs[i : i + 3], axis) for i in range(0, end, 3)]
        operands += self._dequantize_bias(inputs, inputs[end + 2])
        attributes.pop("opset", None)
        if is_channels_last := attributes.pop("channels_last", 0):
            operands[0] = self.add_node("Transpose", operands[0], perm=[0, 3, 1, 2])
        result = self.add_node(operator, *operands, **attributes)
        if is_channels_last:
            result = self.add_node("Transpose", result, perm=[0, 2, 3, 1])
        self._quantize_value(result, inputs[end : end + 2], node.output[0])

    def _expand_gemm(self, inputs: list[str], output: str, attributes: dict[str, Any]) -> None:
        weight_axis = 0 if attributes.get("transB") else 1
        operands = [
            self._dequantize_value(inputs[:3]),
            self._dequantize_value(inputs[3:6], weight_axis),
        ]
        operands += self._dequantize_bias(inputs, inputs[6])
        attributes["beta"] = attributes.get("alpha", 1.0)
        result = self.add_node("Gemm", *operands, output="" if inputs[7] else output, **attributes)
        if inputs[7]:
            self._quantize_value(result, inputs[7:9], output)

    def _expand_dynamic_quantization(self, node: onnx.NodeProto) -> None:
        """Leave the value in floating point, with a scale of 1. Calibration finds its range."""
        integers, scale, zero_point = node.output
        readers = {reader.op_type for reader in self._readers.get(integers, [])}
        if readers - {*_INTEGER_PRODUCTS, "DequantizeLinear"} or self._outputs & {*node.output}:
            self.nodes.append(node)
            return
        self.add_node("Identity", node.input[0], output=integers)
        self.add_node("Identity", 1.0, output=scale)
        self.add_node("Identity", np.uint8(0), output=zero_point)

    def _expand_integer_product(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        operator = node.op_type.removesuffix("Integer")
        first, second, first_zero_point, second_zero_point = [*node.input, "", ""][:4]
        weights = [second, self._take_weight_scale(node) or 1.0, second_zero_point]
        operands = [
            self._dequantize_value([first, 1.0, first_zero_point]),
            self._dequantize_value(weights, _WEIGHT_AXES[operator]),
        ]
        self.add_node(operator, *operands, output=node.output[0], **attributes)

    def _take_weight_scale(self, product: onnx.NodeProto) -> str | None:
        """Remove the weights' scale from a Mul after `product`, and return it, if there is one.

        The dynamic form is Cast(product) * (input scale * weight scale). Left there, the factor
        would become an activation, and keep the bias from being fused.
        """
        node = product
        for operator in ("Cast", "Mul"):
            readers = self._readers.get(node.output[0], [])
            if [x.op_type for x in readers] != [operator] or node.output[0] in self._outputs:
                return None
            node = readers[0]
        factor = self._producers.get(node.input[1])
        source = self._producers.get(product.input[0])
        is_dynamic = source and source.op_type == "DynamicQuantizeLinear"
        if not (source and is_dynamic and factor and factor.op_type == "Mul"):
            return None
        if factor.input[0] != source.output[1] or factor.input[1] in self._producers:
            return None
        node.op_type = "Identity"
        del node.input[1]
        return factor.input[1]
