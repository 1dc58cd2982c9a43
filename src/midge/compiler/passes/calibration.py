"""Find the range that each tensor must hold, from sample inputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import QuantizationParams, Range, Tensor
from midge.compiler.ops.argmax import ArgMax
from midge.compiler.passes.output_units import find_output_sources
from midge.compiler.passes.statistics import SampleStatistics
from midge.compiler.samples import ImageSamples
from midge.core.arrays import Array, Floats
from midge.core.errors import MidgeError
from midge.core.progress import track_progress

Method = Literal["minmax", "clipped"]
Samples = Callable[[Sequence[tuple[int, ...]]], Iterable[Sequence[Floats]]]
"""Yields samples for inputs of the given shapes: an array per input, in the model's layout."""

_BIN_COUNT = 2048
_PIXEL_QUANTIZATIONS = (
    QuantizationParams(1 / 255, 0),
    QuantizationParams(1.0, 0),
    QuantizationParams(1 / 128, 128),
    QuantizationParams(1 / 256, 0),
    QuantizationParams(1.0, 128),
)
"""The usual mappings of 8-bit pixels to floats."""
_MIN_LEVEL_COUNT = 32


@np.errstate(all="ignore")
def calibrate_ranges(
    graph: Graph,
    samples: Samples,
    method: Method = "minmax",
    statistics: SampleStatistics | None = None,
) -> dict[str, Range]:
    """Return the range of each tensor of `graph` on `samples`, by name.

    The `method` "clipped" cuts the tails where that lowers the squared error. An input of images,
    or of arrays that are evidently 8-bit pixels, keeps all 256 levels. `statistics` records more.
    """
    ranges: dict[str, Range] = {}
    seen_levels = {
        graph_value.tensor.name: {params: np.zeros(256, bool) for params in _PIXEL_QUANTIZATIONS}
        for graph_value in graph.inputs
    }
    for tensor, values in _trace_samples(graph, samples):
        extremes = statistics.add_values(tensor, values) if statistics else values
        name, low, high = tensor.name, float(extremes.min()), float(extremes.max())
        if not np.isfinite([low, high]).all():
            raise MidgeError(
                f"{name!r} is not finite during calibration; check the samples and weights"
            )
        old_low, old_high = ranges.get(name, (0.0, 0.0))
        ranges[name] = (min(low, old_low), max(high, old_high))
        for params in list(seen_levels.get(name, ())):
            if _is_representable(params, values):
                seen_levels[name][params][params.quantize(values)] = True
            else:
                del seen_levels[name][params]
    if method == "clipped":
        # Outputs and an ArgMax's inputs are not clipped: their rare extreme values matter most.
        unclipped = {
            x.name for output in graph.outputs for x in find_output_sources(graph, output.tensor)
        }
        unclipped |= {
            y.name
            for x in graph.layers
            if isinstance(x, ArgMax)
            for y in find_output_sources(graph, x.inputs[0])
        }
        unclipped |= {graph_value.tensor.name for graph_value in graph.outputs}
        histograms = {name: np.zeros(_BIN_COUNT) for name in ranges if name not in unclipped}
        for tensor, values in _trace_samples(graph, samples):
            if (name := tensor.name) in histograms:
                histograms[name] += np.histogram(values[values != 0], _BIN_COUNT, ranges[name])[0]
        ranges |= {
            name: _find_min_error_range(counts, ranges[name]) for name, counts in histograms.items()
        }
    for name, candidates in seen_levels.items():
        if isinstance(samples, ImageSamples):
            ranges[name] = samples.normalization.value_range
        elif matches := [
            params for params, seen in candidates.items() if _is_camera_data(params, seen)
        ]:
            ranges[name] = min(matches, key=lambda params: params.scale).range
    return ranges


def _is_camera_data(params: QuantizationParams, is_level_seen: Array) -> bool:
    """Return whether samples that `params` represent exactly justify using their whole range.

    Many different multiples of 1/255 come only from bytes. Whole numbers and binary fractions may
    be any data, so they must span half of the levels, which then costs at most one bit.
    """
    levels = np.flatnonzero(is_level_seen)
    spans_half = bool(np.ptp([*levels, params.zero_point]) >= 128)
    return spans_half or (params.scale == 1 / 255 and len(levels) >= _MIN_LEVEL_COUNT)


def _trace_samples(graph: Graph, samples: Samples) -> Iterable[tuple[Tensor, Floats]]:
    for sample in track_progress(samples([t.shape for t in graph.inputs]), "Calibrating"):
        inputs = graph.convert_sample(sample)
        yield from graph.trace_float(inputs)


def _is_representable(params: QuantizationParams, values: Floats) -> bool:
    return bool(
        np.abs(params.dequantize(params.quantize(values)) - values).max() < 0.01 * params.scale
    )


def _find_min_error_range(counts: Floats, span: Range) -> Range:
    centres = span[0] + (np.arange(_BIN_COUNT) + 0.5) * (span[1] - span[0]) / _BIN_COUNT
    fractions = np.geomspace(1, 0.1, 24)
    below = [counts @ np.square(np.minimum(centres - span[0] * s, 0)) for s in fractions]
    above = [counts @ np.square(np.maximum(centres - span[1] * s, 0)) for s in fractions]
    steps = (span[1] * fractions - span[0] * fractions[:, None]) / 255
    errors = np.add.outer(below, above) + counts.sum() * np.square(steps) / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(span[0] * fractions[low]), float(span[1] * fractions[high])
