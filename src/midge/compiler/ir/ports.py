"""The memory layout of a compiled network's inputs and outputs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.tensor import ElementParams, QuantizationParams
from midge.core.arrays import Array, Floats, Ints
from midge.core.errors import MidgeError


def get_channel_axis(shape: tuple[int, ...]) -> int:
    """Return the channel axis of `shape`: 1, or 3 for what is evidently an NHWC image."""
    if len(shape) == 4 and shape[3] <= 6 < min(shape[1:3]):
        return 3
    return min(1, len(shape) - 1)


def to_channels_last(array: Array, channel_axis: int | None = None) -> Array:
    """Reshape `array` to pixels by channels. `channel_axis` defaults to the usual one."""
    array = np.atleast_1d(array)
    axis = get_channel_axis(array.shape) if channel_axis is None else channel_axis
    moved = np.moveaxis(array, axis, -1)
    return moved.reshape(-1, moved.shape[-1])


@dataclass(frozen=True)
class Port:
    """An input or output buffer: channels-last bytes, with a pixel stride of `pixel_bytes`."""

    name: str
    shape: tuple[int, ...]
    scale: float
    zero_point: int
    pixel_bytes: int
    element_params: ElementParams | None = None
    """Replaces `scale` and `zero_point` in an output of mixed units."""
    marked_axis: int | None = None
    """The channel axis of `shape`, if it may differ from the usual one."""
    encoding: IntegerEncoding | None = None
    """Set if the model takes or gives integers here."""
    bits: int = 8
    """16 for a recurrent state or a long index, whose elements are little-endian."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Port":
        """Return the port that `dataclasses.asdict` turned into `fields`."""
        params = fields["element_params"] and ElementParams(**fields["element_params"])
        encoding = fields["encoding"] and IntegerEncoding(**fields["encoding"])
        shape = tuple(fields["shape"])
        return replace(cls(**fields), shape=shape, element_params=params, encoding=encoding)

    @property
    def quantization(self) -> QuantizationParams:
        return QuantizationParams(self.scale, self.zero_point, self.bits)

    @property
    def dtype(self) -> str:
        """The NumPy type of this port's arrays."""
        return self.encoding.dtype if self.encoding else "float32"

    @property
    def channel_axis(self) -> int:
        return get_channel_axis(self.shape) if self.marked_axis is None else self.marked_axis

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis] if self.shape else 1

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) // self.channels * self.pixel_bytes

    def get_stack_shape(self, count: int) -> tuple[int, ...]:
        """Return the shape of `count` samples, stacked along the batch axis if there is one."""
        return self.shape if count == 1 else (count, *self.shape[self.shape[:1] == (1,) :])

    def validate_array(self, array: Array) -> None:
        """Raise MidgeError unless a user's `array` for an integer input holds such integers."""
        if not (encoding := self.encoding):
            return
        is_same_width = array.dtype.itemsize == np.dtype(encoding.dtype).itemsize
        has_type = array.dtype == encoding.dtype or (array.dtype.kind in "iu" and not is_same_width)
        if not (has_type or encoding.is_identity):
            raise MidgeError(
                f"input {self.name!r} takes {encoding.dtype}, but its array is {array.dtype}; "
                f"give round(value / {encoding.scale:.9g}) {encoding.zero_point:+} as "
                f"{encoding.dtype}"
            )
        if array.min() < encoding.minimum or array.max() > encoding.maximum:
            raise MidgeError(
                f"input {self.name!r} takes {encoding.dtype} from {encoding.minimum} to "
                f"{encoding.maximum}, but its array spans {array.min()} to {array.max()}"
            )

    def convert_array(self, array: Array) -> Floats:
        """Return the real values of `array`, in the model's layout, as pixels by channels.

        An array of integers holds the model's own integers, if it has any. Floats are real values.
        """
        array = np.asarray(array)
        if self.encoding and array.dtype.kind != "f":
            array = self.encoding.decode_integers(array)
        return to_channels_last(np.asarray(array, np.float32), self.channel_axis)

    def quantize(self, array: Array) -> Ints:
        """Quantize `array`, as `convert_array` reads it, to bytes as pixels by channels."""
        return self.quantization.quantize(self.convert_array(array))

    def unpack_pixels(self, stored_bytes: Ints) -> Ints:
        """Return a view of the buffer `stored_bytes` as pixels by channels."""
        return stored_bytes.reshape(-1, self.pixel_bytes).view(f"<u{self.bits // 8}")[
            :, : self.channels
        ]

    def dequantize(self, quantized: Ints) -> Floats:
        """Dequantize `quantized`, pixels by channels, to floats in the model's layout."""
        real = np.empty(self.shape or 1, np.float32)
        moved = np.moveaxis(real, self.channel_axis, -1)
        params = self.element_params
        values = params.dequantize(quantized) if params else self.quantization.dequantize(quantized)
        moved[...] = values.reshape(moved.shape)
        return real.reshape(self.shape)

    def create_array(self, quantized: Ints) -> Array:
        """Return `quantized`, pixels by channels, in the model's own type and layout."""
        real = self.dequantize(quantized)
        return np.asarray(self.encoding.encode_values(real)) if self.encoding else real
