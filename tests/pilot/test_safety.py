import math

import numpy as np
import pytest

from midge.pilot.binding import Pilot
from midge.pilot.config import create_config
from midge.pilot.enums import Failure, Phase
from midge.pilot.loader import load_behaviour
from pilot.harness import LENS, Harness

pytestmark = pytest.mark.parametrize("law", ["midge", "paper"])


@pytest.mark.parametrize("repeated", [False, True])
def test_pilot_missing_or_repeated_percepts_hold_then_land(law, repeated):
    harness = Harness(law)
    box, stale = harness.project_box((1.2, 0, 1.25)), {"noise": 0} if repeated else {"period_ms": 0}
    assert harness.acquire_hand((1.2, 0, 1.25)) == Phase.FOLLOWING
    assert harness.run_steps(0.6, box, **stale) == Phase.HOLDING
    assert harness.velocity_mps == pytest.approx((0, 0, 0), abs=0.02)
    assert harness.run_steps(2.6, box, **stale) == Phase.LANDING and harness.setpoint.motors_on
    assert harness.run_steps(3, box, **stale) == Phase.GROUNDED and not harness.setpoint.motors_on
    assert harness.pilot.status.trouble == Failure.NO_PERCEPTS


def test_pilot_older_percepts_lower_speed_limit(law):
    speeds_mps = []
    for age_ms in (200, 600, 1400):
        harness = Harness(law)
        harness.acquire_hand((1, 0.6, 1.25))
        harness.run_steps(3, harness.project_box((1, 0.6, 1.25)), age_ms=age_ms)
        speeds_mps.append(np.hypot(*harness.velocity_mps[:2]))
    assert speeds_mps[0] > speeds_mps[1] > speeds_mps[2] and speeds_mps[2] < 0.3


def test_pilot_hand_beyond_geofence_is_not_approached(law):
    harness = Harness(law)
    harness.move_to(3, 2)
    assert harness.acquire_hand((4, 0, 2.05)) == Phase.FOLLOWING
    assert harness.velocity_mps == pytest.approx((0, 0, 0), abs=0.01)
    harness.move_to(3.6, 2)
    assert (harness.pilot.phase, harness.pilot.status.trouble) == (
        Phase.LANDING,
        Failure.OUT_OF_BOUNDS,
    )


def test_follow_false_box_behind_lowered_hand_is_not_approached(law):
    harness, slow = Harness(law), {"period_ms": 140, "age_ms": 100}
    harness.acquire_hand((0.5, 0, 1.25))
    harness.run_steps(3, harness.project_box((0.5, 0, 1.25)), **slow)
    harness.run_steps(0.28, **slow)
    for _ in range(10):
        harness.run_steps(0.14, harness.project_box((1.2, 0.1, 1.25), 0.6), **slow)
        assert harness.velocity_mps[0] < 0.05
    harness.acquire_hand((1.2, 0.1, 1.25))
    assert harness.velocity_mps[0] > 0.5  # A clear palm there is followed.


def test_follow_single_confident_outlier_changes_no_setpoint(law):
    harness = Harness(law)
    harness.acquire_hand((0.5, 0, 1.25))
    harness.run_steps(0.02, harness.project_box((1.4, 0, 1.25), 1))
    assert harness.velocity_mps == pytest.approx((0, 0, 0), abs=0.05)


def test_follow_lost_hand_causes_retreat(law):
    harness = Harness(law)
    harness.acquire_hand((0.5, 0, 1.25))
    assert harness.run_steps(1) == Phase.HOLDING and harness.velocity_mps[0] < -0.3


def test_pilot_low_battery_lands_but_brief_sag_does_not(law):
    harness = Harness(law)
    harness.state.battery_v = 2.8
    assert harness.run_steps(0.3) == Phase.HOLDING
    assert harness.run_steps(2) == Phase.LANDING
    harness.run_steps(3)
    assert harness.pilot.take_off() == Failure.LOW_BATTERY


def test_pilot_furniture_underneath_keeps_height(law):
    harness = Harness(law)
    for height_m in (0.65, 1.25):
        harness.state.position_m[2] = height_m
        harness.run_steps(0.5)
        assert harness.velocity_mps[2] == pytest.approx(0, abs=0.02)


def test_take_off_failed_check_returns_reason(law):
    harness = Harness(law, flying=False)
    harness.run_steps(1, period_ms=0)
    assert harness.pilot.take_off() == Failure.NO_PERCEPTS
    harness.move_to(0.3, 0)
    assert harness.pilot.take_off() == Failure.RUNAWAY
    harness.state.roll_rad = math.nan
    harness.run_steps(1)
    assert harness.pilot.take_off() == Failure.NO_ESTIMATE
    assert harness.run_steps(0.1) == Phase.GROUNDED and not harness.setpoint.motors_on


@pytest.mark.parametrize("limit", ["min_height_m", "max_height_m", "range_m", "max_speed_mps"])
def test_take_off_invalid_limit_is_refused(law, limit):
    for value in (math.nan, math.inf, -1):
        config = create_config(load_behaviour("follow"), law, LENS)
        setattr(config.settings, limit, value)
        assert Pilot(config).take_off() == Failure.BAD_LIMITS


def test_take_off_after_landing_succeeds(law):
    harness = Harness(law)
    harness.pilot.land()
    assert harness.run_steps(4) == Phase.GROUNDED
    assert harness.pilot.take_off() == Failure.NONE and harness.run_steps(3) == Phase.HOLDING
