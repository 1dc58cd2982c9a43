"""state_monitor.c, inertial.c and wind.c, against analytic motion."""

import math

import numpy as np
import pytest

from midge.scene.rotations import from_euler
from pilot.c_api import create_pointer, load_library, to_array

GRAVITY_MPS2, STEP_S = 9.81, 0.01
HOVER_FORCE_MPS2 = (0, 0, GRAVITY_MPS2)


def update_monitor(pilot, step_count=1, **fields):
    """Give `pilot` the state of `fields` for `step_count` steps."""
    for _ in range(step_count):
        pilot.step_ms = (pilot.step_ms + 10) % 2**32
        load_library().monitor_update(pilot, create_pointer("pilot_state", **fields), STEP_S)


def create_hovering_pilot():
    pilot = create_pointer("pilot", step_ms=10_000)
    update_monitor(pilot, position_m=(0, 0, 1))
    pilot.phase = load_library().PILOT_HOLDING
    return pilot


def update_filter(inertial, seconds, get_fields, step_s=STEP_S):
    """Give `inertial` the state `get_fields(time_s)`. Return when it diverged, or None."""
    for time_s in step_s * np.arange(1, round(seconds / step_s) + 1):
        state = create_pointer("pilot_state", **get_fields(time_s))
        load_library().inertial_update(inertial, state, step_s)
        if inertial.diverged:
            return time_s
    return None


@pytest.mark.parametrize(
    "fields",
    [
        {"position_m": (80, 80, 0)},
        {"position_m": (0, 0, math.nan)},
        {"velocity_mps": (0, -11, 0)},
        {"yaw_rad": math.inf},
        {"battery_v": math.nan},
        {"specific_force_mps2": (math.nan, 0, 0)},
    ],
    ids=str,
)
def test_monitor_nonphysical_state_is_invalid(fields):
    assert load_library().monitor_is_valid(create_pointer("pilot_state"))
    assert not load_library().monitor_is_valid(create_pointer("pilot_state", **fields))


@pytest.mark.parametrize(
    ("age_ms", "expected_ms"), [(0, 2000), (995, 1005), (1800, 410), (-50, 2000)]
)
def test_history_interpolates_across_clock_and_angle_wraps(age_ms, expected_ms):
    pilot = create_pointer("pilot", step_ms=2**32 - 1500)
    for time_s in np.arange(1, 201) * STEP_S:
        yaw_rad = math.remainder(math.pi + time_s - 1.005, math.tau)
        update_monitor(pilot, position_m=(time_s, 0, 0), pitch_rad=time_s / 10, yaw_rad=yaw_rad)
    state = load_library().pilot_state_at(pilot, (pilot.step_ms - age_ms) % 2**32)
    time_s = expected_ms / 1000
    assert (state.position_m.x, state.pitch_rad) == pytest.approx((time_s, time_s / 10), abs=1e-5)
    assert math.cos(state.yaw_rad - (math.pi + time_s - 1.005)) == pytest.approx(1)


@pytest.mark.parametrize(("offset_m", "is_runaway"), [(0.2, False), (0.3, True)])
def test_monitor_position_discontinuity_is_runaway(offset_m, is_runaway):
    pilot = create_hovering_pilot()
    update_monitor(pilot, 5, position_m=(0, offset_m, 1))
    assert pilot.runaway == is_runaway


def test_monitor_height_step_becomes_ground_height():
    pilot = create_hovering_pilot()
    update_monitor(pilot, 50, position_m=(0, 0, 0.6))
    assert (pilot.ground_m, pilot.state.position_m.z) == pytest.approx((0.4, 1))
    update_monitor(pilot, position_m=(0, 0, 0.61))
    assert (pilot.ground_m, pilot.state.position_m.z) == pytest.approx((0.4, 1.01))


def test_monitor_battery_filter_has_one_second_time_constant():
    pilot = create_pointer("pilot")
    update_monitor(pilot, battery_v=4)
    update_monitor(pilot, 100, battery_v=3)
    assert pilot.battery_v == pytest.approx(3 + 1 / math.e, abs=0.005)


def test_inertial_filter_integrates_rotated_accelerometer():
    angles = {"roll_rad": 0.2, "pitch_rad": -0.1, "yaw_rad": 2.0}
    acceleration_mps2, inertial = np.array([1.0, -0.5, 0]), create_pointer("inertial_filter")
    force_mps2 = from_euler(*angles.values()).T @ (acceleration_mps2 + HOVER_FORCE_MPS2)
    fields = angles | {"specific_force_mps2": force_mps2}
    assert not update_filter(
        inertial, 2, lambda t: fields | {"velocity_mps": t * acceleration_mps2}
    )
    assert to_array(inertial.velocity_mps) == pytest.approx(2 * acceleration_mps2, abs=1e-3)
    assert to_array(inertial.acceleration_mps2) == pytest.approx(acceleration_mps2, abs=1e-3)


def test_inertial_filter_learns_bias_in_body_frame():
    inertial = create_pointer("inertial_filter")
    fields = {"yaw_rad": 1.0, "specific_force_mps2": (0.3, -0.2, GRAVITY_MPS2)}
    assert not update_filter(inertial, 20, lambda _: fields)
    assert to_array(inertial.bias_mps2) == pytest.approx((0.3, -0.2, 0), abs=0.01)


@pytest.mark.parametrize("force_mps2", [HOVER_FORCE_MPS2, (0, 0, 0)], ids=["measured", "modelled"])
def test_inertial_filter_drifting_estimate_diverges_near_true_velocity(force_mps2):
    inertial = create_pointer("inertial_filter", flight_s=4)
    fields = {"specific_force_mps2": force_mps2}
    time_s = update_filter(inertial, 1, lambda t: fields | {"velocity_mps": (2 * t, 0, 0)})
    assert time_s == pytest.approx(0.23 if any(force_mps2) else 0.36, abs=0.02)
    assert abs(inertial.velocity_mps.x) < 0.02


def test_inertial_filter_lost_readings_resynchronize():
    inertial = create_pointer("inertial_filter")
    assert not update_filter(inertial, 0.1, lambda _: {"velocity_mps": (1, 0, 0)}, step_s=0.1)
    assert inertial.velocity_mps.x == pytest.approx(1)


def simulate_wind(disturbance_mps2, setpoint_mps):
    """Return the observer and the velocity after 6 s of a proportional velocity loop."""
    library, observer = load_library(), create_pointer("wind_observer")
    velocity_mps, thrust_mps2 = np.zeros(3), np.zeros(3)
    for _ in range(600):
        error_mps = setpoint_mps + to_array(library.wind_get_feedforward(observer)) - velocity_mps
        thrust_mps2 += STEP_S / 0.16 * (GRAVITY_MPS2 * math.radians(25) * error_mps - thrust_mps2)
        acceleration_mps2 = thrust_mps2 - 0.35 * velocity_mps + disturbance_mps2
        velocity_mps = velocity_mps + STEP_S * acceleration_mps2
        fields = {"velocity_mps": velocity_mps, "acceleration_mps2": acceleration_mps2}
        inertial = create_pointer("inertial_filter", **fields)
        library.wind_update(observer, inertial, error_mps.tolist(), STEP_S)
    return observer, velocity_mps


def test_wind_observer_steady_wind_is_estimated_and_cancelled():
    observer, velocity_mps = simulate_wind((1, -0.5, 0), np.zeros(3))
    assert to_array(observer.disturbance_mps2) == pytest.approx((1, -0.5, 0), abs=0.01)
    assert velocity_mps == pytest.approx(0, abs=0.005)


def test_wind_observer_commanded_motion_is_no_disturbance():
    observer, _ = simulate_wind((0, 0, 0), np.array([0.6, 0, 0]))
    assert to_array(observer.disturbance_mps2) == pytest.approx(0, abs=0.01)


def test_wind_observer_extreme_wind_limits_feedforward():
    observer, _ = simulate_wind((0, 3.3, 0), np.zeros(3))
    feedforward_mps = to_array(load_library().wind_get_feedforward(observer))
    assert feedforward_mps == pytest.approx((0, -0.59, 0), abs=0.01)
