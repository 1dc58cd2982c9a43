import cv2
import numpy as np
import pytest

from midge.camera.lens import Lens
from midge.camera.lens_file import read_lens
from midge.core.errors import MidgeError

MATRIX = np.array([[180.0, 0, 160], [0, 182, 120], [0, 0, 1]])
EXPECTED = Lens(324, 244, (180, 182), (160.5, 120.5), (-0.07, 0.01, 1e-5, 0))
ROS = """image_width: 324
image_height: 244
camera_matrix: {rows: 3, cols: 3, data: [180, 0, 160, 0, 182, 120, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.07, 0.01, 1e-05, 0., 0]}
"""
CAMERA_INFO = """height: 244
width: 324
D: [-0.07, 0.01, 1e-05, 0, 0]
K: [[180, 0, 160], [0, 182, 120], [0, 0, 1]]
---
"""


def write_opencv_file(path, coefficients, **extra_fields):
    storage = cv2.FileStorage(path, cv2.FILE_STORAGE_WRITE)
    fields = {"image_width": 324, "image_height": 244, "camera_matrix": MATRIX} | extra_fields
    for key, value in (fields | {"distortion_coefficients": np.array([coefficients])}).items():
        storage.write(key, value)
    storage.release()
    return path


@pytest.mark.parametrize("text", [ROS, "%YAML:1.0\n---\n" + ROS, "\ufeff" + CAMERA_INFO])
def test_read_lens_parses_ros_files(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text, newline="\r\n")
    assert read_lens(tmp_path / "a.yaml") == EXPECTED


@pytest.mark.parametrize("name", ["a.yml", "a.json"])
def test_read_lens_parses_opencv_files(tmp_path, name):
    assert read_lens(write_opencv_file(tmp_path / name, [-0.07, 0.01, 1e-5, 0, 0])) == EXPECTED


@pytest.mark.parametrize(
    ("coefficients", "is_fisheye"),
    [
        ([-0.1, 0.05, 0.002, -0.001, -0.02], False),
        ([0.3, 0.02, 0, 0, 0, 0.38, 0.03, 0], False),
        ([0.25, 0.08, 0.03, 0], True),
    ],
)
def test_read_lens_refits_higher_order_models_to_match_opencv(tmp_path, coefficients, is_fisheye):
    path = write_opencv_file(tmp_path / "a.yaml", coefficients, fisheye_model=int(is_fisheye))
    points = np.random.default_rng(0).uniform((-0.8, -0.6, 1), (0.8, 0.6, 1), (200, 3))
    project = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
    expected_px = project(points[:, None], np.zeros(3), np.zeros(3), MATRIX, np.array(coefficients))
    assert read_lens(path).project(points) == pytest.approx(expected_px[0][:, 0] + 0.5, abs=0.3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image_width", "columns", "no image_width"),
        ("plumb_bob", "double_sphere", "distortion_model double_sphere"),
        ("182, 120, 0, 0, 1", "182, 120", "9 numbers"),
        ("0., 0]", "0., 0, 0]", "6 distortion_coefficients"),
        ("180, 0,", "180, 9,", "px from this one"),
        ("}\ndist", "\ndist", "not valid YAML"),
    ],
)
def test_read_lens_names_cause_for_invalid_calibration(tmp_path, old, new, message):
    (tmp_path / "a.yaml").write_text(ROS.replace(old, new))
    with pytest.raises(MidgeError, match=message):
        read_lens(tmp_path / "a.yaml")
