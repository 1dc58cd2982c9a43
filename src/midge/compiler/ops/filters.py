"""The base of standard and depthwise convolutions: weights, and their quantization."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.epilogue import SUM_LIMIT, Activated, choose_shift
from midge.compiler.ir.tensor import Margins, Range
from midge.compiler.ir.window import Window
from midge.core.arrays import Array, Floats, Ints

MAX_SHORT_SUM_LENGTH = 32
"""Sums of up to this many products are scaled by a power of two, which saves the GAP8 one of the
few cycles that each takes. It costs their weights half a bit, which short filters can spare."""


@dataclass(eq=False)
class Filters(Activated):
    """A layer with a filter and a bias for each output channel."""

    window: Window
    weights: Floats
    """Output channel, window row, window column, input channel (one, if depthwise)."""
    bias: Floats
    weight_scales: Floats | None = None
    """Per output channel, if the model came with quantised weights."""

    accepts_packed = True

    @abstractmethod
    def _compute_sums(self, patches: Array, weights: Array) -> Array: ...

    @property
    def macs(self) -> int:
        return self.output.height * self.output.width * self.weights.size

    @property
    def weight_count(self) -> int:
        return self.weights.size

    @property
    def margins(self) -> Margins:
        return self.window.get_margins(self.inputs[0])

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return self.window.get_input_rows(row_tile)

    def scale_outputs(self, gain: Floats, offset: Floats) -> None:
        """Fold output * gain + offset, by channel, into the weights and the bias."""
        self.weights = self.weights * gain[:, None, None, None]
        self.bias = self.bias * gain + offset
        if self.weight_scales is not None:
            self.weight_scales = self.weight_scales * np.abs(gain)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        sums = self._compute_sums(self.window.extract_patches(inputs[0]), self.weights)
        return self.apply_activation(sums + self.bias).astype(np.float32)

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        """Choose each channel's weight scale so that its multiplier is an exact integer.

        The shift is the largest that keeps the worst-case accumulator within 32 bits.
        """
        super().quantize_parameters(ranges)
        source, target = self.inputs[0].quantization, self.epilogue.quantization
        gain = source.scale / target.scale
        weights = self.weights.reshape(len(self.weights), -1).astype(np.float64) * gain
        bounds = _compute_sum_bound(weights, source.zero_point)
        bias = np.clip(self.bias / target.scale, -bounds - 1024, bounds + 1024)
        for self.shift in range(choose_shift((bounds + np.abs(bias)).max()), -1, -1):
            scaled = weights * 2.0**self.shift
            multipliers = np.maximum(np.ceil(np.abs(scaled).max(axis=1) / 127), 1)
            if weights.shape[1] <= MAX_SHORT_SUM_LENGTH:
                multipliers = np.exp2(np.ceil(np.log2(multipliers)))
            levels = _round_balanced(scaled / multipliers[:, None], self.weights.shape[3])
            if self.weight_scales is not None:
                scales = np.maximum(self.weight_scales * gain * 2.0**self.shift, 1e-9)
                model_levels = np.rint(scaled / scales[:, None])
                usable = (
                    (scales >= 128)
                    & (model_levels.min(axis=1) >= -128)
                    & (model_levels.max(axis=1) <= 127)
                )
                multipliers[usable], levels[usable] = np.rint(scales[usable]), model_levels[usable]
            biases = np.rint(bias * 2.0**self.shift) + self.epilogue.get_rounding_bias(self.shift)
            if (
                _compute_sum_bound(levels, source.zero_point) * multipliers + np.abs(biases)
            ).max() <= SUM_LIMIT:
                break
        self.levels: Ints = levels.astype(np.int8).reshape(self.weights.shape)
        self.multipliers = multipliers.astype(np.int64)
        self.biases = (biases - source.zero_point * levels.sum(axis=1) * multipliers).astype(
            np.int64
        )

    def get_exact_levels(self) -> Floats:
        """Return the weights in the unit of `levels`, before rounding."""
        gain = self.inputs[0].quantization.scale / self.epilogue.quantization.scale
        return self.weights * (gain * 2.0**self.shift / self.multipliers)[:, None, None, None]

    def replace_levels(self, levels: Floats, sum_offsets: Floats) -> None:
        """Use the whole numbers `levels` as weights, and add `sum_offsets` to each channel's sum.

        A channel whose accumulator could then overflow keeps its old parameters.
        """
        zero_point = self.inputs[0].quantization.zero_point
        old, new = (x.reshape(len(x), -1).astype(np.float64) for x in (self.levels, levels))
        biases = self.biases + np.rint(
            (zero_point * old.sum(axis=1) + sum_offsets) * self.multipliers
        )
        fits = _compute_sum_bound(new, zero_point) * self.multipliers + np.abs(biases) <= SUM_LIMIT
        biases -= zero_point * new.sum(axis=1) * self.multipliers
        self.levels = np.where(fits[:, None], new, old).astype(np.int8).reshape(levels.shape)
        self.biases = np.where(fits, biases, self.biases).astype(np.int64)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        # Floats hold these sums exactly, and have the faster matrix product.
        dtype = np.float32 if self.levels[0].size * 255 * 128 <= 2**24 else np.float64
        patches = self.window.extract_patches(
            inputs[0].astype(dtype), self.inputs[0].quantization.zero_point
        )
        sums = self._compute_sums(patches, self.levels.astype(dtype)).astype(np.int64)
        return self.epilogue.requantize_sums(sums * self.multipliers + self.biases, self.shift)

    @property
    def constants(self) -> dict[str, int]:
        return self.window.constants | self.epilogue.get_constants(self.shift)

    def get_scaling_words(self, group: int) -> Ints:
        """Return the multiplier and bias words of each channel, in groups of `group`."""
        biases = self.biases >> self.epilogue.dropped_bits
        return group_channels(np.column_stack([self.multipliers, biases]).astype(np.int32), group)

    @property
    def common_shift(self) -> int | None:
        """None if every multiplier is a power of two, so that each channel needs only a shift."""
        only_shifts = (2**self.shift % self.multipliers == 0).all()
        return None if only_shifts and not self.epilogue.dropped_bits else self.shift

    def get_assembly_scaling_words(self, group: int) -> Ints:
        """Return the equivalent of `get_scaling_words` for assembly that uses `common_shift`."""
        if self.common_shift is not None:
            return self.get_scaling_words(group)
        shifts = self.shift - np.log2(self.multipliers).astype(int)
        columns = np.column_stack([shifts, self.biases // self.multipliers])
        return group_channels(columns.astype(np.int32), group)


def group_channels(per_channel: Array, group: int) -> Array:
    """Split the first axis of `per_channel` into groups of `group`, padding the last with zeros."""
    padding = [(0, -len(per_channel) % group)] + [(0, 0)] * (per_channel.ndim - 1)
    return np.pad(per_channel, padding).reshape(-1, group, *per_channel.shape[1:])


def pack_bytes(*arrays: Array) -> Ints:
    """Concatenate `arrays` into one row of bytes for each index of their common first axis."""
    return np.hstack([np.ascontiguousarray(p).reshape(len(p), -1).view(np.uint8) for p in arrays])


def _round_balanced(exact: Floats, input_count: int) -> Floats:
    """Round `exact` so that the errors over each window cancel, to within half a step.

    Neighbouring pixels are correlated, so the sum of those errors is what reaches the output.
    """
    by_tap = exact.reshape(len(exact), -1, input_count)
    rounded = np.rint(by_tap)
    if by_tap.shape[1] == 1:
        return np.clip(rounded, -127, 127).reshape(exact.shape)
    excess = np.rint((by_tap - rounded).sum(axis=1, keepdims=True))
    ranks = ((rounded - by_tap) * np.sign(excess)).argsort(axis=1, kind="stable").argsort(axis=1)
    return np.clip(rounded + np.sign(excess) * (ranks < abs(excess)), -127, 127).reshape(
        exact.shape
    )


def _compute_sum_bound(weights: Floats, zero_point: int) -> Floats:
    """Return the maximum magnitude of each channel's sum, over all inputs."""
    positive, negative = np.maximum(weights, 0).sum(axis=1), np.maximum(-weights, 0).sum(axis=1)
    return np.maximum(
        positive * (255 - zero_point) + negative * zero_point,
        positive * zero_point + negative * (255 - zero_point),
    )
