import sys
from dataclasses import replace

import numpy as np
import pytest

from midge.camera.lens import HIMAX, HIMAX_TOP
from midge.camera.lens_file import write_lens
from midge.core.errors import MidgeError
from midge.flying.landmarks import compute_boxes
from midge.flying.offboard_perception import OffboardPerception
from midge.flying.plan import FlightPlan
from midge.flying.stream_window import Window
from midge.vision.percepts import BOX, SUBPIXELS

CLOSED_PORTS = "--uri", "udp://127.0.0.1:9", "--stream", "127.0.0.1:9"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("follow", *CLOSED_PORTS, "--hand-size", 25), "--hand-size must be from 0.1 to 0.4"),
        (("follow", *CLOSED_PORTS, "--speed", 0.3), "No such option: --speed"),
        (("follow", *CLOSED_PORTS, "--height", 5), "--height"),
        (("follow", *CLOSED_PORTS, "--seconds", "nan"), "--seconds"),
        (("follow", *CLOSED_PORTS, "--lens", "missing.json"), "no such file"),
        (("follow", *CLOSED_PORTS, "--mediapipe"), "pip install '.[mediapipe]'"),
        (("follow", *CLOSED_PORTS, "--out", "full"), "--overwrite"),
        (("avoid", *CLOSED_PORTS, "--speed", 3), "--speed must be from 0.01 to 1"),
        (("avoid", *CLOSED_PORTS, "--turn"), "No such option: --turn"),
        (("avoid", *CLOSED_PORTS[:2], "--model", "flow"), "go with --stream"),
        (("follow", *CLOSED_PORTS[:2], "--class", "palm"), "give it to midge build"),
        (("avoid", "--uri", "tcp://127.0.0.1:9"), "use the radio"),
    ],
)
def test_fly_refuses_bad_input_before_connecting(arguments, cause, midge, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mediapipe", None)
    (tmp_path / "full").mkdir()
    (tmp_path / "full/flight.jsonl").touch()
    status, _, stderr = midge("fly", *arguments)
    assert status == 2 and cause in stderr


@pytest.mark.slow
def test_perception_gives_same_bearing_for_any_sensor_window(palm_frame, tmp_path):
    full_image = (
        np.pad(palm_frame[0], ((20, 20), (0, 0)), "edge").repeat(2, axis=0).repeat(2, axis=1)
    )
    write_lens(tmp_path / "lens.json", replace(HIMAX_TOP, height=162))
    expected = HIMAX.compute_rays(palm_frame[1].reshape(2, 2).mean(axis=0, keepdims=True))
    for image, lens_file, window in (
        (full_image, None, None),
        (full_image[40:284], None, None),
        (full_image[:244], None, Window.TOP),
        (full_image[:244:2, ::2], None, None),
        (full_image, tmp_path / "lens.json", None),
    ):
        perception = OffboardPerception(
            FlightPlan("follow", "udp://127.0.0.1:9", "127.0.0.1:9", lens=lens_file)
        )
        lens = perception.configure_window(image, window)
        corners_px = (
            perception.compute_percept(image, 0).reshape(-1).view(BOX)[0]["corners"] / SUBPIXELS
        )
        actual = lens.compute_rays(corners_px.reshape(2, 2).mean(axis=0, keepdims=True))
        assert actual == pytest.approx(expected, abs=0.04)
    with pytest.raises(MidgeError, match="calibrated at 162x162"):
        perception.configure_window(full_image[:244])
    with pytest.raises(MidgeError, match="324x100"):
        perception.configure_window(full_image[:100])


def test_compute_boxes_sizes_by_palm_and_keeps_only_open_raised_hands():
    def create_landmarks(finger_px):
        fingers = [(x, -20 - joint * finger_px) for x in (-12, -6, -2, 2, 6) for joint in range(4)]
        return np.array([(0, 0), *fingers], float)

    hands = [
        create_landmarks(5),
        2 * create_landmarks(5),
        create_landmarks(3),
        create_landmarks(-3),
        -create_landmarks(5),
    ]
    percept = compute_boxes([points + 80 for points in hands])
    diagonals = np.hypot(*(percept["corners"][:, 2:] - percept["corners"][:, :2]).T)
    assert percept["score"].tolist() == [255, 255, 255, 0]
    assert diagonals[:3] / diagonals[1] == pytest.approx([2, 1, 1], abs=0.01)
