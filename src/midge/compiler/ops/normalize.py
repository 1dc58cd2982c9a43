"""Layers that divide groups of elements by a function of their own spread.

That covers layer, instance, group, RMS and L2 normalization. The statistics are exact integers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.layer import Function, Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.compiler.ops import log_table
from midge.compiler.ops.moments import (
    HELPERS,
    RECORD_WORDS,
    SHIFT,
    Deviation,
    count_strips,
    sum_moments,
)
from midge.core.arrays import Floats, Ints

_WEIGHT_BITS = 14
_MAX_BIAS = 2**29

_PIXEL_BODY = """
const int32_t *affine = LOG_TABLE + LOG_TABLE_SIZE;
FOR_PIXELS(y, x) {
    const uint8_t *restrict from = AT(in0, IN0, y, x);
    uint8_t *restrict to = AT(out, OUT, y, x);
    moments total = add_moments((moments){0}, from, COUNT, 1);
    uint32_t gain = look_up_log(LOG_TABLE, DEVIATION(total.sum, total.squares));
    int32_t offset = -(int32_t)((uint64_t)gain * CENTER(total.sum) >> 8);
    _Pragma("clang loop unroll(disable)") for (int c = 0; c < CHANNELS; c += 4) {
        int32_t values[4], terms[8];
        UNROLL for (int i = 0; i < 4; i++) values[i] = from[c + i];
        UNROLL for (int i = 0; i < 8; i++) terms[i] = affine[2 * c + i];
        UNROLL for (int i = 0; i < 4; i++) {
            int32_t value = ADD_SHIFT(values[i] * gain, offset, EARLY_SHIFT);
            to[c + i] = REQUANTIZE(WRAP_MUL(value, terms[2 * i]), terms[2 * i + 1]);
        }
    }
}
"""
_COEFFICIENTS = """
    if (c < CHANNELS && (c == first_channel || c % GROUP_SIZE == 0)) {
        const uint32_t *record = (const uint32_t *)in1 + c / GROUP_SIZE * 3 * STRIPS;
        uint32_t sum = 0;
        uint64_t squares = 0;
        for (int strip = 0; strip < STRIPS; strip++, record += 3)
            sum += record[0], squares += record[1] | (uint64_t)record[2] << 32;
        gain = look_up_log(LOG_TABLE, DEVIATION(sum, squares)), center = CENTER(sum);
    }
    const int32_t *affine = LOG_TABLE + LOG_TABLE_SIZE + 2 * c;
    int32_t factor = (int64_t)gain * affine[0] >> WEIGHT_BITS;
    factors[c - first_channel] = factor;
    biases[c - first_channel] = affine[1] - ((int64_t)factor * center >> 8);
"""
# Each job keeps the coefficients of one word of channels in registers, for a strip of columns.
_GROUP_BODY = f"""
for (unsigned job = core; job < WORDS(CHANNELS) * JOB_STRIPS; job += CORES) {{
    unsigned first_channel = job % WORDS(CHANNELS) * 4, strip = job / WORDS(CHANNELS);
    int32_t factors[4], biases[4], gain = 0, center = 0;
    _Pragma("clang loop unroll(disable)")
    for (unsigned c = first_channel; c < first_channel + 4; c++) {{{_COEFFICIENTS}    }}
    lanes gains = {{factors[0], factors[1], factors[2], factors[3]}};
    lanes offsets = {{biases[0], biases[1], biases[2], biases[3]}};
    unsigned first = strip * WIDTH / JOB_STRIPS, count = (strip + 1) * WIDTH / JOB_STRIPS - first;
    for (unsigned y = row; y < row + row_count; y++) {{
        const uint8_t *restrict from = AT(in0, IN0, y, first) + first_channel;
        uint8_t *restrict to = AT(out, OUT, y, first) + first_channel;
        UNROLL_WORDS for (unsigned x = 0; x < count; x++, from += IN0_PIXEL, to += OUT_PIXEL) {{
            lanes levels = {{from[0], from[1], from[2], from[3]}};
            UNROLL for (int lane = 0; lane < 4; lane++)
                to[lane] = REQUANTIZE(WRAP_MUL(levels[lane], gains[lane]), offsets[lane]);
        }}
    }}
}}
"""
_HOST_GROUP_BODY = f"""
int32_t *restrict factors = (int32_t *)scratch, *restrict biases = factors + CHANNELS;
int32_t gain = 0, center = 0;
for (unsigned first_channel = 0, c = 0; c < CHANNELS; c++) {{{_COEFFICIENTS}}}
FOR_PIXELS(y, x) {{
    const uint8_t *restrict from = AT(in0, IN0, y, x);
    uint8_t *restrict to = AT(out, OUT, y, x);
    for (int c = 0; c < CHANNELS; c++) to[c] = REQUANTIZE(WRAP_MUL(from[c], factors[c]), biases[c]);
}}
"""


@dataclass(eq=False)
class Normalize(Activated):
    """deviation * gain_function(mean squared deviation) * weights + bias, in groups of elements."""

    is_centered: bool
    """Whether deviations are from the group's mean, or else from zero."""
    gain_function: Function
    """Its values are not negative."""
    weights: Floats = field(init=False)
    bias: Floats = field(init=False)
    """Both are by channel."""

    def __post_init__(self) -> None:
        self.weights, self.bias = np.ones(self.output.channels), np.zeros(self.output.channels)

    def scale_outputs(self, gain: Floats, offset: Floats) -> None:
        """Fold output * gain + offset, by channel, into the weights and the bias."""
        self.weights, self.bias = self.weights * gain, self.bias * gain + offset

    def _normalize_groups(self, groups: Floats, axes: tuple[int, ...]) -> Floats:
        """Return the output for the input `groups`, each of which spans `axes`."""
        if self.is_centered:
            groups = groups - groups.mean(axes, np.float64, keepdims=True)
        gains = self.gain_function(np.square(groups).mean(axes, np.float64, keepdims=True))
        sums = (groups * gains).reshape(self.output.shape) * self.weights + self.bias
        return self.apply_activation(sums).astype(np.float32)

    def _quantize_gains(self, count: int) -> None:
        """Tabulate the gain of groups of `count`, for the channel with the largest weight."""
        source, peak = self.inputs[0].quantization, np.abs(self.weights).max() or 1
        deviation = self._deviation = Deviation(count, self.is_centered, source.zero_point)
        unit = source.scale * peak / self.epilogue.quantization.scale * 2**SHIFT
        self._gains = log_table.create_log_table(
            lambda x: unit * self.gain_function(x * source.scale**2 / deviation.divisor),
            deviation.maximum,
        )
        self._factors = np.rint(self.weights / peak * 2**_WEIGHT_BITS).astype(np.int64)

    def _quantize_biases(self, shift: int) -> None:
        biases = np.rint(self.bias / self.epilogue.quantization.scale * 2**shift)
        biases = np.clip(biases + self.epilogue.get_rounding_bias(shift), -_MAX_BIAS, _MAX_BIAS)
        self._shift, self._biases = shift, biases.astype(np.int64)

    def _build_table(self) -> tuple[dict[str, int], bytes]:
        """Return the constants and the table that every kernel needs."""
        affine = np.zeros((self.output.pixel_bytes, 2), np.int32)
        affine[: len(self._factors)] = np.column_stack([self._factors, self._biases])
        constants = self._deviation.constants | self.epilogue.get_constants(self._shift)
        constants |= {
            "EPILOGUE_BYTES": len(self.epilogue.table),
            "LOG_TABLE_SIZE": self._gains.size,
        }
        return constants, self.epilogue.table + self._gains.tobytes() + affine.tobytes()


@dataclass(eq=False)
class PixelNormalize(Normalize):
    """Normalization in which the channels of each pixel are a group."""

    @property
    def kind(self) -> str:
        return "LayerNorm" if self.is_centered else "RMSNorm"

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self._normalize_groups(inputs[0], (2,))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        self._quantize_gains(self.output.channels)
        # No element deviates by more than its group's norm, which bounds the normalized values.
        deviation = self._deviation
        measures = np.geomspace(1, deviation.maximum, 1024).astype(np.int64)
        max_levels = np.minimum(np.sqrt(measures * (deviation.count / deviation.divisor)), 255)
        peak = 1.1 * (max_levels * log_table.look_up_log(self._gains, measures)).max()
        bias_steps = np.abs(self.bias).max() / self.epilogue.quantization.scale + 512
        self._early_shift = min(int(max(peak, bias_steps * 2**SHIFT)).bit_length(), 31) - 15
        self._quantize_biases(SHIFT + _WEIGHT_BITS - self._early_shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        sums, squares = sum_moments(inputs[0], 2)
        gains = log_table.look_up_log(self._gains, self._deviation.compute_measure(sums, squares))
        offsets = gains * self._deviation.compute_center(sums) >> 8
        values = inputs[0] * gains - offsets >> self._early_shift
        return self.epilogue.requantize_sums(values * self._factors + self._biases, self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        constants, table = self._build_table()
        constants["EARLY_SHIFT"] = self._early_shift
        cycles = estimate_per_pixel_cost(self.output, 80 + 11 * self.output.channels)
        return [Kernel(_PIXEL_BODY, cycles, constants, table, helpers=HELPERS)]


@dataclass(eq=False)
class GroupNormalize(Normalize):
    """Normalization of runs of channels over all pixels. The second input is their Moments."""

    group_count: int

    @property
    def kind(self) -> str:
        return "InstanceNorm" if self.group_count == self.output.channels else "GroupNorm"

    def evaluate_float(self, *inputs: Floats) -> Floats:
        height, width, _ = self.output.shape
        groups = inputs[0].reshape(height * width, self.group_count, -1)
        return self._normalize_groups(groups, (0, 2))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        self._quantize_gains(self.output.size // self.group_count)
        self._quantize_biases(SHIFT)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        words = np.ascontiguousarray(inputs[1]).view("<u4").astype(np.int64)
        records = words.reshape(self.group_count, -1, RECORD_WORDS).sum(axis=1)
        sums, low, high = records.repeat(self.output.channels // self.group_count, axis=0).T
        measures = self._deviation.compute_measure(sums, low + (high << 32))
        factors = log_table.look_up_log(self._gains, measures) * self._factors >> _WEIGHT_BITS
        biases = self._biases - (factors * self._deviation.compute_center(sums) >> 8)
        return self.epilogue.requantize_sums(inputs[0] * factors + biases, self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        output, (constants, table) = self.output, self._build_table()
        word_count = output.pixel_bytes // 4
        constants |= {
            "GROUP_SIZE": output.channels // self.group_count,
            "STRIPS": count_strips(self.group_count),
            "JOB_STRIPS": count_strips(word_count),
            "WEIGHT_BITS": _WEIGHT_BITS,
        }

        def estimate_cycles(row_count: int, _: int) -> float:
            return -(-word_count // 8) * 400 + row_count * output.width * word_count * 25 / 8

        body, scratch_bytes = _GROUP_BODY, 0
        if machine == "host":
            body, scratch_bytes = _HOST_GROUP_BODY, 8 * output.channels
        return [
            Kernel(
                body,
                estimate_cycles,
                constants,
                table,
                scratch_bytes=scratch_bytes,
                helpers=HELPERS,
            )
        ]
