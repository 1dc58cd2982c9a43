"""How the pixels of calibration images map to a model's input values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.tensor import Range
from midge.core.arrays import Array, Floats
from midge.core.errors import MidgeError

DEFAULT_PIXEL_RANGE = (0.0, 1.0)
IMAGENET_OPTIONS = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"


@dataclass(frozen=True)
class Normalization:
    """Black and white become `pixel_range`; then each channel becomes (value - mean) / std."""

    pixel_range: Range = DEFAULT_PIXEL_RANGE
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    source: str = "assumed"
    """Where it comes from: "assumed", "given" or "declared by the model"."""

    @classmethod
    def from_options(
        cls, pixel_range: Range, mean: Sequence[float], std: Sequence[float]
    ) -> "Normalization":
        """Validate a user's `pixel_range`, `mean` and `std`. An empty sequence is not given."""
        if not np.isfinite(pixel_range).all() or pixel_range[0] == pixel_range[1]:
            raise MidgeError("--pixel-range needs two different numbers, for black and for white")
        if not np.isfinite([*mean, *std]).all() or min(std, default=1) <= 0:
            raise MidgeError(f"--mean must be finite and --std positive, got {mean} and {std}")
        if tuple(pixel_range) == DEFAULT_PIXEL_RANGE and not len(mean) and not len(std):
            return cls()
        return cls(pixel_range, tuple(mean) or cls.mean, tuple(std) or cls.std, "given")

    def normalize_pixels(self, pixels: Array, is_color: bool) -> Floats:
        """Return the input values of `pixels`, whose last axis is the channels of all images."""
        channel_count = pixels.shape[-1]
        for option, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, channel_count, 3 if is_color else 1):
                raise MidgeError(
                    f"{option} has {len(values)} values, but the input has {channel_count} "
                    "channels; give one value, or one for each channel"
                )
        black, white = self.pixel_range
        mean, std = (np.resize(values, channel_count) for values in (self.mean, self.std))
        return ((black + (white - black) / 255 * pixels - mean) / std).astype(np.float32)

    @property
    def value_range(self) -> Range:
        """The range of the input values of all possible images."""
        channel_count = max(len(self.mean), len(self.std))
        mean, std = (np.resize(values, channel_count) for values in (self.mean, self.std))
        values = np.subtract.outer(self.pixel_range, mean) / std
        return float(values.min()), float(values.max())

    def __str__(self) -> str:
        mean, std = (",".join(f"{x:.4g}" for x in values) for values in (self.mean, self.std))
        black, white = self.pixel_range
        return f"black {black:.4g}, white {white:.4g}, mean {mean}, std {std} ({self.source})"
