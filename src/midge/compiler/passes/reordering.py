"""Reorder and merge layers so that they compute the same bytes from fewer elements."""

from dataclasses import replace

import numpy as np

from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.binary_rows import supports_sum
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.gather import Gather
from midge.compiler.ops.pool import MaxPool
from midge.compiler.ops.repetition import repeat_pixels


def pool_before_gates(graph: Graph) -> None:
    """Swap each max pool of `graph` with a multiplication before it by a gate for each channel.

    A gate that is not negative keeps the order of a channel's values, and so their maximum.
    """
    producers, consumers = graph.get_producers(), graph.get_consumers()
    for pool in [layer for layer in graph.layers if isinstance(layer, MaxPool)]:
        gated = pool.inputs[0]
        product = producers.get(gated)
        is_shared = len(consumers[gated]) > 1 or graph.is_output(gated)
        if product is None or is_shared or not _is_gating(graph, product):
            continue
        if pool.output.size >= gated.size:
            continue
        # The product keeps its name, and with it its range.
        product.output = replace(gated, shape=pool.output.shape)
        graph.replace_uses(pool.output, product.output)
        pool.inputs, product.inputs = product.inputs[:1], [pool.output, product.inputs[1]]
        graph.layers.remove(pool)
        graph.layers.insert(graph.layers.index(product), pool)


def fold_upsampling(graph: Graph) -> None:
    """Make concatenations and sums in `graph` read the source of a nearest-neighbour upsampling."""
    sources = {layer.output: layer.inputs[0] for layer in graph.layers if _is_upsampling(layer)}
    for layer in graph.layers:
        inputs = [sources.get(tensor, tensor) for tensor in layer.inputs]
        is_copy = isinstance(layer, Concat) and layer.requantizes
        if is_copy or (isinstance(layer, Binary) and supports_sum(layer, inputs)):
            layer.inputs = inputs
    graph.remove_dead_layers()


def _is_upsampling(layer: Layer) -> bool:
    if not isinstance(layer, Gather) or np.greater(layer.inputs[0].shape, layer.output.shape).any():
        return False
    repeated = repeat_pixels(get_element_indices(layer.inputs[0]), layer.output)
    return np.array_equal(layer.index, repeated)


def _is_gating(graph: Graph, layer: Layer) -> bool:
    if not (isinstance(layer, Binary) and layer.operator == "Mul" and not layer.activation):
        return False
    source, gate = layer.inputs
    is_per_channel = source.shape == layer.output.shape and gate.shape[:2] == (1, 1)
    return is_per_channel and graph.ranges.get(gate.name, (-1.0, 0.0))[0] >= 0
