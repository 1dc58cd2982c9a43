"""A 16-bit tensor, stored as its usual bytes followed by channels of their rounding errors.

The rounding errors come from a second run of the convolution, with a table that keeps the next bits
of each sum. A convolution reads both halves with ordinary kernels. The weights of the second half
are 8 times smaller, and their rounding limits the gain to 3 bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from midge.compiler.ir.epilogue import Epilogue
from midge.compiler.ir.tensor import QuantizationParams, Range
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.core.arrays import Floats

EXTRA_BITS = 3
ERROR_GAIN = 2**EXTRA_BITS


@dataclass(eq=False)
class LowByte(Filters):
    """ERROR_GAIN times the error with which the layer `high` rounds its output."""

    high: Filters = field(init=False)

    @property
    def kind(self) -> str:
        return "LowByte"

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return np.zeros(self.output.shape, np.float32)

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        high, coarse = self.high, self.high.epilogue.quantization
        self.levels, self.multipliers, self.biases = high.levels, high.multipliers, high.biases
        params = self.output.quantization = high.output.quantization
        extra_bits = min(EXTRA_BITS, high.shift)
        self.shift = high.shift - extra_bits
        indices = np.arange(2 ** (coarse.bits + extra_bits))
        sums = ((indices + 0.5) / 2**extra_bits - 0.5 - coarse.zero_point) * coarse.scale
        exact = np.clip(high.activation(sums) if high.activation else sums, *params.range)
        errors = exact - params.dequantize(high.epilogue.requantize_sums(indices, extra_bits))
        # The errors lie halfway between levels, where rounding to even would merge pairs of them.
        table = params.quantize(ERROR_GAIN * errors + 1e-3 * params.scale)
        fine = QuantizationParams(
            coarse.scale / 2**extra_bits, coarse.zero_point << extra_bits, coarse.bits + extra_bits
        )
        self.epilogue = Epilogue(fine, table.tobytes())


@dataclass(eq=False)
class LowByteConv(LowByte, Conv):
    """The low bytes of a Conv."""


@dataclass(eq=False)
class LowByteDepthwise(LowByte, Depthwise):
    """The low bytes of a Depthwise."""


@dataclass(eq=False)
class JoinBytes(Concat):
    """The 16-bit tensor of a layer's output and its LowByte."""

    requantizes: bool = False

    keeps_quantization = True
