"""Derive the ranges that a quantised model implies but does not declare.

One operator of the model may become several layers, and its constants may become tensors.
"""

import itertools

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import QuantizationParams, Range
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.gather import Constant
from midge.compiler.ops.pool import AveragePool
from midge.compiler.ops.softmax import Softmax
from midge.compiler.ops.unary import Unary
from midge.core.arrays import Floats


@np.errstate(all="ignore")
def infer_missing_ranges(graph: Graph) -> None:
    """Add to the ranges of the unfused `graph` those that follow from its declared ones.

    A convolution's worst case is far too wide, so its range is never inferred.
    """
    if not graph.declared_tensors:
        return
    ranges, consumers = graph.ranges, graph.get_consumers()
    for layer in reversed(graph.layers):
        for tensor in layer.inputs:
            readers = consumers[tensor]
            is_only_copied = all(_is_copy(x) and x.output.name in ranges for x in readers)
            if is_only_copied and tensor.name not in ranges and not graph.is_output(tensor):
                ranges[tensor.name] = _get_span(np.array([ranges[x.output.name] for x in readers]))
    for layer in graph.layers:
        if layer.output.name not in ranges and all(x.name in ranges for x in layer.inputs):
            values = _compute_extremes(layer, [ranges[x.name] for x in layer.inputs])
            if values is not None and np.isfinite(values).all():
                ranges[layer.output.name] = _get_span(values)


def _is_copy(layer: Layer) -> bool:
    return layer.keeps_quantization or isinstance(layer, Concat)


def _get_span(values: Floats) -> Range:
    return min(float(values.min()), 0.0), max(float(values.max()), 0.0)


def _compute_extremes(layer: Layer, ranges: list[Range]) -> Floats | None:
    """Return values that span the output of `layer` for inputs in `ranges`, if they are tight."""
    if _is_copy(layer) or isinstance(layer, AveragePool):
        return np.array(ranges)
    if isinstance(layer, Softmax):
        return np.ones(1)
    if isinstance(layer, Unary):
        return layer.function(QuantizationParams.from_range(ranges[0]).levels)
    if isinstance(layer, Binary | Constant) or (isinstance(layer, Depthwise) and layer.is_scaling):
        corners = (
            [
                np.full((1, 1, x.channels), value)
                for x, value in zip(layer.inputs, corner, strict=True)
            ]
            for corner in itertools.product(*ranges)
        )
        return np.array([layer.evaluate_float(*inputs) for inputs in corners])
    return None
