"""The custom operators between pyramid levels: midge.Halve for frames, midge.Double for flow."""

from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_image, register_importer
from midge.compiler.frontend.node import Node, Value
from midge.compiler.ir.layer import Kernel, Machine
from midge.compiler.ops.flow_tensors import (
    FLOW_HELPERS,
    FLOW_QUANTIZATION,
    FRAME_QUANTIZATION,
    IntegerLayer,
    add_integer_layer,
    get_fixed_input,
    pack_flow,
    unpack_flow,
)
from midge.core.arrays import Ints

_DOWNSAMPLE_BODY = """
for (unsigned y = row + core; y < row + row_count; y += CORES) {
    const uint8_t *restrict above = AT(in0, IN0, 2 * y, 0), *restrict below = above + IN0_ROW;
    uint8_t *restrict to = AT(out, OUT, y, 0);
    enum { BY_WORDS = CORES > 1 && IN0_PIXEL == 1 ? WIDTH / 2 * 2 : 0 };
#ifdef __riscv
    UNROLL_WORDS for (int x = 0; x < BY_WORDS; x += 2) {
        uint32_t upper = WORD_AT(above + 2 * x), lower = WORD_AT(below + 2 * x);
        UNROLL for (int k = 0; k < 2; k++) {
            int sum = add_dot4(dot4(upper, 0x0101 << 16 * k), lower, 0x0101 << 16 * k);
            to[(x + k) * OUT_PIXEL] = ADD_SHIFT(sum, 2, 2);
        }
    }
#endif
    UNROLL_WORDS for (int x = BY_WORDS; x < WIDTH; x++) {
        int left = 2 * x * IN0_PIXEL, right = left + IN0_PIXEL;
        to[x * OUT_PIXEL] =
            ADD_SHIFT(above[left] + above[right] + below[left] + below[right], 2, 2);
    }
}
"""
_UPSAMPLE_BODY = """
for (unsigned y = row + core; y < row + row_count; y += CORES) {
    const flow_half *restrict near = FLOW_AT(in0, IN0, y / 2, 0);
    const flow_half *restrict far =
        FLOW_AT(in0, IN0, CLAMP(y / 2 + (y & 1) * 2 - 1, 0, IN0_HEIGHT - 1), 0);
    flow_half *restrict to = FLOW_AT(out, OUT, y, 0);
    /* Two outputs lie between each two columns, and one beyond the first and the last. */
    int left[2], right[2];
    UNROLL for (int axis = 0; axis < 2; axis++) {
        left[axis] = 3 * near[axis] + far[axis];
        to[axis] = CLAMP_FLOW(ADD_SHIFT(left[axis], 2, 2));
    }
    NO_UNROLL for (int x = 1; x < IN0_WIDTH; x++) {
        UNROLL for (int axis = 0; axis < 2; axis++)
            right[axis] = MULTIPLY_ADD(far[2 * x + axis], near[2 * x + axis], 3);
        UNROLL for (int axis = 0; axis < 2; axis++) {
            int both = left[axis] + right[axis] + 8;
            to[4 * x - 2 + axis] = CLAMP_FLOW(ADD_SHIFT(both, 2 * left[axis], 4));
            to[4 * x + axis] = CLAMP_FLOW(ADD_SHIFT(both, 2 * right[axis], 4));
            left[axis] = right[axis];
        }
    }
    UNROLL for (int axis = 0; axis < 2; axis++)
        to[2 * WIDTH - 2 + axis] = CLAMP_FLOW(ADD_SHIFT(left[axis], 2, 2));
}
"""


@dataclass(eq=False)
class Downsample2x(IntegerLayer):
    """The rounded mean of each 2x2 pixels."""

    accepts_packed = produces_packed = True

    @property
    def kind(self) -> str:
        return "Halve"

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return range(2 * row_tile.start, 2 * row_tile.stop)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        sums = inputs[0].reshape(self.output.height, 2, -1, 2, 1).sum((1, 3))
        return (sums + 2 >> 2).astype(np.uint8)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        return [
            Kernel(
                _DOWNSAMPLE_BODY,
                lambda row_count, _: -(-row_count // 8) * (6 * self.output.width + 20),
            )
        ]


@dataclass(eq=False)
class UpsampleFlow2x(IntegerLayer):
    """Bilinear upsampling. The vectors are not scaled, since they are in full-size pixels."""

    @property
    def kind(self) -> str:
        return "Double"

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return self.get_rows_with_halo(0, range(row_tile.start // 2, (row_tile.stop + 1) // 2))

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        flow = unpack_flow(inputs[0])
        for axis in (0, 1):
            near, odd = np.divmod(np.arange(2 * flow.shape[axis]), 2)
            flow = 3 * flow.take(near, axis) + flow.take(near + 2 * odd - 1, axis, mode="clip")
        return pack_flow(flow + 8 >> 4)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        def estimate_cycles(row_count: int, _: int) -> float:
            return -(-row_count // 8) * (20 * self.output.width + 40)

        return [Kernel(_UPSAMPLE_BODY, estimate_cycles, helpers=(FLOW_HELPERS,))]


@register_importer("midge.Halve")
def _import_halve(builder: Builder, node: Node) -> Value:
    frame = get_fixed_input(builder, node, 0, FRAME_QUANTIZATION, 1)
    if frame.height % 2 or frame.width % 2:
        node.raise_unsupported(f"needs an even width and height, got {frame.width}x{frame.height}")
    shape = (frame.height // 2, frame.width // 2, 1)
    output = add_integer_layer(builder, Downsample2x, [frame], shape, FRAME_QUANTIZATION)
    if producer := builder.producers.get(frame):  # Run while the frame is still in L1.
        layers = builder.graph.layers
        layers.insert(layers.index(producer) + 1, layers.pop())
    return as_image(output)


@register_importer("midge.Double")
def _import_double(builder: Builder, node: Node) -> Value:
    flow = get_fixed_input(builder, node, 0, FLOW_QUANTIZATION, 4)
    shape = (2 * flow.height, 2 * flow.width, 4)
    return as_image(add_integer_layer(builder, UpsampleFlow2x, [flow], shape, FLOW_QUANTIZATION))
