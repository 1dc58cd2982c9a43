"""ArgMax and ArgMin, and integer arithmetic on their indices."""

import numpy as np
import pytest

from compiler.models import ModelBuilder, assert_network_correct, compute_float_outputs
from midge.compiler.accuracy.diagnosis import AccuracyError, validate_accuracy
from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples
from midge.core.errors import MidgeError


def build_model(m, outputs):
    model = m.build_model(outputs)
    for info in model.graph.output:
        info.ClearField("type")
    return model


def generate_pixels(m, count=4):
    """Return samples that 8 bits hold exactly, so that every index has one right value."""
    return [m.rng.integers(0, 256, (count, *shape)).astype(np.float32) for shape in m.shapes]


def add_peak_coordinates(m):
    index = m.ArgMax(m.Reshape(m.add_input(1, 2, 30, 40), [1, 2, -1]), axis=2)
    return index, m.Concat(m.Div(index, np.array(40)), m.Mod(index, np.array(40)), axis=2)


def build_long_indices(m):
    x = m.add_input(1, 1000)
    return [m.Concat(m.ArgMax(x, axis=1), m.ArgMin(x, axis=1), axis=0)]


def build_lookup(m):
    classes = m.ArgMax(m.add_input(1, 5, 6, 7), axis=1, keepdims=0)
    return [m.Gather(np.array([7, -3, 90, 0, 12]), classes), m.Equal(classes, np.array(3))]


CASES = {
    "first of rows": lambda m: [m.ArgMax(m.add_input(200, 3), keepdims=0)],
    "last minimum": lambda m: [m.ArgMin(m.add_input(2, 256), axis=-1, select_last_index=1)],
    "peak coordinates": lambda m: list(add_peak_coordinates(m)),
    "long indices": build_long_indices,
    "lookup": build_lookup,
}


@pytest.mark.parametrize("case", CASES)
def test_indices_equal_onnx_runtimes(case):
    m = ModelBuilder()
    model, stacks = build_model(m, CASES[case](m)), generate_pixels(m)
    network = Network(model, ArraySamples(stacks))
    for sample in zip(*stacks, strict=True):
        actual = network.run_sample(sample, "reference").outputs
        for first, second in zip(compute_float_outputs(model, sample), actual, strict=True):
            assert np.array_equal(first, second)


@pytest.mark.slow
def test_argmax_kernels_are_bit_exact_on_all_targets():
    m = ModelBuilder()
    outputs = [*CASES["last minimum"](m), *build_long_indices(m)]
    assert_network_correct(build_model(m, outputs), generate_pixels(m, 1), 99)


def test_accuracy_check_accepts_near_ties_and_refuses_wrong_choices():
    m = ModelBuilder()
    x = m.add_input(1, 3)
    model = build_model(m, [m.ArgMax(x, axis=1), m.Greater(x, np.array(0.5005))])
    network = Network(model, ArraySamples([np.array([[[0.5, 0, 0.501]], [[1, 0, 0]]], "f")]))
    assert min(x.snr_db for x in network.measure_accuracy(10)) > 90
    meter = network.create_meter([np.array([[[1.2, 0, 5]]], "f")], 10)  # Both saturate.
    meter.add_sample(
        network.run_quantized(network.quantize_sample([meter.stacks[0][0]]), "reference").outputs
    )
    with pytest.raises(AccuracyError, match="clipped"):
        validate_accuracy(meter, 10)


def test_import_refuses_inexact_arithmetic_on_long_indices():
    m = ModelBuilder()
    first, second = (m.ArgMax(m.add_input(1, 999), axis=1) for _ in range(2))
    with pytest.raises(MidgeError, match="output the index itself"):
        Network(build_model(m, [m.Add(first, second)]), ArraySamples(generate_pixels(m)))
