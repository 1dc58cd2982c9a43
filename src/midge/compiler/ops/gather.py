"""Layers that only move elements: any rearrangement of a tensor, and constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.compiler.ir.layer import Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.core.arrays import Array, Floats, Ints

PADDING = -1
"""The index of an element that is zero."""
_PADDING_OFFSET = -(1 << 28)

_ROWS = """
/* The output's rows are ROW_BYTES long, and their words are STEP bytes apart in the input. */
FOR_SPANS(y, first, count, ROW_BYTES / 4) {
    const uint8_t *from = in0 + ((const int32_t *)table)[y] + (int)first * STEP;
    uint8_t *to = AT(out, OUT, y, 0) + 4 * first;
    unsigned done = 4 * count;
    if (BYTE_STEP == 1) GATHER_WORDS(to, from, count, BYTE_STEP == 1 ? STEP : 4);
#ifdef __riscv
    else if (BYTE_STEP == 2)
        _Pragma("clang loop unroll_count(4)") for (unsigned x = 0; x < done; x += 4)
            WORD_AT(to + x) =
                SHUFFLE2(WORD_AT(from + 2 * x), WORD_AT(from + 2 * x + 4), 0x06040200);
#endif
    else done = 0;
    unsigned end = 4 * count + (first + count == ROW_BYTES / 4) * (ROW_BYTES % 4);
    for (int x = done; x < end; x++) to[x] = from[x * BYTE_STEP];
}
"""
_SEPARABLE = """
const int32_t *by_row = (const int32_t *)table, *by_column = by_row + HEIGHT;
const int32_t *by_channel = by_column + WIDTH;
FOR_PIXELS(y, x) {
    int32_t pixel = by_row[y] + by_column[x];
    uint8_t *restrict to = AT(out, OUT, y, x);
    if (!WHOLE_WORDS && PADS)
        for (int c = 0; c < CHANNELS; c++) {
            int32_t offset = pixel + by_channel[c];
            to[c] = offset < 0 ? ZERO : in0[offset];
        }
    else if (!WHOLE_WORDS)
        gather_bytes(to, in0 + pixel, by_channel, CHANNELS);
    else if (PADS && pixel < 0)
        fill_words(to, WORDS(CHANNELS), ZERO * 0x01010101u);
    else
        copy_words(to, in0 + pixel, WORDS(CHANNELS));
}
"""
_ANY = """
FOR_PIXELS(y, x) {
    const int32_t *offset = (const int32_t *)table + (y * WIDTH + x) * CHANNELS;
    if (PADS)
        for (int c = 0; c < CHANNELS; c++)
            AT(out, OUT, y, x)[c] = offset[c] < 0 ? ZERO : in0[offset[c]];
    else
        gather_bytes(AT(out, OUT, y, x), in0, offset, CHANNELS);
}
"""


@dataclass(eq=False)
class Gather(Layer):
    """An arbitrary rearrangement of one tensor's elements, with optional zero padding."""

    index: Ints
    """For each output element, the input's element in row-major order, or PADDING."""

    keeps_quantization = accepts_packed = produces_packed = True

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self._take_elements(inputs[0], 0)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self._take_elements(inputs[0], self.output.quantization.zero_point)

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        firsts, lasts = (bound[row_tile.start : row_tile.stop] for bound in self._row_bounds)
        return range(min(firsts.min(), lasts.max()), lasts.max() + 1)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        output, is_data = self.output, self.index != PADDING
        offsets = np.where(
            is_data, self.inputs[0].get_element_offsets(np.maximum(self.index, 0)), _PADDING_OFFSET
        )
        constants = {"ZERO": output.quantization.zero_point, "PADS": not is_data.all()}
        byte_cycles = 10 if constants["PADS"] else 3.5
        anchor = np.unravel_index(is_data.argmax(), is_data.shape)
        y, x, c = anchor
        by_row = offsets[:, x, c]
        by_column, by_channel = offsets[y, :, c] - offsets[anchor], offsets[y, x] - offsets[anchor]
        rebuilt = by_row[:, None, None] + by_column[:, None] + by_channel
        if not np.array_equal(np.maximum(rebuilt, -1), np.maximum(offsets, -1)):
            cycles = estimate_per_pixel_cost(output, byte_cycles * output.channels)
            return [Kernel(_ANY, cycles, constants, _encode_words(offsets))]
        in_order = np.array_equal(by_channel, np.arange(output.channels))
        steps = set(np.diff(by_column).tolist()) or {output.pixel_bytes}
        step = steps.pop()
        is_regular = in_order and is_data.all() and not steps
        if is_regular and (kernel := self._build_row_kernel(step, offsets[:, 0, 0])):
            return [kernel]
        constants["WHOLE_WORDS"] = whole_words = in_order and not output.packed
        cycles = estimate_per_pixel_cost(
            output, 8 + output.channels * (0.5 if whole_words else byte_cycles)
        )
        return [
            Kernel(
                _SEPARABLE, cycles, constants, _encode_words(np.r_[by_row, by_column, by_channel])
            )
        ]

    def _build_row_kernel(self, step: int, row_offsets: Ints) -> Kernel | None:
        """Return a kernel for pixels `step` bytes apart from `row_offsets`, if it has one."""
        output = self.output
        row_bytes = (output.width - 1) * output.pixel_bytes + output.channels
        if row_bytes < 4:
            return None
        if step == output.pixel_bytes:
            constants = {"STEP": 4, "BYTE_STEP": 1}
        elif output.pixel_bytes == 1:
            constants = {"STEP": 4 * step, "BYTE_STEP": step}
        elif output.pixel_bytes == 4 and abs(step) < 2048:
            constants, row_bytes = {"STEP": step, "BYTE_STEP": 1}, 4 * output.width
        else:
            return None
        cycles = row_bytes / 4 * {1: 3, 2: 6}.get(constants["BYTE_STEP"], 28) + 25
        constants["ROW_BYTES"], table = row_bytes, _encode_words(row_offsets)
        return Kernel(_ROWS, lambda row_count, _: row_count * cycles / 8 + 40, constants, table)

    def _take_elements(self, source: Array, fill: int) -> Array:
        return np.append(source.ravel(), source.dtype.type(fill))[self.index]

    @cached_property
    def _row_bounds(self) -> tuple[Ints, Ints]:
        source = self.inputs[0]
        ys = self.index.reshape(len(self.index), -1) // (source.width * source.channels)
        return np.where(ys < 0, source.height, ys).min(axis=1), np.maximum(ys.max(axis=1), 0)


@dataclass(eq=False)
class Constant(Layer):
    """A tensor of constant `values`."""

    values: Floats

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.values

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        self._quantized = self.output.quantization.quantize(self.values)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self._quantized

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        output = self.output
        table = np.pad(self._quantized, ((0, 0), (0, 0), (0, output.pixel_bytes - output.channels)))
        body = """
        FOR_PIXELS(y, x)
            copy_words(AT(out, OUT, y, x), table + (y * WIDTH + x) * OUT_PIXEL, OUT_PIXEL / 4);
        """
        return [
            Kernel(
                body, estimate_per_pixel_cost(output, output.channels / 2), table=table.tobytes()
            )
        ]


def _encode_words(offsets: Ints) -> bytes:
    return offsets.astype(np.int32).tobytes()
