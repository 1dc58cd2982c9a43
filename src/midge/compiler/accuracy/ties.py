"""Evaluate the float network with the integer network's choice wherever a decision is a near tie.

An index or a boolean flips on the slightest error there, which says nothing about accuracy.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.argmax import ArgMax
from midge.compiler.ops.formula import Formula
from midge.compiler.ops.unary import Unary
from midge.core.arrays import Floats, Ints

_RANK_TOLERANCE, _MIN_TOLERANCE_STEPS = 0.15, 2
"""Of the span of an ArgMax's inputs, and in their steps."""
_THRESHOLD_TOLERANCE = 0.05
"""Of the calibrated range of a compared value."""
_PROBE = np.outer([-1, 1], np.geomspace(1e-6, 1e6, 97)).ravel()


def trace_with_ties(graph: Graph, inputs: Sequence[Floats]) -> Iterator[tuple[Tensor, Floats]]:
    """Yield what `graph.trace_float` does for `inputs`, but with near ties decided in integers."""
    decisions = [
        x
        for x in graph.layers
        if isinstance(x, ArgMax) or _is_comparison(x) or _get_step_function(x)
    ]
    if not decisions:
        return graph.trace_float(inputs)
    needed = {tensor for layer in decisions for tensor in (layer.output, *layer.inputs)}
    levels = [x.tensor.quantization.quantize(y) for x, y in zip(graph.inputs, inputs, strict=True)]
    quantized = {tensor: x for tensor, x in graph.trace_reference(levels) if tensor in needed}

    def get_method(layer: Layer) -> Callable[..., Floats]:
        if layer not in decisions:
            return layer.evaluate_float
        if isinstance(layer, ArgMax):
            return partial(_decide_index, layer, quantized[layer.inputs[0]])
        actual = layer.output.dequantize(quantized[layer.output])
        if _is_comparison(layer):
            return partial(_decide_comparison, layer, actual)
        return partial(_decide_step, graph, layer, actual)

    return graph.trace_layers(inputs, get_method)


def _is_comparison(layer: Layer) -> bool:
    return isinstance(layer, Formula) and layer.operator.startswith(("Equal", "Greater", "Less"))


def _decide_comparison(layer: Layer, actual: Floats, first: Floats, second: Floats) -> Floats:
    tolerance = _THRESHOLD_TOLERANCE * max(np.ptp(x.quantization.range) for x in layer.inputs)
    expected = layer.evaluate_float(first, second)
    return np.where(np.abs(first - second) < tolerance, actual, expected).astype(np.float32)


@np.errstate(all="ignore")
def _get_step_function(layer: Layer) -> Function | None:
    """Return the function that `layer` applies last, if it is a comparison or a sign."""
    function = layer.function if isinstance(layer, Unary) else None
    function = layer.activation if isinstance(layer, Activated) else function
    return function if function and len(np.unique(function(_PROBE))) == 2 else None


def _decide_index(layer: ArgMax, levels: Ints, scores: Floats) -> Floats:
    chosen, best = layer.find_indices(levels), layer.find_indices(scores)
    gaps = np.abs(np.take_along_axis(scores, chosen, 2) - np.take_along_axis(scores, best, 2))
    tolerances = np.maximum(
        _RANK_TOLERANCE * np.ptp(scores, axis=2, keepdims=True),
        _MIN_TOLERANCE_STEPS * layer.inputs[0].quantization.scale,
    )
    return layer.apply_activation(np.where(gaps <= tolerances, chosen, best).astype(np.float32))


def _decide_step(graph: Graph, layer: Layer, actual: Floats, *inputs: Floats) -> Floats:
    function = _get_step_function(layer)
    assert function
    if isinstance(layer, Activated):
        linear = copy.copy(layer)
        linear.activation = None
        values, span = linear.evaluate_float(*inputs), graph.ranges.get(layer.sum_name, (0, 0))
    else:
        values, span = inputs[0], layer.inputs[0].quantization.range
    tolerance = _THRESHOLD_TOLERANCE * np.ptp(span)
    is_tie = function(values - tolerance) != function(values + tolerance)
    return np.where(is_tie, actual, function(values)).astype(np.float32)
