"""Depthwise convolution, and per-channel scaling, which is one with a 1x1 window."""

from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_along, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.window import Window
from midge.compiler.ops import depthwise_blocks, depthwise_host, depthwise_planes, depthwise_strips
from midge.compiler.ops.filters import Filters, pack_bytes
from midge.core.arrays import Array, Floats

_PLAIN_BODY = """
FOR_PIXELS(y, x) {
    const uint8_t *corner = AT(in0, IN0, y * STRIDE_Y - PAD_Y, x * STRIDE_X - PAD_X);
    const int32_t *weight = (const int32_t *)weights;
    for (int c = 0; c < CHANNELS; c++, weight += 2) {
        int32_t sum = 0;
        for (int ky = 0; ky < TAPS_Y; ky++)
            for (int kx = 0; kx < TAPS_X; kx++)
                sum = MULTIPLY_ADD(sum, AT(corner, IN0, ky * DILATION_Y, kx * DILATION_X)[c],
                                   *weight++);
        AT(out, OUT, y, x)[c] = REQUANTIZE(WRAP_MUL(sum, weight[0]), weight[1]);
    }
}
"""


@dataclass(eq=False)
class Depthwise(Filters):
    """A convolution in which each output channel reads only the same input channel."""

    is_channelwise = True

    def _compute_sums(self, patches: Array, weights: Array) -> Array:
        # With the channels last in both operands, einsum is several times quicker.
        taps = np.ascontiguousarray(np.moveaxis(weights[..., 0], 0, -1))
        return np.einsum("hwyxc,yxc->hwc", patches, taps)

    @property
    def is_scaling(self) -> bool:
        return self.window == Window() and self.activation is None

    @property
    def accepts_planar(self) -> bool:
        return depthwise_planes.supports_window(self.window)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        if machine == "host":
            return [depthwise_host.build_kernel(self)]
        if self.inputs[0].ring_rows:
            return depthwise_planes.build_kernels(self)
        strips = depthwise_strips.build_kernels(self)
        if strips and self.window.span[1] <= 4:
            return strips
        return [*(strips or [self._build_plain_kernel()]), *depthwise_blocks.build_kernels(self)]

    def _build_plain_kernel(self) -> Kernel:
        taps = self.levels.reshape(len(self.levels), -1).astype(np.int32)
        weights = pack_bytes(taps, self.get_scaling_words(1)).reshape(1, -1)
        cycles = estimate_per_pixel_cost(self.output, 4 * taps.size + 12 * len(taps))
        return Kernel(_PLAIN_BODY, cycles, self.constants, self.epilogue.table, weights)


def add_channel_scaling(
    builder: Builder, view: View, axis: int, gain: Floats, offset: Floats
) -> View:
    """Add gain * view + offset along `axis`. Fusion folds it into a preceding convolution."""
    source = builder.materialize_along(view, axis)
    weights = gain.astype(np.float32).reshape(-1, 1, 1, 1)
    output = builder.add_layer(Depthwise, [source], source.shape, Window(), weights, offset)
    return as_along(output, view.shape, axis)


@register_importer("BatchNormalization")
def _import_batch_normalization(builder: Builder, node: Node) -> Value:
    if node.attributes.get("training_mode") or len(node.proto.output) > 1:
        node.raise_unsupported("is in training mode; export the model after calling eval()")
    scale, bias, mean, variance = (node.get_constant(input_index) for input_index in range(1, 5))
    gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return add_channel_scaling(builder, node.get_view(), 1, gain, bias - mean * gain)
