"""Assign quantization parameters to every tensor, and integer parameters to every layer."""

from collections.abc import Sequence

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import QuantizationParams, Range, Tensor
from midge.compiler.ops.channel_activation import ChannelActivation
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.unary import Unary
from midge.compiler.ops.wide import JoinBytes, LowByte
from midge.core.arrays import Floats
from midge.core.errors import MidgeError

MAX_CONCAT_WIDENING = 2.5
"""The factor by which a tensor's range may grow so that a Concat can copy its bytes."""


class UncalibratedError(MidgeError):
    """Neither the model nor any samples give a range that is needed."""


def find_uncalibrated_tensors(graph: Graph) -> list[str]:
    """Return the names of the tensors of `graph` that need a range and have none."""
    tensors = [graph_value.tensor for graph_value in graph.inputs]
    tensors += [layer.output for layer in graph.layers if not layer.keeps_quantization]
    return [tensor.name for tensor in tensors if tensor.name not in graph.ranges]


def quantize_graph(graph: Graph) -> None:
    """Quantize `graph` in place. Raise UncalibratedError if a tensor has no range."""
    if missing := find_uncalibrated_tensors(graph):
        raise UncalibratedError(
            f"the model declares no range for {missing[0]!r}: add --calibrate with a directory of "
            "images or a stacked .npy of inputs"
        )
    ranges = graph.ranges | _widen_concat_inputs(graph)
    for graph_value in graph.inputs:
        graph_value.tensor.quantization = QuantizationParams.from_range(
            graph.ranges[graph_value.tensor.name], graph_value.tensor.quantization.bits
        )
    for layer in list(graph.layers):
        output = layer.output
        output.quantization = (
            layer.inputs[0].quantization
            if layer.keeps_quantization
            else QuantizationParams.from_range(ranges[output.name], output.quantization.bits)
        )
        layer.quantize_parameters(graph.ranges)
        if isinstance(layer, Unary) and _is_identity(layer):
            graph.replace_uses(output, layer.inputs[0])
    graph.remove_dead_layers()


def measure_layer_snr_db(graph: Graph, samples: Sequence[Sequence[Floats]]) -> dict[Tensor, float]:
    """Return the cumulative signal-to-noise ratio of each layer's output on `samples`, in dB."""
    # Low bytes are not the model's values, and sums before a table are clipped where it is flat.
    skipped = {x.output for x in graph.layers if isinstance(x, LowByte | JoinBytes)}
    skipped |= {x.inputs[0] for x in graph.layers if isinstance(x, ChannelActivation)}
    tensors = [layer.output for layer in graph.layers if layer.output not in skipped]
    signal, noise = (dict.fromkeys(tensors, 1e-20) for _ in range(2))
    for sample in samples:
        expected = graph.trace_float(graph.convert_sample(sample))
        quantized = [t.port.quantize(array) for t, array in zip(graph.inputs, sample, strict=True)]
        for (tensor, real), (_, levels) in zip(
            expected, graph.trace_reference(quantized), strict=True
        ):
            if tensor in signal:
                signal[tensor] += float(np.square(real, dtype=np.float64).sum())
                noise[tensor] += float(np.square(tensor.dequantize(levels) - real).sum())
    return {
        tensor: min(99.0, 10 * float(np.log10(signal[tensor] / noise[tensor])))
        for tensor in signal
        if signal[tensor] > 1e-20  # An output that is always zero has no ratio.
    }


def _widen_concat_inputs(graph: Graph) -> dict[str, Range]:
    producers, consumers = graph.get_producers(), graph.get_consumers()
    wider: dict[str, Range] = {}
    for layer in reversed(graph.layers):
        if not (isinstance(layer, Concat) and layer.requantizes):
            continue
        joint = wider.get(layer.output.name, graph.ranges[layer.output.name])
        for tensor in layer.inputs:
            has_one_consumer = len(consumers[tensor]) == 1 and not graph.is_output(tensor)
            while tensor in producers and producers[tensor].keeps_quantization:
                tensor, has_one_consumer = producers[tensor].inputs[0], False
            low, high = graph.ranges[tensor.name]
            fits = (
                joint[0] <= low
                and high <= joint[1]
                and np.ptp(joint) < MAX_CONCAT_WIDENING * (high - low)
            )
            if (has_one_consumer or fits) and tensor.name not in graph.declared_tensors:
                wider.setdefault(tensor.name, joint)
    return wider


def _is_identity(layer: Unary) -> bool:
    before, after = layer.inputs[0].quantization, layer.output.quantization
    has_same_params = before.zero_point == after.zero_point and np.isclose(
        before.scale, after.scale, atol=0
    )
    return bool(has_same_params and np.array_equal(layer.table, np.arange(256)))
