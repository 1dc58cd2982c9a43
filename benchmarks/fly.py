"""`midge fly` through the real cflib, against the virtual Crazyflie on loopback."""

import sys
import tempfile
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import page
import pytest
from flights import FIRST_SEED

from midge.behaviours.follow.metrics import TARGET_OFFSET_M
from midge.flying.flight import fly
from midge.flying.plan import FlightPlan
from midge.sim.serve import FIRMWARES, ServedDrone

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lockstep import run_in_lockstep

RUNS = 4
SECONDS = {"follow": 15, "avoid": 45}
SETTLING_S = 4


def measure_flight(behaviour, firmware, seed):
    """Return whether it collided and landed, its distance in m, and follow's squared errors."""
    drone, squares_m2 = ServedDrone(behaviour, firmware, seed=seed), []
    stream = drone.stream and drone.stream.address
    plan = FlightPlan(behaviour, drone.radio.uri, stream, seconds=SECONDS[behaviour])
    with (
        pytest.MonkeyPatch.context() as patch,
        run_in_lockstep(drone, patch) as rig,
        tempfile.TemporaryDirectory() as directory,
    ):

        def record_error():
            if SETTLING_S <= drone.get_time_s() - drone.took_off_s < plan.seconds:
                target_m = drone.simulation.world_state.truth["palm_m"] + TARGET_OFFSET_M
                squares_m2.append(np.sum((target_m - rig.positions_m[-1]) ** 2))

        if behaviour == "follow":
            rig.tick_callbacks.append(record_error)
        landed = fly(plan, Path(directory)).landed
    return drone.simulation.touched is not None, landed, drone.distance_m, squares_m2


def flights():
    yield "Behaviour | Mode | Flights | Collisions | Landed | Distance, m | RMS error, m"
    for behaviour, firmware in product(SECONDS, FIRMWARES):
        seeds = range(FIRST_SEED, FIRST_SEED + RUNS)
        jobs = (joblib.delayed(measure_flight)(behaviour, firmware, seed) for seed in seeds)
        touched, landed, distances_m, squares_m2 = zip(*joblib.Parallel(-1)(jobs), strict=True)
        errors_m = [np.sqrt(np.mean(values)) for values in squares_m2 if values]
        error_range = f"{min(errors_m):.2f} to {max(errors_m):.2f}" if errors_m else ""
        counts = RUNS, sum(touched), sum(landed)
        yield behaviour, f"`{firmware}`", *counts, f"{sum(distances_m):.0f}", error_range


if __name__ == "__main__":
    page.main(flights)
