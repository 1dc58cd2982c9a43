"""Quantisers outside ONNX's own operator set: QONNX's, which Brevitas writes, and MatMulNBits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from midge.compiler.frontend.builder import Builder, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ops.conv import add_fully_connected
from midge.compiler.ops.quantized import add_quantization, get_activation_parameters
from midge.core.arrays import Array, Floats

_QONNX_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
_ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "CEIL": np.ceil,
    "DOWN": np.trunc,
    "FLOOR": np.floor,
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
    "HALF_EVEN": np.rint,
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "ROUND": np.rint,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
}


def _qualify_names(*operators: str) -> list[str]:
    return [f"{domain}.{operator}" for domain in _QONNX_DOMAINS for operator in operators]


def _get_limits(node: Node, bit_count: Array) -> tuple[int, int]:
    bits, narrow = int(bit_count.item()), bool(node.attributes.get("narrow"))
    if not 1 <= bits <= 64:
        node.raise_unsupported(f"needs from 1 to 64 bits, got {bits}")
    if node.attributes.get("signed", 1):
        return narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    return 0, 2**bits - 1 - narrow


@register_importer(*_qualify_names("BipolarQuant", "IntQuant", "Quant"))
def _import_quant(builder: Builder, node: Node) -> Value:
    """Import a QuantizeLinear and a DequantizeLinear in one. One signed bit means -1 or 1."""
    scales, zero_points = node.get_constant(1), node.get_constant(2, np.float32(0))
    bit_count = node.get_constant(3, np.ones(1))
    is_bipolar = bit_count.item() == 1 and node.attributes.get("signed", 1)
    minimum, maximum = (-1, 1) if is_bipolar else _get_limits(node, bit_count)
    rounding = _ROUNDINGS[node.attributes.get("rounding_mode", "ROUND").upper()]

    def round_values(real: Floats, scale: Array | float, zero_point: Array | int) -> Floats:
        steps = np.clip(real / scale + zero_point, minimum, maximum)
        return (
            (np.sign(steps) + (steps == 0) if is_bipolar else rounding(steps)) - zero_point
        ) * scale

    if isinstance(view := node.inputs[0], View):
        scale, zero_point = get_activation_parameters(node)
        encoding = IntegerEncoding("int64", minimum, maximum, scale, zero_point)
        function = (
            None
            if rounding is np.rint and not is_bipolar
            else lambda x: round_values(x, scale, zero_point)
        )
        return replace(add_quantization(builder, view, encoding, function), encoding=None)
    real = np.asarray(round_values(node.get_constant(0), scales, zero_points), np.float32)
    broadcast_shape = (1,) * (real.ndim - scales.ndim) + scales.shape
    builder.weight_scales[node.proto.output[0]] = scales.reshape(
        broadcast_shape if scales.size > 1 else ()
    )
    return real


@register_importer(*_qualify_names("Trunc"))
def _import_trunc(builder: Builder, node: Node) -> Value:
    """Import the second version of Trunc, which drops an integer's low bits after a pooling."""
    if len(node.inputs) != 6:
        node.raise_unsupported("its first version is not supported; export with a newer Brevitas")
    scale, zero_point = get_activation_parameters(node)
    output_scale = float(node.get_constant(4).item())
    divisor = 2.0 ** round(np.log2(output_scale / scale))
    minimum, maximum = _get_limits(node, node.get_constant(5))
    rounding = _ROUNDINGS[node.attributes.get("rounding_mode", "FLOOR").upper()]

    def truncate_values(real: Floats) -> Floats:
        steps = np.clip(np.rint(real / scale + zero_point) / divisor, minimum, maximum)
        return (rounding(steps) - zero_point / divisor) * output_scale

    encoding = IntegerEncoding("int64", minimum, maximum, output_scale, round(zero_point / divisor))
    result = add_quantization(builder, node.get_view(), encoding, truncate_values)
    return replace(result, encoding=None)


@register_importer("com.microsoft.MatMulNBits")
def _import_packed_product(builder: Builder, node: Node) -> Value:
    """Import a product with weights of a few bits, which have a scale for each block of inputs."""
    attributes = node.attributes
    bits, output_count = attributes.get("bits", 4), attributes["N"]
    if bits not in (2, 4, 8) or node.get_constant(4) is not None:
        node.raise_unsupported("needs weights of 2, 4 or 8 bits, and no g_idx")

    def unpack_rows(packed: Array) -> Array:
        fields = packed.reshape(output_count, -1, 1) >> np.arange(0, 8, bits) & (2**bits - 1)
        return fields.reshape(output_count, -1)

    view, scales = node.get_view(), node.get_constant(2).reshape(output_count, -1)
    zero_points = node.get_constant(3, np.full(scales.shape, 2.0 ** (bits - 1)))
    if zero_points.dtype == np.uint8:
        zero_points = unpack_rows(zero_points)
    blocks = np.arange(view.shape[-1]) // attributes["block_size"]
    levels = unpack_rows(node.get_constant(1))[:, : len(blocks)]
    weights = (levels - zero_points.reshape(output_count, -1)[:, blocks]) * scales[:, blocks]
    bias = node.get_constant(5, np.zeros(output_count, np.float32))
    return add_fully_connected(builder, view, weights, bias, None)
