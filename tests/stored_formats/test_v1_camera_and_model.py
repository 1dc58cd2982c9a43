import json

import numpy as np
import onnx
import pytest

from midge import HandDetector, Lens, detect_files, read_lens
from midge.compiler.frontend.metadata import Metadata


def test_read_lens_returns_stored_intrinsics(v1_directory):
    expected = Lens(324, 244, (181.5, 182.25), (163.0, 121.5), (-0.07, -0.006, -0.003, 0.002))
    assert read_lens(v1_directory / "lens.json") == expected


def test_model_metadata_has_stored_values(v1_directory):
    metadata = Metadata.from_model(onnx.load(v1_directory / "model.onnx"))
    assert (metadata.threshold, metadata.architecture) == (0.625, "hand")
    assert metadata.ranges == {
        "frame": (0, 1),
        "logits": (-6, 2),
        "scores": (0, pytest.approx(0.8808, abs=1e-4)),
        "distances": (0, 16),
    }


def test_detector_uses_stored_threshold_and_ranges(v1_directory):
    """For a white 2x2 cell, the model scores sigmoid(2) at distances of 10, 12, 14 and 16 px."""
    detector, image = HandDetector(v1_directory / "model.onnx"), np.zeros((122, 162), np.uint8)
    image[60:62, 80:82] = 255
    hands = detector.detect(image)
    assert detector.threshold == 0.625
    assert hands.scores == pytest.approx([0.88], abs=0.01)
    assert hands.boxes[0] == pytest.approx([71, 49, 95, 77], abs=0.2)


def test_camera_recording_yields_frames_in_recorded_order(v1_directory):
    directory = v1_directory / "camera_recording"
    header, *entries = map(json.loads, (directory / "frames.jsonl").read_text().splitlines())
    detector = HandDetector(v1_directory / "model.onnx")
    frames = [frame for frame, _ in detect_files(detector, [directory])]
    assert header["format"] == 1
    assert [entry["arrived_s"] for entry in entries] == [0, 0.125, 0.25]
    assert [frame.path.name for frame in frames] == [entry["file"] for entry in entries]
    for index, frame in enumerate(frames):
        assert np.array_equal(frame.pixels, np.tile(np.arange(64) + 50 * index, (48, 1)))
