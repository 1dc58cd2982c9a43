"""Give each channel its own scale, by folding gains into the weights around it.

The float graph computes the same outputs afterwards. Each tensor still has one scale and one zero
point, but all of its channels fill that range.
"""

from collections.abc import Mapping

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Function, Layer
from midge.compiler.ir.tensor import QuantizationParams, Range, Tensor
from midge.compiler.ops.channel_activation import ChannelActivation
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.compiler.passes.channel_classes import has_float_weights, is_relu6
from midge.compiler.passes.channel_gains import choose_gains, get_enclosing_range
from midge.compiler.passes.sensitivity import Sensitivities
from midge.compiler.passes.statistics import ChannelBounds
from midge.core.arrays import Floats

_GRID_STEPS = 1024
_MAX_SUM_RATIO = 128
"""Between the sums that a channel can reach on any input, and those that it stores."""


def equalize_channels(
    graph: Graph,
    bounds: ChannelBounds,
    sensitivities: Sensitivities,
    sum_bounds: Mapping[Layer, Floats],
) -> None:
    """Scale the channels of `graph` that have `bounds`, and update those and the graph's ranges.

    The convolutions in `sum_bounds`, which bounds their sums, may get a ChannelActivation.
    """
    _center_channels(graph, bounds)
    scaling = choose_gains(graph, bounds, sensitivities, sum_bounds)
    gains = scaling.gains
    for layer in list(graph.layers):
        tensor, gain = layer.output, gains[layer.output]
        if isinstance(layer, Filters) and has_float_weights(layer):
            shape = (-1, 1, 1, 1) if isinstance(layer, Depthwise) else -1
            layer.weights = layer.weights / gains[layer.inputs[0]].reshape(shape)
        if layer.keeps_quantization and layer.inputs[0].name in graph.unscaled_ranges:
            scaling.ranges[tensor] = graph.ranges[layer.inputs[0].name]
        if tensor not in scaling.ranges or tensor not in bounds:
            continue
        sensitivities[tensor] = sensitivities[tensor] / np.square(gain)
        bounds[tensor] = bounds[tensor] * gain
        _update_range(graph, tensor, np.array(scaling.ranges[tensor]))
        if isinstance(layer, Concat):  # So that it can copy its inputs' bytes.
            _update_range(graph, tensor, np.array([graph.ranges[x.name] for x in layer.inputs]))
        elif isinstance(layer, Filters) and layer in sum_bounds:
            margins = np.ptp(sum_bounds[layer], axis=0) * (scaling.headroom[tensor] - 0.5)
            _detach_activation(graph, layer, sum_bounds[layer] + [-margins, margins], gain)
        elif isinstance(layer, Activated):
            if isinstance(layer, Filters):
                layer.scale_outputs(gain, np.zeros_like(gain))
            if is_relu6(layer.activation):
                earlier = layer.channel_gains
                layer.channel_gains = gain if earlier is None else gain * earlier
            if layer.activation:
                layer.sum_name = f"{tensor.name} (sums)"
                graph.ranges[layer.sum_name] = _invert_range(
                    layer.activation, graph.ranges[tensor.name]
                )


def _invert_range(function: Function, span: Range) -> Range:
    """Return the sums that `function`, linear on each side of zero, maps into `span`."""
    below, above = (span[x > 0] / x if x else 0.0 for x in function(np.array([-1.0, 1.0])).tolist())
    return -below, above


def _center_channels(graph: Graph, bounds: ChannelBounds) -> None:
    """Move each channel's offset into the biases of its readers, if none of them pads it."""
    consumers = graph.get_consumers()
    for layer in graph.layers:
        tensor = layer.output
        readers = [x for x in consumers[tensor] if isinstance(x, Conv) and has_float_weights(x)]
        if (
            isinstance(layer, Filters)
            and has_float_weights(layer)
            and not layer.activation
            and tensor in bounds
            and tensor.name not in graph.declared_tensors
            and not graph.is_output(tensor)
            and readers == consumers[tensor]
            and not any(any(reader.window.padding) for reader in readers)
        ):
            offsets = bounds[tensor].mean(axis=0).astype(np.float32)
            layer.bias, bounds[tensor] = layer.bias - offsets, bounds[tensor] - offsets
            _update_range(graph, tensor, bounds[tensor])
            for reader in readers:
                reader.bias = reader.bias + reader.weights.sum(axis=(1, 2)) @ offsets


def _update_range(graph: Graph, tensor: Tensor, values: Floats) -> None:
    graph.unscaled_ranges.setdefault(tensor.name, graph.ranges[tensor.name])
    graph.ranges[tensor.name] = get_enclosing_range(values)


def _detach_activation(graph: Graph, layer: Filters, sum_bounds: Floats, gains: Floats) -> None:
    """Move the activation of `layer` into a ChannelActivation, which also applies `gains`."""
    function, output = layer.activation, layer.output
    assert function
    # A channel whose sums hardly vary must not get weights so large that the layer's shift suffers.
    input_span = np.ptp(graph.ranges[layer.inputs[0].name])
    min_spans = np.abs(layer.weights).sum(axis=(1, 2, 3)) * input_span / _MAX_SUM_RATIO
    margins = np.maximum(min_spans - np.ptp(sum_bounds, axis=0), 1e-6) / 2
    # Each channel's sums are stored only over the range in which its output changes.
    sums = np.linspace(sum_bounds[0] - margins, sum_bounds[1] + margins, _GRID_STEPS + 1)
    params = QuantizationParams.from_range(graph.ranges[output.name])
    levels = np.clip(function(sums) * gains, *params.range) / params.scale
    first = (np.abs(levels - levels[0]) > 0.1).argmax(axis=0)
    last = _GRID_STEPS - (np.abs(levels - levels[-1]) > 0.1)[::-1].argmax(axis=0)
    channels = np.arange(len(gains))
    low, high = (
        sums[np.maximum(first - 1, 0), channels],
        sums[np.minimum(last + 1, _GRID_STEPS), channels],
    )
    # Channels of one gain and a similar range share a table.
    span_exponents = np.ceil(np.log2(np.maximum(high - low, 1e-12)))
    keys = np.column_stack([gains, span_exponents, np.floor(low / 2**span_exponents / 4 + 0.5)])
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    for group in range(groups.max() + 1):
        members = groups == group
        low[members], high[members] = low[members].min(), high[members].max()
    offsets, spans = low.astype(np.float32), np.maximum(high - low, 1e-12).astype(np.float32)

    layer.scale_outputs(1 / spans, -offsets / spans)
    layer.activation, layer.sum_name = None, ""
    layer.output = Tensor(f"{output.name} (sums)", output.shape)
    graph.ranges[layer.output.name] = (0.0, 1.0)
    graph.layers.insert(
        graph.layers.index(layer) + 1,
        ChannelActivation(layer.name, [layer.output], output, function, offsets, spans, gains),
    )
