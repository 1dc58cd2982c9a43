"""Check a new calibration against the ranges that a model stored when it was trained."""

from collections.abc import Sequence

import numpy as np
import onnx

from midge.compiler.accuracy.diagnosis import LOWER_LIMIT_HINT, AccuracyError, describe_layer
from midge.compiler.accuracy.meter import compute_snr_db
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import QuantizationParams, Range, Tensor

_VALUE_COUNT = 4096
_PEAK_TO_MEAN_RATIO = 12
"""Activations have long tails, so a range that is a fifth of the stored one still reaches 10 dB."""


def validate_calibration(
    graph: Graph, model: onnx.ModelProto, shapes: Sequence[Sequence[int]], min_snr_db: float
) -> None:
    """Raise AccuracyError if a tensor of `graph` cannot hold the range that `model` stores.

    The calibration samples cannot show that: if none of them excites an output, a network that
    can no longer produce it still agrees with the float network.
    """
    metadata = Metadata.from_model(model)
    if not metadata.ranges:
        return
    stored = metadata.get_ranges(import_model(model, shapes))
    locations = {x.tensor: f"the input {x.name!r}" for x in graph.inputs}
    locations |= {layer.output: describe_layer(layer) for layer in graph.layers}
    ratios, threshold = {}, metadata.threshold or 0.5
    for tensor in locations:
        if (
            tensor.name in stored
            and tensor.name not in graph.declared_tensors
            and not tensor.element_params
        ):
            low, high = stored[tensor.name]
            if graph.is_output(tensor) and 0 <= low < threshold < high <= 1:
                ratios[tensor] = _compute_score_db(tensor.quantization, threshold, high)
            else:
                ratios[tensor] = _compute_activation_db(_get_params(graph, tensor), (low, high))
    failures = [tensor for tensor, snr_db in ratios.items() if snr_db < min_snr_db]
    if failures:
        tensor = min(failures, key=ratios.__getitem__)
        (low, high), (stored_low, stored_high) = (
            _get_params(graph, tensor).range,
            stored[tensor.name],
        )
        raise AccuracyError(
            f"the calibration would saturate the model: it gives {locations[tensor]} a range of "
            f"{low:.3g} to {high:.3g}, where training saw {stored_low:.3g} to {stored_high:.3g}. "
            f"Such values would have a signal-to-noise ratio of {ratios[tensor]:.1f} dB, under the "
            f"limit of {min_snr_db:g} dB. Omit --calibrate to use the model's own ranges, or add "
            f"samples that cover all of its outputs, at the right scale. {LOWER_LIMIT_HINT}"
        )


def _get_params(graph: Graph, tensor: Tensor) -> QuantizationParams:
    """Return the quantization of `tensor` in the model's units, before any channel was scaled."""
    unscaled = graph.unscaled_ranges.get(tensor.name)
    return QuantizationParams.from_range(unscaled) if unscaled else tensor.quantization


def _compute_activation_db(params: QuantizationParams, stored: Range) -> float:
    """Return the signal-to-noise ratio of `params` on Laplace values in the range `stored`."""
    fractions = -np.log(np.linspace(0, 1, _VALUE_COUNT + 1)[1:]) / _PEAK_TO_MEAN_RATIO
    values = np.outer(stored, fractions)
    errors = params.dequantize(params.quantize(values)) - values
    return float(compute_snr_db(np.square(values).sum(), np.square(errors).sum()))


def _compute_score_db(params: QuantizationParams, threshold: float, max_score: float) -> float:
    """Return the signal-to-noise ratio of `params` on the margins of scores over `threshold`."""
    scores = np.linspace(threshold, max_score, _VALUE_COUNT)
    errors = np.maximum(params.dequantize(params.quantize(scores)), threshold) - scores
    return float(compute_snr_db(np.square(scores - threshold).sum(), np.square(errors).sum()))
