"""Give each unit in an output its own scale and zero point.

The last layers before such an output only concatenate and rearrange. They copy the bytes unchanged,
and the output's port records which quantisation parameters each element has.
"""

import copy
from dataclasses import replace

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import ElementParams, QuantizationParams, Tensor
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.gather import PADDING, Gather
from midge.core.arrays import Ints

MAX_SHARED_SCALE_RATIO = 4
"""Concatenated ranges that differ by no more than this factor share one scale."""


def find_output_sources(graph: Graph, output: Tensor) -> list[Tensor]:
    """Return the tensors of which `output` is only a concatenation or a rearrangement."""
    tail = _find_tail(graph, output)
    inputs = dict.fromkeys([output, *(tensor for layer in tail for tensor in layer.inputs)])
    produced = {layer.output for layer in tail}
    return [tensor for tensor in inputs if tensor not in produced]


def separate_output_units(graph: Graph) -> None:
    """Replace the layers that join an output of mixed units by layers that only copy bytes."""
    for graph_value in graph.outputs:
        ranges = (graph.ranges.get(x.name) for x in find_output_sources(graph, graph_value.tensor))
        widths = [high - low for low, high in filter(None, ranges) if high > low]
        if not widths or max(widths) <= MAX_SHARED_SCALE_RATIO * min(widths):
            continue
        # Other layers may read the original tensors, and need one scale for each.
        copies: dict[Tensor, Tensor] = {}
        for layer in _find_tail(graph, graph_value.tensor):
            clone = copy.copy(layer)
            clone.inputs = [copies.get(tensor, tensor) for tensor in layer.inputs]
            clone.output = copies[layer.output] = replace(layer.output)
            if isinstance(clone, Concat):
                clone.requantizes = False
            graph.layers.insert(graph.layers.index(layer), clone)
        graph_value.tensor = copies[graph_value.tensor]
    graph.remove_dead_layers()


def assign_element_params(graph: Graph) -> None:
    """Set `element_params` of each tensor in the quantised `graph` whose elements differ in it."""
    params: list[QuantizationParams] = []
    indices: dict[Tensor, Ints] = {}

    def get_indices(tensor: Tensor) -> Ints:
        return indices.get(tensor, np.full(tensor.shape, get_index(tensor.quantization)))

    def get_index(quantization: QuantizationParams) -> int:
        if quantization not in params:
            params.append(quantization)
        return params.index(quantization)

    for layer in graph.layers:
        output = layer.output
        if isinstance(layer, Concat) and not layer.requantizes:
            indices[output] = np.dstack([get_indices(tensor) for tensor in layer.inputs])
        elif isinstance(layer, Gather) and layer.inputs[0] in indices:
            gathered = indices[layer.inputs[0]].ravel()[layer.index]
            indices[output] = np.where(
                layer.index == PADDING, get_index(output.quantization), gathered
            )
        else:
            continue
        used, table = np.unique(indices[output], return_inverse=True)
        if len(used) == 1:
            output.quantization = params[used[0]]
        else:
            used_params = [params[index] for index in used]
            output.element_params = ElementParams.from_params(
                used_params, table.reshape(-1, output.channels)
            )
    table_bytes = sum(x.table_bytes for t in graph.outputs if (x := t.tensor.element_params))
    if table_bytes:
        graph.reserved_bytes["tables of output scales"] = table_bytes


def _find_tail(graph: Graph, output: Tensor) -> list[Layer]:
    """Return the Concat and Gather layers that lead to `output`, in execution order."""
    needed, tail = {output}, list[Layer]()
    for layer in reversed(graph.layers):
        is_copy = isinstance(layer, Gather) or (
            isinstance(layer, Concat) and layer.output.name not in graph.declared_tensors
        )
        if is_copy and layer.output in needed:
            needed.update(layer.inputs)
            tail.append(layer)
    return tail[::-1]
