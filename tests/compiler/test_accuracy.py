"""An inaccurate network is refused with its cause, and an accurate one is not."""

import numpy as np
import onnx
import pytest

from compiler.models import ModelBuilder, compute_float_outputs, compute_snr_db
from midge.compiler.accuracy.diagnosis import AccuracyError
from midge.compiler.accuracy.verification import verify_network
from midge.compiler.file_api import run_files
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.network import Network
from midge.compiler.passes.calibration import calibrate_ranges
from midge.compiler.samples import ArraySamples
from midge.vision.pretrained import model_path


def build_two_layers(gains=1.0, activation="Identity"):
    """Return a model whose hidden channels are scaled by `gains` and back, and 20 samples."""
    m, gains = ModelBuilder(), np.broadcast_to(gains, 8).reshape(8, 1, 1, 1)
    x = m.Relu(
        m.Conv(m.add_input(1, 1, 12, 12), m.generate_weights(8, 1, 3, 3) * gains, name="first")
    )
    x = m.Conv(x, m.generate_weights(4, 8, 3, 3) / gains.swapaxes(0, 1), name="second")
    return m.build_model(getattr(m, activation)(x)), m.rng.random((20, 1, 12, 12), np.float32)


def run_stack(directory, model, stack, **options):
    onnx.save(model, directory / "net.onnx")
    np.save(directory / "x.npy", stack)
    paths = directory / "net.onnx", [directory / "x.npy"], directory / "y.npy"
    return np.load(run_files(*paths, target="reference", **options)[0][0])


def compute_expected(model, stack):
    return np.vstack([compute_float_outputs(model, [sample[None]])[0] for sample in stack])


def test_reported_ratios_match_onnx_runtime(tmp_path):
    (model, stack), reports = build_two_layers(), []
    actual = run_stack(tmp_path, model, stack, on_accuracy=reports.append)
    expected, (output,) = compute_expected(model, stack), reports[0].outputs
    by_sample = list(map(compute_snr_db, expected, actual))
    assert output.overall_db == pytest.approx(compute_snr_db(expected, actual), abs=0.06)
    assert output.sample_db == pytest.approx(min(by_sample), abs=0.06)
    assert output.sample == np.argmin(by_sample)
    assert output.snr_db == min(output.channel_db, output.sample_db) < output.overall_db


@pytest.fixture
def unrefined(monkeypatch):
    """Keep one range for each tensor, as where a layer does not pass channel scales on."""
    monkeypatch.setattr("midge.compiler.passes.pipeline.refine_graph", lambda *_: None)


@pytest.mark.usefixtures("unrefined")
def test_verify_names_layer_with_uneven_channels():
    model, stack = build_two_layers([3000, *[1] * 7])
    network = Network(model, ArraySamples([stack]))
    with pytest.raises(AccuracyError, match=r"lost at layer 'first'.*share one scale.*Try"):
        verify_network(network)
    assert verify_network(network, min_snr_db=-20).outputs[0].snr_db < 5


@pytest.mark.usefixtures("unrefined")
def test_verify_refuses_lost_channel_that_overall_ratio_hides():
    m = ModelBuilder()
    x = m.Mul(m.add_conv(m.add_input(1, 4, 8, 8), 4, 4), np.array([1, 1, 1e-3, 1]).reshape(4, 1, 1))
    model = m.build_model(m.Conv(m.Relu(x), np.eye(4).reshape(4, 4, 1, 1)))
    with pytest.raises(AccuracyError, match=r"overall [34]\d\.\d dB, channel 2 -?\d\.\d dB"):
        verify_network(Network(model, ArraySamples(m.generate_samples())))


@pytest.mark.parametrize(
    ("gain", "activation"), [(1e4, "Identity"), (150, "Identity"), (1e4, "Sigmoid")]
)
def test_verify_refuses_calibration_flattened_by_outlier(gain, activation):
    model, stack = build_two_layers(activation=activation)
    stack[7] *= gain
    with pytest.raises(AccuracyError, match=r"flattened\. Remove outliers, such as sample 7"):
        verify_network(Network(model, ArraySamples([stack])))


def test_network_run_refuses_softmax_of_offset_logits():
    m = ModelBuilder()
    model, logits = m.build_model(m.Softmax(m.add_input(1, 4))), np.float32([[0, 1, 2, 3]]) + 10_000
    with pytest.raises(AccuracyError, match="lost at the input 'x0'"):
        Network(model, ArraySamples([logits])).run([logits], "reference")


@pytest.mark.slow
@pytest.mark.parametrize("gain", [1e4, 10, 1e-4])
def test_run_keeps_every_sample_beside_outlier(tmp_path, gain):
    model, stack = build_two_layers()
    stack = np.tile(stack, (15, 1, 1, 1))
    stack[3] *= gain
    actual = run_stack(tmp_path, model, stack)
    assert min(map(compute_snr_db, compute_expected(model, stack), actual)) > 30


def test_calibration_uses_every_array_sample():
    model, stack = build_two_layers()
    stack = np.tile(stack, (15, 1, 1, 1))
    stack[3, 0, 0, 0] = 2.55
    assert Network(model, ArraySamples([stack])).inputs[0].scale == pytest.approx(0.01)


def test_run_accepts_scalar_output_that_is_near_zero(tmp_path):
    m = ModelBuilder()
    model = m.build_model(m.Gemm(m.add_input(1, 2), np.array([[1.0], [-1.0]])))
    calibration = ArraySamples(m.generate_samples(50))
    actual = run_stack(tmp_path, model, np.float32([[0.501, 0.5]]), calibration=calibration)
    assert actual.item() == pytest.approx(0.001, abs=0.02)


def test_run_names_single_clipped_sample(tmp_path, caplog):
    model, stack = build_two_layers()
    calibration = ArraySamples([stack.copy()])
    stack[13] *= 1.3
    run_stack(tmp_path, model, stack, calibration=calibration)
    assert "in sample 13, input 'x0' lies outside" in caplog.text


@pytest.mark.parametrize("scale", [1, -1, 5, 1 / 128, 1 / 255, 1 / 256])
def test_small_integers_are_not_taken_for_camera_bytes(tmp_path, scale):
    m = ModelBuilder()
    model = m.build_model(m.Resize(m.add_input(1, 1, 2, 2), "", [1.0, 1, 2, 2], mode="linear"))
    actual = run_stack(tmp_path, model, np.float32([[[[1, 2], [3, 4]]]]) * scale)
    assert actual[0, 0, 0] / scale == pytest.approx([1, 1.25, 1.75, 2], abs=0.02)


def build_constant_channels(m, x):
    weights, bias = m.generate_weights(6, 4, 1, 1), np.array([0, 0, 1e-4, 7, -50, 0])
    weights[1:4] = 0
    return m.Relu(m.Conv(x, weights, bias))


@pytest.mark.parametrize("sample_count", [1, 12])
@pytest.mark.parametrize(
    "build",
    [
        build_constant_channels,
        lambda m, x: m.Mul(x, np.outer(*[np.hanning(8)[1:-1] ** 4] * 2)),
        lambda m, x: m.Concat(x, np.geomspace(1e-5, 1, 36).reshape(1, 1, 6, 6), axis=1),
        lambda m, x: m.Gemm(m.Flatten(x), m.generate_weights(144, 300)),
        lambda m, x: m.Softmax(m.Gemm(m.Flatten(x), 2 * m.generate_weights(144, 20))),
        lambda m, x: m.Sigmoid(
            m.Conv(x, 2 * m.generate_weights(3, 4, 1, 1), np.array([-3.0, -9, -14]))
        ),
    ],
)
def test_verify_accepts_outputs_with_absent_signal(build, sample_count):
    m = ModelBuilder()
    model, (stack,) = (
        m.build_model(build(m, m.add_input(1, 4, 6, 6))),
        m.generate_samples(sample_count),
    )
    stack[1:2] = 0
    assert verify_network(Network(model, ArraySamples([stack]))).outputs[0].snr_db > 15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hand", "yolf", "flow", "nanoflownet-s"])
def test_verify_accepts_shipped_model_without_samples(name):
    report = verify_network(Network(model_path(name)))
    assert report.is_synthetic and min(output.snr_db for output in report.outputs) > 13


@pytest.fixture
def detector():
    """A detector of bright spots, frames without one, and frames with one."""
    m = ModelBuilder()
    x = m.Conv(m.add_input(1, 1, 8, 8), np.full((1, 1, 2, 2), 3.0), np.array([-7.0]), name="head")
    empty = m.rng.uniform(0, 0.55, (8, 1, 8, 8)).astype(np.float32)
    positive = empty.copy()
    positive[:, :, 3:5, 3:5] = 1
    return m.build_model(m.Sigmoid(x)), ArraySamples([empty]), ArraySamples([positive])


def test_verify_refuses_calibration_that_saturates_trained_model(detector):
    model, empty, positive = detector
    Metadata(calibrate_ranges(import_model(model), positive), threshold=0.6).write_to(model)
    with pytest.raises(AccuracyError, match=r"would saturate the model.*'head'.*Omit --calibrate"):
        verify_network(Network(model, empty))
    assert verify_network(Network(model, positive)).outputs[0].snr_db > 25


def test_verify_warns_of_capped_scores_without_stored_ranges(detector, caplog):
    model, empty, _ = detector
    verify_network(Network(model, empty))
    assert "can never report more" in caplog.text
