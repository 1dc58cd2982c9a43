"""Quantize a graph with the accuracy passes that its calibration samples show it to need."""

import copy
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.filters import Filters
from midge.compiler.ops.flow_tensors import IntegerLayer
from midge.compiler.passes.channel_classes import (
    FIXED,
    find_free_products,
    has_float_weights,
    label_channels,
    passes_gains,
)
from midge.compiler.passes.equalization import equalize_channels
from midge.compiler.passes.output_units import find_output_sources
from midge.compiler.passes.quantization import quantize_graph
from midge.compiler.passes.sensitivity import (
    Sensitivities,
    estimate_noise,
    estimate_signal,
    measure_sensitivities,
)
from midge.compiler.passes.statistics import SampleStatistics
from midge.compiler.passes.weight_fitting import Outputs, fit_weights
from midge.compiler.passes.widening import find_wide_readers, widen_outputs
from midge.core.arrays import Floats

SUFFICIENT_SNR_DB = 35
"""A network this accurate keeps one range for each tensor, which saturates less readily."""
TABLE_SNR_DB, WIDE_SNR_DB = 30, 25
"""Only a network under these gets a ChannelActivation, or a 16-bit tensor."""
_MAX_EXTRA_FRACTION, _MIN_EXTRA_CYCLES = 0.22, 20_000
"""The budget for both: a fraction of the estimated cycles, but at least 0.1 ms."""
_TABLE_CYCLES = 6000
"""To start a ChannelActivation and load its tables."""
_MIN_TABLE_BENEFIT, _MIN_WIDE_BENEFIT = 1e-3, 5e-3
"""For 1% more cycles, each must remove noise of 50 dB or 43 dB under the signal."""
_PROBE_COUNT, _MAX_GRADIENT_SAMPLES = 4, 32
_MAX_FITTING_WORK = 1.2e8
"""For all samples of one fit, in the unit of `_estimate_work`. It takes a few seconds."""


@np.errstate(all="ignore")
def refine_graph(
    graph: Graph,
    statistics: SampleStatistics,
    inputs: Sequence[GraphValue],
    extension_layers: Collection[Layer],
) -> None:
    """Improve the accuracy of the quantized `graph` on the samples of `statistics`.

    The samples are those of the model's `inputs`. The `extension_layers` are left as they are,
    and so is a graph that does not improve.
    """
    refiner = _Refiner(graph, statistics, inputs, extension_layers)
    if not refiner.is_refinable or (plain_db := refiner.measure_snr_db()) >= SUFFICIENT_SNR_DB:
        return
    plain = copy.deepcopy(graph)
    refiner.equalize_channels()
    snr_db = refiner.fit_weights()
    if snr_db < TABLE_SNR_DB and refiner.tabulate_activations():
        snr_db = refiner.fit_weights()
    if snr_db < WIDE_SNR_DB and refiner.widen_tensors():
        refiner.fit_weights()
    if not refiner.measure_snr_db() > plain_db:
        vars(graph).update(vars(plain))


class _Refiner:
    def __init__(
        self,
        graph: Graph,
        statistics: SampleStatistics,
        inputs: Sequence[GraphValue],
        extension_layers: Collection[Layer],
    ) -> None:
        self._graph, self._statistics = graph, statistics
        layers = [layer for layer in graph.layers if layer not in extension_layers]
        self._preprocessing = list(itertools.takewhile(lambda x: x not in layers, graph.layers))
        self._postprocessing = [
            x for x in graph.layers[len(self._preprocessing) :] if x in extension_layers
        ]
        used = [x.tensor for x in graph.outputs] + [x for y in extension_layers for x in y.inputs]
        known = {x.tensor for x in inputs} | {layer.output for layer in layers}
        outputs = [GraphValue(x.name, x.shape, x) for x in dict.fromkeys(used) if x in known]
        model = self._model = replace(graph, inputs=list(inputs), outputs=outputs, layers=layers)
        self.is_refinable = any(map(has_float_weights, layers)) and all(
            known.issuperset(x.inputs) and not isinstance(x, IntegerLayer) for x in layers
        )
        self._outputs = [x for y in outputs for x in find_output_sources(model, y.tensor)]
        self._bounds = statistics.estimate_bounds(model)
        self._affordable_count = int(_MAX_FITTING_WORK / (sum(map(_estimate_work, layers)) + 1))
        self._samples = _select_evenly(statistics.get_samples(), self._affordable_count)
        self._cycles = sum(map(_estimate_cycles, layers))
        self._spare_cycles = max(_MAX_EXTRA_FRACTION * self._cycles, _MIN_EXTRA_CYCLES)
        self._sensitivities: Sensitivities = {}
        self._noise = 0.0

    def measure_snr_db(self) -> float:
        """Return the lowest signal-to-noise ratio of an output, on a few samples."""
        model = self._model
        expected: Outputs = {tensor: [] for tensor in self._outputs}
        actual: Outputs = {tensor: [] for tensor in self._outputs}
        for sample in _select_evenly(self._samples, _PROBE_COUNT):
            levels = [
                x.tensor.quantization.quantize(y) for x, y in zip(model.inputs, sample, strict=True)
            ]
            traces = zip(model.trace_float(sample), model.trace_reference(levels), strict=True)
            for (tensor, real), (_, quantized) in traces:
                if tensor in expected:
                    expected[tensor].append(real)
                    actual[tensor].append(tensor.dequantize(quantized))
        return self._compute_snr_db(expected, actual)

    def equalize_channels(self) -> None:
        """Give channels their own scales where that costs no cycles."""
        samples = _select_evenly(
            self._samples, min(_MAX_GRADIENT_SAMPLES, self._affordable_count // 3)
        )
        self._sensitivities = measure_sensitivities(self._model, samples, self._outputs)
        equalize_channels(self._model, self._bounds, self._sensitivities, {})

    def fit_weights(self) -> float:
        """Quantize the graph again, fit its weights, and return its signal-to-noise ratio."""
        graph, model = self._graph, self._model
        graph.layers = self._preprocessing + model.layers + self._postprocessing
        quantize_graph(graph)
        # That removes any function that has become the identity.
        model.layers = [layer for layer in model.layers if layer in graph.layers]
        self._bounds = {x: self._bounds[x] for x in model.get_producers() if x in self._bounds}
        return self._compute_snr_db(*fit_weights(model, self._samples, self._outputs))

    def tabulate_activations(self) -> bool:
        """Give channels their own scales after the activations that need it. Return if any do."""
        model, sum_bounds = self._model, {}
        for layer in model.layers:
            if isinstance(layer, Filters) and has_float_weights(layer) and not passes_gains(layer):
                extremes = self._statistics.get_sum_bounds(layer)
                if extremes is not None and layer.sum_name not in model.declared_tensors:
                    sum_bounds[layer] = extremes
        labels = label_channels(model, self._bounds, sum_bounds)
        # A gate's scales also pass to its product.
        products = {x.inputs[1]: [x.output] for x in find_free_products(model, self._bounds)}
        options = {
            x: ([x.output, *products.get(x.output, [])], 0.6 * x.output.size + _TABLE_CYCLES)
            for x in sum_bounds
            if (labels[x.output] != FIXED).any()
        }
        chosen = self._choose_layers(options, _MIN_TABLE_BENEFIT)
        if chosen:
            chosen_bounds: dict[Layer, Floats] = {layer: sum_bounds[layer] for layer in chosen}
            equalize_channels(model, self._bounds, self._sensitivities, chosen_bounds)
        return bool(chosen)

    def widen_tensors(self) -> bool:
        """Give 16 bits to the tensors that need them. Return whether any do."""
        options = {
            x: ([x.output], sum(map(_estimate_cycles, [x, *readers])) + x.output.size / 4)
            for x, readers in find_wide_readers(self._model).items()
        }
        chosen = self._choose_layers(options, _MIN_WIDE_BENEFIT)
        widen_outputs(self._model, chosen)
        return bool(chosen)

    def _choose_layers(
        self, options: Mapping[Filters, tuple[list[Tensor], float]], min_benefit: float
    ) -> list[Filters]:
        """Return the `options` that are worth their cycles, and take those from the budget.

        Each has the tensors whose rounding noise it removes, and its cycles.
        """
        noises = {x: estimate_noise(self._sensitivities, x) for x in self._sensitivities}
        # Gradients overstate the noise of a network that is far from linear.
        factor = min(1, 2 * self._noise / (sum(noises.values()) + 1e-30))
        benefits = {
            layer: factor * sum(map(noises.__getitem__, tensors)) * self._cycles / cycles
            for layer, (tensors, cycles) in options.items()
        }
        chosen, remaining_noise = [], factor * sum(noises.values())
        for layer in sorted(options, key=benefits.__getitem__, reverse=True):
            cycles = options[layer][1]
            if benefits[layer] >= min_benefit and cycles <= self._spare_cycles:
                chosen.append(layer)
                self._spare_cycles -= cycles
                remaining_noise -= benefits[layer] * cycles / self._cycles
            if remaining_noise < 10 ** (-SUFFICIENT_SNR_DB / 10):
                break
        return chosen

    def _compute_snr_db(self, expected: Outputs, actual: Outputs) -> float:
        ratios = []
        for tensor in expected:
            signal, noisy = (np.array(x[tensor], np.float64) for x in (expected, actual))
            noise, energies = (np.square(x).sum(axis=(1, 2, 3)) for x in (noisy - signal, signal))
            ratios.append(noise.mean() / estimate_signal(tensor, energies))
        self._noise = max(ratios)
        return float(-10 * np.log10(self._noise + 1e-12))


def _estimate_work(layer: Layer) -> float:
    """Return NumPy's work for one sample through `layer`, in operations on one element."""
    return layer.output.size + layer.macs / 200 + layer.weight_count / 20 + 2000


def _estimate_cycles(layer: Layer) -> float:
    """Return roughly the GAP8's cycles for `layer`, before any kernel has been generated."""
    macs_per_cycle = 10 if isinstance(layer, Depthwise) else 20
    return layer.macs / macs_per_cycle + layer.output.size / 2 + layer.weight_count / 2 + 1500


def _select_evenly(samples: Sequence[Sequence[Floats]], count: int) -> list[Sequence[Floats]]:
    count = min(max(count, 1), len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]
