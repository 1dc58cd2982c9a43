"""Regression tests for faults that users reported in other GAP8 tools."""

import os
import socket

import numpy as np
import onnx
import pytest

from compiler.models import ModelBuilder, assert_network_correct, compute_float_outputs
from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.core.errors import MidgeError


def test_compile_offline_without_other_tools_succeeds(midge, monkeypatch, tmp_path):
    """Bitcraze discussion 1854: AutoTiler can no longer be downloaded."""
    m = ModelBuilder(11)
    onnx.save(m.build_model(m.Relu(m.add_conv(m.add_input(1, 1, 16, 16), 1, 4))), "net.onnx")
    np.save("samples.npy", m.generate_samples()[0])
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(socket, "socket", None)
    assert midge("compile", "net.onnx", "--calibrate", "samples.npy", "--out", "app")[0] == 0
    assert (tmp_path / "app/network.o").read_bytes()[:4] == b"\x7fELF"


def test_import_folds_separate_pad_into_conv():
    """NEMO issue 42."""
    m = ModelBuilder()
    x = m.Pad(m.Relu(m.add_conv(m.add_input(1, 4, 9, 9), 4, 8)), [0, 0, 1, 0, 0, 0, 2, 1])
    network = assert_network_correct(m.build_model(m.add_conv(x, 8, 4)), m.generate_samples())
    assert [layer.kind for layer in network.graph.layers] == ["Conv", "Conv"]


def test_add_with_very_different_scales_is_accurate():
    """DORY issue 41."""
    m = ModelBuilder()
    x = m.add_input(1, 8, 9, 9)
    small, large = (m.Mul(m.add_conv(x, 8, 8), np.array(gain)) for gain in (0.05, 30.0))
    assert_network_correct(
        m.build_model(m.Relu(m.Add(m.Add(small, large), m.add_conv(x, 8, 8)))), m.generate_samples()
    )


@pytest.mark.parametrize(("operator", "replacement"), [("LRN", "BatchNorm"), ("Det", "Softmax")])
def test_import_of_unsupported_operator_names_node_and_replacement(operator, replacement):
    """GAP SDK issue 243."""
    m = ModelBuilder()
    model = m.build_model(getattr(m, operator)(m.add_input(1, 4), name="stem/act"))
    with pytest.raises(MidgeError, match=f"'stem/act' \\({operator}\\).*use .*{replacement}"):
        Network(model, NoiseSamples())


@pytest.mark.slow
@pytest.mark.parametrize("opset", [9, 11, 13, 17, 21])
@pytest.mark.parametrize("batch", ["batch", None])
def test_import_accepts_dynamic_batch_at_any_opset(opset, batch):
    """GAP SDK issue 370."""
    m = ModelBuilder(opset=opset)
    x = m.MaxPool(
        m.Relu(m.add_conv(m.add_input(batch, 1, 10, 10), 1, 4)), kernel_shape=[2, 2], strides=[2, 2]
    )
    assert_network_correct(
        m.build_model(m.Gemm(m.Flatten(x), m.generate_weights(64, 3), m.generate_weights(3))),
        m.generate_samples(),
    )


def test_conv_on_worst_case_input_saturates():
    """GAP SDK issue 339: right on the PC, nonsense on the deck."""
    m = ModelBuilder()
    signs = m.rng.choice([-1.0, 1.0], (1, 512, 3, 3))
    model = m.build_model(m.Conv(m.add_input(1, 512, 3, 3), np.concatenate([signs, -signs])))
    network = assert_network_correct(model, m.generate_samples(), min_db=20)
    for target in ("reference", "host", "gap8"):
        quantized = network.run_quantized(network.quantize_sample([100 * signs]), target).outputs[0]
        assert quantized.tolist() == [[255, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_qdq_model_keeps_its_scales_and_weights(dtype):
    """GAP SDK issue 334. The model's own scales and weights are kept, so it needs no samples."""
    m, zero_point = ModelBuilder(), np.array(0 if dtype == np.int8 else 128, dtype)
    x = m.add_qdq(m.add_input(1, 8, 9, 9), np.array(0.012), zero_point)
    weights = [
        m.rng.integers(-127, 128, shape).astype(np.int8) for shape in ((64, 8, 3, 3), (4, 64, 1, 1))
    ]
    x = m.Conv(x, m.DequantizeLinear(weights[0], m.rng.uniform(1e-3, 2e-3, 64), axis=0))
    x = m.add_qdq(x, np.array(0.01), np.array(np.iinfo(dtype).min, dtype))  # Stands for a ReLU too.
    x = m.Conv(x, m.DequantizeLinear(weights[1], np.array(2e-3)))
    model, stacks = m.build_model(m.add_qdq(x, np.array(0.02), zero_point)), m.generate_samples()
    network = assert_network_correct(model, stacks, is_calibrated=False)
    assert np.array_equal(network.graph.layers[0].levels, weights[0].transpose(0, 2, 3, 1))
    assert network.outputs[0].scale == pytest.approx(0.02)
    difference = (
        network.run([stacks[0][0]]).outputs[0] - compute_float_outputs(model, [stacks[0][0]])[0]
    )
    assert np.abs(difference).max() < 0.021


def test_program_that_fits_l2_only_without_app_raises():
    """GAP SDK issue 400: 445,000 bytes of tensors fit L2, but not beside the runtime."""
    m = ModelBuilder()
    x = m.add_input(1, 4, 160, 174)
    network = Network(m.build_model(m.add_conv(x, 4, 12, (1, 1))), NoiseSamples())
    with pytest.raises(MidgeError, match=r"does not fit.*runtime and app 98,304.*outputs 445,440"):
        _ = network.program
