"""Recordings, logs and summaries of version 1: every stored call must be read."""

import csv
import json
import lzma
from collections import defaultdict

import pytest

from midge import AvoidPlan
from midge.pilot import recording
from midge.pilot.binding import Pilot

NEW_FOLLOW_DEFAULTS = {"target_class": 0, "object_diagonal_m": 0}


@pytest.fixture
def pilot_calls(monkeypatch):
    """The arguments of each call that a replay makes to its pilot, by method name."""
    calls = defaultdict(list)

    def install_spy(name):
        method = getattr(Pilot, name)

        def record_call(pilot, *arguments):
            calls[name].append(arguments)
            return method(pilot, *arguments)

        monkeypatch.setattr(Pilot, name, record_call)

    for name in ("__init__", "step", "see", "take_off", "land"):
        install_spy(name)
    return calls


@pytest.fixture
def recording_paths(v1_directory):
    for path in v1_directory.rglob("*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
    return {
        "follow": v1_directory / "follow_flight.jsonl",
        "avoid": v1_directory / "avoid_flight/seed-0.jsonl",
        "fly": v1_directory / "fly_run/flight.jsonl",
    }


@pytest.mark.parametrize(
    ("name", "limits", "follow"),
    [
        ("follow", (1.25, 0.3, 2, 3, 2), (0.6, 0.1896848, False)),
        ("avoid", (0.6, 0.3, 2, 6, 2), (0.5, 0.25, False)),
    ],
)
def test_replay_reads_configuration(recording_paths, pilot_calls, name, limits, follow):
    next(recording.replay_steps(recording_paths[name]))
    [(config,)] = pilot_calls["__init__"]

    def get_fields(structure, names):
        return pytest.approx(tuple(getattr(structure, name) for name in names.split()))

    settings, (threshold, hand_diagonal_m, turning) = config.settings, follow
    expected_parameters = {
        "follow": {"hand_diagonal_m": hand_diagonal_m, "turning": turning} | NEW_FOLLOW_DEFAULTS,
        "avoid": {"cruise_mps": 0.6},
    }
    assert (config.behaviour.name, config.law) == (name, "midge")
    assert config.parameters == pytest.approx(expected_parameters[name])
    assert limits == get_fields(
        settings, "hover_height_m min_height_m max_height_m range_m max_speed_mps"
    )
    assert settings.score_threshold == pytest.approx(threshold)
    assert get_fields(settings.camera, "width_px height_px focal_px") == (162, 122, 91.125)
    assert get_fields(settings.camera, "centre_x_px centre_y_px") == (81.5, 60.65)
    assert get_fields(settings.camera, "k1 k2") == (-0.0704, -0.0064)


@pytest.mark.parametrize(
    ("name", "step_count", "percept_count"), [("follow", 1099, 42), ("avoid", 579, 27)]
)
def test_replay_reads_every_call(recording_paths, pilot_calls, name, step_count, percept_count):
    stored = defaultdict(list)
    for kind, *arguments in map(json.loads, recording_paths[name].read_text().splitlines()[1:]):
        stored[kind].append(arguments)
    steps = list(recording.replay_steps(recording_paths[name]))

    call_counts = [len(pilot_calls[kind]) for kind in ("step", "see", "take_off", "land")]
    assert call_counts == [step_count, percept_count, 1, 8]
    for step, (now_ms, expected_state, expected_setpoint) in zip(
        steps, stored["step"], strict=True
    ):
        state, setpoint = step.state, step.recorded
        assert step.elapsed_ms == now_ms
        assert expected_state == [
            *(list(state.position_m), list(state.velocity_mps)),
            *(state.roll_rad, state.pitch_rad, state.yaw_rad, state.battery_v),
        ]
        assert expected_setpoint == [
            *(setpoint.motors_on, list(setpoint.by_velocity)),
            *(list(setpoint.position_m), list(setpoint.velocity_mps), setpoint.yaw_rad),
        ]
    assert stored["see"] == [
        [now_ms, sequence, exposure_ms, payload.tobytes().hex()]
        for payload, sequence, exposure_ms, now_ms in pilot_calls["see"]
    ]


def test_replay_command_reports_every_step(midge, recording_paths):
    status, stdout, _ = midge("replay", recording_paths["avoid"], "--json")
    assert status in (0, 1) and json.loads(stdout)["steps"] == 579


def test_replay_draws_fly_directory_with_frozen_camera(midge, recording_paths, tmp_path):
    status, stdout, _ = midge("replay", recording_paths["fly"].parent, "--out", "r.svg", "--json")
    assert status in (0, 1) and json.loads(stdout)["steps"] == 1239
    svg = (tmp_path / "r.svg").read_text()
    assert "no new percept for" in svg and "landing: no percepts" in svg


def test_flight_csv_matches_recorded_states(v1_directory, recording_paths):
    rows = list(csv.DictReader((v1_directory / "avoid_flight/seed-0.csv").read_text().splitlines()))
    steps = list(recording.replay_steps(recording_paths["avoid"]))[::2]
    assert (rows[148]["time_s"], rows[148]["phase"]) == ("2.96", "exploring")
    for row, step in zip(rows, steps, strict=True):
        position_m = [float(row[f"own_estimate_{axis}_m"]) for axis in "xyz"]
        assert position_m == pytest.approx(list(step.state.position_m), abs=1e-4)


def test_flight_summary_plan_constructs_plan(v1_directory):
    summary = json.loads((v1_directory / "avoid_flight/summary.json").read_text())
    plan = AvoidPlan(**summary["plan"])
    assert plan == AvoidPlan.of("midge", seconds=3, rate="wifi")
    assert (summary["version"], summary["flights"][0]["flight_s"]) == (1, 5.78)
