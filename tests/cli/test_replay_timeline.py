"""`midge replay` on a run's directory, and the timeline in its report."""

import itertools
import json
import shlex
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from midge.pilot.binding import STEP_MS, create_state
from midge.pilot.config import create_config
from midge.pilot.enums import Phase
from midge.pilot.loader import load_behaviour
from midge.pilot.recording import RecordingPilot, replay_steps
from midge.sim.log import StepRecord
from midge.sim.replay_timeline import build_replay_timeline
from midge.sim.timeline import build_timeline
from midge.vision.percepts import FLOW

START_MS = 70_000
"""The drone's clock at the first step."""


def create_box_payload(time_ms):
    return np.array([0, 0, 200 + time_ms // 100, 200, 10] + [0] * 15, np.int16)


def record_flight(
    path,
    create_payload=create_box_payload,
    behaviour=("follow", "midge"),
    times_ms=range(0, 12_000, STEP_MS),
    land_ms=None,
    battery_v=4.0,
):
    """Record a drone that obeys vertical setpoints, takes off at 1 s and has percepts at 10 Hz."""
    path.parent.mkdir(parents=True, exist_ok=True)
    name, law = behaviour
    state, config = create_state(battery_v=battery_v), create_config(load_behaviour(name), law)
    with closing(RecordingPilot(config, path)) as pilot:
        for time_ms in times_ms:
            now_ms = START_MS + time_ms
            if time_ms % 100 == 0 and (payload := create_payload(time_ms)) is not None:
                pilot.see(payload, time_ms // 100, now_ms, now_ms)
            if time_ms == 1000:
                pilot.take_off()
            if time_ms == land_ms:
                pilot.land()
            state.velocity_mps[2] = pilot.step(state, now_ms).velocity_mps[2]
            state.position_m[2] += state.velocity_mps[2] * STEP_MS / 1000
    return path


def read_timeline(path):
    return build_replay_timeline(list(replay_steps(path)), path)


def create_frozen_flow_payload(time_ms):
    payload = np.zeros(1, FLOW)
    payload["gap_ms"], payload["vectors"] = 150 + time_ms // 100 % 2, min(time_ms, 5000) // 100 * 2
    return payload


@pytest.mark.parametrize(
    ("behaviour", "create_payload"),
    [
        (("follow", "midge"), lambda ms: create_box_payload(ms) if ms <= 5000 else None),
        (("follow", "midge"), lambda ms: create_box_payload(min(ms, 5000)) | 64),
        (("avoid", "paper"), create_frozen_flow_payload),
    ],
    ids=["silent", "repeated_boxes", "repeated_flow"],
)
def test_frozen_camera_shows_gap_phases_and_landing_reason(tmp_path, behaviour, create_payload):
    timeline = read_timeline(record_flight(tmp_path / "f.jsonl", create_payload, behaviour))
    [gap] = timeline.gaps
    assert (gap.start_s, gap.end_s, gap.label) == (5, 11.99, "no new percept")
    assert timeline.events == [(8.01, "landing: no percepts")]
    grounded, taking_off, *_, holding, landing, landed = timeline.phases
    assert (grounded.label, grounded.end_s, taking_off.label) == ("grounded", 1, "taking off")
    assert (holding.label, landing.label, landed.label) == ("holding", "landing", "grounded")
    assert landing.start_s == 8.01


def test_gap_lasts_until_delayed_percept_arrives():
    """The second frame is exposed at 0.2 s, but a stall delays it until 0.75 s."""
    percepts = {100: [(b"first", 100)], 750: [(b"second", 550)]}
    steps = [StepRecord(ms, Phase.HOLDING, 0, percepts.get(ms, [])) for ms in range(0, 800, 10)]
    [gap] = build_timeline(steps, load_behaviour("follow").perception).gaps
    assert (gap.start_s, gap.end_s) == (0, 0.75)


def test_timeline_names_collider_that_ended_flight():
    steps = [StepRecord(ms, Phase.EXPLORING, 0, []) for ms in (0, 10)]
    timeline = build_timeline(steps, load_behaviour("avoid").perception, touched="wall")
    assert timeline.events == [(0.01, "collision: wall")]


@pytest.mark.slow
def test_report_draws_gap_phases_and_requested_landing(midge):
    def create_payload(time_ms):
        return None if 4000 < time_ms < 5500 or time_ms > 7000 else create_box_payload(time_ms)

    path = record_flight(Path("run/flight.jsonl"), create_payload, land_ms=7000)
    assert [(gap.start_s, gap.end_s) for gap in read_timeline(path).gaps] == [(4, 5.5)]
    assert midge("replay", "run", "--out", "run/report.svg")[0] == 0
    for label in ("no new percept for 1.5 s", "landing: requested", "taking off", "holding"):
        assert f"<!-- {label} -->" in Path("run/report.svg").read_text()


@pytest.mark.parametrize(
    ("options", "expected_event"),
    [
        ({"battery_v": 3.2}, (11.99, "take-off refused: low battery")),
        ({"times_ms": range(0, 4010, STEP_MS)}, (4, "recording ends in flight")),
        (
            {
                "times_ms": itertools.chain(range(0, 4000, STEP_MS), range(5000, 6000, STEP_MS)),
                "land_ms": 5000,
            },
            (5, "landing: link lost"),
        ),
    ],
)
def test_timeline_names_why_flight_ended(tmp_path, options, expected_event):
    assert read_timeline(record_flight(tmp_path / "f.jsonl", **options)).events == [expected_event]


def test_landing_reason_of_onboard_app_comes_from_health_log(tmp_path):
    """The first row's trouble is left over from an earlier flight."""
    path = record_flight(tmp_path / "flight.jsonl", land_ms=6000)
    rows = "time_ms,midge.phase,midge.trouble\n70100,0,3\n72000,1,0\n76000,4,101\n76100,4"
    path.with_name("health.csv").write_text(rows)
    assert read_timeline(path).events == [(6, "landing: link lost")]


def test_directory_replays_its_only_recording_and_lists_several(midge):
    directory = Path("my runs")
    directory.mkdir()
    assert "holds no flight recording" in midge("replay", directory)[2]
    (directory / "frames.jsonl").write_text('{"format": 1}\n')
    record_flight(directory / "seed-10.jsonl", times_ms=[0, 10])
    assert json.loads(midge("replay", directory, "--json")[1])["steps"] == 2

    record_flight(directory / "seed-9.jsonl", times_ms=[0])
    status, _, stderr = midge("replay", directory)
    choices = shlex.split(stderr.partition("name one:")[2])
    assert (status, choices) == (2, ["my runs/seed-9.jsonl", "my runs/seed-10.jsonl"])
    assert "my runs/seed-9.jsonl" in midge("replay", ".")[2]


def test_report_never_replaces_the_recording(midge):
    path = record_flight(Path("flight.svg"), times_ms=[0])
    content = path.read_bytes()
    status, _, stderr = midge("replay", path, "--out", path, "--overwrite")
    assert status == 2 and "input" in stderr and path.read_bytes() == content
