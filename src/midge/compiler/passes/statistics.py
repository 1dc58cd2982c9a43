"""What calibration records besides each tensor's range: its channels' ranges, and some inputs."""

from collections import defaultdict

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor
from midge.core.arrays import Floats

ChannelBounds = dict[Tensor, Floats]
"""By tensor: the lowest value that each channel must hold (row 0), and the highest (row 1)."""

MIN_VALUE_COUNT = 16
"""A channel's range cannot be estimated from fewer values."""
_MAX_KEPT_SAMPLES, _MAX_KEPT_VALUES = 256, 1 << 25
_NO_MARGIN_VALUE_COUNT = 5e4
"""With exponential tails, the margin that balances saturation and rounding is log(this / values)
times the tail's scale."""
_MIN_RELATIVE_PEAK = 0.02
"""An inactive channel must hold the activation of this fraction of its sums' span."""


class SampleStatistics:
    """Collects the values of the tensors of `graph` during calibration."""

    def __init__(self, graph: Graph) -> None:
        self._inputs = [graph_value.tensor for graph_value in graph.inputs]
        self._kept: dict[Tensor, list[Floats]] = defaultdict(list)
        sample_size = sum(tensor.size for tensor in self._inputs)
        self._max_kept_count = int(np.clip(_MAX_KEPT_VALUES // sample_size, 2, _MAX_KEPT_SAMPLES))
        self._extremes: dict[str, Floats] = {}
        self._extreme_sums: dict[str, Floats] = {}
        self._sample_count, self._stride = 0, 1

    def add_values(self, tensor: Tensor, values: Floats) -> Floats:
        """Record the `values` of `tensor`, and return their extremes by channel.

        Each sample must start with the inputs, in order.
        """
        pixels = values.reshape(-1, values.shape[-1])
        extremes = np.array([pixels.min(axis=0), pixels.max(axis=0)], np.float64)
        self._extreme_sums[tensor.name] = self._extreme_sums.get(tensor.name, 0) + extremes
        low, high = self._extremes.get(tensor.name, extremes)
        self._extremes[tensor.name] = np.array(
            [np.minimum(low, extremes[0]), np.maximum(high, extremes[1])]
        )
        if tensor is self._inputs[0]:
            if len(self._kept[tensor]) > self._max_kept_count:
                self._kept = {other: kept[::2] for other, kept in self._kept.items()}
                self._stride *= 2
            self._sample_count += 1
        if tensor in self._inputs and (self._sample_count - 1) % self._stride == 0:
            self._kept[tensor].append(values)
        return extremes

    def get_samples(self) -> list[list[Floats]]:
        """Return evenly spaced samples, each with an array for each input, channels last."""
        return [list(arrays) for arrays in zip(*(self._kept[x] for x in self._inputs), strict=True)]

    def get_sum_bounds(self, layer: Activated) -> Floats | None:
        """Return the channel bounds of `layer` before its activation, or None if unknown."""
        return self._add_margins(
            layer.sum_name if layer.activation else layer.output.name, layer.output
        )

    def estimate_bounds(self, graph: Graph) -> ChannelBounds:
        """Return the channel bounds of the layers' outputs in the fused `graph`, where known."""
        bounds: ChannelBounds = {}
        for layer in graph.layers:
            tensor = layer.output
            extremes = self._add_margins(tensor.name, tensor)
            if extremes is None or tensor.name not in graph.ranges:
                continue
            if isinstance(layer, Activated) and (sums := self.get_sum_bounds(layer)) is not None:
                # A channel that was rarely or never active shows its scale only in its sums.
                values = layer.apply_activation(np.linspace(sums[0], sums[1], 65))
                extremes = np.array([values.min(axis=0), values.max(axis=0)])
                if layer.activation:
                    small_sums = _MIN_RELATIVE_PEAK * np.ptp(sums, axis=0)
                    floor = layer.activation(small_sums) - layer.activation(np.zeros(1))
                    extremes[1] = np.where(np.abs(extremes).max(axis=0) < floor, floor, extremes[1])
            # A channel that only a few samples excite may go much further on others.
            seen = self._extremes[tensor.name]
            typical = np.abs(self._extreme_sums[tensor.name]).max(axis=0) / self._sample_count
            rarity = np.clip(
                np.abs(seen).max(axis=0) / (2 * typical + 1e-30), 1, self._sample_count
            )
            extremes = np.vstack([extremes, seen * rarity])
            extremes = np.array([extremes.min(axis=0), extremes.max(axis=0)])
            bounds[tensor] = np.clip(extremes, *graph.ranges[tensor.name])
        return bounds

    def _add_margins(self, name: str, tensor: Tensor) -> Floats | None:
        """Return the extremes of the values `name`, with margins for inputs that were not sampled.

        The result is None if the values are too few, or do not have the channels of `tensor`.
        """
        extremes, count = self._extremes.get(name), self._sample_count
        value_count = count * tensor.height * tensor.width
        if (
            extremes is None
            or extremes.shape[1] != tensor.channels
            or value_count < MIN_VALUE_COUNT
        ):
            return None
        tails = (extremes - self._extreme_sums[name] / count) / np.log(count + 1)
        spans = np.ptp(extremes, axis=0) / count**1.5
        tail_factor = max(np.log(_NO_MARGIN_VALUE_COUNT / value_count), 0)
        return extremes + tail_factor * tails + [-spans, spans]
