"""Reject a network that is too inaccurate, naming the layer that causes it and a remedy."""

import bisect
import math
from collections.abc import Callable, Sequence

import numpy as np

from midge.compiler.accuracy.meter import AccuracyMeter, Measurement, OutputMeter
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.compiler.frontend.normalization import IMAGENET_OPTIONS
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.passes.magnitudes import UNIT_RATIO
from midge.compiler.samples import compute_peaks
from midge.core.arrays import Array, Floats
from midge.core.errors import MidgeError

LOWER_LIMIT_HINT = "--min-snr-db lowers the limit"


class AccuracyError(MidgeError):
    """The integer network differs too much from the float network."""


def validate_min_snr_db(min_snr_db: float) -> None:
    """Raise MidgeError if `min_snr_db` is NaN."""
    if math.isnan(min_snr_db):
        raise MidgeError("--min-snr-db must be a number of decibels, got nan")


def validate_accuracy(meter: AccuracyMeter, min_snr_db: float) -> None:
    """Raise AccuracyError if an output, a channel or a sample of `meter` is under `min_snr_db`."""
    output = min(meter.outputs, key=lambda x: x.get_accuracy().snr_db)
    accuracy = output.get_accuracy()
    if accuracy.snr_db >= min_snr_db:
        return
    # In a model's own quantisation, one step's difference can grow and decide a close sample, as
    # between any two runtimes. So the default limit is only for each output as a whole.
    is_lenient = meter.graph.is_fully_quantized and min_snr_db <= DEFAULT_MIN_SNR_DB
    if is_lenient and all(x.get_accuracy().overall_db >= min_snr_db for x in meter.outputs):
        return
    worst = min(output.measure_ratios(), key=lambda x: x.snr_db)
    graph, inputs = meter.graph, meter.get_sample(worst.sample)
    layer_count = _count_layers_until_failure(output, worst, inputs, min_snr_db)
    if layer_count:
        layer = graph.layers[layer_count - 1]
        tensor, location = layer.output, describe_layer(layer)
    else:
        tensor = _find_worst_input(graph, inputs)
        location = f"the input {tensor.name!r}"
        if readers := graph.get_consumers()[tensor]:
            location += f" of {describe_layer(readers[0])}"
    values = next(values for other, values in graph.trace_float(inputs) if other is tensor)
    raise AccuracyError(
        f"output {accuracy.name!r} has a signal-to-noise ratio of {accuracy.snr_db:.1f} dB against "
        f"the float network, under the limit of {min_snr_db:g} dB (overall "
        f"{accuracy.overall_db:.1f} dB, channel {accuracy.channel} {accuracy.channel_db:.1f} dB, "
        f"sample {accuracy.sample} {accuracy.sample_db:.1f} dB). It is lost at {location}: "
        f"{_explain_loss(meter, worst.sample, tensor, values)}. {LOWER_LIMIT_HINT}"
    )


def describe_layer(layer: Layer) -> str:
    """Return the name, operator and output name of `layer`, for an error message."""
    output = "" if layer.output.name == layer.name else f", which gives {layer.output.name!r}"
    return f"layer {layer.name!r} ({layer.kind}{output})"


@np.errstate(all="ignore")
def _count_layers_until_failure(
    output: OutputMeter, worst: Measurement, inputs: Sequence[Floats], min_snr_db: float
) -> int:
    """Return the minimum number of leading integer layers that puts `worst` under `min_snr_db`.

    The other layers run in float. 0 means that quantising the inputs is enough.
    """
    graph, tensor = output.graph, output.graph_value.tensor
    if worst.is_input_flattened:
        return 0
    expected = next(values for other, values in graph.trace_float(inputs) if other is tensor)

    def compute_noise(layer_count: int) -> float:
        actual = _evaluate_hybrid(graph, inputs, layer_count, tensor)
        return float(output.compute_errors(expected, actual)[worst.mask].sum())

    total_count = len(graph.layers)
    max_noise = compute_noise(total_count) * 10 ** (min(worst.snr_db - min_snr_db, 0) / 10)
    return bisect.bisect(range(total_count), False, key=lambda n: compute_noise(n) >= max_noise)


def _evaluate_hybrid(
    graph: Graph, inputs: Sequence[Floats], layer_count: int, output: Tensor
) -> Floats:
    """Return `output`, with the inputs and the first `layer_count` layers in integers."""
    quantized = {graph_value.tensor for graph_value in graph.inputs}
    quantized |= {layer.output for layer in graph.layers[:layer_count]}

    def dequantize_tensor(tensor: Tensor, values: Array) -> Array:
        return tensor.dequantize(values).astype(np.float32) if tensor in quantized else values

    def get_method(layer: Layer) -> Callable[..., Array]:
        if layer.output in quantized:
            return layer.evaluate_quantized
        return lambda *values: layer.evaluate_float(*map(dequantize_tensor, layer.inputs, values))

    quantized_inputs = [
        t.tensor.quantization.quantize(x) for t, x in zip(graph.inputs, inputs, strict=True)
    ]
    return next(
        dequantize_tensor(t, x)
        for t, x in graph.trace_layers(quantized_inputs, get_method)
        if t is output
    )


def _find_worst_input(graph: Graph, inputs: Sequence[Floats]) -> Tensor:
    errors = {}
    for graph_value, values in zip(graph.inputs, inputs, strict=True):
        params = graph_value.tensor.quantization
        error = np.abs(params.dequantize(params.quantize(values)) - values).max()
        errors[graph_value.tensor] = error / (np.abs(values).max() or 1)
    return max(errors, key=errors.__getitem__)


def _explain_loss(meter: AccuracyMeter, sample: int, tensor: Tensor, values: Floats) -> str:
    """Return the cause and the remedy, from the float `values` of `tensor` on `sample`."""
    low, high = tensor.quantization.range
    spans = f"sample {sample} spans {values.min():.3g} to {values.max():.3g} there, and its range "
    spans += f"is {low:.3g} to {high:.3g}"
    if max(low - values.min(), values.max() - high) > 0.05 * (high - low):
        return (
            f"{spans}, so it is clipped. Scale the input as the model expects, or calibrate on "
            f"inputs like it; images need the model's normalisation (ImageNet: {IMAGENET_OPTIONS})"
        )
    if tensor.name in meter.graph.declared_tensors:
        return (
            f"the model's own range, {low:.3g} to {high:.3g}, is too coarse. Use the float model "
            "with --calibrate, or leave that tensor unquantised"
        )
    if np.abs(values).max() * UNIT_RATIO < max(-low, high):
        peaks = np.max([compute_peaks(stack) for stack in meter.stacks], axis=0)
        has_outlier = peaks.max() > UNIT_RATIO * peaks[sample]
        example = f", such as sample {peaks.argmax()}," if has_outlier else ""
        return (
            f"{spans}, so it is flattened. Remove outliers{example} from the calibration, and "
            "scale it like the real input"
        )
    channel_peaks = np.abs(values).max(axis=(0, 1))
    channel_peaks = channel_peaks[channel_peaks > 0]
    if len(channel_peaks) and channel_peaks.max() > UNIT_RATIO * channel_peaks.min():
        return (
            f"its channels peak at {channel_peaks.min():.3g} to {channel_peaks.max():.3g} and "
            "share one scale. Try rescaling them to similar ranges and compensating in the next "
            "layer's weights, or retrain with BatchNormalization and bounded activations"
        )
    return (
        f"its step of {tensor.quantization.scale:.3g} is too coarse for later layers. "
        "Try --method clipped, centring large offsets on zero, or quantisation-aware training in "
        "QDQ format"
    )
