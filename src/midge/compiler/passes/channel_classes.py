"""Find the channels that can be scaled without changing the network's function.

A convolution can put a gain on each of its output channels, and remove one from each of its input
channels. The layers between two convolutions pass gains on, and so tie channels into classes.
"""

from collections.abc import Collection, Iterator
from typing import TypeGuard

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.gather import PADDING, Gather
from midge.compiler.ops.pool import AveragePool, MaxPool
from midge.compiler.ops.reduce import Reduce
from midge.compiler.ops.resize import Resize
from midge.compiler.ops.unary import Unary
from midge.core.arrays import Array, Ints

FIXED = 0
"""The class of the channels whose gain must be 1."""
_PROBE = np.outer([-1, 1], np.geomspace(1e-4, 1e9, 131))


@np.errstate(all="ignore")
def is_homogeneous(function: Function | None) -> bool:
    """Return whether function(g * x) = g * function(x) for every positive g, as for ReLU."""
    if function is None:
        return True
    slopes = function(_PROBE) / _PROBE
    return bool(np.allclose(slopes, slopes[:, :1], rtol=1e-6, atol=0))


@np.errstate(all="ignore")
def is_relu6(function: Function | None) -> bool:
    """Return whether `function` clips to the range from 0 to 6."""
    return bool(function and np.array_equal(function(_PROBE), np.clip(_PROBE, 0, 6)))


def has_float_weights(layer: Layer) -> bool:
    """Return whether `layer` is a convolution whose model does not declare its weights' scales."""
    return type(layer) in (Conv, Depthwise) and getattr(layer, "weight_scales", None) is None


def passes_gains(layer: Layer) -> bool:
    """Return whether the activation of `layer`, if any, can be scaled by channel."""
    function = layer.activation if isinstance(layer, Activated) else None
    return is_homogeneous(function) or is_relu6(function)


def find_free_products(graph: Graph, scalable: Collection[Tensor]) -> list[Layer]:
    """Return each Mul whose second input may have gains too, as only convolutions read it.

    The Mul's output, which must be among `scalable`, then has the product of both inputs' gains.
    """
    consumers = graph.get_consumers()
    return [
        layer
        for layer in graph.layers
        if _is_product(layer)
        and not layer.activation
        and is_scalable(graph, layer.output, scalable)
        and all(map(has_float_weights, consumers[layer.output]))
    ]


def is_scalable(graph: Graph, tensor: Tensor, candidates: Collection[Tensor]) -> bool:
    """Return whether `tensor` is among `candidates`, and neither an output nor declared."""
    is_fixed = tensor.name in graph.declared_tensors or graph.is_output(tensor)
    return tensor in candidates and tensor.quantization.bits == 8 and not is_fixed


def label_channels(
    graph: Graph, scalable: Collection[Tensor], tabulated: Collection[Layer]
) -> dict[Tensor, Ints]:
    """Return the class of each channel of `graph`. Only the tensors `scalable` may get gains.

    The activations of the convolutions `tabulated` count as scalable.
    """
    tensors = [x.tensor for x in graph.inputs] + [layer.output for layer in graph.layers]
    starts = np.cumsum([FIXED + 1] + [tensor.channels for tensor in tensors])
    nodes = {t: start + np.arange(t.channels) for t, start in zip(tensors, starts, strict=False)}
    ties = [tie for layer in graph.layers for tie in _tie_channels(layer, nodes, tabulated)]
    fixed = [tensor for tensor in tensors if not is_scalable(graph, tensor, scalable)]
    products = find_free_products(graph, scalable)
    fixed += [x.inputs[1] for x in graph.layers if _is_product(x) and x not in products]
    ties += [(nodes[tensor], np.array(FIXED)) for tensor in fixed]
    labels = _label_components(starts[-1], ties)
    return {tensor: labels[nodes[tensor]] for tensor in tensors}


def _is_product(layer: Layer) -> TypeGuard[Binary]:
    return type(layer) is Binary and layer.operator == "Mul"


def _tie_channels(
    layer: Layer, nodes: dict[Tensor, Ints], tabulated: Collection[Layer]
) -> Iterator[tuple[Array, Array]]:
    """Yield pairs of arrays of `nodes` that `layer` ties, element by element."""
    output, inputs = nodes[layer.output], [nodes[tensor] for tensor in layer.inputs]
    kind, fixed = type(layer), np.array(FIXED)
    operator = layer.operator if isinstance(layer, Binary) and kind is Binary else None
    is_linear = passes_gains(layer) or layer in tabulated
    if has_float_weights(layer):
        if not is_linear:
            yield output, fixed
    elif isinstance(layer, Gather) and kind is Gather:
        sources = np.where(layer.index == PADDING, -1, layer.index % len(inputs[0]))
        pairs = np.unique(sources.astype(np.int64) * len(output) + np.arange(len(output)))
        source_channels, output_channels = np.divmod(pairs[pairs >= 0], len(output))
        yield output[output_channels], inputs[0][source_channels]
    elif kind is Concat:
        yield output, np.concatenate(inputs)
    elif is_linear and operator == "Mul":
        yield output, inputs[0]
    elif (
        is_linear and (operator in ("Add", "Sub") or kind in (AveragePool, MaxPool, Reduce, Resize))
    ) or (isinstance(layer, Unary) and is_homogeneous(layer.function)):
        yield from ((output, source) for source in inputs)
    else:
        yield from ((indices, fixed) for indices in (output, *inputs))


def _label_components(node_count: int, ties: list[tuple[Array, Array]]) -> Ints:
    """Return the lowest node that `ties` connect to each node."""
    first, second = np.hstack([np.broadcast_arrays(*tie) for tie in ties])
    labels = np.arange(node_count)
    while not np.array_equal(left := labels[first], right := labels[second]):
        np.minimum.at(labels, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(labels, roots := labels[labels]):
            labels = roots
    return labels
