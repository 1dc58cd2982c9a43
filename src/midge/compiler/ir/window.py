"""Sliding windows for convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from midge.compiler.frontend.node import Node
from midge.compiler.ir.tensor import Margins, Tensor
from midge.core.arrays import Array

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """The geometry of a sliding window. Pairs are (vertical, horizontal)."""

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Margins = Margins()

    @classmethod
    def from_node(cls, node: Node, size: Sequence[int], input_size: Sequence[int]) -> "Window":
        """Read a window of `size` from the attributes of `node`. A 1-D window is one row high."""
        if len(size) > 2:
            node.raise_unsupported("windows of three dimensions are not supported; use two")
        attributes = node.attributes
        pads = attributes.get("pads", [0] * 2 * len(size))
        window = cls(
            to_pair(size),
            to_pair(attributes.get("strides", [])),
            to_pair(attributes.get("dilations", [])),
            Margins(*to_pair(pads[: len(size)], 0), *to_pair(pads[len(size) :], 0)),
        )
        if min(*window.size, *window.stride, *window.dilation) < 1 or min(window.padding) < 0:
            node.raise_unsupported(
                "sizes, strides and dilations must be positive, and pads not negative"
            )
        padded = np.add(to_pair(input_size), window.padding[:2]) + window.padding[2:]
        node.check_size((node.get_view().shape[1], *np.maximum(padded, window.span)))
        mode = attributes.get("auto_pad", "NOTSET")
        if not mode.startswith("SAME"):
            return window
        sides = np.array(to_pair(input_size))
        total = np.maximum(
            (-(-sides // window.stride) - 1) * window.stride + window.span - sides, 0
        )
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return replace(window, padding=Margins(*before.tolist(), *(total - before).tolist()))

    @property
    def span(self) -> Pair:
        return to_pair(
            [
                (size - 1) * dilation + 1
                for size, dilation in zip(self.size, self.dilation, strict=True)
            ]
        )

    def get_output_size(self, tensor: Tensor) -> Pair:
        """Return the output's height and width for the input `tensor`."""
        padded = np.add(tensor.shape[:2], self.padding[:2]) + self.padding[2:]
        return to_pair(((padded - self.span) // self.stride + 1).tolist())

    def get_margins(self, tensor: Tensor) -> Margins:
        """Return the padding of `tensor` that is read. A stride can leave its end unread."""
        last = (np.array(self.get_output_size(tensor)) - 1) * self.stride + self.span
        after = np.maximum(last - self.padding[:2] - tensor.shape[:2], 0)
        return Margins(*self.padding[:2], *after.tolist())

    def get_input_rows(self, row_tile: range) -> range:
        """Return the input rows, padding included, that the output rows `row_tile` read."""
        first = row_tile.start * self.stride[0] - self.padding.top
        return range(first, first + (len(row_tile) - 1) * self.stride[0] + self.span[0])

    def extract_patches(self, image: Array, fill: float = 0) -> Array:
        """Return the windows of `image`, padded with `fill`.

        The axes are output row, output column, window row, window column and channel.
        """
        top, left, bottom, right = self.padding
        padded = image
        if any(self.padding):  # np.pad takes longer than a small convolution.
            height, width, channels = image.shape
            shape = (top + height + bottom, left + width + right, channels)
            padded = np.full(shape, fill, image.dtype)
            padded[top : top + height, left : left + width] = image
        elif self.size == (1, 1):
            return image[:: self.stride[0], :: self.stride[1], None, None]
        views = sliding_window_view(padded, self.span, axis=(0, 1)).transpose(0, 1, 3, 4, 2)
        return views[:: self.stride[0], :: self.stride[1], :: self.dilation[0], :: self.dilation[1]]

    @property
    def constants(self) -> dict[str, int]:
        pairs = {
            "TAPS": self.size,
            "STRIDE": self.stride,
            "DILATION": self.dilation,
            "PAD": self.padding,
        }
        return {f"{name}_{axis}": pairs[name][i] for name in pairs for i, axis in enumerate("YX")}


def to_pair(values: Sequence[int], default: int = 1) -> Pair:
    """Return the last two of `values`, padded in front with `default`."""
    *_, first, second = default, default, *values
    return int(first), int(second)
