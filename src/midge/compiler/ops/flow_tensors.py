"""The storage of images and flow fields between midge's custom optical flow operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from midge.compiler.frontend.builder import Builder
from midge.compiler.frontend.node import Node
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import QuantizationParams, Tensor
from midge.core.arrays import Floats, Ints

FRAME_QUANTIZATION = QuantizationParams(1 / 128, 128)
FLOW_BITS = 8
FLOW_QUANTIZATION = QuantizationParams(1.0, 128)
"""A flow's u and v are 16 bits each, in 1/256 px. In ONNX they are four such channels:
u is the second plus 1/256 of the first, and v the fourth plus 1/256 of the third."""
FLOW_ZERO = 0x8080
MAX_FLOW = 0x7F00

FLOW_HELPERS = f"""
typedef uint16_t flow_half __attribute__((may_alias));
enum {{ FLOW_ZERO = {FLOW_ZERO}, MAX_FLOW = {MAX_FLOW} }};
#define FLOW_AT(tensor, PREFIX, y, x) ((flow_half *)AT(tensor, PREFIX, y, x))
#define CLAMP_FLOW(value) CLAMP(value, FLOW_ZERO - MAX_FLOW, FLOW_ZERO + MAX_FLOW)
"""


def unpack_flow(quantized: Ints) -> Ints:
    """Return the signed components, in 1/256 px, of the byte pairs `quantized`."""
    return np.ascontiguousarray(quantized).view("<u2").astype(np.int32) - FLOW_ZERO


def pack_flow(flow: Ints) -> Ints:
    """Return `flow`, in 1/256 px, as saturated byte pairs."""
    return (np.clip(flow, -MAX_FLOW, MAX_FLOW) + FLOW_ZERO).astype("<u2", order="C").view(np.uint8)


def decode_if_flow(graph: Graph, tensor: Tensor, values: Floats) -> Floats:
    """Return the real `values` of `tensor`. In a flow, each pair of bytes is one number: it is
    returned in the high byte's channel, with zero in the low byte's."""
    if not (tensor.quantization == FLOW_QUANTIZATION and tensor.channels == 4):
        return values
    if not any(isinstance(layer, IntegerLayer) for layer in graph.layers):
        return values
    decoded = np.zeros_like(values)
    decoded[..., 1::2] = values[..., 1::2] + values[..., ::2] / 2**FLOW_BITS
    return decoded


def get_neighbours(cells: Ints) -> list[Ints]:
    """Return the cells above, below, left and right of `cells`. Edges are replicated."""
    padded = np.pad(cells, ((1, 1), (1, 1), (0, 0)), "edge")
    return [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]


class IntegerLayer(Layer):
    """A layer that is defined on integers, so its tensors' quantization is fixed at import."""

    def evaluate_float(self, *inputs: Floats) -> Floats:
        quantized = (
            tensor.quantization.quantize(x) for tensor, x in zip(self.inputs, inputs, strict=True)
        )
        return self.output.quantization.dequantize(self.evaluate_quantized(*quantized)).astype(
            np.float32
        )

    def get_rows_with_halo(self, input_index: int, row_tile: range) -> range:
        """Return `row_tile` with one more row on each side, within input `input_index`."""
        return range(
            max(row_tile.start - 1, 0), min(row_tile.stop + 1, self.inputs[input_index].height)
        )


def fix_quantization(builder: Builder, tensor: Tensor, params: QuantizationParams) -> Tensor:
    """Fix `tensor`, and the tensors of which it is a rearrangement, to `params`. Return it."""
    tensor.quantization = params
    builder.graph.ranges[tensor.name] = params.range
    builder.graph.declared_tensors.add(tensor.name)
    if (layer := builder.producers.get(tensor)) and layer.keeps_quantization:
        fix_quantization(builder, layer.inputs[0], params)
    return tensor


def get_fixed_input(
    builder: Builder, node: Node, input_index: int, params: QuantizationParams, channel_count: int
) -> Tensor:
    """Return input `input_index` of `node`, which must have `channel_count`, fixed to `params`."""
    tensor = builder.materialize_image(node, node.get_view(input_index))
    if tensor.channels != channel_count:
        node.raise_unsupported(f"input {input_index + 1} must have {channel_count} channels")
    return fix_quantization(builder, tensor, params)


def add_integer_layer(
    builder: Builder,
    layer_class: Callable[..., IntegerLayer],
    inputs: list[Tensor],
    shape: tuple[int, ...],
    params: QuantizationParams,
    *parameters: Any,
) -> Tensor:
    """Append a `layer_class` layer, and return its output of `shape`, fixed to `params`."""
    return fix_quantization(
        builder, builder.add_layer(layer_class, inputs, shape, *parameters), params
    )
