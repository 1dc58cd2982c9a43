"""The mean or the maximum over whole axes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.cluster.routine import format_routine
from midge.compiler.frontend.builder import Builder
from midge.compiler.ir.epilogue import Activated, choose_shift
from midge.compiler.ir.layer import Kernel, Machine
from midge.compiler.ir.tensor import Range, Tensor
from midge.core.arrays import Floats, Ints

_BODY = """
unsigned start = 4 * (first_group + core), stop = 4 * (first_group + group_count);
for (unsigned c = start; c < stop; c += 4 * CORES) {
    int32_t *sums = (int32_t *)scratch + c;
    const uint8_t *from = AT(in0, IN0, row, 0) + c;
    if (!row) sums[0] = sums[1] = sums[2] = sums[3] = 0;
@ROUTINE@
}
if (row + row_count == IN0_HEIGHT)
    for (unsigned c = start; c < stop; c += 4 * CORES)
        UNROLL for (int lane = c; lane < c + 4; lane++) {
            int32_t sum = IS_MAX ? scratch[3 * c + lane] : ((int32_t *)scratch)[lane];
            out[lane] = @LEVEL@;
        }
"""
_HOST_BODY = """
int32_t *restrict sums = (int32_t *)scratch;
for (int c = 0; c < IN0_PIXEL; c++) sums[c] = 0;
for (int y = 0; y < IN0_HEIGHT; y++)
    for (int x = 0; x < IN0_WIDTH; x++) {
        const uint8_t *restrict from = AT(in0, IN0, y, x);
        for (int c = 0; c < IN0_PIXEL; c++)
            sums[c] = IS_MAX ? MAX_INT(sums[c], from[c]) : sums[c] + from[c];
    }
for (int c = 0; c < CHANNELS; c++) {
    int32_t sum = sums[c];
    out[c] = @LEVEL@;
}
"""
_LEVEL = "REQUANTIZE(WRAP_MUL((sum - ZERO_SUM) >> EARLY_SHIFT, OPAQUE(FACTOR)), BIAS)"


@dataclass(eq=False)
class Reduce(Activated):
    """The mean or the maximum over all pixels. Its row tiles partition the input."""

    is_max: bool

    is_channelwise = True

    @property
    def kind(self) -> str:
        return "GlobalMax" if self.is_max else "GlobalMean"

    @property
    def row_count(self) -> int:
        return self.inputs[0].height

    def get_output_rows(self, row_tile: range) -> range:
        return range(row_tile.stop == self.row_count)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.apply_activation(
            (np.max if self.is_max else np.mean)(inputs[0], (0, 1), keepdims=True)
        )

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        source = self.inputs[0]
        pixel_count = 1 if self.is_max else source.height * source.width
        gain = source.quantization.scale / self.epilogue.quantization.scale
        self._shift, early_shift = choose_shift(260 * gain), max(0, pixel_count.bit_length() - 10)
        self._terms = {
            "ZERO_SUM": pixel_count * source.quantization.zero_point,
            "EARLY_SHIFT": early_shift,
        }
        self._terms["FACTOR"] = round(gain * 2 ** (self._shift + early_shift) / pixel_count)
        self._terms["BIAS"] = self.epilogue.get_rounding_bias(self._shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        terms = self._terms
        sums = (np.max if self.is_max else np.sum)(
            inputs[0].astype(np.int64), (0, 1), keepdims=True
        )
        sums = (sums - terms["ZERO_SUM"]) >> terms["EARLY_SHIFT"]
        return self.epilogue.requantize_sums(sums * terms["FACTOR"] + terms["BIAS"], self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        source = self.inputs[0]
        constants = self._terms | self.epilogue.get_constants(self._shift) | {"IS_MAX": self.is_max}

        def estimate_cycles(row_count: int, word_count: int) -> float:
            return -(-word_count // 8) * (row_count * (5 * source.width + 4) + 50)

        is_host, word_count = machine == "host", -(-source.channels // 4)
        body = _HOST_BODY if is_host else _BODY.replace("@ROUTINE@", self._format_sums())
        return [
            Kernel(
                body.replace("@LEVEL@", _LEVEL),
                estimate_cycles,
                constants,
                self.epilogue.table,
                np.zeros((word_count, 0), np.uint8),
                16 * word_count,
                group_channels=0 if is_host else 4,
            )
        ]

    def _format_sums(self) -> str:
        """Return the statement that adds a word of channels of the row tile to `sums`.

        Four maxima are the bytes of the first sum.
        """
        source, lanes = self.inputs[0], range(1 if self.is_max else 4)
        step = source.pixel_bytes
        load = f"p.lw {{0}}, {step}, from"
        load = load if step < 2048 else f"lw {{0}}, 0(from); add from, from, ={step}"
        add = "; ".join(f"pv.sdotup.b sum{i}, {{0}}, ={1 << 8 * i}" for i in lanes)
        add = "pv.maxu.b sum0, sum0, {0}" if self.is_max else add
        pair = [stage.format(name) for stage in (load, add) for name in "ab"]
        lines = [f"lw sum{i}, {4 * i}(sums)" for i in lanes] + ["loop row_count"]
        lines += [f"loop {source.width // 2}", *pair, "end"] * (source.width > 1)
        lines += pair[::2] * (source.width % 2)
        lines += [f"add from, from, ={source.row_bytes - source.width * step}; end"]
        lines += [f"sw sum{i}, {4 * i}(sums)" for i in lanes]
        return format_routine("\n".join(lines), ("from", "sums", "row_count"))


def add_reduction(builder: Builder, source: Tensor, is_max: bool) -> Tensor:
    """Add a layer for the maximum (`is_max`) or the mean over the pixels of `source`."""
    if source.height * source.width > 1 << 23:
        raise ValueError("a mean may be over at most 8,388,608 elements")
    return builder.add_layer(Reduce, [source], (1, 1, source.channels), is_max)
