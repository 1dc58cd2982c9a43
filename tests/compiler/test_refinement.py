"""The accuracy passes keep the float function, and raise the ratio on inputs they have not seen."""

import numpy as np
import pytest

from compiler.models import (
    ModelBuilder,
    assert_network_correct,
    compute_float_outputs,
    compute_snr_db,
)
from midge.compiler.frontend.importer import import_model
from midge.compiler.network import Network
from midge.compiler.passes import pipeline
from midge.compiler.passes.fusion import fuse_layers
from midge.compiler.passes.gradients import backpropagate_layer
from midge.compiler.passes.statistics import SampleStatistics
from midge.compiler.profile import profile_network
from midge.compiler.samples import ArraySamples

GAINS = np.geomspace(1, 1e-3, 8)


def add_uneven_conv(m, x):
    weights = m.generate_weights(8, 4, 3, 3) * GAINS[:, None, None, None]
    return m.Conv(x, weights, m.generate_weights(8) * GAINS, pads=[1] * 4)


def add_excitation(m, x):
    gate = m.HardSigmoid(m.Conv(m.GlobalAveragePool(x), m.generate_weights(8, 8, 1, 1)))
    return m.Mul(x, gate)


def add_depthwise(m, x):
    return m.Conv(x, m.generate_weights(8, 1, 3, 3), group=8, pads=[1] * 4, strides=[2, 2])


BLOCKS = {
    "linear": lambda m, x, y: y,
    "relu6": lambda m, x, y: m.Clip(m.Mul(y, np.linspace(4, 5, 8).reshape(8, 1, 1)), 0.0, 6.0),
    "leaky": lambda m, x, y: m.LeakyRelu(y, alpha=0.1),
    "steep": lambda m, x, y: m.Mul(m.Abs(y), -200.0),
    "hardswish": lambda m, x, y: add_depthwise(m, m.HardSwish(y)),
    "depthwise": lambda m, x, y: add_depthwise(m, m.Relu(y)),
    "residual": lambda m, x, y: m.Relu(m.Sub(y, add_uneven_conv(m, x))),
    "excitation": lambda m, x, y: add_excitation(m, m.Relu(y)),
    "pools": lambda m, x, y: m.AveragePool(m.MaxPool(y, kernel_shape=[2, 2]), kernel_shape=[3, 3]),
    "resize": lambda m, x, y: m.Resize(
        m.Resize(y, "", [1.0, 1, 2, 1], mode="linear"), "", [1.0, 1, 1, 2]
    ),
    "concat": lambda m, x, y: m.Concat(
        m.Relu(m.Slice(y, [0], [3], [1])), m.Slice(add_uneven_conv(m, x), [3], [8], [1]), axis=1
    ),
}


def build_uneven_model(name):
    """Return a model whose block `name` has channels of very different scales, and 24 samples."""
    m = ModelBuilder()
    x = m.add_input(1, 4, 8, 8)
    y = BLOCKS[name](m, x, add_uneven_conv(m, x))
    model = m.build_model(m.Conv(y, m.generate_weights(4, 8, 1, 1) / GAINS[:, None, None]))
    return model, m.generate_samples(24)[0]


def build_cancelling_model(producer_groups, pads):
    """Return a model whose hidden channels share a spike that their difference cancels.

    Its last output channel is zero, and so has no signal to compare noise with.
    """
    m = ModelBuilder()
    blur = np.eye(4) if producer_groups == 1 else np.ones((4, 1))
    first = blur[:, :, None, None] * np.outer([1.0, 2, 1], [1, 2, 1])
    y = m.Conv(m.add_input(1, 4, 24, 24), first, group=producer_groups, name="sensitive")
    second = np.array([[1.0, -1, 0, 0], [0, 0, 1, -1], [0] * 4]).reshape(3, 4, 1, 1)
    levels = m.rng.integers(0, 8, (16, 1, 4, 24, 24))
    levels[..., 10:13, 10:13] = 255
    model = m.build_model(m.Conv(m.Relu(y), second, pads=[pads] * 4))
    return model, (levels / 255).astype(np.float32)


def build_graph(model, stack):
    return pipeline.build_quantized_graph(model, ArraySamples([stack]))


def measure_snr_db(model, graph, stack):
    """Return the ratios of the float graph and of the integer graph against ONNX Runtime."""
    (source,), (output,) = graph.inputs, graph.outputs
    expected = np.array([compute_float_outputs(model, [x])[0][0].transpose(1, 2, 0) for x in stack])
    real = [dict(graph.trace_float(graph.convert_sample([x])))[output.tensor] for x in stack]
    levels = [dict(graph.trace_reference([source.port.quantize(x)]))[output.tensor] for x in stack]
    actual = output.tensor.dequantize(np.array(levels))
    return compute_snr_db(expected, np.array(real)), compute_snr_db(expected, actual)


def measure_plain_snr_db(monkeypatch, model, calibration, stack):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "refine_graph", lambda *_: None)
        return measure_snr_db(model, build_graph(model, calibration), stack)[1]


def count_layers(graph, kind):
    return sum(layer.kind == kind for layer in graph.layers)


@pytest.mark.parametrize("name", BLOCKS)
def test_channel_scales_pass_through_block(monkeypatch, name):
    model, stack = build_uneven_model(name)
    graph = build_graph(model, stack[:16])
    assert measure_snr_db(model, graph, stack[16:])[1] > 26
    assert measure_plain_snr_db(monkeypatch, model, stack[:16], stack[16:]) < 15
    assert measure_snr_db(model, graph, 1000 * stack[16:])[0] > 80
    assert count_layers(graph, "ChannelActivation") >= (name == "hardswish")


def test_scaled_relu6_needs_no_table():
    graph = build_graph(*build_uneven_model("relu6"))
    assert [layer.kind for layer in graph.layers] == ["Gather", "Conv", "Conv"]
    assert graph.layers[1].channel_gains.max() > 100 and not graph.layers[1].epilogue.table


def test_single_sample_leaves_room_for_other_inputs():
    model, stack = build_uneven_model("depthwise")
    assert measure_snr_db(model, build_graph(model, stack[:1]), stack[1:])[1] > 20


def test_declared_range_is_not_scaled():
    m = ModelBuilder()
    y = m.add_qdq(m.Relu(add_uneven_conv(m, m.add_input(1, 4, 8, 8))), 0.02, np.uint8(0))
    model = m.build_model(m.Conv(y, m.generate_weights(4, 8, 1, 1) / GAINS[:, None, None]))
    graph = build_graph(model, m.generate_samples(8)[0])
    assert graph.layers[-1].inputs[0].quantization.scale == pytest.approx(0.02)


def test_fitted_weights_cancel_errors_of_correlated_inputs(monkeypatch):
    m = ModelBuilder()
    weights = m.generate_weights(6, 600, 1, 1)
    weights -= weights.mean(axis=1, keepdims=True)
    model = m.build_model(m.Conv(m.add_input(1, 600, 12, 12), weights))
    levels = m.rng.integers(0, 250, (24, 1, 1, 12, 12)) + m.rng.integers(0, 4, (24, 1, 600, 12, 12))
    calibration, stack = np.split((levels / 255).astype(np.float32), [20])
    plain_db = measure_plain_snr_db(monkeypatch, model, calibration, stack)
    assert measure_snr_db(model, build_graph(model, calibration), stack)[1] > plain_db + 15


@pytest.mark.parametrize(("groups", "pads"), [(1, 0), (4, 1)])
def test_sensitive_tensor_gets_16_bits(monkeypatch, groups, pads):
    model, stack = build_cancelling_model(groups, pads)
    graph = build_graph(model, stack[:12])
    assert [layer.name for layer in graph.layers if layer.kind == "LowByte"] == ["sensitive"]
    float_db, integer_db = measure_snr_db(model, graph, stack[12:])
    assert float_db > 60
    assert integer_db > measure_plain_snr_db(monkeypatch, model, stack[:12], stack[12:]) + 5


@pytest.mark.slow
def test_profile_shows_16_bit_tensor_that_all_targets_agree_on():
    model, stack = build_cancelling_model(4, 1)
    profile = profile_network(assert_network_correct(model, [stack], 8), ArraySamples([stack]))
    ((name, cycles),) = profile.wide_tensor_cycles.items()
    added = sum(x.cycles for x in profile.layers if x.operator in ("LowByte", "JoinBytes"))
    assert name.startswith("sensitive") and 0 < added < cycles < profile.cycles


@pytest.mark.slow
def test_all_targets_agree_on_channel_activation():
    model, stack = build_uneven_model("hardswish")
    assert count_layers(assert_network_correct(model, [stack], 26).graph, "ChannelActivation") == 1


def test_refinement_that_loses_accuracy_is_undone(monkeypatch):
    model, stack = build_uneven_model("linear")
    plain_db = measure_plain_snr_db(monkeypatch, model, stack, stack)
    monkeypatch.setattr(
        "midge.compiler.passes.weight_fitting._round_with_feedback", lambda x, _: 0 * x + 99
    )
    assert measure_snr_db(model, build_graph(model, stack), stack)[1] == plain_db


def test_accurate_network_keeps_its_ranges():
    m = ModelBuilder()
    model = m.build_model(m.add_conv(m.Relu(m.add_conv(m.add_input(1, 4, 8, 8), 4, 8)), 8, 4))
    assert not Network(model, ArraySamples(m.generate_samples())).graph.unscaled_ranges


@pytest.mark.parametrize("name", BLOCKS)
def test_gradients_match_finite_differences(name):
    model, stack = build_uneven_model(name)
    graph, rng = import_model(model), np.random.default_rng(0)
    fuse_layers(graph)
    values = dict(graph.trace_float(graph.convert_sample([stack[0]])))
    for layer in graph.layers:
        inputs = [values[tensor] for tensor in layer.inputs]
        steps = [1e-3 * x * rng.standard_normal(x.shape, np.float32) for x in inputs]
        change = layer.evaluate_float(*map(np.add, inputs, steps)) - values[layer.output]
        gradients = backpropagate_layer(layer, inputs, values[layer.output], change)
        actual = sum(map(np.vdot, gradients, steps))
        assert actual == pytest.approx(np.vdot(change, change), rel=0.05)


def test_statistics_keep_evenly_spaced_samples():
    m = ModelBuilder()
    graph = import_model(m.build_model(m.Neg(m.add_input(1, 1))))
    statistics = SampleStatistics(graph)
    for index in range(1000):
        statistics.add_values(graph.inputs[0].tensor, np.full((1, 1, 1), index))
    assert [sample[0].item() for sample in statistics.get_samples()] == list(range(0, 1000, 4))
