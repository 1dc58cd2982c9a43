import json
from pathlib import Path

import numpy as np
import pytest

from midge.behaviours.follow.plan import FollowPlan
from midge.pilot.binding import create_state
from midge.pilot.config import create_config
from midge.pilot.loader import load_behaviour
from midge.pilot.recording import RecordingPilot
from midge.sim.flight import fly


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The text of a recording whose state estimate becomes NaN half way."""
    path = tmp_path_factory.mktemp("flight") / "flight.jsonl"
    mission = FollowPlan(seconds=2, rate="wifi", fault="nan").create_mission(
        np.random.default_rng(0)
    )
    pilot = RecordingPilot(mission.config, path)
    fly(mission, np.random.default_rng(0), pilot)
    pilot.close()
    return path.read_text()


def run_replay(midge, text, *options):
    Path("f.jsonl").write_text(text)
    return midge("replay", "f.jsonl", "--json", *options)


@pytest.mark.slow
def test_replay_of_truncated_recording_drops_last_line(midge, recording):
    status, stdout, _ = run_replay(midge, recording[:-20])
    assert status == 0 and "NaN" in recording
    assert json.loads(stdout)["steps"] == recording.count('"step"') - 1


def test_replay_with_missing_percepts_reports_different_setpoints(midge, recording):
    lines = [line for n, line in enumerate(recording.splitlines()) if n < 480 or "see" not in line]
    status, stdout, _ = run_replay(midge, "\n".join(lines))
    assert status == 1 and 4 < json.loads(stdout)["first_differing_s"] < 5.5


@pytest.mark.slow
def test_replay_of_grounded_avoid_flight_draws_avoid_report(midge):
    pilot = RecordingPilot(create_config(load_behaviour("avoid")), Path("f.jsonl"))
    pilot.step(create_state(), 0)
    pilot.close()
    assert midge("replay", "f.jsonl", "--out", "f.svg")[0] == 0
    assert "free distance" in Path("f.svg").read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("midge flight", "other", "not a flight's recording"),
        ('"version":3', '"version":9', "format is 9"),
        ('["step",10,[', '["step",10,[1,', "line 3"),
        ('"land"', '"loop"', "not a call"),
    ],
)
def test_replay_of_damaged_recording_names_cause(midge, recording, old, new, cause):
    status, _, stderr = run_replay(
        midge, recording.replace('"take_off"', '"land"').replace(old, new)
    )
    assert status == 2 and cause in stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field_index", "value", "is_different"),
    [
        (0, False, True),
        (1, [True, True, False], True),
        (2, [9, 9, 9], False),
        (3, [0, 0, 9], True),
        (4, 1.5, True),
    ],
    ids=["motors_on", "by_velocity", "unused_position", "velocity", "yaw"],
)
def test_replay_detects_change_of_one_setpoint_field(
    midge, recording, field_index, value, is_different
):
    lines = recording.splitlines()
    index = next(index for index, line in enumerate(lines) if line.startswith('["step",3000,'))
    call = json.loads(lines[index])
    assert call[-1][:2] == [True, [True] * 3]
    call[-1][field_index] = value
    lines[index] = json.dumps(call)
    status, stdout, _ = run_replay(midge, "\n".join(lines))
    actual = status, json.loads(stdout)["differing"], json.loads(stdout)["first_differing_s"]
    assert actual == ((1, 1, 3) if is_different else (0, 0, None))
