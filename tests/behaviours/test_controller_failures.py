"""A user's controller that fails at 1 m of height must end in a landing, and name the cause."""

import numpy as np
import pytest

import midge as api
from midge.pilot.binding import Pilot, create_state
from midge.pilot.config import create_config
from midge.pilot.enums import Failure, Phase

C_UPDATE_START = "if (!state->has_lamp) return PILOT_HOLDING;"
PYTHON_CONTROLLER = """
class Faulty(midge.Controller):
    def update(self, context, desired):
        {}
        return midge.Phase.FOLLOWING

BEHAVIOUR ="""


def fly_ideal_drone(directory):
    """Return the pilot and the heights of a flight with exact vertical velocities."""
    pilot, heights_m = Pilot(create_config(api.load_behaviour(directory))), [0.0]
    for now_ms in range(0, 6000, 10):
        pilot.see(np.full(10, now_ms, np.float32), now_ms, now_ms, now_ms)
        if now_ms == 600:
            assert pilot.take_off() == Failure.NONE
        setpoint = pilot.step(create_state(position_m=[0, 0, heights_m[-1]], battery_v=4), now_ms)
        assert np.isfinite([*setpoint.velocity_mps, setpoint.yaw_rad]).all()
        heights_m.append(heights_m[-1] + setpoint.velocity_mps[2] / 100)
    return pilot, heights_m


def assert_landed(pilot, heights_m, failure=Failure.CONTROLLER_FAILED):
    assert max(heights_m) > 0.8 and heights_m[-1] < 0.05
    assert (pilot.phase, pilot.status.trouble) == (Phase.GROUNDED, failure)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("*(volatile int *)8 = 1;", "update crashed: Segmentation fault"),
        ("for (volatile int i = 1; i;) {}", "update computed for over 0.2 s"),
        ("void exit(int); exit(0);", "update called exit"),
        ("desired->yaw_rad = NAN;", "returned a NaN"),
        ("return PILOT_GROUNDED;", "invalid phase"),
    ],
)
def test_failing_c_controller_lands(create_lamp, caplog, statement, expected):
    assert_landed(*fly_ideal_drone(create_lamp((C_UPDATE_START, statement))))
    assert len(caplog.messages) == 1 and expected in caplog.text


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit", "SystemExit"),
        ("desired.yaw_rad = np.nan", "returned a NaN"),
        ("desired.velocity = 1", "no field velocity"),
        ("return None", "must return a midge.Phase"),
    ],
)
def test_failing_python_controller_lands(create_lamp, caplog, statement, expected):
    class_text = "BEHAVIOUR =", PYTHON_CONTROLLER.format(statement)
    assert_landed(*fly_ideal_drone(create_lamp(class_text, ('"lamp_controller"', "Faulty"))))
    assert len(caplog.messages) == 1 and expected in caplog.text


def test_controller_can_request_a_landing(create_lamp, caplog):
    directory = create_lamp((C_UPDATE_START, "return PILOT_LANDING;"))
    assert_landed(*fly_ideal_drone(directory), Failure.NONE)
    assert not caplog.messages


def test_python_controller_is_not_exported(midge, create_lamp):
    create_lamp(("BEHAVIOUR =", PYTHON_CONTROLLER.format("")), ('"lamp_controller"', "Faulty"))
    status, _, stderr = midge("export", "lamp", "--out", "apps")
    assert status == 2 and "Python class" in stderr


@pytest.mark.slow
def test_frozen_camera_lands_a_behaviour_without_its_own_check(create_lamp):
    summary = api.fly_campaign(api.create_plan(create_lamp(), seconds=7, fault="repeated"))
    assert summary["troubles"] == {"no_percepts": 1} and summary["flights"][0]["landed"]
