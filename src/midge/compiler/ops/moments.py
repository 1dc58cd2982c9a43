"""Layers that sum values and their squares: a pixel's norm, and the moments of channel groups."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.layer import Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.compiler.ops import log_table
from midge.core.arrays import Floats, Ints

MAX_RUN_LENGTH = 2**16
"""The sum of this many squared bytes fits 32 bits."""
RECORD_WORDS = 3
SHIFT = 13
HELPERS = [
    log_table.HELPER,
    """
typedef struct { uint32_t sum, squares; } moments;

INLINE moments add_moments(moments total, const uint8_t *from, int count, int is_aligned) {
    int c = 0;
#ifdef __riscv
    if (is_aligned)
        _Pragma("clang loop unroll_count(4)") for (; c + 4 <= count; c += 4) {
            total.sum = add_dot4(total.sum, WORD_AT(from + c), 0x01010101);
            total.squares = add_dot4(total.squares, WORD_AT(from + c), WORD_AT(from + c));
        }
#endif
    for (; c < count; c++)
        total.sum += from[c], total.squares = MULTIPLY_ADD(total.squares, from[c], from[c]);
    return total;
}

/* The sum of the squared deviations from the zero point, or COUNT times that from the mean. */
#define DEVIATION(sum, squares) ((IS_CENTERED \\
    ? (uint64_t)(squares) * COUNT - (uint64_t)(sum) * (sum) \\
    : (squares) + (uint64_t)COUNT * ZERO * ZERO - (uint64_t)(sum) * (2 * ZERO)) \\
    & (FITS_32_BITS ? UINT32_MAX : UINT64_MAX))
/* The level from which those deviations are measured, with 8 fractional bits. */
#define CENTER(sum) (!IS_CENTERED ? ZERO * 256 : COUNT <= 65536 ? (sum) * 256 / COUNT \\
                     : (sum) / COUNT * 256 + (sum) % COUNT * 256 / COUNT)
#define LOG_TABLE ((const int32_t *)(table + EPILOGUE_BYTES))
""",
]
_NORM_BODY = """
FOR_PIXELS(y, x) {
    moments total = add_moments((moments){0}, AT(in0, IN0, y, x), COUNT, 1);
    int32_t norm = look_up_log(LOG_TABLE, DEVIATION(total.sum, total.squares));
    *AT(out, OUT, y, x) = REQUANTIZE(norm, BIAS);
}
"""
_MOMENTS_BODY = """
for (unsigned job = core; job < CHANNELS / 12; job += CORES) {
    uint32_t *record = (uint32_t *)scratch + 3 * job, sum = row ? record[0] : 0;
    uint64_t squares = row ? record[1] | (uint64_t)record[2] << 32 : 0;
    unsigned strip = job % STRIPS;
    unsigned first = strip * IN0_WIDTH / STRIPS, end = (strip + 1) * IN0_WIDTH / STRIPS;
    for (unsigned y = row; y < row + row_count; y++) {
        const uint8_t *from = AT(in0, IN0, y, first) + job / STRIPS * GROUP_SIZE;
        moments total = {sum, 0};
        _Pragma("clang loop unroll_count(GROUP_SIZE <= 8 ? 4 : 1)")
        for (unsigned x = first; x < end; x++, from += IN0_PIXEL)
            total = add_moments(total, from, GROUP_SIZE, GROUP_SIZE % 4 == 0);
        sum = total.sum, squares += total.squares;
    }
    if (row + row_count == IN0_HEIGHT) record = (uint32_t *)out + 3 * job;
    record[0] = sum, record[1] = squares, record[2] = squares >> 32;
}
"""


@dataclass(frozen=True)
class Deviation:
    """The integer measure of the spread of `count` levels that DEVIATION computes in C."""

    count: int
    is_centered: bool
    zero_point: int

    @property
    def constants(self) -> dict[str, int]:
        return {
            "COUNT": self.count,
            "IS_CENTERED": self.is_centered,
            "ZERO": self.zero_point,
            "FITS_32_BITS": self.maximum < 2**32,
        }

    @property
    def divisor(self) -> int:
        """The measure over the mean squared deviation."""
        return self.count ** (2 if self.is_centered else 1)

    @property
    def maximum(self) -> int:
        return self.divisor * (128 if self.is_centered else 255) ** 2

    def compute_measure(self, sums: Ints, squares: Ints) -> Ints:
        """Return the measure from the `sums` of the levels and of their `squares`."""
        if self.is_centered:
            return squares * self.count - sums * sums
        return squares + self.count * self.zero_point**2 - 2 * self.zero_point * sums

    def compute_center(self, sums: Ints) -> Ints:
        """Return what CENTER gives for `sums`."""
        if self.is_centered:
            return sums * 256 // self.count
        return np.full_like(sums, 256 * self.zero_point)


def sum_moments(levels: Ints, axis: int | tuple[int, ...]) -> tuple[Ints, Ints]:
    """Return the sums of `levels` and of their squares over `axis`, which keeps length 1."""
    wide = levels.astype(np.int64)
    return wide.sum(axis, keepdims=True), np.square(wide).sum(axis, keepdims=True)


@dataclass(eq=False)
class Norm(Activated):
    """The Euclidean norm of each pixel's channels."""

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.apply_activation(np.linalg.norm(inputs[0], axis=2, keepdims=True))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        source, target = self.inputs[0], self.epilogue.quantization
        self._deviation = Deviation(source.channels, False, source.quantization.zero_point)
        self._shift = SHIFT + 8 - target.bits
        gain = source.quantization.scale / target.scale * 2**self._shift
        self._table = log_table.create_log_table(
            lambda squares: gain * np.sqrt(squares), self._deviation.maximum
        )
        self._bias = self.epilogue.get_rounding_bias(self._shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        squares = self._deviation.compute_measure(*sum_moments(inputs[0], 2))
        norms = log_table.look_up_log(self._table, squares)
        return self.epilogue.requantize_sums(norms + self._bias, self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        constants = self._deviation.constants | self.epilogue.get_constants(self._shift)
        constants |= {"BIAS": self._bias, "EPILOGUE_BYTES": len(self.epilogue.table)}
        cycles = estimate_per_pixel_cost(self.output, 55 + self.inputs[0].channels)
        table = self.epilogue.table + self._table.tobytes()
        return [Kernel(_NORM_BODY, cycles, constants, table, helpers=HELPERS)]


def count_strips(job_count: int) -> int:
    """Return the number of column strips into which to split `job_count` jobs for 8 cores."""
    return max(1, 8 // job_count)


@dataclass(eq=False)
class Moments(Layer):
    """The sums of the levels and of their squares over all pixels, for runs of channels.

    The output holds no real values. It has a record for each of `group_count` groups and each strip
    of columns: a 32-bit sum and a 64-bit sum of squares. The row tiles partition the input.
    """

    group_count: int

    @property
    def row_count(self) -> int:
        return self.inputs[0].height

    def get_output_rows(self, row_tile: range) -> range:
        return range(row_tile.stop == self.row_count)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return np.zeros(self.output.shape, np.float32)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        (height, width, _), strip_count = inputs[0].shape, count_strips(self.group_count)
        grouped = inputs[0].reshape(height, width, self.group_count, -1)
        records = []
        for strip in np.split(grouped, np.arange(1, strip_count) * width // strip_count, axis=1):
            sums, squares = (x.ravel() for x in sum_moments(strip, (0, 1, 3)))
            records.append(np.column_stack([sums, squares, squares >> 32]))
        return np.hstack(records).astype("<u4").view(np.uint8).reshape(self.output.shape)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        source = self.inputs[0]
        size = source.channels // self.group_count
        constants = {"GROUP_SIZE": size, "STRIPS": count_strips(self.group_count)}
        row_cycles = source.width * source.channels * (4 if size % 4 else 1) / 8 + 20
        return [
            Kernel(
                _MOMENTS_BODY,
                lambda row_count, _: row_count * row_cycles + 40,
                constants,
                scratch_bytes=self.output.channels,
                helpers=HELPERS,
            )
        ]
