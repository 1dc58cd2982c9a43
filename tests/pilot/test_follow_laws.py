import math

import numpy as np
import pytest

from midge.pilot.enums import Phase
from pilot.harness import Harness

TARGET_M = (0.5, 0, 1.25)


def test_follow_hand_ahead_approaches_to_half_metre():
    harness = Harness()
    assert harness.acquire_hand((0.6, 0.1, 1.2)) == Phase.FOLLOWING
    assert harness.hand_m == pytest.approx((0.6, 0.1, 1.2), abs=0.005)
    assert np.sign(harness.velocity_mps).tolist() == [1, 1, -1]
    harness.run_steps(2, harness.project_box(TARGET_M))
    assert harness.velocity_mps == pytest.approx((0, 0, 0), abs=0.02)


@pytest.mark.parametrize(("law", "z_m"), [("midge", 1.25), ("paper", 1.28)])
def test_follow_pitch_is_compensated_only_by_midge_law(law, z_m):
    harness = Harness(law, math.pi / 2)
    harness.state.pitch_rad = 0.05
    harness.acquire_hand((0, 1, 1.25))
    assert harness.hand_m == pytest.approx((0, 1, z_m), abs=0.01)
    assert harness.setpoint.yaw_rad == pytest.approx(math.pi / 2)


def test_tracker_late_box_uses_pose_at_exposure():
    harness = Harness()
    harness.acquire_hand((1, 0, 1.25))
    box = harness.project_box((1, 0, 1.25))
    harness.run_steps(1.2, period_ms=0)
    harness.state.yaw_rad = 0.3
    assert harness.run_steps(1, box, period_ms=170, age_ms=1200) == Phase.FOLLOWING
    assert harness.hand_m == pytest.approx((1, 0, 1.25), abs=0.01)


def test_follow_moving_hand_is_fed_forward_and_coasted():
    harness = Harness()
    harness.acquire_hand((0.5, -0.25, 1.25))
    harness.run_steps(1, lambda t: harness.project_box((0.5, 0.25 * (t - 1), 1.25)))
    assert harness.hand_m[1] == pytest.approx(0, abs=0.01) and harness.velocity_mps[1] > 0.2
    assert harness.run_steps(0.2) == Phase.FOLLOWING and harness.hand_m[1] > 0.02


def test_follow_lost_hand_retreats_and_holds():
    harness = Harness()
    harness.acquire_hand(TARGET_M)
    assert harness.run_steps(1) == Phase.HOLDING
    assert list(harness.setpoint.position_m) == pytest.approx((-0.35, 0, 1.25), abs=0.02)


def test_tracker_second_hand_is_ignored_until_timeout():
    harness = Harness()
    tracked, other = (
        harness.project_box((0.8, 0.4, 1.25), 0.85),
        harness.project_box((0.8, -0.45, 1.25), 1),
    )
    harness.acquire_hand((0.8, 0.4, 1.25), 0.85)
    harness.run_steps(1, other, tracked)
    assert harness.hand_m == pytest.approx((0.8, 0.4, 1.25), abs=0.01)
    assert harness.run_steps(1.5, other) == Phase.HOLDING
    assert harness.acquire_hand((0.8, -0.45, 1.25), 1) == Phase.FOLLOWING


@pytest.mark.parametrize("period_ms", [20, 170])
def test_tracker_single_box_starts_no_following(period_ms):
    harness = Harness()
    assert (
        harness.run_steps(period_ms / 1000, harness.project_box(TARGET_M, 1), period_ms=period_ms)
        == Phase.HOLDING
    )


def test_tracker_weak_boxes_only_extend_existing_track():
    harness = Harness()
    weak = harness.project_box(TARGET_M, 0.3)
    assert harness.run_steps(1, weak) == Phase.HOLDING
    harness.acquire_hand(TARGET_M)
    assert harness.run_steps(1, weak) == Phase.FOLLOWING
    assert harness.run_steps(1.5, weak) == Phase.HOLDING


def test_tracker_weak_box_behind_hand_is_rejected():
    harness = Harness()
    harness.acquire_hand(TARGET_M)
    assert harness.run_steps(0.6, harness.project_box((0.8, 0, 1.25), 0.45)) == Phase.HOLDING


def test_follow_truncated_box_is_not_approached():
    harness = Harness()
    harness.acquire_hand((1, 0.65, 1.25))
    assert harness.run_steps(1, harness.project_box((1, 0.79, 1.25))) == Phase.FOLLOWING
    assert harness.velocity_mps[0] < 0.01 and harness.velocity_mps[1] > 0.3


def test_tracker_tilting_palm_keeps_its_distance():
    harness = Harness()
    harness.acquire_hand(TARGET_M)
    harness.run_steps(0.3, lambda t: harness.project_box(TARGET_M, aspect=1 - 2 * t))
    assert harness.hand_m[0] < 0.65  # By its diagonal alone it is 0.73 m away.


def test_follow_vanished_hand_stops_approach():
    harness = Harness()
    harness.acquire_hand(TARGET_M)
    harness.run_steps(0.5, lambda t: harness.project_box((0.5 + 0.4 * t, 0, 1.25 - 0.3 * t)))
    assert harness.velocity_mps[0] > 0.2 and harness.velocity_mps[2] < -0.2
    assert harness.run_steps(0.15) == Phase.FOLLOWING
    assert harness.velocity_mps[0] <= 0 <= harness.velocity_mps[2]


def test_follow_near_hand_increases_retreat_gain():
    speeds_mps = []
    for ahead_m in (0.5, 0.4, 0.3):
        harness = Harness()
        harness.acquire_hand((ahead_m, 0, 1.25))
        speeds_mps.append(harness.velocity_mps[0])
    first_mps, second_mps = np.diff(speeds_mps)
    assert second_mps < 2 * first_mps < 0


def test_tracker_unconfirmed_track_yields_to_confident_box():
    harness = Harness()
    poster, hand = (
        harness.project_box((1.2, 0.5, 1.25), 0.6),
        harness.project_box((0.8, -0.3, 1.25)),
    )
    assert harness.acquire_hand((1.2, 0.5, 1.25), 0.6) == Phase.FOLLOWING
    assert (
        harness.run_steps(0.3, hand, poster) == Phase.HOLDING
    )  # The new track is not measured yet.
    objects = {"hand_m": (0.8, -0.3, 1.25)}, {"hand_m": (1.2, 0.5, 1.25), "score": 0.6}
    assert harness.fly_vertically(4, *objects)[0][-1] == Phase.FOLLOWING
    assert harness.hand_m == pytest.approx((0.8, -0.3, 1.25), abs=0.01)


@pytest.mark.parametrize("turning", [False, True])
def test_follow_heading_changes_only_with_turning(turning):
    harness = Harness(turning=turning)
    harness.acquire_hand((1, 0.5, 1.25))
    assert harness.setpoint.yaw_rad == pytest.approx(math.atan(0.5) * turning, abs=0.02)


def test_paper_law_filters_score_with_hysteresis():
    harness = Harness("paper")
    hand_m = (0.8, 0.2, 1.35)
    assert harness.run_steps(2, harness.project_box(hand_m, 0.45)) == Phase.HOLDING
    harness.run_steps(2)
    assert (
        harness.run_steps(0.12, harness.project_box(hand_m, 1)) == Phase.HOLDING
    )  # 1 - 0.9**6 is 0.47.
    assert harness.run_steps(0.02, harness.project_box(hand_m, 1)) == Phase.FOLLOWING
    assert harness.run_steps(2, harness.project_box(hand_m, 0.45)) == Phase.FOLLOWING
    assert list(harness.setpoint.position_m) == pytest.approx((0.3, 0.2, 1.33), abs=0.01)
    assert harness.velocity_mps == pytest.approx((0.6, 0.4, 0.16), abs=0.02)
    assert harness.run_steps(2, harness.project_box(hand_m, 0.35)) == Phase.HOLDING


def test_tracker_confident_box_outside_gate_does_not_move_track():
    harness = Harness()
    harness.acquire_hand((0.8, 0, 1.25))
    assert harness.run_steps(0.1, harness.project_box((0.8, 0.4, 1.25))) == Phase.FOLLOWING
    assert harness.hand_m == pytest.approx((0.8, 0, 1.25), abs=0.01)


@pytest.mark.parametrize(
    ("x_m", "score", "is_acquired"), [(1.4, 0.6, True), (1.6, 0.6, False), (1.6, 0.9, True)]
)
def test_tracker_distant_box_requires_verification_score(x_m, score, is_acquired):
    harness = Harness(flying=False)
    harness.run_steps(1, harness.project_box((x_m, 0, 0.02), score))
    assert np.isfinite(harness.hand_m).all() == is_acquired


@pytest.mark.parametrize("law", ["midge", "paper"])
def test_follow_ignores_boxes_of_other_classes(law):
    harness = Harness(law)
    fist = harness.project_box((0.6, 0.1, 1.2), class_index=1)
    assert harness.run_steps(2, fist) == Phase.HOLDING
