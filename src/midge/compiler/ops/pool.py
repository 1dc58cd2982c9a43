"""Max and average pooling over a sliding window."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from midge.compiler.frontend.builder import Builder, as_image, register_importer
from midge.compiler.frontend.node import Node, Value
from midge.compiler.ir.epilogue import Activated, choose_shift
from midge.compiler.ir.layer import Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Margins, Range, round_up
from midge.compiler.ir.window import Window
from midge.compiler.ops.reduce import add_reduction
from midge.core.arrays import Floats, Ints

_MAX_BODY = """
/* A tap outside the input repeats one inside, which cannot change the maximum. */
const int32_t *by_row = (const int32_t *)table, *by_column = by_row + HEIGHT * TAPS_Y;
FOR_RUNS(y, first, count) {
    const uint8_t *lines[TAPS_Y];
    for (int ky = 0; ky < TAPS_Y; ky++)
        lines[ky] = IS_INSIDE_Y ? AT(in0, IN0, y * STRIDE_Y + ky * DILATION_Y, 0)
                                : in0 + by_row[y * TAPS_Y + ky];
    for (unsigned x = first; x < first + count; x++) {
        const uint8_t *taps[TAPS_Y * TAPS_X];
        uint8_t *restrict to = AT(out, OUT, y, x);
        for (int kx = 0; kx < TAPS_X; kx++) {
            int column = IS_INSIDE_X ? (x * STRIDE_X + kx * DILATION_X) * IN0_PIXEL
                                     : by_column[x * TAPS_X + kx];
            for (int ky = 0; ky < TAPS_Y; ky++) taps[ky * TAPS_X + kx] = lines[ky] + column;
        }
#ifdef __riscv
        _Pragma("clang loop unroll_count(4)") for (int c = 0; c < CHANNELS; c += 4) {
            uint32_t maximum = WORD_AT(taps[0] + c);
            for (int tap = 1; tap < TAPS_Y * TAPS_X; tap++)
                maximum = MAX_BYTES(maximum, WORD_AT(taps[tap] + c));
            WORD_AT(to + c) = maximum;
        }
#else
        for (int c = 0; c < OUT_PIXEL; c++) {
            uint8_t maximum = 0;
            UNROLL for (int tap = 0; tap < TAPS_Y * TAPS_X; tap++)
                maximum = __builtin_elementwise_max(maximum, taps[tap][c]);
            to[c] = maximum;
        }
#endif
    }
}
"""
_AVERAGE_BODY = """
const uint16_t *row_taps = (const uint16_t *)weights, *column_taps = row_taps + HEIGHT;
const int32_t *by_count = (const int32_t *)(weights + FACTORS_OFFSET);
FOR_PIXELS(y, x) {
    const uint8_t *corner = AT(in0, IN0, y * STRIDE_Y - PAD_Y, x * STRIDE_X - PAD_X);
    uint8_t *restrict to = AT(out, OUT, y, x);
    int32_t factor = by_count[row_taps[y] * column_taps[x]];
    int32_t bias = BIAS - WRAP_MUL(ZERO_SUM, factor);
    UNROLL_WORDS for (int c = 0; c < CHANNELS; c += 4) {
        lanes sums = {0};
        uint32_t whole = 0, odd = 0;
        for (int ky = 0; ky < TAPS_Y; ky++)
            for (int kx = 0; kx < TAPS_X; kx++) {
                uint32_t bytes = WORD_AT(AT(corner, IN0, ky * DILATION_Y, kx * DILATION_X) + c);
                if (IN_HALVES) whole += bytes, odd += ODD_BYTES(bytes);
                else sums = add_bytes(sums, bytes);
            }
        /* Bytes 1 and 3 are summed as halfwords. The words' sum less theirs leaves the others'. */
        uint32_t even = MULTIPLY_ADD(whole, odd, -256);
        if (IN_HALVES) sums = (lanes){even & 0xFFFF, odd & 0xFFFF, even >> 16, odd >> 16};
        UNROLL for (int lane = 0; lane < 4; lane++) sums[lane] = WRAP_MUL(sums[lane], factor);
        UNROLL for (int lane = 0; lane < 4; lane++) to[c + lane] = REQUANTIZE(sums[lane], bias);
    }
}
"""
MAX_POOL_WINDOW = 49
"""Along one side: a window's offsets must fit a core's small stack."""


def _get_tap_coordinates(window: Window, axis: int, output_count: int) -> Ints:
    """Return the input coordinates along `axis`, by output and tap."""
    starts = np.arange(output_count) * window.stride[axis] - window.padding[axis]
    return starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]


@dataclass(eq=False)
class MaxPool(Layer):
    """The maximum over each `window`. Padding is ignored."""

    window: Window

    keeps_quantization = True

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.window.extract_patches(inputs[0], -np.inf).max(axis=(2, 3))

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self.window.extract_patches(inputs[0]).max(axis=(2, 3))

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        rows = self.window.get_input_rows(row_tile)
        return range(max(rows.start, 0), min(rows.stop, self.inputs[0].height))

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        source, table, constants = self.inputs[0], b"", self.window.constants
        for axis, step in enumerate((source.row_bytes, source.pixel_bytes)):
            taps = _get_tap_coordinates(self.window, axis, self.output.shape[axis])
            inside = (taps >= 0) & (taps < source.shape[axis])
            constants[f"IS_INSIDE_{'YX'[axis]}"] = bool(inside.all())
            taps = np.where(inside, taps, np.where(inside, taps, 0).max(axis=1, keepdims=True))
            table += (taps * step).astype(np.int32).tobytes()
        cycles = estimate_per_pixel_cost(
            self.output, np.prod(self.window.size) * (1 + source.pixel_bytes * 0.6)
        )
        return [Kernel(_MAX_BODY, cycles, constants, table)]


@dataclass(eq=False)
class AveragePool(Activated):
    """The mean over each `window`."""

    window: Window
    counted: Margins
    """The padding that counts towards the divisor."""

    @property
    def margins(self) -> Margins:
        return self.window.get_margins(self.inputs[0])

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return self.window.get_input_rows(row_tile)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        sums = self.window.extract_patches(inputs[0]).sum(axis=(2, 3))
        return self.apply_activation(
            sums / np.outer(*self._count_taps())[..., None].astype(np.float32)
        )

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        gain = self.inputs[0].quantization.scale / self.epilogue.quantization.scale
        self._shift = choose_shift(260 * gain)
        counts = np.maximum(np.arange(np.prod(self.window.size) + 1), 1)
        self._factors = np.rint(gain * 2**self._shift / counts).astype(np.int64)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        sums = self.window.extract_patches(
            inputs[0].astype(np.int64) - self.inputs[0].quantization.zero_point
        ).sum(axis=(2, 3))
        sums *= self._factors[np.outer(*self._count_taps())][..., None]
        return self.epilogue.requantize_sums(
            sums + self.epilogue.get_rounding_bias(self._shift), self._shift
        )

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        taps, counts = (
            int(np.prod(self.window.size)),
            np.concatenate(self._count_taps()).astype(np.uint16),
        )
        factors_offset = round_up(counts.nbytes)
        data = (
            counts.tobytes().ljust(factors_offset, b"\0") + self._factors.astype(np.int32).tobytes()
        )
        constants = self.window.constants | self.epilogue.get_constants(self._shift)
        constants |= {
            "FACTORS_OFFSET": factors_offset,
            "ZERO_SUM": taps * self.inputs[0].quantization.zero_point,
            "IN_HALVES": machine == "gap8" and 255 * taps < 2**16,
        }
        constants["BIAS"] = self.epilogue.get_rounding_bias(self._shift)
        cycles = estimate_per_pixel_cost(self.output, 12 + self.output.pixel_bytes * (taps + 6))
        weights = np.frombuffer(data, np.uint8)[None]
        return [Kernel(_AVERAGE_BODY, cycles, constants, self.epilogue.table, weights)]

    def _count_taps(self) -> list[Ints]:
        """Return the number of taps in the divisor, for each output row and each output column."""
        counts = []
        for axis in range(2):
            taps = _get_tap_coordinates(self.window, axis, self.output.shape[axis])
            end = self.inputs[0].shape[axis] + self.counted[axis + 2]
            counts.append(np.maximum(((taps >= -self.counted[axis]) & (taps < end)).sum(axis=1), 1))
        return counts


@register_importer("AveragePool", "MaxPool")
def _import_pool(builder: Builder, node: Node) -> Value:
    view, is_max = node.get_view(), node.operator == "MaxPool"
    window = Window.from_node(node, node.attributes["kernel_shape"], view.shape[2:])
    source = builder.materialize_image(node, view)
    if window.size == window.span == source.shape[:2] and not any(window.padding):
        return as_image(add_reduction(builder, source, is_max), view.ndim)
    counted = window.padding if node.attributes.get("count_include_pad") else Margins()
    if node.attributes.get("ceil_mode"):
        # One more window, if any input is left over and the window starts before the input ends.
        sides, before = np.array(source.shape[:2]), np.array(window.padding[:2])
        extra = -(sides + before + window.padding[2:] - window.span) % window.stride
        extra *= np.array(window.get_output_size(source)) * window.stride < sides + before
        window = replace(
            window, padding=Margins(*before.tolist(), *(extra + window.padding[2:]).tolist())
        )
    shape = (*window.get_output_size(source), source.channels)
    if not is_max:
        return as_image(builder.add_layer(AveragePool, [source], shape, window, counted), view.ndim)
    if max(window.size) > MAX_POOL_WINDOW:
        node.raise_unsupported(f"windows may be at most {MAX_POOL_WINDOW} long; pool twice instead")
    if np.prod(window.size) > 9:  # Two separable passes are faster.
        top, left, bottom, right = window.padding
        rows = Window(
            (1, window.size[1]), (1, window.stride[1]), window.dilation, Margins(0, left, 0, right)
        )
        source = builder.add_layer(MaxPool, [source], (source.height, *shape[1:]), rows)
        window = Window(
            (window.size[0], 1), (window.stride[0], 1), window.dilation, Margins(top, 0, bottom, 0)
        )
    return as_image(builder.add_layer(MaxPool, [source], shape, window), view.ndim)
