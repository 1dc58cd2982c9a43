"""Calibrate a recurrent network on the states that it reaches by itself.

A user's samples often hold only initial states, whose ranges a long sequence would leave.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Range, Tensor
from midge.compiler.ops.sixteen_bits import Tensor16
from midge.compiler.passes.calibration import Samples
from midge.compiler.passes.states import StatePorts
from midge.compiler.samples import NoiseSamples
from midge.core.arrays import Array, Floats

_HELD_SAMPLE_COUNT, _MAX_HELD_STEPS = 16, 128
_MAX_WORK = 5e7
"""For all held steps, in NumPy's element operations."""
_HEADROOM, _MIN_PEAK = 2, 1.0
_LOOP_HEADROOM = 1.25
"""For the 8-bit tensors that depend on a state, because samples reach few of its values."""


def add_closed_loop_samples(
    graph: Graph, states: Sequence[StatePorts], samples: Samples
) -> Samples:
    """Return `samples`, and then their inputs with the `states` that `graph` computes from them.

    One run takes them in order. Another repeats each of a few until its states settle.
    """
    if not states or isinstance(samples, NoiseSamples):
        return samples

    def generate_samples(shapes: Sequence[tuple[int, ...]]) -> Iterator[Sequence[Floats]]:
        loop, carried, count = _find_loop(graph, states), dict[int, Array](), 0
        for sample in samples(shapes):
            yield sample
            if carried:
                yield _replace_arrays(sample, carried)
            carried = _advance_states(graph, states, _replace_arrays(sample, carried), [])
            count += 1
        work = sum(layer.output.size + layer.macs / 50 + 5000 for layer in loop)
        step_count = int(np.clip(_MAX_WORK / _HELD_SAMPLE_COUNT / work, 4, _MAX_HELD_STEPS))
        for sample in itertools.islice(samples(shapes), 0, None, -(-count // _HELD_SAMPLE_COUNT)):
            yield (start := _replace_arrays(sample, carried))
            carried = _advance_states(graph, states, start, [loop] * step_count)
            yield _replace_arrays(sample, carried)

    return generate_samples


def assign_state_ranges(graph: Graph, states: Sequence[StatePorts]) -> None:
    """Give the 16-bit tensors of `graph` spare range, and those of each of `states` one range."""

    def get_peak(tensors: Sequence[Tensor]) -> float:
        ranges: Iterator[Range] = (graph.ranges.get(x.name, (0, 0)) for x in tensors)
        return max(_MIN_PEAK, *(_HEADROOM * abs(end) for span in ranges for end in span))

    groups: list[list[Tensor]] = [
        [x.output] for x in graph.layers if isinstance(x.output, Tensor16)
    ]
    groups += [state.tensors for state in states]
    peaks = {x.name: get_peak(group) for group in groups for x in group if x.name in graph.ranges}
    names = {layer.output.name for layer in _find_loop(graph, states)} - graph.declared_tensors
    for name in names & graph.ranges.keys():
        low, high = graph.ranges[name]
        graph.ranges[name] = _LOOP_HEADROOM * low, _LOOP_HEADROOM * high
    graph.ranges |= {name: (-peak, peak) for name, peak in peaks.items()}


def _to_model_layout(state: StatePorts, values: Floats) -> Floats:
    """Return the `values` of the output tensor of `state` as an array for its input."""
    shape, axis = state.output.shape, state.output.port.channel_axis
    channels_last = values.reshape(*shape[:axis], *shape[axis + 1 :], shape[axis])
    return np.moveaxis(channels_last, -1, axis).reshape(state.input.shape)


def _find_loop(graph: Graph, states: Sequence[StatePorts]) -> list[Layer]:
    """Return the layers of `graph` that depend on `states`."""
    dependents = {state.input.tensor for state in states}
    for layer in graph.layers:
        if not dependents.isdisjoint(layer.inputs):
            dependents.add(layer.output)
    return [layer for layer in graph.layers if layer.output in dependents]


def _replace_arrays(sample: Sequence[Array], arrays: Mapping[int, Array]) -> list[Array]:
    return [arrays.get(position, array) for position, array in enumerate(sample)]


def _advance_states(
    graph: Graph, states: Sequence[StatePorts], sample: list[Array], repeats: list[list[Layer]]
) -> dict[int, Array]:
    """Return `states`, by input position, after `sample` and then each of the layer `repeats`."""
    values = dict(graph.trace_float(graph.convert_sample(sample)))
    for loop in repeats:
        for state in states:
            array, tensor = _to_model_layout(state, values[state.output.tensor]), state.input.tensor
            values[tensor] = state.input.port.convert_array(array).reshape(tensor.shape)
        for layer in loop:
            values[layer.output] = layer.evaluate_float(*(values[x] for x in layer.inputs))
    return {
        graph.inputs.index(state.input): _to_model_layout(state, values[state.output.tensor])
        for state in states
    }
