"""`midge run` on images, and the cache of `midge profile`."""

import numpy as np
import onnx
import pytest

from compiler.models import ModelBuilder
from compiler.tflite_models import TfliteBuilder
from midge.camera.images import write_image
from midge.compiler import network
from midge.compiler.file_api import profile_file

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 10, 3), np.uint8)
RUN = ("--target", "reference", "--out", "y.npy")


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for index, pixels in enumerate(PIXELS):
        write_image(tmp_path / f"frames/{index}.png", pixels)
    return "frames"


def test_run_maps_images_to_the_integers_of_a_tflite_input(midge, frames, tmp_path):
    m = TfliteBuilder()
    fields = {"dtype": "int8", "scale": 0.1, "zero_point": 3}
    y = m.RESHAPE(m.add_input(1, 8, 10, 3, **fields), [1, -1], **fields)
    (tmp_path / "n.tflite").write_bytes(m.build_file(y))
    status, stdout, stderr = midge("run", "n.tflite", "--input", frames, *RUN)
    assert (status, stderr) == (0, "") and "declared by the model" in stdout
    expected = (PIXELS.reshape(3, -1) ^ 128).view(np.int8)
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


def test_run_normalizes_an_image_and_takes_open_sizes_from_it(midge, frames):
    m = ModelBuilder()
    onnx.save(m.build_model(m.Identity(m.add_input("n", 3, "h", "w"))), "n.onnx")
    options = ("--mean", "0.5,0.4,0.3", "--std", "0.25")
    assert midge("run", "n.onnx", "--input", "frames/1.png", *options, *RUN)[0] == 0
    expected = (PIXELS[1:2] / 255 - (0.5, 0.4, 0.3)) / 0.25
    assert np.load("y.npy") == pytest.approx(expected.transpose(0, 3, 1, 2), abs=0.01)


def test_run_gives_consecutive_images_to_two_inputs(midge, frames):
    m = ModelBuilder()
    y = m.Sub(m.add_input(1, 3, 8, 10), m.add_input(1, 3, 8, 10))
    onnx.save(m.build_model(y), "n.onnx")
    status, _, stderr = midge("run", "n.onnx", "--input", "frames/0.png", *RUN)
    assert status == 2 and "takes 2 images, but got 1" in stderr
    assert "not both" in midge("run", "n.onnx", "--input", frames, "--input", "x.npy", *RUN)[2]
    assert midge("run", "n.onnx", "--input", frames, *RUN)[0] == 0
    expected = -np.diff(PIXELS / 255, axis=0).transpose(0, 3, 1, 2)
    assert np.load("y.npy") == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_second_profile_builds_and_emulates_nothing(tmp_path, monkeypatch):
    m = ModelBuilder()
    onnx.save(m.build_model(m.Relu(m.add_input(1, 4))), path := tmp_path / "n.onnx")
    expected = profile_file(path)
    monkeypatch.delattr(network, "build_quantized_graph")
    monkeypatch.delattr(network.Network, "run_emulator")
    assert profile_file(path) == expected
