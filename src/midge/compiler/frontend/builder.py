"""The graph under construction, to which each operator's importer adds its layers.

Reshapes, transposes, slices and the like make no layer. They only rearrange a view's indices, and
the bytes move once, if at all, when a later operator needs them in its own order.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from midge.compiler.frontend.node import MAX_ELEMENTS, Node, Value, View
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.ports import get_channel_axis
from midge.compiler.ir.tensor import Range, Tensor
from midge.compiler.ops.gather import PADDING, Constant, Gather
from midge.core.arrays import Floats, Ints
from midge.core.errors import MidgeError

MAX_ROWS = 65_535


Importer = Callable[["Builder", Node], Value | list[Value]]
IMPORTERS: dict[str, Importer] = {}
_Decorated = TypeVar("_Decorated", bound=Importer)


def register_importer(*operators: str) -> Callable[[_Decorated], _Decorated]:
    """Return a decorator that registers a function as the importer of the ONNX `operators`."""

    def add_importer(importer: _Decorated) -> _Decorated:
        IMPORTERS.update(dict.fromkeys(operators, importer))
        return importer

    return add_importer


def get_element_indices(tensor: Tensor) -> Ints:
    """Return the row-major index of each element of `tensor`, in its shape."""
    return np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)


def choose_pixel_grid(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return a height and a width in which to store pixels whose axes have `shape`."""
    if len(shape) >= 3 and shape[-1] > 1:
        return math.prod(shape[:-1]), shape[-1]
    count = math.prod(shape)
    width = max(w for w in range(1, 21) if count % w == 0)
    return count // width, width


class Builder:
    """A graph, and the names that the next layer and its output tensor get."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.producers: dict[Tensor, Layer] = {}
        self.weight_scales: dict[str, Floats] = {}
        """The scales of the quantized constants, by ONNX name, shaped to broadcast."""
        self.exact_encodings: dict[Tensor, IntegerEncoding] = {}
        """By tensor: the encoding that all its values are known to be rounded to."""
        self.sums: dict[Tensor, tuple[View, float]] = {}
        """By tensor: a matrix whose row sums, times the factor, are its elements."""
        self.layer_name = self.tensor_name = ""
        self._names: set[str] = set()
        self._gathered: dict[tuple[Tensor, tuple[int, ...], bytes], Tensor] = {}

    def create_tensor(self, shape: tuple[int, ...]) -> Tensor:
        """Return a new tensor of `shape`, named after the value that is being imported."""
        if math.prod(shape) > MAX_ELEMENTS or min(shape) < 1 or shape[0] > MAX_ROWS:
            raise MidgeError(
                f"{self.layer_name!r} has shape {shape}; a tensor must have from 1 to "
                f"{MAX_ELEMENTS:,} elements, in at most {MAX_ROWS:,} rows"
            )
        name = self.tensor_name
        while name in self._names:
            name += "'"
        self._names.add(name)
        height, width, channels = map(int, shape)
        return Tensor(name, (height, width, channels))

    def add_layer(
        self,
        layer_class: Callable[..., Layer],
        inputs: list[Tensor],
        shape: tuple[int, ...],
        *parameters: Any,
    ) -> Tensor:
        """Append a `layer_class` layer with `parameters`, and return its output of `shape`."""
        layer = layer_class(self.layer_name, inputs, self.create_tensor(shape), *parameters)
        self.graph.layers.append(layer)
        self.producers[layer.output] = layer
        return layer.output

    def declare_range(self, tensor: Tensor, span: Range) -> None:
        """Record that the model gives `tensor` the range `span`, which no calibration changes."""
        self.graph.ranges[tensor.name] = span
        self.graph.declared_tensors.add(tensor.name)

    def declare_encoding(self, tensor: Tensor, encoding: IntegerEncoding) -> None:
        """Record that `tensor` holds only values of `encoding`, and give it the range for them."""
        if span := encoding.tensor_range:
            self.declare_range(tensor, span)
            self.exact_encodings[tensor] = encoding
            self.graph.has_wide_integers |= encoding.maximum - encoding.minimum > 255

    def gather_elements(self, source: Tensor | Floats, index: Ints) -> Tensor:
        """Return a tensor with the shape of `index` that holds those elements of `source`."""
        if not isinstance(source, Tensor):
            return self.add_layer(
                Constant, [], index.shape, source.ravel()[index].astype(np.float32)
            )
        if index.shape == source.shape and np.array_equal(index, get_element_indices(source)):
            return source
        key = (source, index.shape, index.tobytes())
        if key not in self._gathered:
            self._gathered[key] = self.add_layer(Gather, [source], index.shape, index)
        return self._gathered[key]

    def materialize_image(self, node: Node, view: View) -> Tensor:
        """Return the tensor for `view`, an input of `node` with the shape 1xCxHxW or 1xCxW."""
        if view.ndim not in (3, 4) or view.shape[0] != 1:
            node.raise_unsupported(f"needs one sample of 1 or 2 dimensions, not shape {view.shape}")
        index = view.index[0].reshape(view.shape[1], -1, view.shape[-1])
        return self.gather_elements(view.tensor, index.transpose(1, 2, 0))

    def materialize_along(
        self, value: Value, axis: int, pixel_grid: tuple[int, int] | None = None
    ) -> Tensor:
        """Return a tensor whose channels are `axis` of `value`. The other axes are its pixels.

        `pixel_grid` is the height and width in which to store them.
        """
        source, index = get_source_and_index(value)
        index = np.moveaxis(np.atleast_1d(index), axis, -1)
        pixel_grid = pixel_grid or get_pixel_grid(source, index)
        return self.gather_elements(source, index.reshape(*pixel_grid, index.shape[-1]))


def get_pixel_grid(source: Tensor | Floats, index: Ints) -> tuple[int, int]:
    """Return a height and width for the channels-last `index`: those of `source` if it keeps the
    pixels' order."""
    if isinstance(source, Tensor):
        pixels = index[..., 0].ravel() // source.channels
        if np.array_equal(pixels, np.arange(source.height * source.width)):
            return source.height, source.width
    return choose_pixel_grid(index.shape[:-1])


def get_source_and_index(value: Value) -> tuple[Tensor | Floats, Ints]:
    """Return the storage of `value`, and the index in it of each element."""
    if isinstance(value, View):
        return value.tensor, value.index
    return value, np.arange(value.size, dtype=np.int32).reshape(value.shape)


def as_image(tensor: Tensor, rank: int = 4) -> View:
    """Return `tensor` as a value of `rank` axes. This inverts `Builder.materialize_image`."""
    index = get_element_indices(tensor).transpose(2, 0, 1)[None]
    return View(tensor, index if rank == 4 else index[:, :, 0])


def as_along(tensor: Tensor, like: tuple[int, ...], axis: int) -> View:
    """Return `tensor` as a value of the shape `like`, with its channels on `axis`.

    This inverts `Builder.materialize_along`. The size of `axis` in `like` is ignored.
    """
    others = np.delete(np.array(like, int), axis)
    return View(tensor, np.moveaxis(get_element_indices(tensor).reshape(*others, -1), -1, axis))


def find_channel_axis(view: View) -> int:
    """Return the axis along which `view` runs through its tensor's channels."""
    index = np.atleast_1d(view.index)
    for axis in range(index.ndim):
        line = np.moveaxis(index, axis, -1)[(0,) * (index.ndim - 1)]
        if len(line) > 1 and line[1] - line[0] == 1 and view.tensor.channels > 1:
            return axis
    return get_channel_axis(index.shape)


def has_padding(view: View) -> bool:
    """Return whether any element of `view` is padding."""
    return bool((view.index == PADDING).any())
