import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from midge.camera import checkerboard
from midge.camera.lens import HIMAX, Lens
from midge.camera.lens_file import read_lens, write_lens
from midge.camera.live import LiveFrame
from midge.core.errors import MidgeError
from midge.firmware.apps import move_to_middle_window
from midge.flying.stream_window import Window, compute_stream_lens
from midge.link.recording import record

TRUE_LENS = Lens(324, 244, (185.0, 186.0), (166.0, 131.0), (-0.07, -0.006, -0.003, 0.002))
SUPERSAMPLED_SIZE = (648, 488)
supersample_lens = cache(lambda lens: lens.resized(*SUPERSAMPLED_SIZE))


@cache
def render_board(seed, max_tilt_rad=0.6, lens=TRUE_LENS):
    """Return a board of 10x7 squares, ray-traced through the lens, with blur and noise."""
    rng = np.random.default_rng(seed)
    rotation = cv2.Rodrigues(rng.uniform(-1, 1, 3) * (max_tilt_rad, max_tilt_rad, 0.3))[0]
    centre = np.array([(seed % 3 - 1) * 5.5, (seed // 3 % 3 - 1) * 3.8 - 0.5, rng.uniform(14, 17)])
    rays = np.dstack([supersample_lens(lens).rays, np.ones((488, 648))]) @ rotation
    origin = -centre @ rotation
    x, y = (origin[:2] - origin[2] * rays[..., :2] / rays[..., 2:]).transpose(2, 0, 1)
    is_dark = (np.abs(x) < 5) & (np.abs(y) < 3.5) & ((np.floor(x) + np.floor(y + 0.5)) % 2 == 0)
    intensity = cv2.resize(
        200.0 - 160 * is_dark, (lens.width, lens.height), interpolation=cv2.INTER_AREA
    )
    return rng.normal(cv2.GaussianBlur(intensity, (3, 3), 0.6), 2).astype(np.uint8)


def save_images(images):
    Path("in").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"in/{index:02}.png")


def test_calibrate_recovers_lens_that_resizes_to_network_frames(midge):
    save_images([*map(render_board, range(14)), np.full((244, 324), 90, np.uint8)])
    status, stdout, _ = midge("calibrate", "in", "--json")
    assert status == 0 and json.loads(stdout)["rms_px"] < 0.3
    lens = read_lens(Path("lens.json"))
    assert lens.focal_px == pytest.approx(TRUE_LENS.focal_px, rel=0.01)
    assert lens.centre_px == pytest.approx(TRUE_LENS.centre_px, abs=1)
    rays = np.column_stack([TRUE_LENS.rays.reshape(-1, 2), np.ones(324 * 244)])
    errors_px = lens.resized(162, 122).project(rays) - TRUE_LENS.project(rays) / 2
    assert np.hypot(*errors_px.T).mean() < 0.5
    assert "already holds" in midge("calibrate", "in")[2]
    with pytest.raises(MidgeError, match="324x244 does not fit"):
        lens.resized(162, 162)


def test_calibrate_subsamples_long_input_evenly(midge, monkeypatch):
    monkeypatch.setattr(checkerboard, "SEARCHED_FRAMES", 3)
    save_images([render_board(4), render_board(4)[:9]] * 3)
    assert "in 3 of 3 images" in midge("calibrate", "in")[2]


@pytest.mark.parametrize(
    ("images", "board", "message"),
    [
        (lambda: [render_board(4)] * 8, "9x6", "from 1 distinct poses"),
        (lambda: [render_board(seed, 0) for seed in range(9)], "9x6", "tilt the board"),
        (lambda: [render_board(4)], "10x7", "where four squares meet"),
        (lambda: [render_board(4), render_board(4)[:9]], "9x6", "01.png: the image is 324x9"),
        (list, "9x6", "no images"),
        (list, "9x600", "3 to 40"),
    ],
)
def test_calibrate_rejects_insufficient_views(midge, images, board, message):
    save_images(images())
    status, _, stderr = midge("calibrate", "in", "--board", board)
    assert status == 2 and message in stderr and not Path("lens.json").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format is 2"),
        ({"width": "162"}, "whole numbers"),
        ({"focal_px": [90, float("nan")]}, "focal_px"),
        ({"focal_px": [0, 90]}, "above 0"),
        ({"centre_px": [163, 60]}, "outside"),
        ({"distortion": [0] * 5}, "list of 4"),
        ({"distortion": [-0.9, 0, 0, 0]}, "folds"),
    ],
)
def test_read_lens_rejects_invalid_fields(tmp_path, change, message):
    path = tmp_path / "lens.json"
    write_lens(path, HIMAX)
    assert read_lens(path) == HIMAX
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(MidgeError, match=message):
        read_lens(path)


def test_lens_from_onboard_frames_keeps_centre_that_suggests_other_window(midge):
    """The centre is 11 px low, as on a real deck, and so nearer to the top window's."""
    lens = replace(HIMAX, centre_px=(92.2, 72.1))
    images = (render_board(seed, 0.6, lens) for seed in range(14))
    frames = (LiveFrame(image, 0, 0, 0, is_onboard=True) for image in images)
    assert len(list(record(frames, Path("board")))) == 14
    assert midge("calibrate", "board", "--board", "9x6")[0] == 0
    actual = read_lens(Path("lens.json"))
    assert actual.focal_px == pytest.approx(lens.focal_px, rel=0.02)
    onboard = move_to_middle_window(actual)
    streamed = compute_stream_lens((324, 244), actual, Window.CENTRED, False)
    assert onboard.centre_px == streamed.centre_px == pytest.approx(lens.centre_px, abs=1)


@pytest.mark.parametrize(("side_px", "centre_px"), [(324, (140, 136)), (160, (69, 67))])
def test_square_lens_always_moves_to_middle_window(side_px, centre_px):
    focal_px = (182, 182) if side_px == 324 else (91, 91)
    moved = move_to_middle_window(Lens(side_px, side_px, focal_px, centre_px))
    assert (moved.focal_px, moved.centre_px) == ((91, 91), (70, 48))
