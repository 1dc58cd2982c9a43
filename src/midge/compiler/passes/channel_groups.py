"""Compute an output's channels in groups, so that each unit is calibrated to its own range."""

import copy

import numpy as np

from midge.compiler.frontend.builder import Builder, get_element_indices
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.concat import Concat, concatenate_tensors
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.pool import AveragePool, MaxPool
from midge.compiler.ops.reduce import Reduce
from midge.compiler.ops.resize import Resize
from midge.compiler.ops.unary import Unary
from midge.compiler.passes.magnitudes import group_by_magnitude, trace_magnitudes
from midge.compiler.passes.output_units import find_output_sources
from midge.compiler.passes.splitting import slice_filters
from midge.core.arrays import Floats, Ints

_CHANNELWISE = (AveragePool, Depthwise, MaxPool, Reduce, Resize, Unary)
"""Each output channel of these layers depends only on the same channel of the input."""


def split_channel_groups(graph: Graph) -> bool:
    """Replace each source of an output that mixes units by a concatenation of one tensor a unit.

    Return whether `graph` changed. The new tensors have no ranges yet.
    """
    magnitudes = {tensor: values.max(axis=(0, 1)) for tensor, values in trace_magnitudes(graph)}
    splitter, has_changed = _Splitter(graph), False
    sources = (
        x for graph_value in graph.outputs for x in find_output_sources(graph, graph_value.tensor)
    )
    for source in dict.fromkeys(list(sources)):
        groups = splitter.group_channels(source, magnitudes)
        if len(groups) > 1:
            splitter.split_tensor(source, groups)
            has_changed = True
    graph.remove_dead_layers()
    return has_changed


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._builder = graph, Builder()
        self._producers = {
            tensor: layer
            for tensor, layer in graph.get_producers().items()
            if tensor.name not in graph.declared_tensors
        }

    def group_channels(self, tensor: Tensor, magnitudes: dict[Tensor, Floats]) -> list[Ints]:
        """Return the groups of channels of `tensor` that have one unit in `magnitudes`."""
        labels = [np.zeros(tensor.channels, int)]
        while isinstance(layer := self._producers.get(tensor), (*_CHANNELWISE, Conv, Concat)):
            labels.append(group_by_magnitude(magnitudes[tensor]))
            if not isinstance(layer, _CHANNELWISE):
                break
            tensor = layer.inputs[0]
        groups = np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1].ravel()
        return sorted((np.flatnonzero(groups == group) for group in set(groups)), key=min)

    def split_tensor(self, tensor: Tensor, groups: list[Ints]) -> None:
        """Make the readers of `tensor` read a concatenation of the channel `groups`."""
        graph, builder, producer = self._graph, self._builder, self._producers[tensor]
        slices = [self._select_channels(tensor, channels) for channels in groups]
        concatenated = concatenate_tensors(builder, slices)
        order = np.argsort(np.concatenate(groups))
        graph.replace_uses(
            tensor,
            builder.gather_elements(concatenated, get_element_indices(concatenated)[:, :, order]),
        )
        index = graph.layers.index(producer) + 1
        graph.layers[index:index] = builder.graph.layers
        self._builder = Builder()

    def _select_channels(self, tensor: Tensor, channels: Ints) -> Tensor:
        """Return a tensor with the ascending `channels` of `tensor`, computed without the rest."""
        builder, layer = self._builder, self._producers.get(tensor)
        if len(channels) == tensor.channels:
            return tensor
        inputs: list[Tensor] = []
        if isinstance(layer, Concat):
            start = 0
            for source in layer.inputs:
                selected = channels[(channels >= start) & (channels < start + source.channels)]
                inputs += [self._select_channels(source, selected - start)] if len(selected) else []
                start += source.channels
        elif isinstance(layer, _CHANNELWISE):
            inputs = [self._select_channels(layer.inputs[0], channels)]
        builder.layer_name = layer.name if layer else tensor.name
        builder.tensor_name = f"{tensor.name} (channels {', '.join(map(str, channels))})"
        if isinstance(layer, Concat):
            return concatenate_tensors(builder, inputs)
        if not isinstance(layer, (*_CHANNELWISE, Conv)):
            return builder.gather_elements(tensor, get_element_indices(tensor)[:, :, channels])
        output = builder.create_tensor((*tensor.shape[:2], len(channels)))
        sliced: Layer = (
            slice_filters(layer, channels, output)
            if isinstance(layer, Filters)
            else copy.copy(layer)
        )
        sliced.inputs, sliced.output = inputs or list(layer.inputs), output
        builder.graph.layers.append(sliced)
        return output
