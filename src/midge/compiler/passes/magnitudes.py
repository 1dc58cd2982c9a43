"""Estimate each element's magnitude from the weights, to tell values of different units apart.

Samples alone cannot do that: a logit may be near zero in all of them and still have the unit of its
neighbours. Magnitudes are propagated like standard deviations, and each tensor's are scaled so that
the largest is the peak of its calibrated range.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.gather import Constant
from midge.compiler.ops.pool import AveragePool
from midge.compiler.ops.reduce import Reduce
from midge.compiler.ops.repetition import repeat_pixels
from midge.compiler.ops.unary import Unary
from midge.core.arrays import Floats, Ints

UNIT_RATIO = 16
"""Magnitudes that differ by more than this factor have different units."""
_MIN_RELATIVE_MAGNITUDE = 1e-7
"""Below this fraction of its tensor's peak, a value is within float32's rounding error."""


def trace_magnitudes(
    graph: Graph, input_magnitudes: Sequence[Floats] | None = None
) -> Iterator[tuple[Tensor, Floats]]:
    """Yield each tensor of the calibrated `graph` with a positive magnitude for each element.

    `input_magnitudes` broadcast to the input tensors. By default these are uniform.
    """
    tensors = [graph_value.tensor for graph_value in graph.inputs]
    inputs = [
        _scale_to_range(graph, tensor.name, np.broadcast_to(magnitudes, tensor.shape))
        for tensor, magnitudes in zip(
            tensors, input_magnitudes or [np.ones(1)] * len(tensors), strict=True
        )
    ]
    return graph.trace_layers(inputs, lambda layer: partial(_propagate_layer, graph, layer))


def group_by_magnitude(magnitudes: Floats, max_ratio: float = UNIT_RATIO) -> Ints:
    """Return a group index for each of `magnitudes`, counting from the group with the largest.

    No two in a group differ by more than `max_ratio`. Zeros join the last group.
    """
    groups, remaining = np.zeros(magnitudes.shape, int), magnitudes > 0
    while remaining.any():
        remaining &= magnitudes < magnitudes[remaining].max() / max_ratio
        groups += remaining
    return np.where(magnitudes > 0, groups, groups.max())


@np.errstate(all="ignore")
def _propagate_layer(graph: Graph, layer: Layer, *inputs: Floats) -> Floats:
    if isinstance(layer, Activated) and layer.activation:
        linear = copy.copy(layer)
        linear.activation = None
        sums = _scale_to_range(graph, layer.sum_name, _propagate_linear(linear, inputs))
        magnitudes = _apply_function(layer.activation, sums)
    elif isinstance(layer, Constant):
        # One constant element may be near zero by chance. Only a channel of factors sets a unit.
        is_factor = all(reader.kind == "Mul" for reader in graph.get_consumers()[layer.output])
        peaks = np.abs(layer.values).max(axis=(0, 1) if is_factor else None)
        magnitudes = np.broadcast_to(peaks, layer.output.shape)
    elif isinstance(layer, Unary):
        magnitudes = _apply_function(layer.function, inputs[0])
    else:
        magnitudes = _propagate_linear(layer, inputs)
    return _scale_to_range(graph, layer.output.name, magnitudes)


def _propagate_linear(layer: Layer, inputs: Sequence[Floats]) -> Floats:
    if isinstance(layer, Filters):
        squared = copy.copy(layer)
        squared.weights, squared.bias = np.square(layer.weights), np.square(layer.bias)
        return np.sqrt(squared.evaluate_float(np.square(inputs[0])))
    if isinstance(layer, Binary):
        operation = np.multiply if layer.operator == "Mul" else np.hypot
        return operation(*(repeat_pixels(array, layer.output) for array in inputs))
    if layer.keeps_quantization or isinstance(layer, AveragePool | Concat | Reduce):
        return np.abs(layer.evaluate_float(*inputs))
    return np.ones(layer.output.shape, np.float32)


def _apply_function(function: Function, magnitudes: Floats) -> Floats:
    return np.maximum(np.abs(function(magnitudes)), np.abs(function(-magnitudes)))


def _scale_to_range(graph: Graph, name: str, magnitudes: Floats) -> Floats:
    max_magnitude = float(magnitudes.max())
    if not 0 < max_magnitude < np.inf:
        magnitudes, max_magnitude = np.ones(magnitudes.shape), 1.0
    peak = max(map(abs, graph.ranges.get(name, (0.0, 0.0)))) or max_magnitude
    return (peak * np.maximum(magnitudes / max_magnitude, _MIN_RELATIVE_MAGNITUDE)).astype(
        np.float32
    )
