"""Layers that repeat the pixels of a smaller input, to broadcast it or to upsample it."""

from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.core.arrays import Array


def get_factors(source: Tensor, output: Tensor) -> tuple[int, int]:
    """Return how often each row and each column of `source` is repeated to cover `output`."""
    return -(-output.height // source.height), -(-output.width // source.width)


def repeat_pixels(array: Array, output: Tensor) -> Array:
    """Return `array`, with its rows and columns repeated up to the size of `output`."""
    for axis, size in enumerate(output.shape[:2]):
        if array.shape[axis] < size:
            array = array.repeat(-(-size // array.shape[axis]), axis)
    return array[: output.height, : output.width]


class Repeating(Layer):
    """A layer whose kernels read their inputs with REPEATED_AT of c/kernel.h."""

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        factor, _ = get_factors(self.inputs[input_index], self.output)
        return range(row_tile.start // factor, (row_tile.stop - 1) // factor + 1)
