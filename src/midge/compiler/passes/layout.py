"""Choose each tensor's memory layout, and add a copy where a port cannot have that layout."""

import numpy as np

from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Margins, Tensor
from midge.compiler.ops.gather import Gather


def assign_layouts(graph: Graph) -> None:
    """Set `packed` and `margins` of each tensor in `graph`.

    Inputs are packed. Inputs and outputs have no margins, and no two of them share memory.
    """
    consumers = graph.get_consumers()
    for graph_value in graph.inputs:
        source, readers = graph_value.tensor, consumers[graph_value.tensor]
        source.packed = True
        readable = (
            source.channels % 4 == 0
            or source.quantization.bits > 8
            or _should_pack(source, readers)
        )
        if not readable or any(any(reader.margins) for reader in readers):
            copy = _create_copy(source)
            graph.replace_uses(source, copy.output)
            graph.layers.insert(0, copy)

    consumers = graph.get_consumers()
    for layer in graph.layers:
        tensor, readers = layer.output, consumers[layer.output]
        tensor.packed = layer.produces_packed and _should_pack(tensor, readers)
        margins = [reader.margins for reader in readers if reader.inputs[0] is tensor]
        tensor.margins = Margins(*np.max([Margins(), *margins], axis=0).tolist())

    port_tensors = {graph_value.tensor for graph_value in graph.inputs}
    for graph_value in graph.outputs:
        if graph_value.tensor in port_tensors or any(graph_value.tensor.margins):
            graph.layers.append(_create_copy(graph_value.tensor))
            graph_value.tensor = graph.layers[-1].output
        port_tensors.add(graph_value.tensor)


def _should_pack(tensor: Tensor, readers: list[Layer]) -> bool:
    """Return whether to pack `tensor`. With three channels, aligned loads save more than a byte."""
    return tensor.channels < 3 and all(reader.accepts_packed for reader in readers)


def _create_copy(source: Tensor) -> Gather:
    output = Tensor(f"{source.name} (copy)", source.shape, source.quantization)
    return Gather(output.name, [source], output, get_element_indices(source))
