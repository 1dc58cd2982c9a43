"""An output that joins values of different units keeps the precision of each."""

import ctypes

import numpy as np
import pytest

from compiler.models import ModelBuilder, assert_network_correct, compute_float_outputs
from midge.compiler.ir.ports import to_channels_last
from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples
from midge.core import toolchain


def build_head(m):
    """Return boxes of some hundred pixels and scores from 0 to 1, each 1x4x6x6."""
    x = m.add_input(1, 4, 6, 6)
    return m.Mul(m.add_conv(x, 4, 4, (1, 1)), 200.0), m.Sigmoid(m.add_conv(x, 4, 4, (1, 1)))


def join_levels(m, boxes, scores):
    """As YOLOv5 does: units along the last axis of each level, then levels along another."""
    level = m.Transpose(m.Concat(boxes, scores, axis=1), perm=[0, 2, 3, 1])
    other = m.Transpose(m.Concat(m.Neg(boxes), scores, axis=1), perm=[0, 3, 2, 1])
    return m.Concat(m.Reshape(level, [1, 36, 8]), m.Reshape(other, [1, 36, 8]), axis=1)


def join_and_reuse(m, boxes, scores):
    both = m.Concat(boxes, scores, axis=1)
    return [both, m.add_conv(both, 8, 4, pads=[1] * 4), both]


GAINS = np.array([500, 1, 500, 0.001]).reshape(4, 1, 1)
JOINS = {
    "channels": lambda m, a, b: m.Concat(a, b, axis=1),
    "batch": lambda m, a, b: m.Concat(a, b, axis=0),
    "rows": lambda m, a, b: m.Concat(b, a, axis=2),
    "columns": lambda m, a, b: m.Concat(a, b, a, b, a, b, a, b, axis=3),
    "flattened": lambda m, a, b: m.Flatten(m.Concat(a, b, axis=3)),
    "transposed": lambda m, a, b: m.Transpose(m.Concat(a, b, axis=1), perm=[0, 3, 1, 2]),
    "sliced": lambda m, a, b: m.Slice(m.Concat(a, b, axis=1), [3], [7], [1]),
    "sliced to one unit": lambda m, a, b: m.Slice(m.Concat(a, b, axis=1), [5], [7], [1]),
    "padded": lambda m, a, b: m.Pad(m.Concat(a, b, axis=1), [0, 1, 0, 1, 0, 0, 2, 0]),
    "activated": lambda m, a, b: m.Relu(m.Concat(a, b, axis=2)),
    "pooled": lambda m, a, b: m.GlobalMaxPool(m.Concat(a, b, axis=1)),
    "scaled after": lambda m, a, b: m.Mul(m.Concat(a, b, axis=1), np.vstack([1 / GAINS, GAINS])),
    "scaled by channel": lambda m, a, b: m.Mul(b, GAINS),
    "weights": lambda m, a, b: m.Gemm(m.Flatten(a), m.generate_weights(144, 4) * GAINS.ravel()),
    "levels": join_levels,
    "reused": join_and_reuse,
}


def build_case(name):
    m = ModelBuilder()
    return m.build_model(JOINS[name](m, *build_head(m))), m.generate_samples(12)


@pytest.mark.parametrize("name", JOINS)
def test_output_keeps_each_unit(name):
    model, (stack,) = build_case(name)
    network = Network(model, ArraySamples([stack]))
    expected = np.stack([compute_float_outputs(model, [sample])[0] for sample in stack])
    actual = network.run([stack], "reference").outputs[0].reshape(expected.shape)
    # An element's unit is its own peak, which ReLU can leave near zero.
    peaks = np.maximum(np.abs(expected).max(axis=0), 60 * (name == "activated"))
    is_score = (expected.min(axis=0) > 0) & (expected.max(axis=0) < 1)
    assert (np.abs(actual - expected) <= 0.1 * peaks).all()
    assert np.abs(actual - expected)[:, is_score].max(initial=0) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["padded", "weights", "reused"])
def test_mixed_output_is_identical_on_all_targets(name):
    assert_network_correct(*build_case(name))


@pytest.mark.parametrize("name", ["channels", "levels", "sliced to one unit"])
def test_header_dequantizes_output_like_python(name, tmp_path):
    model, (stack,) = build_case(name)
    network = Network(model, ArraySamples([stack]))
    source = """
        #include "network.h"
        void dequantize(const uint8_t *port, float *values) {
            for (int pixel = 0; pixel < NETWORK_OUTPUT0_PIXELS; pixel++)
                for (int channel = 0; channel < NETWORK_OUTPUT0_CHANNELS; channel++)
                    *values++ = network_output0_value(port, pixel, channel);
        }"""
    header = network.program.files["network.h"]
    options = [*toolchain.HOST_LIBRARY, "-Wall", "-Wextra", "-Werror"]
    library = tmp_path / "app.so"
    library.write_bytes(toolchain.compile_sources({"app.c": source, "network.h": header}, options))
    (port,) = network.outputs
    quantized = np.random.default_rng(0).integers(0, 256, port.byte_count, np.uint8)
    expected = to_channels_last(port.dequantize(port.unpack_pixels(quantized)))
    actual = np.zeros(expected.shape, np.float32)
    ctypes.CDLL(str(library)).dequantize(quantized.ctypes, actual.ctypes)
    assert actual == pytest.approx(expected, rel=1e-6)
    assert ("NETWORK_OUTPUT0_SCALE" in header) == (name == "sliced to one unit")


def test_output_of_similar_ranges_keeps_one_scale():
    m = ModelBuilder()
    x = m.add_input(1, 4, 6, 6)
    model = m.build_model(m.Concat(m.add_conv(x, 4, 4), m.add_conv(x, 4, 3), axis=1))
    assert Network(model, ArraySamples(m.generate_samples())).outputs[0].element_params is None
