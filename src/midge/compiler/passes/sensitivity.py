"""Estimate how much noise each channel's rounding causes in the outputs."""

from collections.abc import Sequence

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor
from midge.compiler.passes.gradients import backpropagate_layer
from midge.core.arrays import Floats

Sensitivities = dict[Tensor, Floats]
"""By tensor and channel: the outputs' ratio of noise to signal power, if that channel alone has
white noise of variance 1."""

_MIN_SIGNAL_STEPS = 2
_ZERO_WEIGHT = 0.1
"""A zero has no rounding error, but its channel may be active on other inputs."""


def measure_sensitivities(
    graph: Graph, samples: Sequence[Sequence[Floats]], outputs: Sequence[Tensor]
) -> Sensitivities:
    """Return the sensitivities of the tensors `outputs` of the float `graph`, on `samples`.

    They are the squared gradients of a random projection of each output. The inputs of a layer
    without a gradient count as outputs too.
    """
    rng = np.random.default_rng(0)
    tensors = [x.tensor for x in graph.inputs] + [layer.output for layer in graph.layers]
    energies = [[np.vdot(x, x) for _, x in graph.trace_float(sample)] for sample in samples]
    powers = dict(zip(tensors, map(estimate_signal, tensors, np.transpose(energies)), strict=True))

    def draw_projection(tensor: Tensor) -> Floats:
        return rng.standard_normal(tensor.shape, np.float32) / powers[tensor] ** 0.5

    by_sample = {x.output: np.zeros((len(samples), x.output.channels)) for x in graph.layers}
    for index, sample in enumerate(samples):
        values = dict(graph.trace_float(sample))
        gradients = {tensor: draw_projection(tensor) for tensor in outputs}
        for layer in reversed(graph.layers):
            output = values.pop(layer.output)
            gradient = gradients.pop(layer.output, np.zeros_like(output))
            squares = np.square(gradient, dtype=np.float64) * np.where(output, 1, _ZERO_WEIGHT)
            by_sample[layer.output][index] = np.nan_to_num(squares.sum(axis=(0, 1)), posinf=0)
            inputs = [values[tensor] for tensor in layer.inputs]
            parts = backpropagate_layer(layer, inputs, output, gradient)
            for tensor, part in zip(
                layer.inputs, parts or map(draw_projection, layer.inputs), strict=True
            ):
                gradients[tensor] = gradients.get(tensor, 0) + part
    # Some inputs have gradients so steep that no rounding error is small enough to follow them.
    totals = np.sum([x.sum(axis=1) * t.quantization.scale**2 for t, x in by_sample.items()], axis=0)
    weights = np.minimum(1, 2 * np.median(totals) / (totals + 1e-30)) / len(samples)
    return {tensor: weights @ values for tensor, values in by_sample.items()}


def estimate_signal(tensor: Tensor, energies: Floats) -> float:
    """Return the usual energy of `tensor` among the samples' `energies`, with a floor."""
    floor = tensor.size * (_MIN_SIGNAL_STEPS * tensor.quantization.scale) ** 2
    return max(float(np.median(energies)), floor)


def estimate_noise(sensitivities: Sensitivities, tensor: Tensor) -> float:
    """Return the outputs' ratio of noise to signal power that rounding `tensor` causes."""
    return float(sensitivities[tensor].sum() * tensor.quantization.scale**2 / 12)
