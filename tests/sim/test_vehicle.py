import csv

import numpy as np
import pytest

from midge.sim.vehicle import Vehicle
from shared import DATA, needs_data

STEPS = {
    "x": ("x_m", 0.5),
    "z": ("dz_m", 0.5),
    "vx": ("vx_mps", 0.5),
    "yawrate": ("yawrate_dps", 60),
}


def simulate_step_response(case, mass_kg):
    """Return the normalized response every 20 ms for 6 s, from a settled hover."""
    vehicle = Vehicle(np.array([0, 0, 1.0]), mass_kg)
    command, body = vehicle.command, vehicle.body
    command["motors_on"], command["target"] = True, (0, 0, 1)
    vehicle.advance_to(20_000)
    command["target"] += {"x": (0.5, 0, 0), "vx": (0.5, 0, 0), "z": (0, 0, 0.5)}.get(case, 0)
    command["by_velocity"][:2] = case == "vx"
    command["by_yaw_rate"], command["yaw_target"] = case == "yawrate", 60 * (case == "yawrate")
    rows = []
    for step in range(301):
        vehicle.advance_to(20_000 + 20 * step)
        x, _, z = body["position_m"]
        rows.append((x, z - 1, body["velocity_mps"][0], np.degrees(body["rates_rps"][2])))
    return np.array(rows)[:, list(STEPS).index(case)] / STEPS[case][1]


def compute_rise_time_s(fractions):
    rising = fractions[: np.argmax(fractions > 0.9) + 1]
    return np.ptp(
        np.interp([0.1, 0.9], np.maximum.accumulate(rising), 0.02 * np.arange(len(rising)))
    )


@needs_data
@pytest.mark.parametrize("case", STEPS)
@pytest.mark.parametrize(("model", "mass_kg"), [("P250_32g", 0.0318), ("P250_38g", 0.0378)])
def test_step_response_matches_real_firmware(model, mass_kg, case):
    rows = csv.DictReader((DATA / "firmware_pid_steps.csv").read_text().splitlines())
    column, size = STEPS[case]
    expected = (
        np.array([float(r[column]) for r in rows if (r["model"], r["case"]) == (model, case)])
        / size
    )
    actual = simulate_step_response(case, mass_kg)
    assert compute_rise_time_s(actual) == pytest.approx(compute_rise_time_s(expected), rel=0.02)
    assert np.abs(actual - expected).max() < 0.01


def test_half_metre_step_has_firmwares_rise_time():
    assert compute_rise_time_s(simulate_step_response("x", 0.0318)) == pytest.approx(0.55, abs=0.01)
