"""An activation with a scale for each channel, for functions that gains do not pass through."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.layer import Function, Kernel, Layer, Machine
from midge.compiler.ir.tensor import Range
from midge.core.arrays import Floats, Ints

_GAP8_BODY = """
for (unsigned job = core; job < row_count * WORDS(CHANNELS); job += CORES) {
    unsigned c = job % WORDS(CHANNELS) * 4, y = row + job / WORDS(CHANNELS);
    const uint8_t *restrict from = AT(in0, IN0, y, 0) + c, *tables[4];
    uint8_t *restrict to = AT(out, OUT, y, 0) + c;
    const int32_t *starts = (const int32_t *)weights + c;
    for (int lane = 0; lane < 4; lane++) tables[lane] = table + starts[lane];
    _Pragma("clang loop unroll_count(4)") for (int x = 0; x < WIDTH; x++) {
        int32_t levels[4];
        for (int lane = 0; lane < 4; lane++) levels[lane] = from[x * IN0_PIXEL + lane];
        for (int lane = 0; lane < 4; lane++) levels[lane] = LOOK_UP(tables[lane], levels[lane]);
        for (int lane = 0; lane < 4; lane++) to[x * OUT_PIXEL + lane] = levels[lane];
    }
}
"""
_HOST_BODY = """
FOR_PIXELS(y, x) {
    const uint8_t *restrict from = AT(in0, IN0, y, x);
    uint8_t *restrict to = AT(out, OUT, y, x);
    FOR_CHANNELS(c) to[c] = table[((const int32_t *)weights)[c] + from[c]];
}
"""


@dataclass(eq=False)
class ChannelActivation(Layer):
    """gains * function(offsets + spans * input), by channel. Equal channels share a table."""

    function: Function
    offsets: Floats
    spans: Floats
    gains: Floats

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.gains * self.function(self.offsets + self.spans * inputs[0])

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        real = self.evaluate_float(self.inputs[0].quantization.levels[:, None])
        tables = self.output.quantization.quantize(real).T
        unique_tables, indices = np.unique(tables, axis=0, return_inverse=True)
        self._tables, self._starts = unique_tables.ravel(), 256 * indices.ravel().astype(np.int32)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self._tables[self._starts + inputs[0]]

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        output = self.output
        starts = np.pad(self._starts, (0, output.pixel_bytes - output.channels))

        def estimate_cycles(row_count: int, _: int) -> float:
            return -(-row_count * output.pixel_bytes // 32) * (30 + 15 * output.width)

        body = _GAP8_BODY if machine == "gap8" else _HOST_BODY
        return [
            Kernel(body, estimate_cycles, {}, self._tables.tobytes(), starts.view(np.uint8)[None])
        ]
