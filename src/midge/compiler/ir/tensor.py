"""Tensors: 8-bit, row-major and channels-last, with their quantization parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from midge.core.arrays import Floats, Ints

Range = tuple[float, float]


def round_up(count: int, unit: int = 4) -> int:
    """Return the smallest multiple of `unit` that is at least `count`."""
    return -(-count // unit) * unit


@dataclass(frozen=True)
class QuantizationParams:
    """An affine mapping to `bits`-bit integers: real = (quantized - zero_point) * scale."""

    scale: float
    zero_point: int
    bits: int = 8

    @classmethod
    def from_range(cls, values: Range, bits: int = 8) -> "QuantizationParams":
        """Return parameters that cover `values`. Zero is exact, because padding represents it."""
        low, high = min(values[0], 0.0), max(values[1], 0.0)
        scale = (high - low) / (2**bits - 1) if high - low > 1e-12 else 1 / 255
        return cls(scale, round(-low / scale), bits)

    @property
    def levels(self) -> Floats:
        """The real value of each integer."""
        return self.dequantize(np.arange(2**self.bits))

    @property
    def range(self) -> Range:
        return -self.zero_point * self.scale, (2**self.bits - 1 - self.zero_point) * self.scale

    def quantize(self, real: Floats) -> Ints:
        """Return the integers nearest to the values `real`, saturated to `bits` bits."""
        steps = np.clip(np.rint(real / self.scale) + self.zero_point, 0, 2**self.bits - 1)
        return steps.astype(np.uint8 if self.bits == 8 else np.uint16)

    def dequantize(self, quantized: Ints) -> Floats:
        """Return the real values of the integers `quantized`."""
        return (quantized.astype(np.float64) - self.zero_point) * self.scale


@dataclass(frozen=True)
class ElementParams:
    """The scales and zero points of a tensor whose elements have different units."""

    scales: list[float]
    zero_points: list[int]
    indices: list[list[int]]
    """Indices into both lists, by pixel and channel. A constant axis has length 1."""

    @classmethod
    def from_params(cls, params: Sequence[QuantizationParams], indices: Ints) -> "ElementParams":
        """Return the table for `indices` into `params`, by pixel and channel."""
        for axis in range(2):
            if (indices == (first := indices.take([0], axis))).all():
                indices = first
        return cls([x.scale for x in params], [x.zero_point for x in params], indices.tolist())

    @cached_property
    def index_table(self) -> Ints:
        return np.array(self.indices, np.min_scalar_type(len(self.scales)))

    @property
    def table_bytes(self) -> int:
        """The size of the three tables in C."""
        return round_up(self.index_table.nbytes + 5 * len(self.scales))

    def dequantize(self, quantized: Ints) -> Floats:
        """Return the real values of `quantized`, whose last axis is the channels."""
        levels = quantized.reshape(-1, quantized.shape[-1]) - np.take(
            self.zero_points, self.index_table
        )
        return (levels * np.take(self.scales, self.index_table)).reshape(quantized.shape)


class Margins(NamedTuple):
    """Rows and columns of padding, in the order of ONNX's `pads`."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0


@dataclass(eq=False)
class Tensor:
    """An activation tensor. The layer that writes it also fills its margins with the zero point.

    No kernel therefore tests for a border, and any row tile is one contiguous transfer.
    """

    name: str
    shape: tuple[int, int, int]
    """Height, width, channels."""
    quantization: QuantizationParams = QuantizationParams(1.0, 0)
    margins: Margins = Margins()
    packed: bool = False
    """Whether pixels are contiguous, as in a camera image. Otherwise each is word-aligned."""
    element_params: ElementParams | None = None
    """Replaces the per-tensor parameters in a tensor that leads to an output of mixed units."""
    slice_channels: int = 0
    """For a buffer in L1: the channels that it holds at a time, or 0 for all."""
    ring_rows: int = 0
    """If not 0, a ring buffer of planar rows in L1: each channel's pixels are contiguous."""

    def dequantize(self, quantized: Ints) -> Floats:
        """Return the real values of this tensor's integers `quantized`."""
        params = self.element_params
        return params.dequantize(quantized) if params else self.quantization.dequantize(quantized)

    @property
    def height(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def channels(self) -> int:
        return self.shape[2]

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def pixel_bytes(self) -> int:
        if self.ring_rows:
            return 1
        return self.slice_channels or (self.channels if self.packed else round_up(self.channels))

    @property
    def channel_bytes(self) -> int:
        """The stride of the channels. Neighbouring planes share the margin between them."""
        margin = max(self.margins.left, self.margins.right)
        return round_up(self.width + margin) if self.ring_rows else 1

    @property
    def left_bytes(self) -> int:
        return round_up(self.margins.left * self.pixel_bytes)

    @property
    def row_bytes(self) -> int:
        if self.ring_rows:
            return (self.slice_channels or round_up(self.channels)) * self.channel_bytes
        used = self.left_bytes + (self.width + self.margins.right) * self.pixel_bytes
        return round_up(used) if any(self.margins) else used

    @property
    def stored_rows(self) -> range:
        return range(-self.margins.top, self.height + self.margins.bottom)

    @property
    def stored_bytes(self) -> int:
        return len(self.stored_rows) * self.row_bytes

    def get_row_offset(self, row: int) -> int:
        """Return the byte offset of `row` in storage, including its left margin."""
        return (row + self.margins.top) * self.row_bytes

    @property
    def origin(self) -> int:
        """The byte offset of pixel (0, 0) in storage."""
        return self.get_row_offset(0) + self.left_bytes

    def get_element_offsets(self, flat_index: Ints) -> Ints:
        """Return the byte offsets from `origin` of the elements at the row-major `flat_index`."""
        row, column, channel = np.unravel_index(flat_index, self.shape)
        return row * self.row_bytes + column * self.pixel_bytes + channel
