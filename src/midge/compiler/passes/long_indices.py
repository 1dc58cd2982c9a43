"""Keep the result of an ArgMax over more than 256 elements exact."""

import copy

import numpy as np

from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.argmax import ArgMax
from midge.compiler.ops.sixteen_bits import Tensor16
from midge.compiler.ops.unary import Unary, compose_functions
from midge.compiler.passes.copies import MAX_SOURCE_COUNT, Selection, trace_copies, widen_output
from midge.core.arrays import Floats
from midge.core.errors import MidgeError


def widen_long_indices(graph: Graph) -> None:
    """Give each function of a long index in `graph` its own ArgMax, and integer outputs 16 bits."""
    searches = {x.output: x for x in graph.layers if isinstance(x, ArgMax)}
    searches = {tensor: x for tensor, x in searches.items() if x.inputs[0].channels > 256}
    if not searches:
        return
    for position, layer in enumerate(graph.layers):
        if isinstance(layer, Unary) and (search := searches.get(layer.inputs[0])):
            clone = searches[layer.output] = _copy_search(search, layer.output)
            clone.activation = compose_functions(search.apply_activation, layer.function)
            graph.layers[position] = clone
    inexact = {tensor for tensor, x in searches.items() if np.ptp(_list_results(x)) > 255}
    for layer in graph.layers:
        if not inexact.isdisjoint(layer.inputs):
            inexact.add(layer.output)
    for output in graph.outputs:
        if output.encoding and output.encoding.dtype != "bool" and output.tensor in inexact:
            _widen_index_output(graph, output, searches)
    graph.remove_dead_layers()


def _list_results(layer: ArgMax) -> Floats:
    return layer.apply_activation(np.arange(layer.inputs[0].channels, dtype=np.float64))


def _widen_index_output(graph: Graph, output: GraphValue, searches: dict[Tensor, ArgMax]) -> None:
    def is_identity(layer: Layer) -> bool:
        if not isinstance(layer, Unary):
            return False
        integers = np.rint(np.linspace(*graph.ranges.get(layer.inputs[0].name, (-1, 1)), 4096))
        return np.array_equal(layer.function(integers), integers)

    selection = trace_copies(graph.get_producers(), output.tensor, is_identity)
    layers = [searches[x] for x in selection.sources if x in searches]
    results = np.concatenate([[0], *map(_list_results, layers)])
    if not len(selection.sources) == len(layers) <= MAX_SOURCE_COUNT or np.ptp(results) >= 2**16:
        raise MidgeError(
            f"output {output.name!r} is computed from an index of over 255, and only a function "
            "of one such index within 16 bits is exact; output the index itself"
        )
    name = f"{output.name} (16 bits)"
    clones = [_copy_search(x, Tensor16(name, x.output.shape)) for x in layers]
    graph.ranges[name] = (float(results.min()), float(results.min()) + 2**16 - 1)
    graph.layers += clones
    widen_output(graph, output, Selection([x.output for x in clones], selection.index))


def _copy_search(layer: ArgMax, output: Tensor) -> ArgMax:
    clone = copy.copy(layer)
    clone.inputs, clone.output = list(layer.inputs), output
    return clone
