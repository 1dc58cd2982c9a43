"""Split a convolution into several, each with some of its output channels."""

import copy

import numpy as np

from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.gather import Gather
from midge.core.arrays import Ints


def split_sliced(graph: Graph) -> None:
    """Split each convolution of `graph` whose output is only read in channel slices.

    That saves the copies and gives each slice its own range, so that a small value is not rounded
    to the scale of a large one beside it.
    """
    consumers = graph.get_consumers()
    for conv in [layer for layer in graph.layers if isinstance(layer, Conv)]:
        slices = {reader: _get_sliced_channels(reader) for reader in consumers[conv.output]}
        channel_slices = [channels for channels in slices.values() if channels is not None]
        has_ranges = all(reader.output.name in graph.ranges for reader in slices)
        is_fixed = graph.is_output(conv.output) or conv.output.name in graph.declared_tensors
        if (
            len(channel_slices) == len(slices)
            and has_ranges
            and not is_fixed
            and sum(map(len, channel_slices)) <= conv.output.channels
        ):
            for reader, channels in zip(slices, channel_slices, strict=True):
                graph.layers[graph.layers.index(reader)] = slice_filters(
                    conv, channels, reader.output
                )
    graph.remove_dead_layers()


def _get_sliced_channels(layer: Layer) -> Ints | None:
    if not isinstance(layer, Gather) or layer.output.shape[:2] != layer.inputs[0].shape[:2]:
        return None
    source, channels = layer.inputs[0], layer.index[0, 0] % layer.inputs[0].channels
    return (
        channels
        if np.array_equal(layer.index, get_element_indices(source)[:, :, channels])
        else None
    )


def slice_filters(layer: Filters, channels: Ints, output: Tensor) -> Filters:
    """Return a copy of `layer` that computes only its output `channels`, into `output`."""
    sliced = copy.copy(layer)
    sliced.output, sliced.weights, sliced.bias = (
        output,
        layer.weights[channels],
        layer.bias[channels],
    )
    sliced.weight_scales = None if layer.weight_scales is None else layer.weight_scales[channels]
    return sliced
