"""Integer ports, and ONNX's quantised forms, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from compiler.models import (
    ModelBuilder,
    assert_network_correct,
    compute_float_outputs,
    compute_snr_db,
)
from midge.compiler.file_api import run_files
from midge.compiler.network import Network
from midge.compiler.samples import ArraySamples
from midge.core.errors import MidgeError

QONNX = "qonnx.custom_op.general"


def set_port_types(model, input_type, output_type):
    model.graph.input[0].type.tensor_type.elem_type = input_type
    model.graph.output[0].type.tensor_type.elem_type = output_type
    return model


def build_int8_model():
    m = ModelBuilder()
    x = m.DequantizeLinear(m.add_input(1, 4, 6, 6), 0.02, np.int8(-7))
    weights = m.DequantizeLinear(m.rng.integers(-127, 128, (4, 4, 1, 1), np.int8), 0.004)
    y = m.QuantizeLinear(m.Conv(x, weights), 0.02, np.int8(5))
    model = set_port_types(m.build_model(y), TensorProto.INT8, TensorProto.INT8)
    return model, m.rng.integers(-128, 128, (1, 4, 6, 6), np.int8)


def test_run_files_with_int8_ports_takes_and_gives_int8(tmp_path):
    model, sample = build_int8_model()
    onnx.save(model, tmp_path / "n.onnx")
    np.save(tmp_path / "x.npy", sample)
    run_files(tmp_path / "n.onnx", [tmp_path / "x.npy"], tmp_path / "y.npy", target="reference")
    actual, (expected,) = np.load(tmp_path / "y.npy"), compute_float_outputs(model, [sample])
    assert actual.dtype == np.int8 and np.mean(actual == expected) > 0.98
    network = Network(model)
    assert [layer.kind for layer in network.graph.layers] == ["Conv"]
    assert (network.inputs[0].scale, network.inputs[0].zero_point) == (pytest.approx(0.02), 121)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [("f4", 1, "is float32; give round"), ("u1", 1, "is uint8"), ("i8", 200, "spans 200 to 200")],
)
def test_run_rejects_array_of_another_type(dtype, value, message):
    model, sample = build_int8_model()
    with pytest.raises(MidgeError, match=message):
        Network(model).run([np.full(sample.shape, value, dtype)], "reference")


def test_uint8_input_that_is_cast_is_calibrated_on_its_integers():
    m = ModelBuilder()
    y = m.add_conv(m.Div(m.Cast(m.add_input(1, 1, 8, 8), to=1), 255.0), 1, 4)
    model = set_port_types(m.build_model(y), TensorProto.UINT8, TensorProto.FLOAT)
    sample = m.rng.integers(0, 256, (1, 1, 8, 8), np.uint8)
    (actual,) = Network(model, ArraySamples([sample])).run([sample], "reference").outputs
    assert compute_snr_db(compute_float_outputs(model, [sample])[0], actual) > 33


@pytest.mark.parametrize(
    "build",
    [
        lambda m, q: m.Pad(q, [0, 0, 1, 0, 0, 0, 0, 2]),
        lambda m, q: m.Pad(q, [0, 0, 1, 0, 0, 0, 0, 2], np.int8(-3)),
        lambda m, q: m.Clip(m.Transpose(q), np.int8(2), np.int8(9)),
        lambda m, q: m.Relu(m.MaxPool(q, kernel_shape=[2, 2])),
        lambda m, q: m.Concat(q, m.QuantizeLinear("x0", 0.25, np.int8(1)), axis=1),
        lambda m, q: m.Concat(q, np.full((1, 1, 4, 4), 100, np.int8), axis=1),
        lambda m, q: m.QuantizeLinear(m.Cast(m.Cast(q, to=6), to=1), 1.0, np.int8(0)),
        lambda m, q: m.QuantizeLinear(m.DequantizeLinear(q, 3.0, np.int8(9)), 1.0, np.int8(0)),
    ],
)
def test_operator_on_integers_matches_onnx_runtime_exactly(build):
    m = ModelBuilder()
    y = build(m, m.QuantizeLinear(m.add_input(1, 2, 4, 4), 0.25, np.int8(-3)))
    model = set_port_types(m.build_model(y), TensorProto.FLOAT, TensorProto.INT8)
    sample = [m.rng.integers(-40, 40, (1, 2, 4, 4)).astype(np.float32) / 4]
    (actual,) = Network(model).run(sample, "reference").outputs
    np.testing.assert_array_equal(actual, compute_float_outputs(model, sample)[0], strict=True)


def build_float_model():
    m = ModelBuilder(opset=21)
    x = m.Relu(m.add_conv(m.add_input(1, 3, 8, 8), 3, 8, pads=[1] * 4))
    x = m.Add(x, m.LeakyRelu(m.add_conv(x, 8, 8, group=8, pads=[1] * 4), alpha=0.2))
    x = m.Mul(x, m.Sigmoid(m.GlobalAveragePool(x)))
    pools = (pool(x, kernel_shape=[2, 2], strides=[2, 2]) for pool in (m.MaxPool, m.AveragePool))
    x = m.Flatten(m.Concat(*pools, axis=1))
    x = m.Gemm(x, m.generate_weights(32, 256), m.generate_weights(32), transB=1)
    model = m.build_model(m.Softmax(m.MatMul(x, m.generate_weights(32, 6))))
    model.ir_version = 10
    return model, m.generate_samples(8)


def assert_matches_onnx_runtime(network, model, stack, min_db):
    expected = np.vstack([compute_float_outputs(model, [sample])[0] for sample in stack])
    assert compute_snr_db(expected, network.run([stack], "reference").outputs[0]) > min_db


@pytest.mark.parametrize(
    ("form", "activations", "weights", "options"),
    [
        ("QOperator", "QUInt8", "QInt8", {"per_channel": True}),
        ("QOperator", "QUInt8", "QUInt8", {}),
        ("QDQ", "QInt8", "QInt4", {"per_channel": True}),
        ("QDQ", "QUInt16", "QInt8", {"extra_options": {"UseQDQContribOps": True}}),
        ("QDQ", "QInt8", "QInt8", {"extra_options": {"AddQDQPairToWeight": True}}),
    ],
)
def test_statically_quantized_model_needs_no_calibration(
    form, activations, weights, options, tmp_path
):
    from onnxruntime import quantization

    model, (stack,) = build_float_model()
    feeds = ({"x0": sample} for sample in stack)
    methods = {"get_next": lambda _: next(feeds, None)}
    quantization.quantize_static(
        model,
        tmp_path / "q.onnx",
        type("Reader", (quantization.CalibrationDataReader,), methods)(),
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        **options,
    )
    model = onnx.load(tmp_path / "q.onnx")
    assert_matches_onnx_runtime(Network(model), model, stack, 25)


def test_dynamically_quantized_model_has_the_layers_of_the_float_one(tmp_path):
    from onnxruntime import quantization

    model, stacks = build_float_model()
    expected = [layer.kind for layer in Network(model, ArraySamples(stacks)).graph.layers]
    quantization.quantize_dynamic(
        model, tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8
    )
    network = Network(tmp_path / "q.onnx", ArraySamples(stacks))
    assert [layer.kind for layer in network.graph.layers] == expected
    assert_matches_onnx_runtime(network, network.model, stacks[0], 25)


def test_dynamically_quantized_lstm_matches_onnx_runtime(tmp_path):
    from onnxruntime import quantization

    m = ModelBuilder()
    weights = m.generate_weights(1, 16, 6), m.generate_weights(1, 16, 4)
    model = m.build_model(m.LSTM(m.add_input(3, 1, 6), *weights, hidden_size=4, outputs=3)[0])
    quantization.quantize_dynamic(model, tmp_path / "q.onnx", per_channel=True)
    stacks = m.generate_samples()
    network = Network(tmp_path / "q.onnx", ArraySamples(stacks))
    assert network.model.graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert_matches_onnx_runtime(network, network.model, stacks[0][:1], 25)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_weights_of_4_bits_in_blocks_match_onnx_runtime(has_zero_points):
    m = ModelBuilder(opset=21)
    levels = m.rng.integers(-8, 8, (40, 40)).astype(ml_dtypes.int4)
    weights = m.DequantizeLinear(levels, m.rng.uniform(0.01, 0.1, (3, 40)), axis=0, block_size=16)
    packed = [m.rng.integers(0, 256, (5, 3, 8), np.uint8), m.rng.uniform(0.01, 0.1, 15)]
    packed += [m.rng.integers(0, 256, 10, np.uint8)] * has_zero_points
    x = m.MatMul(m.add_input(1, 40), weights)
    y = m.MatMulNBits(x, *packed, domain="com.microsoft", K=40, N=5, bits=4, block_size=16)
    model, stacks = m.build_model(y), m.generate_samples()
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_matches_onnx_runtime(Network(model, ArraySamples(stacks)), model, stacks[0], 30)


def add_clipped_qdq(m, x, scale, bits, is_signed):
    dtype, low = (np.int8, -(2 ** (bits - 1))) if is_signed else (np.uint8, 0)
    integers = m.Clip(m.QuantizeLinear(x, scale, dtype(0)), dtype(low), dtype(low + 2**bits - 1))
    return m.DequantizeLinear(integers, scale, dtype(0))


def add_int4_qdq(m, x, scale, bits, is_signed):
    return m.add_qdq(x, scale, np.zeros((), ml_dtypes.int4 if is_signed else ml_dtypes.uint4))


def add_qonnx_quant(m, x, scale, bits, is_signed):
    return m.Quant(x, scale, 0.0, float(bits), domain=QONNX, signed=int(is_signed), narrow=0)


def build_narrow_model(quantize, bits):
    m = ModelBuilder(opset=21)
    x, step = quantize(m, m.add_input(1, 4, 8, 8), 2.9 / 2**bits, bits, True), 1.37 / 2**bits
    for _ in range(2):
        weights = quantize(m, m.generate_weights(4, 4, 3, 3), step, bits, True)
        x = m.Relu(m.Conv(x, weights, m.generate_weights(4), pads=[1] * 4))
        x = quantize(m, x, 2.3 / 2**bits, bits, False)
    return m.build_model(x), m.generate_samples(2)[0]


@pytest.mark.parametrize(
    ("quantize", "bits"),
    [(add_clipped_qdq, 2), (add_clipped_qdq, 6), (add_int4_qdq, 4), (add_qonnx_quant, 3)],
)
def test_model_of_under_8_bits_keeps_its_rounding(quantize, bits):
    model, stack = build_narrow_model(quantize, bits)
    assert_matches_onnx_runtime(
        Network(model), build_narrow_model(add_clipped_qdq, bits)[0], stack, 30
    )


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda m, x: m.BipolarQuant(x, 2.0, domain=QONNX), [-2, -2, 2, 2, 2]),
        (
            lambda m, x: m.Quant(x, 2.0, 0.0, 2.0, domain=QONNX, narrow=1, rounding_mode="FLOOR"),
            [-2, -2, 0, 2, 2],
        ),
        (lambda m, x: m.Trunc(x, 1.0, 0.0, 8.0, 2.0, 3.0, domain=QONNX), [-8, -2, 0, 2, 6]),
    ],
)
def test_qonnx_quantizer_rounds_by_its_mode(build, expected):
    m = ModelBuilder()
    model = m.build_model(build(m, m.add_qdq(m.add_input(1, 5), 1.0, np.int8(0))))
    (actual,) = Network(model).run([np.float32([[-20, -1, 0, 3, 20]])], "reference").outputs
    assert actual[0] == pytest.approx(expected)


@pytest.mark.slow
def test_fully_quantized_convolutions_give_the_integers_of_onnx_runtime():
    m = ModelBuilder()
    x = m.add_qdq(m.add_input(1, 16, 6, 6), 0.0101, np.int8(-27))
    for channel_count, scale in ((16, 0.0231), (16, 0.0373), (5, 0.0517)):
        levels = m.rng.integers(-127, 128, (channel_count, 16, 3, 3), np.int8)
        levels[0], levels[1] = 127, 0  # The largest sum, and none.
        weights = m.DequantizeLinear(levels, m.rng.uniform(1e-4, 2e-3, channel_count), axis=0)
        x = m.Conv(x, weights, m.generate_weights(channel_count), pads=[1] * 4)
        x = m.add_qdq(x, scale, np.int8(9))
    assert_network_correct(m.build_model(x), m.generate_samples(), 70, is_calibrated=False)
