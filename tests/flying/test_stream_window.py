import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from midge.camera.lens import HIMAX, HIMAX_TOP
from midge.camera.lens_file import write_lens
from midge.flying.offboard_perception import OffboardPerception
from midge.flying.plan import FlightPlan
from midge.flying.stream_window import Window, compute_stream_lens

CENTRED_ROW_PX, TOP_ROW_PX = 60.65, 80.65
TOP_CALIBRATION = replace(HIMAX_TOP, centre_px=(80, 83)).resized(324, 244)
CENTRED_CALIBRATION = replace(HIMAX, centre_px=(80, 63)).resized(324, 244)
CROPPED_CALIBRATION = replace(HIMAX, width=160, height=160, centre_px=(80, 82))


@pytest.mark.parametrize(
    ("size_px", "calibrated", "window", "is_turned", "expected_row_px"),
    [
        ((324, 244), None, None, False, CENTRED_ROW_PX),
        ((324, 244), None, Window.TOP, False, TOP_ROW_PX),
        ((324, 244), None, Window.TOP, True, 122 - TOP_ROW_PX),
        ((162, 122), None, None, False, TOP_ROW_PX),
        ((162, 122), None, Window.CENTRED, False, CENTRED_ROW_PX),
        ((324, 324), None, Window.CENTRED, False, TOP_ROW_PX),
        ((324, 244), TOP_CALIBRATION, None, False, 83),
        ((324, 244), TOP_CALIBRATION, Window.TOP, False, 83),
        ((324, 244), TOP_CALIBRATION, Window.CENTRED, False, 63),
        ((324, 244), CENTRED_CALIBRATION, Window.TOP, False, 83),
        ((324, 244), CENTRED_CALIBRATION, Window.TOP, True, 43),
        ((162, 162), CROPPED_CALIBRATION, None, False, 83),
    ],
)
def test_stream_lens_has_centre_row_of_window(
    size_px, calibrated, window, is_turned, expected_row_px
):
    lens = compute_stream_lens(size_px, calibrated, window, is_turned)
    assert lens.centre_px[1] == pytest.approx(expected_row_px)


@pytest.mark.parametrize(
    ("streamer", "has_console", "options", "expected_row_px"),
    [
        ("2026.10", True, (), CENTRED_ROW_PX),
        ("2026.10", True, ("--lens", "top.json"), 63),
        ("2025.02", True, (), TOP_ROW_PX),
        ("2025.02", False, ("--lens", "top.json"), 83),
    ],
)
@pytest.mark.slow
def test_fly_detects_window(streamer, has_console, options, expected_row_px, create_rig, midge):
    rig = create_rig("follow", "stock", streamer=streamer)
    if not has_console:
        rig.served.drone.print_console = lambda line: None
    write_lens(Path("top.json"), TOP_CALIBRATION)
    assert rig.fly(midge, "follow", "--check", "--seconds", 0.1, *options)[0] == 0
    header = json.loads(Path("runs/flight-1/flight.jsonl").read_text().splitlines()[0])
    assert header["settings"]["camera"][4] == pytest.approx(expected_row_px)


@pytest.mark.parametrize(("size_px", "scale"), [((160, 160), 1), ((160, 120), 1), ((320, 320), 2)])
def test_cropped_stream_reaches_network_at_sensor_scale(size_px, scale):
    perception = OffboardPerception(FlightPlan("follow", "udp://127.0.0.1:1", "127.0.0.1:1"))
    perception._perceive = lambda frame, exposure_ms: frame
    raster = np.random.default_rng(0).integers(0, 256, (162, 162), np.uint8)
    visible = raster[1:-1, 1:-1] if size_px[0] == size_px[1] else raster[21:141, 1:-1]
    image = visible.repeat(scale, axis=0).repeat(scale, axis=1)
    assert perception.configure_window(image, Window.CENTRED).centre_px == pytest.approx(
        HIMAX.centre_px
    )
    assert np.array_equal(perception.compute_percept(image, 0)[1:-1, 1:-1], raster[21:141, 1:-1])
