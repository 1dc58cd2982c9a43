"""Backpropagation through the float graph, for the layers that networks mostly consist of."""

import copy
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.window import Window
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.channel_activation import ChannelActivation
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.gather import Gather
from midge.compiler.ops.pool import AveragePool, MaxPool
from midge.compiler.ops.reduce import Reduce
from midge.compiler.ops.resize import Resize
from midge.compiler.ops.unary import Unary
from midge.core.arrays import Floats


def backpropagate_layer(
    layer: Layer, inputs: Sequence[Floats], output: Floats, gradient: Floats
) -> list[Floats] | None:
    """Return the gradient of each of `inputs`, given the `gradient` of the `output` of `layer`.

    The result is None for a kind of layer that has no rule here.
    """
    if isinstance(layer, Activated) and layer.activation:
        linear = copy.copy(layer)
        linear.activation = None
        output = linear.evaluate_float(*inputs)
        gradient = gradient * _compute_slopes(layer.apply_activation, output)
    if isinstance(layer, Unary | ChannelActivation):
        return [gradient * _compute_slopes(layer.evaluate_float, inputs[0])]
    if isinstance(layer, Conv | Depthwise | AveragePool | MaxPool):
        return [
            _scatter_taps(
                layer.window, inputs[0], _get_tap_rule(layer, inputs[0], output, gradient)
            )
        ]
    if isinstance(layer, Binary) and layer.operator in ("Add", "Sub", "Mul"):
        sign = -1 if layer.operator == "Sub" else 1
        factors: Sequence[Floats | int] = inputs[::-1] if layer.operator == "Mul" else (1, sign)
        return [_sum_to_shape(gradient * x, y.shape) for x, y in zip(factors, inputs, strict=True)]
    if isinstance(layer, Reduce):
        source = inputs[0]
        weights = source == output if layer.is_max else np.ones_like(source)
        return [gradient * weights / weights.sum(axis=(0, 1), dtype=np.float32)]
    if isinstance(layer, Concat):
        return np.split(gradient, np.cumsum([x.shape[2] for x in inputs[:-1]]), axis=2)
    if isinstance(layer, Gather):
        sums = np.bincount(layer.index.ravel() + 1, gradient.ravel(), inputs[0].size + 1)
        return [sums[1:].reshape(inputs[0].shape).astype(np.float32)]
    if isinstance(layer, Resize):
        for axis, coordinates in enumerate((layer.source_rows, layer.source_columns)):
            size = inputs[0].shape[axis]
            distances = np.abs(np.clip(coordinates, 0, size - 1) - np.arange(size)[:, None])
            blend = np.maximum(1 - distances, 0).astype(np.float32)
            gradient = np.moveaxis(np.tensordot(blend, gradient, (1, axis)), 0, axis)
        return [gradient]
    return None


def _compute_slopes(function: Function, values: Floats) -> Floats:
    steps = 1e-2 * np.abs(values).mean(axis=(0, 1)) + np.float32(1e-12)
    return (function(values + steps) - function(values - steps)) / (2 * steps)


def _sum_to_shape(gradient: Floats, shape: tuple[int, ...]) -> Floats:
    return gradient.sum(tuple(axis for axis in range(3) if shape[axis] == 1), keepdims=True)


def _get_tap_rule(
    layer: Conv | Depthwise | AveragePool | MaxPool,
    source: Floats,
    output: Floats,
    gradient: Floats,
) -> Callable[[int, int], Floats]:
    """Return the function from a tap's row and column to the gradient of the pixels it reads."""
    if isinstance(layer, Conv):
        return lambda y, x: np.tensordot(gradient, layer.weights[:, y, x], 1)
    if isinstance(layer, Depthwise):
        return lambda y, x: gradient * layer.weights[:, y, x, 0]
    if isinstance(layer, AveragePool):
        return lambda y, x: gradient / (layer.window.size[0] * layer.window.size[1])
    is_max = layer.window.extract_patches(source, -np.inf) == output[:, :, None, None]
    shared = gradient / is_max.sum(axis=(2, 3), dtype=np.float32)
    return lambda y, x: shared * is_max[:, :, y, x]


def _scatter_taps(window: Window, source: Floats, get_tap: Callable[[int, int], Floats]) -> Floats:
    top, left, bottom, right = window.padding
    height, width, channels = source.shape
    padded = np.zeros((top + height + bottom, left + width + right, channels), np.float32)
    for y, x in itertools.product(*map(range, window.size)):
        tap = get_tap(y, x)
        pixels = padded[
            y * window.dilation[0] :: window.stride[0], x * window.dilation[1] :: window.stride[1]
        ]
        pixels[: tap.shape[0], : tap.shape[1]] += tap
    return padded[top : top + height, left : left + width]
