"""Fold scalings into convolutions, and activations into the layers before them."""

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.normalize import Normalize
from midge.compiler.ops.unary import Unary, compose_functions


def fuse_layers(graph: Graph) -> None:
    """Fuse layers in `graph`. The earlier layer takes over the later one's output tensor."""
    consumers, producers, kept = graph.get_consumers(), graph.get_producers(), []
    for layer in graph.layers:
        source = layer.inputs[0] if layer.inputs else None
        has_one_consumer = (
            source in producers and len(consumers[source]) == 1 and not graph.is_output(source)
        )
        if source and has_one_consumer and _fuse_pair(producers[source], layer):
            producers[source].output = layer.output
            producers[layer.output] = producers[source]
        else:
            kept.append(layer)
    graph.layers = kept


def _fuse_pair(earlier: Layer, later: Layer) -> bool:
    if (
        isinstance(later, Depthwise)
        and later.is_scaling
        and isinstance(earlier, Filters | Normalize)
        and not earlier.activation
    ):
        earlier.scale_outputs(np.ravel(later.weights), later.bias)
    elif isinstance(later, Unary) and isinstance(earlier, Unary):
        earlier.function = compose_functions(earlier.function, later.function)
    elif isinstance(later, Unary) and isinstance(earlier, Activated) and earlier.activation:
        earlier.activation = compose_functions(earlier.activation, later.function)
    elif isinstance(later, Unary) and isinstance(earlier, Activated):
        earlier.activation, earlier.sum_name = later.function, earlier.output.name
    else:
        return False
    return True
