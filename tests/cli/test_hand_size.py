import json

import cv2
import numpy as np
import pytest

from midge.behaviours.follow.plan import FollowPlan


@pytest.mark.parametrize("zoom", [1, 2])
def test_hand_size_measures_diagonal_of_palm_box(midge, palm_frame, zoom):
    frame, (x0, y0, x1, y1) = palm_frame
    cv2.imwrite("palm.png", cv2.resize(frame, None, fx=zoom, fy=zoom))
    status, stdout, _ = midge("hand-size", "palm.png", "--json")
    expected_m = 0.5 * np.hypot(x1 - x0, y1 - y0) / 91
    assert status == 0 and json.loads(stdout)["hand_diagonal_m"] == pytest.approx(
        expected_m, rel=0.12
    )
    assert "check the distance" in midge("hand-size", "palm.png", "--distance", 1.4)[2]


def test_hand_size_without_palm_or_valid_distance_names_cause(midge):
    cv2.imwrite("wall.png", np.full((122, 162), 90, np.uint8))
    for options, cause in (((), "no frame shows"), (("--distance", 50), "not 50")):
        status, _, stderr = midge("hand-size", "wall.png", *options)
        assert status == 2 and cause in stderr


@pytest.mark.slow
def test_plan_with_calibrate_gives_pilot_measured_hand_size():
    plan = FollowPlan(calibrate=True, rate="paper")
    missions = (plan.create_mission(np.random.default_rng(seed)) for seed in range(4))
    sizes_m = [mission.config.parameters["hand_diagonal_m"] for mission in missions]
    assert 0.18 < min(sizes_m) < max(sizes_m) - 0.02 < 0.31
