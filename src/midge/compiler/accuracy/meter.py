"""Measure a quantised graph's outputs against its float evaluation.

A signal-to-noise ratio is meaningless where the signal is absent: in an output that is all zero, or
in a logit that happens to be zero. So the signal of a channel or a sample counts as at least a
floor, which is a fraction of the typical signal of its own unit. Where the full scale cannot have
been set by an outlier, because it is a probability's or the model declares it, a fraction of the
full scale is a floor too.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from midge.compiler.accuracy.ties import trace_with_ties
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.compiler.frontend.builder import get_element_indices
from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.ports import Port, to_channels_last
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.flow_tensors import decode_if_flow
from midge.compiler.passes.magnitudes import group_by_magnitude, trace_magnitudes
from midge.compiler.samples import MIN_PEAK_VALUE_COUNT
from midge.core.arrays import Array, Floats, Ints

MAX_SNR_DB = 99.0


@dataclass(frozen=True)
class OutputAccuracy:
    """The signal-to-noise ratios of one output against the float network, in dB."""

    name: str
    snr_db: float
    """The lowest of the three ratios below, which is compared with the limit."""
    overall_db: float
    channel_db: float
    channel: int
    """The index of the worst channel."""
    sample_db: float
    sample: int
    """The index of the worst sample."""


@dataclass(frozen=True)
class Measurement:
    """The ratio over the output elements in `mask`, and a sample that shows its error."""

    snr_db: float
    mask: Array
    sample: int
    is_input_flattened: bool = False


def compute_snr_db(signal: Array | float, noise: Array | float) -> Floats:
    """Return the ratio of the energies `signal` and `noise`, within +-MAX_SNR_DB."""
    with np.errstate(all="ignore"):
        snr_db = np.nan_to_num(10 * np.log10(np.divide(signal, noise)), nan=-MAX_SNR_DB)
    return np.where(np.equal(noise, 0), MAX_SNR_DB, np.clip(snr_db, -MAX_SNR_DB, MAX_SNR_DB))


class AccuracyMeter:
    """Accumulates the errors of `graph` on the samples `indices` of `stacks`, one for each input.

    `has_declared_ranges` is whether the model has ranges of its own. Memory grows by a few numbers
    a sample.
    """

    def __init__(
        self,
        graph: Graph,
        stacks: Sequence[Array],
        has_declared_ranges: bool,
        indices: Ints | None = None,
    ) -> None:
        self.graph, self.stacks = graph, stacks
        self.indices = np.arange(len(stacks[0])) if indices is None else indices
        input_magnitudes = [
            _measure_channel_peaks(x.port, stack, self.indices)
            for x, stack in zip(graph.inputs, stacks, strict=True)
        ]
        magnitudes = {
            tensor: values
            for tensor, values in trace_magnitudes(graph, input_magnitudes)
            if graph.is_output(tensor)
        }
        self.outputs = [
            OutputMeter(
                graph,
                graph_value,
                magnitudes[graph_value.tensor],
                has_declared_ranges,
                self.indices,
            )
            for graph_value in graph.outputs
        ]
        self._count = 0

    def get_sample(self, index: int) -> list[Floats]:
        """Return the inputs of the sample `index`, as pixels by channels."""
        return self.graph.convert_sample([stack[index] for stack in self.stacks])

    @np.errstate(all="ignore")
    def add_sample(self, quantized_outputs: Sequence[Ints]) -> None:
        """Record the integer network's outputs for the next of `indices`."""
        graph, inputs = self.graph, self.get_sample(self.indices[self._count])
        expected = {t: x for t, x in trace_with_ties(graph, inputs) if graph.is_output(t)}
        input_db = min(self._measure_input_rounding(inputs), default=MAX_SNR_DB)
        for meter, quantized in zip(self.outputs, quantized_outputs, strict=True):
            tensor = meter.graph_value.tensor
            actual = tensor.dequantize(quantized.reshape(tensor.shape))
            meter.add_sample(self._count, expected[tensor], actual, input_db)
        self._count += 1

    def add_calibration_samples(self, samples: Iterable[Sequence[Floats]]) -> None:
        """Record the signal of `samples`, in the model's layout, as the outputs' usual level."""
        for sample in samples:
            inputs = self.graph.convert_sample(sample)
            values = {t: x for t, x in self.graph.trace_float(inputs) if self.graph.is_output(t)}
            for meter in self.outputs:
                meter.add_calibration_sample(values[meter.graph_value.tensor])

    def _measure_input_rounding(self, inputs: Sequence[Floats]) -> Iterator[float]:
        for graph_value, values in zip(self.graph.inputs, inputs, strict=True):
            params = graph_value.tensor.quantization
            has_detail = values.size >= MIN_PEAK_VALUE_COUNT and np.ptp(values) > 0
            if has_detail and graph_value.tensor.name not in self.graph.declared_tensors:
                errors = params.dequantize(params.quantize(values)) - np.clip(values, *params.range)
                signal = np.square(values, dtype=np.float64).sum()
                yield float(compute_snr_db(signal, np.square(errors).sum()))


class OutputMeter:
    """The energies of one output's signal and noise, by element, and by sample and unit."""

    def __init__(
        self,
        graph: Graph,
        graph_value: GraphValue,
        magnitudes: Floats,
        has_declared_ranges: bool,
        indices: Ints,
    ) -> None:
        self.graph, self.graph_value, self._indices = graph, graph_value, indices
        self._powers = np.square(magnitudes, dtype=np.float64).ravel()
        self._units = group_by_magnitude(magnitudes).ravel()
        self._unit_powers = np.bincount(self._units, self._powers)
        self._has_full_scale = _find_probabilities(graph_value.tensor) | has_declared_ranges
        self._channels = _get_channel_indices(graph_value).ravel()
        self._signal, self._noise = np.zeros((2, magnitudes.size))
        self._unit_signal, self._unit_noise = np.zeros((2, len(indices), self._units.max() + 1))
        self._input_db = np.zeros(len(indices))
        self._calibration_signal: list[Array] = []

    def compute_errors(self, expected: Floats, actual: Floats) -> Floats:
        """Return the squared error of each element of `actual` against `expected`, flattened."""
        return np.square(self._decode_values(actual) - self._decode_values(expected))

    def add_sample(self, row: int, expected: Floats, actual: Floats, input_db: float) -> None:
        """Record sample `row`: its float and dequantized outputs, and its input's ratio in dB."""
        signal, noise = (
            np.square(self._decode_values(expected)),
            self.compute_errors(expected, actual),
        )
        self._signal += signal
        self._noise += noise
        self._unit_signal[row] = np.bincount(self._units, signal)
        self._unit_noise[row] = np.bincount(self._units, noise)
        self._input_db[row] = input_db

    def add_calibration_sample(self, expected: Floats) -> None:
        """Record the float output `expected` of a calibration sample."""
        self._calibration_signal.append(
            np.bincount(self._units, np.square(self._decode_values(expected)))
        )

    def get_accuracy(self) -> OutputAccuracy:
        """Return the ratios of the samples recorded so far, rounded to 0.1 dB."""
        overall, channel, sample = self.measure_ratios()
        return OutputAccuracy(
            self.graph_value.name,
            snr_db=round(min(overall.snr_db, channel.snr_db, sample.snr_db), 1),
            overall_db=round(overall.snr_db, 1),
            channel_db=round(channel.snr_db, 1),
            channel=int(self._channels[channel.mask.argmax()]),
            sample_db=round(sample.snr_db, 1),
            sample=sample.sample,
        )

    def measure_ratios(self) -> tuple[Measurement, Measurement, Measurement]:
        """Return the measurements of the whole output, its worst channel and its worst sample."""
        typical = np.median(self._unit_signal, axis=0) / self._unit_powers
        overall = self._measure_worst_group(np.zeros_like(self._units), np.zeros_like(typical))
        # A flattened output has its units within one channel, or along another axis.
        groups = self._channels * len(typical) + self._units
        channels = self._measure_worst_group(groups, typical)
        units = self._measure_worst_group(self._units, np.zeros_like(typical))

        floors = self._compute_floors(self._units, 1, typical)
        ratios = compute_snr_db(np.maximum(self._unit_signal, floors), self._unit_noise)
        row, unit = np.unravel_index(ratios.argmin(), ratios.shape)
        sample = Measurement(float(ratios.min()), self._units == unit, int(self._indices[row]))
        if self._input_db.min() < min(sample.snr_db, DEFAULT_MIN_SNR_DB):
            index = int(self._indices[self._input_db.argmin()])
            sample = Measurement(float(self._input_db.min()), overall.mask, index, True)
        return overall, min(channels, units, key=lambda x: x.snr_db), sample

    def _measure_worst_group(self, groups: Ints, typical: Floats) -> Measurement:
        groups, sample_count = np.unique(groups, return_inverse=True)[1], len(self._indices)
        floors = self._compute_floors(groups, sample_count, typical)
        signal = np.maximum(np.bincount(groups, self._signal), floors)
        ratios = compute_snr_db(signal, np.bincount(groups, self._noise))
        mask = groups == ratios.argmin()
        row = self._unit_noise[:, np.unique(self._units[mask])].sum(axis=1).argmax()
        return Measurement(float(ratios.min()), mask, int(self._indices[row]))

    def _compute_floors(self, groups: Ints, sample_count: int, typical: Floats) -> Array:
        """Return the minimum signal energy of each of `groups`, over `sample_count` samples."""
        value_counts = sample_count * np.bincount(groups)[groups]
        fractions = _compute_floor_fraction(
            value_counts, typical[self._units], self._has_full_scale
        )
        if self._calibration_signal:
            # An output of a few values may be zero in all samples.
            usual = np.median(self._calibration_signal, axis=0) / self._unit_powers
            element_counts = value_counts / sample_count
            fractions = np.maximum(fractions, usual[self._units] / (2 * element_counts) ** 2)
        return np.bincount(groups, sample_count * self._powers * fractions)

    def _decode_values(self, values: Floats) -> Floats:
        return decode_if_flow(
            self.graph, self.graph_value.tensor, values.astype(np.float64)
        ).ravel()


def _compute_floor_fraction(value_counts: Ints, typical: Floats, has_full_scale: Array) -> Floats:
    """Return the minimum mean signal power of a group of values, over its squared magnitude.

    `typical` is the same ratio for the unit's median sample. Small groups get higher floors,
    because their signal may be low, and their noise high, by chance.
    """
    absolute = has_full_scale / np.clip(value_counts / 4, 4**2, 16**2)
    return np.maximum(absolute, typical * (1 / 8 + 4 / value_counts))


def _find_probabilities(tensor: Tensor) -> Array:
    """Return whether each element's range lies within 0 to 1, flattened."""
    low, high = (tensor.dequantize(np.full(tensor.shape, level)).ravel() for level in (0, 255))
    return np.asarray((low == 0) & (high < 1.01))


def _measure_channel_peaks(port: Port, stack: Array, indices: Ints) -> Floats:
    """Return the peak of each input channel, or uniform values if the samples are too few."""
    rows = indices[:: -(-len(indices) // 64)]
    values = np.abs(np.vstack([port.convert_array(stack[i]) for i in rows]))
    peaks = values.max(axis=0)
    is_reliable = len(values) >= MIN_PEAK_VALUE_COUNT
    return np.where(peaks > 0, peaks, peaks.max()) if is_reliable else np.ones(1)


def _get_channel_indices(graph_value: GraphValue) -> Ints:
    """Return the channel of each element of the tensor. Of two axes, it is the shorter."""
    shape, axis = graph_value.shape, graph_value.port.channel_axis
    if len(shape) == 3 and 1 < shape[2] < shape[axis]:
        return to_channels_last(np.broadcast_to(np.arange(shape[2]), shape), axis)
    return get_element_indices(graph_value.tensor) % graph_value.tensor.channels
