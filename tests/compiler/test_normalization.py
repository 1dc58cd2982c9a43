"""Calibration images are normalised as the model expects."""

import numpy as np
import pytest
from PIL import Image

from compiler.models import ModelBuilder, compute_float_outputs, compute_snr_db
from midge.compiler.accuracy.input_evidence import resolve_normalization
from midge.compiler.accuracy.verification import verify_network
from midge.compiler.network import Network
from midge.compiler.samples import open_samples
from midge.core.errors import MidgeError
from midge.vision.frame_pipeline import FramePipeline

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHAPE = (1, 3, 12, 12)


@pytest.fixture
def pixels(tmp_path):
    """Six RGB images, channels first and from 0 to 1, which are also saved in `tmp_path`."""
    images = np.random.default_rng(0).integers(0, 256, (6, 12, 12, 3), np.uint8)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    return images.transpose(0, 3, 1, 2).astype(np.float32) / 255


def normalize_pixels(pixels):
    return ((pixels - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))).astype(np.float32)


def build_with_batch_norm(training_inputs):
    m = ModelBuilder()
    x, weights = (
        m.add_input(*SHAPE),
        m.generate_weights(8, 3, 1, 1) * np.geomspace(0.1, 3, 8).reshape(8, 1, 1, 1),
    )
    sums = np.einsum("nchw,oc->onhw", training_inputs, weights[..., 0, 0]).reshape(8, -1)
    statistics = np.ones(8), np.zeros(8), sums.mean(axis=1), sums.var(axis=1)
    return m.build_model(m.BatchNormalization(m.Conv(x, weights), *statistics))


def test_mean_and_std_calibrate_for_normalized_input(tmp_path, pixels):
    images, sample = open_samples([tmp_path], mean=MEAN, std=STD), normalize_pixels(pixels[:1])
    assert next(images([SHAPE]))[0] == pytest.approx(sample, abs=1e-5)
    model = build_with_batch_norm(normalize_pixels(pixels))
    actual = Network(model, images).run([sample], "reference").outputs[0]
    assert compute_snr_db(compute_float_outputs(model, [sample])[0], actual) > 30


def test_default_is_refused_only_against_batch_norm_statistics(tmp_path, pixels):
    images = open_samples([tmp_path])
    assert resolve_normalization(images, build_with_batch_norm(pixels), (), None) == images
    model = build_with_batch_norm(normalize_pixels(pixels))
    with pytest.raises(MidgeError, match=r"0\.23 times the contrast.*--mean and --std"):
        resolve_normalization(images, model, (), None)
    given = open_samples([tmp_path], mean=[0], std=[1])
    assert resolve_normalization(given, model, (), None) == given


def test_untrained_batch_norm_is_no_evidence(tmp_path, pixels, caplog):
    m, images = ModelBuilder(), open_samples([tmp_path])
    model = m.build_model(
        m.add_batch_norm(m.Conv(m.add_input(*SHAPE), m.generate_weights(8, 3, 3, 3) / 20), 8)
    )
    assert resolve_normalization(images, model, (), None) == images
    assert "assuming that the model takes RGB from 0 to 1" in caplog.text


def test_declared_input_range_replaces_default(tmp_path, pixels):
    m = ModelBuilder()
    model = m.build_model(
        m.add_conv(m.add_qdq(m.add_input(*SHAPE), np.float32(1), np.int8(0)), 3, 4)
    )
    images = resolve_normalization(open_samples([tmp_path]), model, (), None)
    assert next(images([SHAPE]))[0] == pytest.approx(255 * pixels[:1] - 128, abs=1e-3)


def test_verify_refuses_normalization_that_extension_does_not_apply(tmp_path, pixels):
    m = ModelBuilder()
    x = m.add_input(1, 1, 12, 12)
    model = m.build_model([m.Sigmoid(m.add_conv(x, 1, 1)), m.Relu(m.add_conv(x, 1, 4))])
    network = Network(
        model, open_samples([tmp_path], mean=[0.5], std=[0.2]), extension=FramePipeline((12, 12))
    )
    with pytest.raises(MidgeError, match="preprocessing gives the model values from 0 to 1"):
        verify_network(network)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"mean": [0, 1]}, "--mean has 2 values"), ({"std": [0]}, "--std positive")],
)
def test_invalid_mean_or_std_is_refused(tmp_path, pixels, options, message):
    with pytest.raises(MidgeError, match=message):
        next(open_samples([tmp_path], **options)([SHAPE]))
