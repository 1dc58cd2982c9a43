import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from midge.behaviours.follow.decoy_worlds import DECOYS
from midge.behaviours.follow.plan import FollowPlan
from midge.behaviours.follow.scenarios import SCENARIOS
from midge.camera.video import read_video
from midge.pilot.behaviour import BUILTIN_DIRECTORY
from midge.pilot.binding import Pilot
from midge.pilot.enums import Phase
from midge.sim.flight import fly
from midge.sim.plan import create_plan


@pytest.mark.slow
def test_sim_follow_takes_off_follows_lands_and_replays(midge):
    status, stdout, _ = midge("sim", "follow", "--seconds", 4, "--out", "f", "--json")
    summary = json.loads(stdout)
    assert (status, summary["runs"], summary["collisions"], summary["rate_hz"]) == (0, 1, 0, 60)
    assert summary["locked_fraction"] >= 0.4 and summary["rms_error_m"] < 0.2
    assert summary["flights"][0]["landed"] and summary["following_s"] > 3
    rows = csv.DictReader(Path("f/seed-0.csv").read_text().splitlines())
    phases = list(dict.fromkeys(row["phase"] for row in rows))
    assert phases == ["grounded", "taking_off", "holding", "following", "landing"]
    assert Path("f/seed-0.png").exists()
    assert next(read_video(Path("f/seed-0.mp4"))).shape == (366, 972)
    assert midge("sim", "follow", "--out", "f")[0] == 2

    status, stdout, _ = midge("replay", "f/seed-0.jsonl", "--out", "again.png", "--json")
    assert status == 0 and Path("again.png").exists()
    assert json.loads(stdout)["steps"] > 1000 and json.loads(stdout)["largest_difference"] == 0


@pytest.mark.slow
def test_follow_with_blank_frames_never_locks():
    plan = FollowPlan(rate="paper", seconds=2)
    mission = plan.create_mission(np.random.default_rng(0))
    perceive = mission.perceive
    mission = replace(mission, perceive=lambda frame, time_ms: perceive(0 * frame + 100, time_ms))
    flight = fly(mission, np.random.default_rng(0))
    assert flight.outcome.landed
    assert plan.compute_metrics(mission, flight) == {
        "locked_fraction": 0,
        "rms_error_m": None,
        "min_distance_m": pytest.approx(0.85, abs=0.3),
        "following_s": 0,
    }


@pytest.mark.slow
def test_fly_reports_collision_with_person():
    mission = FollowPlan(seconds=4, rate="paper").create_mission(np.random.default_rng(0))

    class CollidingPilot(Pilot):
        def step(self, state, now_ms):
            setpoint = super().step(state, now_ms)
            if self.phase in (Phase.HOLDING, Phase.FOLLOWING):
                _, palm_m = mission.world.user.compute_posture(now_ms / 1000)
                setpoint.by_velocity, setpoint.position_m = [False] * 3, palm_m.tolist()
            return setpoint

    outcome = fly(mission, np.random.default_rng(0), CollidingPilot(mission.config)).outcome
    assert (outcome.touched, outcome.landed) == ("person", False)


@pytest.mark.parametrize("hand_length_m", [0.12, 0.23])
@pytest.mark.slow
def test_follow_with_unknown_hand_size_keeps_half_a_metre(hand_length_m):
    plan = FollowPlan(seconds=5, hand_length_m=hand_length_m)
    mission_rng, flight_rng = np.random.default_rng(1004).spawn(2)
    mission = plan.create_mission(mission_rng)
    assert mission.config.parameters["hand_diagonal_m"] == 0
    flight = fly(mission, flight_rng)
    offsets_m = (flight.log["palm_m"] - flight.log["drone_m"])[flight.log["palm_raised"]]
    assert plan.compute_metrics(mission, flight)["min_distance_m"] > 0.33
    assert offsets_m[-50:, 0].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("scenario", DECOYS)
@pytest.mark.slow
def test_follow_detects_decoy_but_does_not_follow_it(scenario):
    plan = FollowPlan(scenario=scenario, seconds=2, rate="paper")
    mission = plan.create_mission(np.random.default_rng(5).spawn(1)[0])
    flight = fly(mission, np.random.default_rng(0))
    assert flight.log["confidence"].max() > 0.6 and flight.outcome.landed
    assert plan.compute_metrics(mission, flight)["following_s"] == 0
    assert flight.log["drone_m"][:, 0].max() < 0.06


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_path_peaks_at_requested_speed(scenario):
    path = SCENARIOS[scenario].create_path(0.7, np.random.default_rng(0))
    steps_m = np.diff([path(t) for t in np.arange(-1, 40, 0.02)], axis=0)
    assert np.linalg.norm(steps_m, axis=1).max() / 0.02 == pytest.approx(0.7, rel=0.1)


@pytest.mark.parametrize(
    "option",
    [
        ("--scenario", "dance"),
        ("--seconds", "nan"),
        ("--speed", "-1"),
        ("--fault", "gremlin"),
        ("--wind", "-1"),
        ("--hand-length", "18.0"),
    ],
)
def test_sim_follow_with_invalid_option_names_value(midge, option):
    status, _, stderr = midge("sim", "follow", *option)
    assert status == 2 and option[1] in stderr


@pytest.mark.slow
def test_copy_of_follow_in_another_directory_flies_same_setpoints(tmp_path):
    directory = shutil.copytree(BUILTIN_DIRECTORY / "follow", tmp_path / "my-follow")
    plans = [create_plan(source, seconds=2, rate="paper") for source in ("follow", directory)]
    assert not plans[1].declaration.is_builtin and not isinstance(plans[1], FollowPlan)
    expected, actual = (
        fly(plan.create_mission(np.random.default_rng(0)), np.random.default_rng(0)).log
        for plan in plans
    )
    assert Phase.FOLLOWING in expected["phase"]
    np.testing.assert_equal(actual, expected)
