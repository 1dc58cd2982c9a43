"""The integers of a model, and the real values that they stand for."""

from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.tensor import QuantizationParams, Range
from midge.core.arrays import Array, Floats

_MAX_STEP_COUNT = 2**16
"""The limits of a wider type say nothing about its values, nor do those of plain int16."""


@dataclass(frozen=True)
class IntegerEncoding:
    """A model's own mapping: real = (integer - zero_point) * scale.

    It is independent of the `QuantizationParams` with which a tensor stores those real values.
    """

    dtype: str
    """The NumPy type of an array of the integers. Types under 8 bits take a byte each."""
    minimum: int
    maximum: int
    scale: float = 1.0
    zero_point: int = 0

    @property
    def is_identity(self) -> bool:
        return self.scale == 1 and self.zero_point == 0

    @property
    def tensor_range(self) -> Range | None:
        """The range of a tensor for these values, or None if only calibration can give one.

        Up to 256 integers are exact in it. An odd number of the tensor's levels make one of their
        steps, so that rounding to the tensor first does not change the integer.
        """
        below = max(self.zero_point - self.minimum, 0)
        step_count = below + max(self.maximum - self.zero_point, 0)
        if step_count > (255 if self.is_identity else _MAX_STEP_COUNT):
            return None
        if step_count > 255:
            return -below * self.scale, (step_count - below) * self.scale
        factor = (255 // max(step_count, 1) - 1) | 1
        return QuantizationParams(self.scale / factor, below * factor).range

    def decode_integers(self, integers: Array) -> Floats:
        """Return the real values of `integers`."""
        return ((integers.astype(np.float64) - self.zero_point) * self.scale).astype(np.float32)

    def encode_values(self, real: Floats) -> Array:
        """Return the integers nearest to the values `real`, saturated."""
        integers = np.rint(real.astype(np.float64) / self.scale) + self.zero_point
        return np.clip(integers, self.minimum, self.maximum).astype(self.dtype)

    def round_values(self, real: Floats) -> Floats:
        """Return the encodable values nearest to `real`."""
        low, high = self.minimum - self.zero_point, self.maximum - self.zero_point
        return np.clip(np.rint(real / self.scale), float(low), float(high)) * self.scale
