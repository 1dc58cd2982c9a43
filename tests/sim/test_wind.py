"""Hovers in an empty room with blank frames, so that only the wind and the failsafes act."""

from dataclasses import replace

import numpy as np
import pytest

from midge.behaviours.follow.plan import FollowPlan
from midge.pilot.binding import Pilot
from midge.pilot.enums import Phase
from midge.scene.room import generate_room
from midge.sim.camera import Camera
from midge.sim.flight import Mission, fly
from midge.sim.wind import GUST_INTENSITY, Wind
from midge.sim.world import World, create_enclosure
from midge.vision.percepts import BOX, MAX_BOXES


@pytest.fixture
def mission(monkeypatch):
    monkeypatch.setattr(Camera, "capture", lambda *_: np.zeros((122, 162), np.uint8))
    room = generate_room(np.random.default_rng(0), 1)
    world = World(
        room.mesh, np.zeros((1, 1)), room.lighting, create_enclosure(room.size_m), np.zeros(3)
    )
    config, percept = FollowPlan().create_config(), np.zeros(MAX_BOXES, BOX)
    timing = FollowPlan.published_timing
    return Mission(world, config, lambda *_: percept, timing, 10, fault_s=6, wind_mps=3)


def test_wind_has_requested_mean_and_gusts():
    wind = Wind(3, np.random.default_rng(0))
    velocities_mps = np.array([wind.advance(0.5) for _ in range(8000)])
    assert np.linalg.norm(velocities_mps.mean(axis=0)) == pytest.approx(3, rel=0.03)
    assert velocities_mps.std(axis=0) == pytest.approx([3 * GUST_INTENSITY] * 2, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_hover_in_wind_holds_position_without_false_runaway(mission, seed):
    flight = fly(mission, np.random.default_rng(seed))
    hover = flight.log["phase"] == Phase.HOLDING
    assert (flight.outcome.trouble, flight.outcome.landed) == (None, True)
    assert np.hypot(*flight.log["drone_m"][hover, :2].T).max() < 0.12
    assert np.hypot(*flight.log["angles_rad"][hover, :2].mean(axis=0)) > 0.07  # It tilts.


def test_sudden_wind_causes_no_false_runaway(mission, monkeypatch):
    velocities_mps = iter(np.outer(np.arange(3000) > 600, (3, 0)))
    monkeypatch.setattr(Wind, "advance", lambda *_: next(velocities_mps))
    flight = fly(mission, np.random.default_rng(0))
    assert flight.outcome.trouble is None and flight.log["drone_m"][:, 0].max() < 0.15


def test_pilot_without_accelerometer_learns_steady_wind(mission, monkeypatch):
    class PilotWithoutAccelerometer(Pilot):
        def step(self, state, now_ms):
            state.specific_force_mps2 = [0, 0, 0]
            return super().step(state, now_ms)

    monkeypatch.setattr(Wind, "advance", lambda *_: np.array([2.5, 0]))
    pilot = PilotWithoutAccelerometer(mission.config)
    assert fly(mission, np.random.default_rng(0), pilot).outcome.trouble is None


@pytest.mark.parametrize(
    ("fault", "expected_failure"),
    [
        ("silence", "no_percepts"),
        ("battery", "low_battery"),
        ("nan", "no_estimate"),
        ("reset", "runaway"),
    ],
)
def test_failsafe_in_tailwind_never_moves_toward_user(
    mission, monkeypatch, fault, expected_failure
):
    monkeypatch.setattr(Wind, "advance", lambda *_: np.array([3.0, 0]))
    flight = fly(replace(mission, fault=fault), np.random.default_rng(0))
    x_m = flight.log["drone_m"][flight.log["time_s"] >= mission.fault_s, 0]
    assert (flight.outcome.trouble, flight.outcome.landed) == (expected_failure, True)
    assert x_m.max() < x_m[0] + 0.04 and x_m[-1] < x_m[0]


@pytest.mark.parametrize("seed", range(4))
def test_diverging_estimate_in_wind_is_stopped_and_lands_away_from_user(mission, seed):
    flight = fly(replace(mission, fault="runaway"), np.random.default_rng(seed))
    x_m = flight.log["drone_m"][flight.log["time_s"] >= mission.fault_s, 0]
    assert (flight.outcome.trouble, flight.outcome.landed) == ("runaway", True)
    assert x_m.max() < x_m[0] + 0.3 and x_m[-1] < x_m[0]
