"""TensorFlow Lite files, against the stored outputs of LiteRT's interpreter."""

import numpy as np
import pytest

from compiler.models import compute_snr_db
from compiler.tflite_cases import FLOAT_CASES, LITERT_OUTPUTS, QUANTIZED_CASES, build_case
from compiler.tflite_models import TfliteBuilder
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.model_file import read_model
from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.core.errors import MidgeError
from midge.vision.preprocessing import Preprocessing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def write_case(name, path):
    data, sample = build_case(name)
    path.write_bytes(data)
    return sample


def read_litert_output(name, index):
    with np.load(LITERT_OUTPUTS) as arrays:
        return arrays[f"{name} {index}"]


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_float_graph_matches_litert(name, path):
    sample = write_case(name, path)
    graph = import_model(read_model(path))
    values = dict(graph.trace_float(graph.convert_sample(sample)))
    for index, output in enumerate(graph.outputs):
        expected = read_litert_output(name, index)
        assert (output.shape, output.port.dtype) == (expected.shape, expected.dtype)
        snr_db = compute_snr_db(
            output.port.convert_array(expected).ravel(), values[output.tensor].ravel()
        )
        assert snr_db > (35 if name.startswith("hybrid") else 90)  # LiteRT rounds a hybrid's input.


@pytest.mark.parametrize("name", QUANTIZED_CASES)
def test_quantized_model_matches_litert_without_calibration(name, path):
    sample = write_case(name, path)
    network = Network(path)
    for index, actual in enumerate(network.run(sample, "reference").outputs):
        expected = read_litert_output(name, index)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        step = network.outputs[index].scale if actual.dtype == np.float32 else 1
        assert np.abs(actual.astype(float) - expected).max() <= 1.01 * step


@pytest.mark.slow
def test_int8_model_is_bit_exact_on_all_targets(path):
    sample = write_case("int8", path)
    network = Network(path)
    inputs = network.quantize_sample(sample)
    expected = network.compute_checksums(inputs, "reference")
    assert network.compute_checksums(inputs, "host") == expected
    assert network.compute_checksums(inputs, "gap8") == expected


def test_channels_last_layout_adds_no_layer(path):
    write_case("int8", path)
    network = Network(path)
    # The first layer adds the input's margins.
    expected = ["Gather", "Conv", "Depthwise", "Add", "GlobalMean", "Conv", "Softmax"]
    assert [layer.kind for layer in network.graph.layers] == expected
    assert [port.channels for port in network.inputs + network.outputs] == [3, 4, 8]


def test_function_of_a_channel_slice_keeps_the_pixels(path):
    m = TfliteBuilder()
    half = m.SLICE(m.add_input(1, 3, 5, 16), [0] * 4, [1, 3, 5, 8], shape=(1, 3, 5, 8))
    path.write_bytes(m.build_file(m.TANH(half, shape=(1, 3, 5, 8))))
    layers = import_model(read_model(path)).layers
    assert [layer.output.shape for layer in layers] == [(3, 5, 8)] * 2


def test_open_size_comes_from_shapes(path):
    m = TfliteBuilder()
    path.write_bytes(m.build_file(m.RELU(m.add_input(1, 1, 1, 2, ShapeSignature=[-1, -1, -1, 2]))))
    assert Network(path, NoiseSamples(), shapes=[(1, 3, 4, 2)]).outputs[0].shape == (1, 3, 4, 2)
    with pytest.raises(MidgeError, match="give --shape"):
        Network(path, NoiseSamples())


def test_accuracy_limit_refuses_fully_quantized_model_with_wrong_output(path, monkeypatch):
    write_case("int8", path)
    network = Network(path)
    monkeypatch.setattr(network.graph.layers[-1], "evaluate_quantized", np.zeros_like)
    with pytest.raises(MidgeError, match="under the limit of 10 dB"):
        network.measure_accuracy(10)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_preprocessing_maps_frame_to_whole_range_of_integer_input(dtype, path):
    m = TfliteBuilder()
    fields = {"dtype": dtype, "scale": 0.3, "zero_point": 100}
    path.write_bytes(m.build_file(m.RESHAPE(m.add_input(1, 8, 32, 1, **fields), [1, -1], **fields)))
    model = Preprocessing.create((0, 0, 32, 8), (0, 1), (), ()).extend_model(read_model(path))
    frame = np.zeros((1, 1, 122, 162), np.float32)
    frame[..., :8, :32] = np.arange(256).reshape(8, 32) / 255
    (actual,) = Network(model).run([frame], "reference").outputs
    assert actual[0].tolist() == list(np.arange(256) + np.iinfo(dtype).min)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, x: m.TFLite_Detection_PostProcess(x), "without its postprocessing"),
        (lambda m, x: m.FlexErf(m.RFFT2D(x, shape=[4])), "'FlexErf', 'RFFT2D'; the supported"),
        (lambda m, x: m.ADD(x, m.add_tensor([4])), "neither stored nor computed"),
        (lambda m, x: m.RELU(x, dtype="complex64"), "unsupported type complex64"),
        (lambda m, x: m.SLICE(x, m.add_input(2, dtype="int32"), [1, 1]), "must be a constant"),
        (lambda m, x: m.QUANTIZE(x, dtype="int8", scale=np.nan), "damaged .* not finite"),
        (lambda m, x: m.ADD(x, m.add_tensor([9], values=np.ones(2))), "truncated or damaged"),
        (lambda m, x: m.ADD(x, m.add_tensor([2**30], values=np.ones(2))), "limit of 256 MiB"),
    ],
)
def test_read_model_refuses_with_cause(build, message, path):
    m = TfliteBuilder()
    path.write_bytes(m.build_file(build(m, m.add_input(1, 4))))
    with pytest.raises(MidgeError, match=message):
        read_model(path)


def test_read_model_goes_by_identifier_before_suffix(path):
    write_case("int8", renamed := path.with_suffix(".lite"))
    assert read_model(renamed).graph.input[0].name == "t0"
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(MidgeError, match="not a TensorFlow Lite model"):
        read_model(path)


def test_huge_tensor_is_refused_when_read(path):
    m = TfliteBuilder()
    path.write_bytes(m.build_file(m.RESHAPE(m.add_input(1, 4_100, 4_100, 1), [1, -1])))
    with pytest.raises(MidgeError, match="over the limit of 16,777,216 elements"):
        read_model(path)


def test_damaged_file_raises_only_midge_error(path):
    data, _ = build_case("int8")
    rng, refusal_count = np.random.default_rng(0), 0
    for trial in range(60):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(8, len(data), 4)] = rng.integers(0, 256, 4)
        path.write_bytes(damaged.tobytes() if trial % 4 else data[: rng.integers(len(data) - 8)])
        try:
            import_model(read_model(path))
        except MidgeError:
            refusal_count += 1
    assert refusal_count > 30
