"""GRU, LSTM and RNN, as nodes and as cells, with their states as ports."""

import numpy as np
import pytest

from compiler.models import (
    ModelBuilder,
    assert_network_correct,
    assert_reference_accurate,
    compute_snr_db,
    create_session,
)
from midge.camera.images import write_image
from midge.compiler.cluster.port_header import format_port
from midge.compiler.file_api import compile_file
from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples, NoiseSamples, open_samples
from midge.core.errors import MidgeError

FEATURE_COUNT, HIDDEN_SIZE = 8, 10
GATE_COUNTS = {"GRU": 3, "LSTM": 4, "RNN": 1}
MEMORY_BIAS = np.linspace(0, 6, HIDDEN_SIZE)
"""Gates from 0.5 to 0.9975. In 8 bits, the slowest states would not move at all."""


def add_recurrence(m, operator, x, *states, direction="forward", **attributes):
    count, gate_count = 1 + (direction == "bidirectional"), GATE_COUNTS[operator]
    shape = count, gate_count * HIDDEN_SIZE
    biases = m.rng.normal(0, 0.2, (count, 2 * gate_count, HIDDEN_SIZE))
    if operator != "RNN":
        biases[:, 0 if operator == "GRU" else 2] += MEMORY_BIAS
    weights = (m.rng.normal(0, 0.25, (*shape, size)) for size in (FEATURE_COUNT, HIDDEN_SIZE))
    return getattr(m, operator)(
        *(x, *weights, biases.reshape(count, -1), "", *states),
        outputs=3 if operator == "LSTM" else 2,
        hidden_size=HIDDEN_SIZE,
        direction=direction,
        **attributes,
    )


def add_gates(m, x, size, gate_count, memory_gate=None):
    bias = m.rng.normal(0, 0.2, (gate_count, HIDDEN_SIZE))
    bias[memory_gate or 0] += MEMORY_BIAS * (memory_gate is not None)
    return m.Gemm(x, m.rng.normal(0, 0.25, (size, bias.size)), bias.ravel())


def build_node(m, operator, **attributes):
    x = m.add_input(1, 1, FEATURE_COUNT)
    states = [m.add_input(1, 1, HIDDEN_SIZE) for _ in range(1 + (operator == "LSTM"))]
    return add_recurrence(m, operator, x, *states, **attributes)[1:]


def build_gru_cell(m):
    x, hidden = m.add_input(1, FEATURE_COUNT), m.add_input(1, HIDDEN_SIZE)
    first, second = (
        m.Split(sums, axis=1, num_outputs=3, outputs=3)
        for sums in (add_gates(m, x, FEATURE_COUNT, 3), add_gates(m, hidden, HIDDEN_SIZE, 3, 1))
    )
    reset, update = (m.Sigmoid(m.Add(first[i], second[i])) for i in range(2))
    candidate = m.Tanh(m.Add(first[2], m.Mul(reset, second[2])))
    return [m.Add(m.Mul(m.Sub(np.array(1.0), update), candidate), m.Mul(update, hidden))]


def build_lstm_cell_with_one_port(m):
    x, state = m.add_input(1, FEATURE_COUNT), m.add_input(1, 2 * HIDDEN_SIZE)
    states = add_lstm_cell(m, x, *m.Split(state, axis=1, num_outputs=2, outputs=2))
    return [m.Concat(*states, axis=1)]


def add_lstm_cell(m, x, hidden, cell):
    sums = m.Add(add_gates(m, x, FEATURE_COUNT, 4), add_gates(m, hidden, HIDDEN_SIZE, 4, 1))
    write, forget, candidate, read = m.Split(sums, axis=1, num_outputs=4, outputs=4)
    cell = m.Add(m.Mul(m.Sigmoid(forget), cell), m.Mul(m.Sigmoid(write), m.Tanh(candidate)))
    return [m.Mul(m.Sigmoid(read), m.Tanh(cell)), cell]


STATEFUL_CASES = {
    "gru": lambda m: build_node(m, "GRU", linear_before_reset=1),
    "lstm": lambda m: build_node(m, "LSTM"),
    "gru cell": build_gru_cell,
    "lstm cell": lambda m: add_lstm_cell(
        m, *(m.add_input(1, size) for size in (FEATURE_COUNT, HIDDEN_SIZE, HIDDEN_SIZE))
    ),
    "lstm cell with one port": build_lstm_cell_with_one_port,
}


@pytest.mark.parametrize("case", STATEFUL_CASES)
def test_state_bytes_fed_back_follow_float_network_over_long_sequence(case):
    m = ModelBuilder()
    model = m.build_model(STATEFUL_CASES[case](m))
    features, *zeros = (stack[:4] * (i == 0) for i, stack in enumerate(m.generate_samples()))
    network, session = Network(model, ArraySamples([features, *zeros])), create_session(model)
    names, expected = [port.name for port in network.inputs], [x[0] for x in zeros]
    _, *levels = network.quantize_sample([features[0], *expected])
    for x in np.repeat(features, 100, axis=0) * m.rng.uniform(0.5, 1, (400, *features.shape[1:])):
        expected = session.run(None, dict(zip(names, [x.astype("f"), *expected], strict=True)))
        levels = network.run_quantized(
            [network.inputs[0].quantize(x), *levels], "reference"
        ).outputs
    for port, actual, real in zip(network.inputs[1:], levels, expected, strict=True):
        assert compute_snr_db(real, port.dequantize(actual)) > 27


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("GRU", {"direction": "reverse", "clip": 0.7}),
        ("LSTM", {"direction": "bidirectional"}),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_sequence_without_state_ports_matches_onnx_runtime(operator, attributes):
    m = ModelBuilder()
    outputs = add_recurrence(m, operator, m.add_input(4, 2, FEATURE_COUNT), **attributes)
    network = assert_reference_accurate(m.build_model(outputs), m.generate_samples(), 30)
    assert {port.bits for port in network.outputs} == {8}


@pytest.mark.slow
def test_bidirectional_state_ports_are_bit_exact_on_all_targets():
    m = ModelBuilder()
    x, hidden, cell = m.add_input(2, 1, FEATURE_COUNT), *(m.add_input(2, 1, 10) for _ in range(2))
    outputs = add_recurrence(m, "LSTM", x, hidden, cell, direction="bidirectional")
    network = assert_network_correct(m.build_model(outputs), m.generate_samples(1))
    for before, after in zip(network.inputs[1:], network.outputs[1:], strict=True):
        assert (before.quantization, before.byte_count) == (after.quantization, after.byte_count)
    assert "(const uint16_t *)" in format_port(network.outputs[1], "network", "output", 1)


def test_gated_blend_of_two_images_keeps_8_bit_ports():
    m = ModelBuilder()
    first, second = m.add_input(1, 3, 8, 8), m.add_input(1, 3, 8, 8)
    gate = m.Sigmoid(m.add_conv(first, 3, 3, pads=[1] * 4))
    network = Network(m.build_model(m.Add(m.Mul(gate, second), first)), NoiseSamples())
    assert {port.bits for port in network.inputs + network.outputs} == {8}


@pytest.mark.slow
def test_compile_calibrates_recurrent_model_on_images_alone(tmp_path):
    m = ModelBuilder()
    features = m.GlobalAveragePool(m.add_conv(m.add_input(1, 1, 8, 8), 1, FEATURE_COUNT))
    x, hidden = m.Reshape(features, [1, 1, -1]), m.add_input(1, 1, HIDDEN_SIZE)
    model = m.build_model(add_recurrence(m, "GRU", x, hidden)[1])
    (tmp_path / "gru.onnx").write_bytes(model.SerializeToString())
    for index in range(3):
        write_image(tmp_path / f"{index}.png", m.rng.integers(0, 80 * index + 80, (8, 8), np.uint8))
    compile_file(tmp_path / "gru.onnx", tmp_path / "out", open_samples([tmp_path]))
    assert "#define NETWORK_INPUT1_BITS 16" in (tmp_path / "out/network.h").read_text()


def test_accuracy_check_accepts_faint_first_step_of_slow_state():
    m = ModelBuilder()
    weights = (m.generate_weights(1, 3 * HIDDEN_SIZE, n) for n in (FEATURE_COUNT, HIDDEN_SIZE))
    bias = np.repeat([[5.0, 0, 0, 0, 0, 0]], HIDDEN_SIZE, axis=1)
    x, hidden = m.add_input(1, 1, FEATURE_COUNT), m.add_input(1, 1, HIDDEN_SIZE)
    _, state = m.GRU(x, *weights, bias, "", hidden, outputs=2, hidden_size=HIDDEN_SIZE)
    model = m.build_model([m.MatMul(state, m.generate_weights(HIDDEN_SIZE, 3)), state])
    features, states = m.generate_samples(1)
    accuracy = Network(model, ArraySamples([features, 0 * states])).measure_accuracy(10)
    assert accuracy[0].snr_db > 20


def test_import_refuses_long_sequence():
    m = ModelBuilder()
    model = m.build_model(add_recurrence(m, "GRU", m.add_input(129, 1, FEATURE_COUNT)))
    with pytest.raises(MidgeError, match="has 129 steps, and the limit is 128"):
        Network(model, NoiseSamples())
