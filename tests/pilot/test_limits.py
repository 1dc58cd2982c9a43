"""The pilot's limits and failsafes, against a controller that makes a fixed request."""

import math

import numpy as np
import pytest

from midge.pilot.behaviour import Behaviour
from midge.pilot.config import create_config
from midge.pilot.enums import Failure, Phase
from midge.pilot.python_controller import Controller
from midge.vision.perception import Boxes
from pilot.harness import LENS, Harness

BY_VELOCITY = {"by_velocity": True}


def create_harness(flying=True, faces_person=True):
    """Return a harness, and the dict of setpoint fields that its controller requests."""
    request = {}

    class FixedController(Controller):
        def update(self, context, desired):
            vars(desired).update(request)
            return Phase.EXPLORING

    behaviour = Behaviour(
        name="fixed", perception=Boxes(), controller=FixedController, faces_person=faces_person
    )
    return Harness(config=create_config(behaviour, lens=LENS), flying=flying), request


@pytest.mark.parametrize(
    ("desired_mps", "expected_mps"),
    [((0, 0, 9), (0, 0, 1)), ((0, 0, -9), (0, 0, -0.6)), ((-3, 4, 0), (-1.2, 1.6, 0))],
)
def test_pilot_excessive_velocity_is_limited(desired_mps, expected_mps):
    harness, request = create_harness()
    request.update(BY_VELOCITY, velocity_mps=desired_mps)
    harness.run_steps(0.02)
    assert harness.velocity_mps == pytest.approx(expected_mps, abs=1e-4)


def test_pilot_minimum_height_is_measured_from_furniture():
    harness, request = create_harness()
    harness.state.position_m[2] = 0.35  # A table 0.9 m high is underneath.
    harness.run_steps(0.5)
    request.update(BY_VELOCITY, velocity_mps=(0, 0, -0.5))
    harness.run_steps(0.02)
    assert harness.velocity_mps[2] == pytest.approx(2 * (0.3 - 0.35), abs=1e-4)


def test_pilot_yaw_jump_is_rate_limited():
    harness, request = create_harness()
    request["yaw_rad"] = -2
    harness.run_steps(0.5)
    assert harness.setpoint.yaw_rad == pytest.approx(-1.5, abs=1e-4)
    request["yaw_rad"] = 2**30 * float(np.float32(math.tau))  # Wraps to 0.
    harness.run_steps(0.01)
    assert harness.setpoint.yaw_rad == pytest.approx(-1.47, abs=1e-4)


def test_pilot_nan_request_lands_and_refuses_take_off():
    harness, request = create_harness()
    request["yaw_rad"] = math.nan
    assert harness.run_steps(0.01) == Phase.LANDING
    assert harness.run_steps(4) == Phase.GROUNDED
    assert harness.pilot.status.trouble == harness.pilot.take_off() == Failure.CONTROLLER_FAILED


def test_pilot_above_height_limit_lands():
    harness, _ = create_harness()
    harness.move_to(z_m=2.45)
    assert harness.pilot.phase == Phase.EXPLORING
    harness.move_to(z_m=2.55)
    assert harness.pilot.status.trouble == Failure.OUT_OF_BOUNDS


def test_take_off_without_climb_times_out():
    harness, _ = create_harness(flying=False)
    assert harness.pilot.take_off() == Failure.NONE
    phases = []
    for _ in range(510):
        harness.state.position_m[2] = 0
        phases.append(harness.run_steps(0.01))
    assert phases.count(Phase.TAKING_OFF) == 500
    assert harness.pilot.status.trouble == Failure.NO_CLIMB


@pytest.mark.parametrize(
    ("faces_person", "roll_rad", "expected_mps"),
    [(True, 0, -0.1), (True, math.nan, -0.35), (False, 0, 0)],
)
def test_landing_retreats_only_from_person(faces_person, roll_rad, expected_mps):
    harness, _ = create_harness(faces_person=faces_person)
    harness.state.roll_rad = roll_rad
    harness.pilot.land()
    assert harness.run_steps(0.1) == Phase.LANDING
    assert harness.velocity_mps[:2] == pytest.approx((expected_mps, 0))


@pytest.mark.parametrize(
    ("age_ms", "expected"), [(1490, Failure.NONE), (1510, Failure.NO_PERCEPTS)]
)
def test_pilot_expired_percept_is_dropped(age_ms, expected):
    harness, _ = create_harness(flying=False)
    harness.run_steps(2, period_ms=0)
    harness.run_steps(0.1, age_ms=age_ms)
    assert harness.pilot.check() == expected


def test_pilot_out_of_order_percept_is_dropped():
    harness, _ = create_harness(flying=False)
    harness.run_steps(0.1, age_ms=300)
    assert harness.pilot.status.delay_ms == 20
    harness.run_steps(0.3, age_ms=300)
    assert harness.pilot.status.delay_ms == 300
