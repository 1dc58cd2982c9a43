"""The flight recording and the live view of `midge fly`."""

import errno
import io
import json
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.camera.images import read_image
from midge.flying.live_view import draw_live_view
from midge.link import recording, view
from midge.pilot.config import create_config
from midge.pilot.loader import load_behaviour
from midge.vision.drawing import GREEN
from midge.vision.percepts import BOX, MAX_BOXES, SUBPIXELS

pytestmark = pytest.mark.slow


def test_fly_saves_frames_and_states_on_one_clock_and_serves_view(create_rig, midge, monkeypatch):
    rig, views, pages = create_rig("follow", "stock"), [], []
    create_view = view.LiveView
    monkeypatch.setattr(view, "LiveView", lambda: views.append(create_view()) or views[-1])

    def fetch_frame():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        pages.append(Image.open(io.BytesIO(opener.open(f"{views[0].url}frame").read())))

    rig.schedule_after_take_off(1, fetch_frame)
    status, summary, stderr = rig.fly(
        midge, "follow", "--seconds", 2, "--view", "--record", "--out", "f"
    )
    assert status == 0 and views[0].url in stderr and pages[0].size == (810, 636)
    header, *entries = map(json.loads, Path("f/frames.jsonl").read_text().splitlines())
    assert header["format"] == 1 and len(entries) == summary["percepts"] > 20
    assert read_image(Path("f", entries[-1]["file"])).shape == (244, 324)
    states = np.genfromtxt("f/state.csv", delimiter=",", names=True)
    assert states.dtype.names[:4] == ("time_s", "x_m", "y_m", "z_m") and states["z_m"].max() > 0.4

    calls = [json.loads(line) for line in Path("f/flight.jsonl").read_text().splitlines()[1:]]
    steps_s = np.array([call[1] for call in calls if call[0] == "step"]) / 1000
    exposures_s = np.array([call[3] for call in calls if call[0] == "see"]) / 1000
    origin_s = steps_s[0] - states["time_s"][0]
    assert states["time_s"] == pytest.approx(steps_s - origin_s)
    assert [entry["exposed_s"] for entry in entries] == pytest.approx(exposures_s - origin_s)
    assert all(0 < entry["arrived_s"] - entry["exposed_s"] < 0.5 for entry in entries)

    options = "--check", "--seconds", 0.1, "--no-record", "--out", "f", "--overwrite"
    assert rig.fly(midge, "follow", *options)[0] == 0
    assert {path.name for path in Path("f").glob("[!.]*")} == {"flight.jsonl", "health.csv"}


def test_failed_frame_write_ends_only_recording(create_rig, midge, monkeypatch):
    def fail_write(path, pixels):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(recording, "write_image", fail_write)
    rig = create_rig("follow", "stock")
    status, _, stderr = rig.fly(midge, "follow", "--check", "--seconds", 0.5, "--record")
    assert status == 0 and stderr.count("The recording of frames has stopped") == 1


def test_fly_refuses_to_replace_camera_recording(midge):
    Path("scene").mkdir()
    Path("scene/frames.jsonl").touch()
    options = "--uri", "udp://127.0.0.1:9", "--out", "scene", "--overwrite", "--no-view"
    status, _, stderr = midge("fly", "follow", *options)
    assert status == 2 and "holds a camera recording" in stderr


def test_onboard_view_draws_box_without_frame():
    boxes = np.zeros(MAX_BOXES, BOX)
    boxes[0]["corners"], boxes[0]["score"] = SUBPIXELS * np.array([40, 50, 80, 100]), 255
    image = draw_live_view(
        create_config(load_behaviour("follow")), None, boxes.tobytes(), "holding"
    )
    assert tuple(image[5 * 75, 5 * 40]) == GREEN and image[610:].any()
