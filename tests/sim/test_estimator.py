"""The estimator's errors, against the sizes in docs/simulator.md."""

import numpy as np
import pytest

from midge.pilot.binding import GRAVITY_MPS2, STEP_MS
from midge.pilot.native import to_lists
from midge.sim.estimator import Estimator
from midge.sim.vehicle import Vehicle

STEPS_PER_S = 1000 // STEP_MS


def create_estimator(seed=0, is_flying=False):
    """Return an estimator and its vehicle's body, which moves only when a test sets it."""
    vehicle = Vehicle(np.zeros(3))
    vehicle.command["motors_on"] = is_flying
    return Estimator(vehicle, np.random.default_rng(seed)), vehicle.body


def run_steps(estimator, step_count, ground_m=0.0):
    return [estimator.step(ground_m) for _ in range(step_count)]


def stack_field(states, name):
    return np.array([to_lists(getattr(state, name)) for state in states])


def test_position_and_velocity_are_delayed_by_20_ms_but_attitude_is_not():
    estimator, body = create_estimator()
    run_steps(estimator, 5)
    body["position_m"], body["velocity_mps"], body["angles_rad"] = 1, 1, 1
    states = run_steps(estimator, 3)
    for name in ("position_m", "velocity_mps"):
        assert stack_field(states, name).round().tolist() == [[0] * 3, [0] * 3, [1] * 3]
    assert (states[0].roll_rad, states[0].yaw_rad) == pytest.approx((1, 1), abs=0.02)


def test_horizontal_scale_error_is_two_percent():
    scales = []
    for seed in range(300):
        estimator, body = create_estimator(seed)
        body["position_m"], body["velocity_mps"] = 100, 100
        state = estimator.step(0)
        scales.append(np.divide([list(state.position_m), list(state.velocity_mps)], 100))
    assert np.std(scales, axis=0) == pytest.approx(np.array([[0.02, 0.02, 0]] * 2), abs=0.003)


def test_position_and_yaw_drift_with_root_of_time():
    states = run_steps(create_estimator()[0], 150 * STEPS_PER_S)
    errors = np.column_stack(
        [stack_field(states, "position_m")[:, :2], stack_field(states, "yaw_rad")]
    )
    for lag_s in (0.1, 1):
        lag = round(lag_s * STEPS_PER_S)
        drift = (errors[lag:] - errors[:-lag]).std(axis=0) / np.sqrt(lag_s)
        assert drift == pytest.approx([0.005, 0.005, 0.0023], rel=0.25)


def test_noise_has_documented_standard_deviations():
    states = run_steps(create_estimator()[0], 100 * STEPS_PER_S)
    velocity_sigmas_mps = stack_field(states, "velocity_mps").std(axis=0)
    assert velocity_sigmas_mps == pytest.approx([0.015, 0.015, 0.01], rel=0.2)
    assert stack_field(states, "position_m")[:, 2].std() == pytest.approx(0.004, rel=0.2)
    for name in ("roll_rad", "pitch_rad"):
        assert stack_field(states, name).std() == pytest.approx(0.005, rel=0.25)


def test_vehicle_controller_gets_same_errors_as_pilot():
    estimator, body = create_estimator()
    state = run_steps(estimator, 50)[-1]
    expected = [
        *state.position_m,
        *state.velocity_mps,
        state.roll_rad,
        state.pitch_rad,
        state.yaw_rad,
    ]
    actual = np.r_[body["position_error_m"], body["velocity_error_mps"], body["angle_error_rad"]]
    assert actual.all() and actual == pytest.approx(expected, abs=1e-7)


def test_accelerometer_has_constant_bias_at_rest_and_vibration_in_flight():
    def read_errors_mps2(seed, step_count, is_flying):
        states = run_steps(create_estimator(seed, is_flying)[0], step_count)
        return stack_field(states, "specific_force_mps2") - (0, 0, GRAVITY_MPS2)

    at_rest_mps2 = np.array([read_errors_mps2(seed, 2, False) for seed in range(200)])
    assert (at_rest_mps2[:, 0] == at_rest_mps2[:, 1]).all()
    assert (at_rest_mps2.mean(), at_rest_mps2.std()) == pytest.approx((0, 0.1), abs=0.015)
    assert read_errors_mps2(0, 1000, True).std(axis=0) == pytest.approx([0.5] * 3, rel=0.1)


def test_accelerometer_reads_acceleration_in_body_frame():
    estimator, body = create_estimator()
    body["angles_rad"][2] = np.pi / 2
    before = estimator.step(0)
    body["velocity_mps"][0] = 2 / STEPS_PER_S
    states = before, estimator.step(0)
    [change_mps2] = np.diff(stack_field(states, "specific_force_mps2"), axis=0)
    assert change_mps2 == pytest.approx([0, -2, 0], abs=1e-5)


def test_height_is_measured_from_surface_under_drone():
    estimator, body = create_estimator()
    body["position_m"][2] = 1
    states = run_steps(estimator, STEPS_PER_S, ground_m=0.5)
    assert stack_field(states, "position_m")[[0, -1], 2] == pytest.approx([0.9, 0.5], abs=0.015)
    apparent_climb_m = stack_field(states, "velocity_mps")[:, 2].sum() / STEPS_PER_S
    assert apparent_climb_m == pytest.approx(-0.05, abs=0.015)


def test_battery_sags_under_load_and_is_empty_after_seven_minutes():
    assert run_steps(create_estimator()[0], STEPS_PER_S)[-1].battery_v == pytest.approx(4.15)
    first, *_, last = run_steps(create_estimator(is_flying=True)[0], 7 * STEPS_PER_S + 1)
    assert first.battery_v == pytest.approx(4.15 - 0.45, abs=1e-3)
    assert first.battery_v + 60 * (last.battery_v - first.battery_v) == pytest.approx(3, abs=0.01)
