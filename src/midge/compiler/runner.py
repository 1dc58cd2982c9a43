"""Run a model on stacks of inputs, checking every sample against the float network."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from midge.compiler.accuracy.diagnosis import validate_accuracy
from midge.compiler.accuracy.meter import OutputAccuracy
from midge.compiler.frontend.importer import import_model
from midge.compiler.ir.ports import Port
from midge.compiler.network import Network, Target
from midge.compiler.passes.calibration import Method
from midge.compiler.passes.magnitudes import group_by_magnitude
from midge.compiler.passes.quantization import UncalibratedError
from midge.compiler.samples import (
    MIN_PEAK_VALUE_COUNT,
    ArraySamples,
    Calibration,
    compute_peaks,
    reshape_to_stacks,
)
from midge.core.arrays import Array, Ints
from midge.core.errors import log_warning
from midge.core.progress import track_progress

_MAX_PEAK_RATIO, _MAX_CHANCE_PEAK_RATIO = 4, 64
"""Between samples that share a calibration. The second is for inputs of only a few values."""
_MAX_CLIPPED_ENERGY_FRACTION = 1e-3
_USUAL_SAMPLE_COUNT = 15


class Runner:
    """The networks that run `model` on the samples of `inputs`.

    If neither `calibration` nor the model gives ranges, the inputs do. Samples of very different
    amplitudes are then calibrated in separate groups, so that none flattens another.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: ArraySamples,
        calibration: Calibration | None,
        method: Method,
    ) -> None:
        shapes = [array.shape for array in inputs.arrays]
        try:
            self.networks = [Network(model, calibration, method, shapes)]
            self._stacks = reshape_to_stacks(
                inputs.arrays, [x.shape for x in self.networks[0].inputs]
            )
            self._groups = np.zeros(len(self._stacks[0]), int)
        except UncalibratedError:
            graph_values = import_model(model, shapes).inputs
            self._stacks = reshape_to_stacks(
                inputs.arrays, [graph_value.shape for graph_value in graph_values]
            )
            self._groups = _group_samples(self._stacks)
            self.networks = [
                Network(model, replace(inputs, indices=indices), method, shapes)
                for indices in self._get_group_indices()
            ]
        self.networks[0].validate_arrays(inputs.arrays)
        self._calibration = calibration
        self.sample_count = len(self._groups)
        self.cycles: int | None = None
        self.accuracy: list[OutputAccuracy] = []

    @property
    def first_network(self) -> Network:
        """The network that runs the first sample."""
        return self.networks[int(self._groups[0])]

    def run_samples(self, target: Target, min_snr_db: float) -> Iterator[list[Array]]:
        """Yield the outputs of each sample, and then set `accuracy`.

        Raises AccuracyError, after the last sample, if an output is under `min_snr_db`.
        """
        meters = [
            network.create_meter(self._stacks, min_snr_db, indices)
            for network, indices in zip(self.networks, self._get_group_indices(), strict=True)
        ]
        if self._calibration:
            samples = self._calibration([port.shape for port in self.first_network.inputs])
            meters[0].add_calibration_samples(itertools.islice(samples, _USUAL_SAMPLE_COUNT))
        for index, group in track_progress(enumerate(self._groups), "Running", self.sample_count):
            network = self.networks[group]
            result = network.run_quantized(
                network.quantize_sample([x[index] for x in self._stacks]), target
            )
            meters[group].add_sample(result.outputs)
            self.cycles = result.cycles
            yield [
                port.create_array(x)
                for port, x in zip(network.outputs, result.outputs, strict=True)
            ]
        for meter in meters:
            validate_accuracy(meter, min_snr_db)
        self.accuracy = [
            min((output.get_accuracy() for output in outputs), key=lambda x: x.snr_db)
            for outputs in zip(*(meter.outputs for meter in meters), strict=True)
        ]
        if len(self.networks) > 1:
            groups = "; ".join(map(_format_samples, self._get_group_indices()))
            log_warning(
                f"the samples differ widely in amplitude, so they were calibrated in groups "
                f"({groups}); one compiled network would be less accurate, as --calibrate shows"
            )
        else:
            for port, stack in zip(self.networks[0].inputs, self._stacks, strict=True):
                _warn_if_clipped(port, stack)

    def _get_group_indices(self) -> list[Ints]:
        return [np.flatnonzero(self._groups == group) for group in range(self._groups.max() + 1)]


def _group_samples(stacks: Sequence[Array]) -> Ints:
    labels = [
        group_by_magnitude(
            compute_peaks(stack),
            _MAX_PEAK_RATIO if stack[0].size >= MIN_PEAK_VALUE_COUNT else _MAX_CHANCE_PEAK_RATIO,
        )
        for stack in stacks
    ]
    return np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1].ravel()


def _warn_if_clipped(port: Port, stack: Array) -> None:
    low, high = port.quantization.range
    clipped = []
    for index, sample in enumerate(stack):
        values = port.convert_array(sample).astype(np.float64)
        excess = values - np.clip(values, low - port.scale, high + port.scale)
        if np.square(excess).sum() > _MAX_CLIPPED_ENERGY_FRACTION * np.square(values).sum():
            clipped.append(index)
    if clipped:
        log_warning(
            f"in {_format_samples(np.array(clipped))}, input {port.name!r} lies outside {low:.3g} "
            f"to {high:.3g} and was clipped; scale it as the network expects, or calibrate on "
            "inputs like it"
        )


def _format_samples(indices: Ints) -> str:
    remainder = f" and {len(indices) - 3:,} more" if len(indices) > 3 else ""
    return f"sample{'s' * (len(indices) > 1)} {', '.join(map(str, indices[:3]))}{remainder}"
