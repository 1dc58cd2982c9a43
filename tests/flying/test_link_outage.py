"""Flights in which the radio link or the telemetry is interrupted."""

import threading

import numpy as np
import pytest

from lockstep import WAIT_S, assert_landed
from midge.camera.live import Feed
from midge.link.crtp import Port

pytestmark = pytest.mark.slow


def schedule_outage(rig, start_s, duration_s):
    rig.schedule_after_take_off(start_s, lambda: setattr(rig.served.radio, "in_range", False))
    rig.schedule_after_take_off(
        start_s + duration_s, lambda: setattr(rig.served.radio, "in_range", True)
    )


def test_fly_continues_after_short_outage(create_rig, midge):
    rig = create_rig("follow", "stock", use_mock_radio=True)
    schedule_outage(rig, 2, 0.3)
    status, summary, _ = rig.fly(midge, "follow", "--seconds", 3)
    assert rig.served.radio.lost_count >= 300
    assert (status, summary["trouble"], summary["landed"]) == (0, None, True)
    assert_landed(rig)


@pytest.mark.parametrize(
    ("firmware", "duration_s", "use_mock_radio"),
    [("stock", 1.3, True), ("app", 2.5, True), ("app", 0.7, False)],
)
def test_fly_lands_with_telemetry_after_long_outage(
    firmware, duration_s, use_mock_radio, create_rig, midge
):
    rig = create_rig("follow", firmware, use_mock_radio=use_mock_radio)
    schedule_outage(rig, 2, duration_s)
    status, summary, stderr = rig.fly(midge, "follow")
    assert (status, summary["trouble"], summary["landed"]) == (1, "link_lost", True)
    assert "STALE: no telemetry for 0.5 s" in stderr and summary["flight_s"] > 2 + duration_s
    assert_landed(rig)


def test_stock_flight_without_telemetry_brakes_and_lands_away_from_user(
    create_rig, midge, monkeypatch
):
    rig = create_rig("follow", "stock")
    drone, body = rig.served.drone, rig.served.simulation.vehicle.body
    loss_positions_m = []

    def drop_telemetry_while_moving():
        if not loss_positions_m and np.hypot(*body["velocity_mps"][:2]) > 0.2:
            loss_positions_m.append(body["position_m"].copy())
            monkeypatch.setattr(drone.variables, "iter_due_packets", lambda now_s: [])

    rig.schedule_after_take_off(3, lambda: rig.tick_callbacks.append(drop_telemetry_while_moving))
    status, summary, _ = rig.fly(midge, "follow")
    assert (status, summary["trouble"]) == (1, "link_lost")
    ahead_m, left_m, _ = rig.positions_m[-1] - loss_positions_m[0]
    assert -0.7 < ahead_m < 0 and abs(left_m) < 0.2
    assert_landed(rig)


def test_fly_reports_lost_link_when_stream_times_out_too(create_rig, midge, monkeypatch):
    rig, feed_ended, read_frames = create_rig("follow", "app"), threading.Event(), Feed._read_frames
    monkeypatch.setattr(Feed, "_read_frames", lambda *args: (read_frames(*args), feed_ended.set()))
    # The stream's thread checks its deadline at intervals of real time, so the clock waits for it.
    rig.schedule_after_take_off(11.2, lambda: feed_ended.wait(WAIT_S))
    rig.schedule_after_take_off(1, lambda: setattr(rig.served.radio, "in_range", False))
    rig.schedule_after_take_off(1, lambda: setattr(rig.served, "is_frozen", True))
    status, summary, stderr = rig.fly(midge, "follow")
    assert (status, summary["trouble"]) == (1, "link_lost") and "no frame for 10 s" in stderr


def test_outage_does_not_queue_percepts(create_rig, midge):
    rig = create_rig("avoid", "app", "open", use_mock_radio=True)
    delivered, counts = rig.served.radio.delivered, []
    schedule_outage(rig, 2, 2)
    for time_s in (3.99, 4.1):
        rig.schedule_after_take_off(time_s, lambda: counts.append(len(delivered)))
    rig.fly(midge, "avoid")
    burst = [packet for packet in delivered[slice(*counts)] if packet[0] >> 4 == Port.PLATFORM]
    assert len(burst) <= 20  # Two flow percepts.
