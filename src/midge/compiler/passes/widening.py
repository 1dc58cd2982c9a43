"""Store a tensor in 16 bits for the convolutions that read it."""

from collections.abc import Sequence

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.wide import ERROR_GAIN, JoinBytes, LowByte, LowByteConv, LowByteDepthwise
from midge.compiler.passes.channel_classes import has_float_weights


def find_wide_readers(graph: Graph) -> dict[Filters, list[Conv]]:
    """Return each layer of `graph` whose output can have 16 bits, with the layers to read them."""
    consumers, readers = graph.get_consumers(), {}
    for layer in graph.layers:
        tensor = layer.output
        is_free = tensor.name not in graph.declared_tensors and not graph.is_output(tensor)
        convs = [x for x in consumers[tensor] if isinstance(x, Conv) and has_float_weights(x)]
        if isinstance(layer, Filters) and has_float_weights(layer) and is_free and convs:
            readers[layer] = convs
    return readers


def widen_outputs(graph: Graph, layers: Sequence[Filters]) -> None:
    """Give the outputs of `layers` 16 bits. `find_wide_readers` must list them."""
    readers = find_wide_readers(graph)
    for layer in sorted(layers, key=graph.layers.index):
        tensor, (height, width, channels) = layer.output, layer.output.shape
        errors = Tensor(f"{tensor.name} (low bytes)", tensor.shape)
        wide = Tensor(f"{tensor.name} (16 bits)", (height, width, 2 * channels))
        low_class = LowByteConv if isinstance(layer, Conv) else LowByteDepthwise
        low = low_class(
            layer.name, list(layer.inputs), errors, layer.window, layer.weights, layer.bias
        )
        low.high = layer
        index = graph.layers.index(layer) + 1
        graph.layers[index:index] = [low, JoinBytes(layer.name, [tensor, errors], wide)]
        # Errors of either sign need levels on both sides of the zero point.
        bottom, top = graph.ranges[tensor.name]
        margin = (top - bottom) * ERROR_GAIN / 255
        graph.unscaled_ranges.setdefault(tensor.name, (bottom, top))
        graph.ranges[tensor.name] = graph.ranges[errors.name] = (
            min(bottom, -margin),
            max(top, margin),
        )
        for reader in readers[layer]:
            reader.inputs = [wide]
            reader.weights = np.concatenate([reader.weights, reader.weights / ERROR_GAIN], axis=3)


def compute_wide_costs(graph: Graph, layer_cycles: Sequence[int]) -> dict[int, int]:
    """Return the cycles that each 16-bit tensor adds to `graph`, by its producer's index.

    They are the `layer_cycles` of its two layers, and half of those of its readers.
    """
    cycles = dict(zip(graph.layers, layer_cycles, strict=True))
    producers, consumers = graph.get_producers(), graph.get_consumers()
    return {
        graph.layers.index(producers[layer.inputs[0]]): cycles[layer]
        + cycles[producers[layer.inputs[1]]]
        + sum(cycles[x] for x in consumers[layer.output] if not isinstance(x, LowByte)) // 2
        for layer in graph.layers
        if isinstance(layer, JoinBytes)
    }
