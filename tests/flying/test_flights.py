"""`midge fly` with the real cflib, against the served simulator at the stock stream's rate."""

import csv
import json
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lockstep import assert_landed
from midge.behaviours.avoid.arena import LAYOUTS, Layout
from midge.behaviours.follow.metrics import TARGET_OFFSET_M
from midge.camera.lens import HIMAX
from midge.camera.lens_file import write_lens
from midge.flying import offboard_perception
from midge.link.virtual.supervisor import State
from midge.sim.serve import FAULT_AFTER_S

pytestmark = pytest.mark.slow
RECORDING = Path("runs/flight-1/flight.jsonl")


def send_interrupt():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("firmware", "streamer"),
    [("stock", "2026.10"), ("app", "2026.10"), ("onboard", "2026.10"), ("app", "nanocockpit-udp")],
)
def test_fly_follow_tracks_palm_lands_and_logs(firmware, streamer, create_rig, midge):
    rig, palms_m = create_rig("follow", firmware, streamer=streamer), []
    rig.tick_callbacks.append(
        lambda: palms_m.append(rig.served.simulation.world_state.truth["palm_m"])
    )
    status, summary, stderr = rig.fly(midge, "follow", "--seconds", 10)
    assert (status, summary["mode"], summary["landed"]) == (0, firmware, True)
    assert_landed(rig)
    calls = map(json.loads, RECORDING.read_text().splitlines()[1:])
    exposures_ms = [call[3] for call in calls if call[0] == "see"]
    rate_hz = 1000 / np.diff(exposures_ms[-50:]).mean()
    min_hz, max_hz = (6, 8.5) if streamer == "2026.10" else (45, 61)
    assert len(exposures_ms) == summary["percepts"]
    assert rate_hz > 59.5 if firmware == "onboard" else min_hz < rate_hz < max_hz
    following = slice(round(200 * (rig.served.took_off_s + 4)), None)
    palms_m, track_m = (np.array(values)[following][:1200] for values in (palms_m, rig.positions_m))
    errors_m = np.linalg.norm(palms_m + TARGET_OFFSET_M - track_m, axis=1)
    assert np.ptp(palms_m, axis=0).max() > 0.5 and np.sqrt(np.mean(errors_m**2)) < 0.2
    if firmware == "stock":
        assert "cuts the motors after 2 s" in stderr and np.max(rig.positions_m, axis=0)[2] < 1.15
    assert midge("replay", RECORDING, "--out", "report.png")[0] == 0
    rows = list(csv.DictReader(RECORDING.with_name("health.csv").read_text().splitlines()))
    assert float(rows[0]["pm.vbat"]) > float(rows[len(rows) // 2]["pm.vbat"]) > 3


@pytest.mark.parametrize("firmware", ["stock", "app", "onboard"])
def test_fly_avoid_in_small_room_explores_and_lands(firmware, create_rig, midge, monkeypatch):
    monkeypatch.setitem(LAYOUTS, "small", Layout((4, 4), (0, 0), as_published=True, heading_rad=0))
    rig = create_rig("avoid", firmware, "small")
    status, summary, _ = rig.fly(midge, "avoid", "--seconds", 14 if firmware == "onboard" else 20)
    assert (status, summary["landed"]) == (0, True) and rig.served.distance_m > 3
    assert_landed(rig)


@pytest.mark.parametrize("firmware", ["stock", "app", "onboard"])
def test_fly_with_frozen_camera_holds_then_lands(firmware, create_rig, midge):
    rig = create_rig("follow", firmware, fault="freeze")
    status, summary, _ = rig.fly(midge, "follow")
    assert (status, summary["trouble"], summary["landed"]) == (1, "no_percepts", True)
    assert_landed(rig)
    frozen = round(200 * (rig.served.took_off_s + FAULT_AFTER_S))
    held_m = np.array(rig.positions_m[frozen + 400 : frozen + 550])
    assert np.ptp(held_m, axis=0).max() < 0.15 and held_m[:, 2].min() > 0.6


@pytest.mark.parametrize("firmware", ["stock", "app"])
def test_fly_after_ctrl_c_lands_and_can_fly_again(firmware, create_rig, midge):
    rig = create_rig("follow", firmware)
    rig.schedule_after_take_off(3, send_interrupt)
    status, summary, _ = rig.fly(midge, "follow")
    assert (status, summary["trouble"], summary["landed"]) == (0, None, True)
    rig.positions_m.clear()
    assert rig.fly(midge, "follow", "--seconds", 3)[1]["out"] == "runs/flight-2"
    assert_landed(rig)


@pytest.mark.parametrize("firmware", ["stock", "app"])
def test_fly_after_second_ctrl_c_stops_motors(firmware, create_rig, midge):
    rig, motors = create_rig("follow", firmware), []
    rig.schedule_after_take_off(3, send_interrupt)
    rig.schedule_after_take_off(3.2, send_interrupt)
    rig.tick_callbacks.append(lambda: motors.append(rig.served.state["motors"] == "on"))
    status, summary, _ = rig.fly(midge, "follow")
    assert (status, summary["trouble"], summary["landed"]) == (1, "stopped", False)
    assert 3.2 < sum(motors) / 200 < 3.3


@pytest.mark.parametrize("firmware", ["app", "onboard"])
def test_app_with_lost_radio_lands(firmware, create_rig, midge):
    rig = create_rig("follow", firmware, fault="radio")
    status, summary, stderr = rig.fly(midge, "follow")
    assert (status, summary["trouble"]) == (1, "link_lost") and "lands by itself" in stderr
    assert_landed(rig)


def test_stock_firmware_lands_after_short_outage_and_locks_after_long_one(create_rig, midge):
    rig = create_rig("follow", "stock")
    rig.schedule_after_take_off(3, lambda: setattr(rig.served.radio, "in_range", False))
    rig.schedule_after_take_off(3.8, lambda: setattr(rig.served.radio, "in_range", True))
    assert rig.fly(midge, "follow")[1]["trouble"] == "link_lost"
    assert_landed(rig)
    rig = create_rig("follow", "stock", fault="radio")
    status, summary, stderr = rig.fly(midge, "follow")
    assert (status, summary["landed"]) == (1, False) and "cut the motors" in stderr
    assert rig.served.drone.supervisor.state is State.LOCKED


def test_fly_after_exception_lands_before_link_closes(create_rig, midge, monkeypatch):
    rig = create_rig("follow", "stock")
    rig.schedule_after_take_off(
        3,
        lambda: monkeypatch.setattr(
            offboard_perception.OffboardPerception, "compute_percept", lambda *_: 1 / 0
        ),
    )
    with pytest.raises(ZeroDivisionError):
        rig.fly(midge, "follow")
    rig.run_without_client(3)
    assert_landed(rig)


def test_fly_with_full_disk_lands_and_keeps_recording(create_rig, midge, full_disk):
    rig = create_rig("follow", "stock")
    with ExitStack() as stack:
        rig.schedule_after_take_off(
            3, lambda: stack.enter_context(full_disk(RECORDING.stat().st_size + 9))
        )
        status, _, stderr = rig.fly(midge, "follow")
    assert status == 2 and stderr.endswith("runs/flight-1: File too large\n")
    assert_landed(rig)
    assert json.loads(midge("replay", RECORDING, "--json")[1])["steps"] > 100


def test_fly_with_full_disk_on_ground_does_not_take_off(create_rig, midge, full_disk):
    rig = create_rig("follow", "stock")
    assert rig.fly(midge, "follow", "--check", "--seconds", 0.1)[0] == 0
    with full_disk(100):
        status, _, stderr = rig.fly(midge, "follow")
    assert status == 2 and "File too large" in stderr and rig.served.took_off_s == np.inf


def test_fly_with_failed_preflight_check_never_arms(create_rig, midge):
    rig = create_rig("follow", "stock")
    drone = rig.served.drone
    drone.supervisor.auto_arms = drone.supervisor.is_armed = False
    drone.parameters["deck.bcFlow2"] = 0
    status, _, stderr = rig.fly(midge, "follow")
    assert status == 2 and "the Flow deck" in stderr
    drone.parameters["deck.bcFlow2"] = 1
    status, summary, stderr = rig.fly(midge, "follow", "--check", "--seconds", 1)
    assert (status, summary["took_off"]) == (0, False) and "Fit to fly" in stderr
    rig.served.simulation._estimator.charge_v = 3.4
    status, _, stderr = rig.fly(midge, "follow")
    assert status == 2 and "battery" in stderr and not drone.supervisor.is_armed
    rig.served.simulation._estimator.charge_v = 4.1
    assert rig.fly(midge, "follow", "--seconds", 3)[0] == 0
    assert_landed(rig)


def test_fly_writes_lens_and_hand_size_to_app(create_rig, midge, tmp_path):
    rig = create_rig("follow", "app")
    write_lens(tmp_path / "lens.json", replace(HIMAX, focal_px=(95, 95)).resized(324, 244))
    options = "--lens", "lens.json", "--hand-size", 0.2, "--check", "--seconds", 0.1
    assert rig.fly(midge, "follow", *options)[0] == 0
    names = "midgePc.focal", "midgePc.centreY", "midge.handSize"
    parameters = [rig.served.drone.parameters[name] for name in names]
    assert parameters == pytest.approx([95, HIMAX.centre_px[1], 0.2])
    assert json.loads(RECORDING.read_text().splitlines()[0])["settings"]["camera"][2] == 95
    assert rig.fly(midge, "follow", "--check", "--seconds", 0.1)[0] == 0
    exported_m = rig.served.drone.parameters.entries["midge.handSize"].initial
    assert rig.served.drone.parameters["midge.handSize"] == pytest.approx(exported_m)


def test_fly_with_wrong_firmware_names_cause(create_rig, midge):
    status, _, stderr = create_rig("follow", "onboard").fly(midge, "avoid")
    assert status == 2 and "another behaviour than avoid: run midge flash" in stderr
    rig = create_rig("follow", "stock")
    status, _, stderr = rig.fly(midge, "follow", "--height", 1.5)
    assert status == 2 and "cuts the motors" in stderr
    status, _, stderr = midge("fly", "follow", "--uri", rig.served.radio.uri)
    assert status == 2 and "--stream" in stderr


def test_fly_lands_drone_that_is_already_flying(create_rig, midge):
    rig = create_rig("follow", "onboard")
    rig.served.drone.parameters["midge.tethered"] = 0
    rig.run_without_client(1)
    rig.served.drone.parameters["midge.fly"] = 1
    rig.run_without_client(2.5)
    status, _, stderr = rig.fly(midge, "follow")
    assert status == 2 and "flying already" in stderr
    assert_landed(rig)
