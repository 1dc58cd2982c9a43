"""Choose the gain of each channel: enough to make its rounding harmless, and no more.

The headroom that remains protects a channel from saturating on inputs unlike the samples.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Range, Tensor
from midge.compiler.ops.concat import Concat
from midge.compiler.ops.resize import Resize
from midge.compiler.passes.channel_classes import (
    FIXED,
    find_free_products,
    is_relu6,
    label_channels,
)
from midge.compiler.passes.sensitivity import Sensitivities
from midge.compiler.passes.statistics import ChannelBounds
from midge.core.arrays import Floats, Ints

_MAX_GAIN = 2.0**24
_HEADROOM_NOISE_FRACTION, _NEGLIGIBLE_NOISE = 0.05, 3e-5
"""Headroom may add this fraction to the rounding noise, and noise of 45 dB under the signal."""
_MAX_WIDENING_STEPS, _MAX_WORK = 6, 10**8
_GAIN_STEPS_PER_OCTAVE = 2
"""After a ChannelActivation, in which each gain needs a table."""


@dataclass(frozen=True)
class ChannelGains:
    """The scaling of each tensor of a graph."""

    gains: dict[Tensor, Floats]
    headroom: dict[Tensor, Floats]
    """By channel: the factor by which its values may exceed its bounds."""
    ranges: dict[Tensor, Range]
    """After scaling, for the tensors that have a channel whose gain is free."""


def choose_gains(
    graph: Graph, bounds: ChannelBounds, sensitivities: Sensitivities, tabulated: Collection[Layer]
) -> ChannelGains:
    """Return the gains for the tensors of `graph` that have `bounds`.

    The activations of the convolutions `tabulated` count as scalable.
    """
    labels, products = label_channels(graph, bounds, tabulated), find_free_products(graph, bounds)
    bounds, sensitivities = dict(bounds), dict(sensitivities)
    for layer in reversed(graph.layers):
        if layer.keeps_quantization:  # Its output has no range of its own.
            bounds.pop(layer.output, None)
        if isinstance(layer, Resize) and (source := layer.inputs[0]) in sensitivities:
            sensitivities[source] = sensitivities[source] + sensitivities[layer.output]
    scaling = _choose_class_gains(graph, labels, bounds, sensitivities, tabulated)
    if not products:
        return scaling
    gates = {layer.output: scaling.gains[layer.inputs[1]] for layer in products}
    scaling = _choose_class_gains(
        graph,
        labels,
        bounds | {tensor: bounds[tensor] * gain for tensor, gain in gates.items()},
        sensitivities | {tensor: sensitivities[tensor] / gain**2 for tensor, gain in gates.items()},
        tabulated,
        {layer.inputs[1]: scaling.gains[layer.inputs[1]] for layer in products},
    )
    for tensor, gain in gates.items():
        scaling.gains[tensor] = scaling.gains[tensor] * gain
        scaling.ranges.setdefault(tensor, get_enclosing_range(bounds[tensor] * gain))
    return scaling


def get_enclosing_range(values: Floats) -> Range:
    """Return the smallest range that holds `values` and zero."""
    return min(float(values.min()), 0.0), max(float(values.max()), 0.0)


def _choose_class_gains(
    graph: Graph,
    labels: Mapping[Tensor, Ints],
    bounds: ChannelBounds,
    sensitivities: Sensitivities,
    tabulated: Collection[Layer],
    pinned: Mapping[Tensor, Floats] = {},
) -> ChannelGains:
    """Return one gain for each class in `labels`. The tensors `pinned` keep the gains given."""
    max_gains = _compute_max_gains(graph, labels, bounds, sensitivities)
    ranges = {
        tensor: get_enclosing_range(values * max_gains[labels[tensor]])
        for tensor, values in bounds.items()
        if (labels[tensor] != FIXED).any()
    }
    noises = np.zeros_like(max_gains)
    for tensor, (low, high) in ranges.items():
        np.add.at(noises, labels[tensor], sensitivities[tensor] * ((high - low) / 255) ** 2 / 12)
    noises[FIXED] = 0

    # Classes get gains that bring their noise down to one level, where they can.
    allowed = (noises / max_gains**2).sum() * (1 + _HEADROOM_NOISE_FRACTION) + _NEGLIGIBLE_NOISE
    gains = max_gains
    for level in np.geomspace(1e-8, 1, 54) * allowed:
        candidates = np.clip(np.sqrt(noises / level), 1, max_gains)
        gains = candidates if (noises / candidates**2).sum() <= allowed else gains
    for layer in tabulated:
        steps = np.floor(np.log2(gains[labels[layer.output]]) * _GAIN_STEPS_PER_OCTAVE + 1e-4)
        gains[labels[layer.output]] = np.exp2(steps / _GAIN_STEPS_PER_OCTAVE)
    for tensor, values in pinned.items():
        gains[labels[tensor]] = values
    gains[FIXED] = 1
    return ChannelGains(
        {tensor: gains[indices].astype(np.float32) for tensor, indices in labels.items()},
        {tensor: max_gains[indices] / gains[indices] for tensor, indices in labels.items()},
        ranges,
    )


def _compute_max_gains(
    graph: Graph,
    labels: Mapping[Tensor, Ints],
    bounds: ChannelBounds,
    sensitivities: Sensitivities,
) -> Floats:
    """Return the largest gain of each class in `labels` that keeps its channels in range."""
    peaks = {tensor: np.abs(values).max() for tensor, values in bounds.items()}
    # A ReLU6's epilogue only saturates, so its range may not extend past 6.
    relu6_outputs = {x.output for x in graph.layers if is_relu6(getattr(x, "activation", None))}
    pinned = set(relu6_outputs)
    for layer in reversed(graph.layers):
        if isinstance(layer, Concat) and layer.output in peaks:  # Its inputs may fill its range.
            pinned.update([layer.output, *layer.inputs])
            for tensor in (peaks.keys() & layer.inputs).difference(relu6_outputs):
                peaks[tensor] = max(peaks[tensor], peaks[layer.output])
    class_count = 1 + max(indices.max() for indices in labels.values())
    tensors = [tensor for tensor, peak in peaks.items() if peak > 0 and labels[tensor].any()]
    if not tensors:
        return np.ones(class_count)
    # These have an entry for each channel of each tensor.
    classes = np.concatenate([labels[x] for x in tensors])
    owners = np.repeat(np.arange(len(tensors)), [x.channels for x in tensors])
    fractions = np.concatenate([np.abs(bounds[x]).max(axis=0) / peaks[x] for x in tensors])
    noises = np.concatenate([sensitivities[x] * peaks[x] ** 2 for x in tensors])

    def compute_gains(factors: Floats) -> Floats:
        max_fractions = np.full(class_count, 1 / _MAX_GAIN)
        np.maximum.at(max_fractions, classes, fractions / factors[owners])
        max_fractions[FIXED] = 1
        return 1 / max_fractions

    def compute_noise(factors: Floats) -> float:
        return float(noises @ np.square(factors[owners] / compute_gains(factors)[classes]))

    # A tensor that holds back the gains of a more sensitive one gets a wider range.
    factors, is_shared = np.ones(len(tensors)), np.bincount(classes)[classes] > 1
    candidates = [i for i in np.unique(owners[is_shared]) if tensors[i] not in pinned]
    noise = compute_noise(factors)
    for _ in range(min(_MAX_WIDENING_STEPS, _MAX_WORK // (len(candidates) * len(classes) + 1))):
        for index in candidates:
            trial = np.where(np.arange(len(tensors)) == index, 2 * factors, factors)
            if (trial_noise := compute_noise(trial)) < noise * (1 - 1e-9):
                factors, noise = trial, trial_noise
    return compute_gains(factors)
