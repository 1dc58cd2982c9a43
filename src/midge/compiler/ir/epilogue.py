"""Requantization: from a layer's 32-bit accumulator to a byte, through its activation.

    output = table[clip((sum * multiplier + bias) >> shift, 0, 2**bits - 1)]

Without an activation, or with one that only clips, there is no table and `bits` is 8.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import QuantizationParams, Range
from midge.core.arrays import Floats, Ints

TABLE_BITS = 9
"""One bit more than the output: a leaky activation maps half its input range to few levels."""
MAX_SHIFT = 24
SUM_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Epilogue:
    """The clipping and the optional activation table that follow an accumulator's scaling."""

    quantization: QuantizationParams
    """The quantization of the shifted sum."""
    table: bytes = b""
    dropped_bits: int = 0
    """If not 0, the product has 64 bits. Kernels drop these low bits, which are 0 in the bias."""

    def requantize_sums(self, scaled_sums: Ints, shift: int) -> Ints:
        """Return the output bytes for `scaled_sums`, which have `shift` fractional bits."""
        clipped = np.clip(scaled_sums >> shift, 0, 2**self.quantization.bits - 1)
        return (
            np.frombuffer(self.table, np.uint8)[clipped] if self.table else clipped.astype(np.uint8)
        )

    def get_rounding_bias(self, shift: int) -> int:
        """Return the bias term that adds the zero point and rounds to nearest at `shift`."""
        return (2 * self.quantization.zero_point + 1 << shift) // 2

    def get_constants(self, shift: int) -> dict[str, int]:
        """Return the constants that REQUANTIZE in c/kernel.h needs for `shift`."""
        return {
            "SHIFT": shift - self.dropped_bits,
            "DROPPED_BITS": self.dropped_bits,
            "BITS": self.quantization.bits,
            "HAS_TABLE": bool(self.table),
        }


def choose_shift(max_steps: float) -> int:
    """Return the largest shift at which a result of `max_steps` output steps fits 32 bits."""
    return int(np.clip(np.floor(np.log2(SUM_LIMIT / (max_steps + 1024))), 0, MAX_SHIFT))


@dataclass(eq=False)
class Activated(Layer):
    """A layer that can fuse the elementwise function that follows it."""

    activation: Function | None = field(default=None, init=False)
    sum_name: str = field(default="", init=False)
    """The name that the output had before the activation was fused."""
    channel_gains: Floats | None = field(default=None, init=False)
    """The gains of channels that were scaled after a ReLU6, which moves their limits."""
    epilogue: Epilogue = field(init=False)

    def apply_activation(self, sums: Floats) -> Floats:
        """Return `sums` after the fused activation, if there is one."""
        if self.activation and self.channel_gains is not None:
            return self.channel_gains * self.activation(sums / self.channel_gains)
        return self.activation(sums) if self.activation else sums

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        params, activation = self.output.quantization, self.activation or np.positive
        limit = 128 * max(1.0, *map(abs, params.range))
        excesses = np.geomspace(params.scale, limit, 64)
        probe = np.concatenate(
            [params.levels, params.range[0] - excesses, params.range[1] + excesses]
        )
        if np.array_equal(params.quantize(activation(probe)), params.quantize(probe)):
            self.epilogue = Epilogue(params)
            return
        span = ranges.get(self.sum_name, (-limit, limit))
        for table_params in (params, QuantizationParams.from_range(span)):
            # An activation that begins with a model's own rounding has an exact table.
            offsets = np.array([[-0.49], [0.49]]) * table_params.scale
            sums = np.append(table_params.levels + offsets, probe[256:])
            table = params.quantize(activation(table_params.levels))
            expected = params.quantize(activation(sums))
            if np.array_equal(table[table_params.quantize(sums)], expected) and np.ptp(table):
                self.epilogue = Epilogue(table_params, table.tobytes())
                return
        min_width = np.ptp(span) / 64  # A step function would narrow it to nothing.
        for _ in range(2):  # Narrow the table to the range in which the output changes.
            sums = np.linspace(*span, 4097)
            changes = np.flatnonzero(np.diff(params.quantize(activation(sums))))
            span = (sums[changes[0]], sums[changes[-1] + 1]) if len(changes) else span
        if np.ptp([*span, 0]) < min_width / 8:
            span = (span[0] - min_width / 2, span[1] + min_width / 2)
        table_params = QuantizationParams.from_range((span[0] * 1.01, span[1] * 1.01), TABLE_BITS)
        self.epilogue = Epilogue(
            table_params, params.quantize(activation(table_params.levels)).tobytes()
        )
