"""What `midge fly` prints about the percepts."""

import re

import pytest

from midge.flying.percept_monitor import PerceptMonitor
from midge.flying.session import Session


def record_status_lines(rig, monkeypatch):
    """Return a list that receives the simulated time and the text of each line."""
    lines, initialise = [], Session.__init__

    def initialise_with_recorder(session, *arguments):
        initialise(session, *arguments)
        session.log_message = lambda line: lines.append((rig.served.get_time_s(), line))

    monkeypatch.setattr(Session, "__init__", initialise_with_recorder)
    return lines


@pytest.mark.parametrize("firmware", ["stock", "app", "onboard"])
@pytest.mark.slow
def test_status_is_stale_within_a_second_and_recovers(firmware, create_rig, midge, monkeypatch):
    rig = create_rig("follow", firmware)
    lines = record_status_lines(rig, monkeypatch)
    rig.schedule_after_take_off(0.5, lambda: setattr(rig.served, "is_frozen", True))
    rig.schedule_after_take_off(2.4, lambda: setattr(rig.served, "is_frozen", False))
    assert rig.fly(midge, "follow", "--seconds", 3)[0] == 0
    lines = [(time_s - rig.served.took_off_s - 0.5, line) for time_s, line in lines]
    stale_times_s = [time_s for time_s, line in lines if "STALE: no new frame" in line]
    assert 0 < stale_times_s[0] < 0.7 and len(stale_times_s) >= 2
    assert all("confidence" not in line for time_s, line in lines if 0.7 < time_s < 1.9)
    assert any(re.search(r"\d ms old", line) for time_s, line in lines if 1.9 < time_s < 2.9)


def test_repeated_frame_is_stale_but_empty_percepts_are_not():
    repeated, empty = PerceptMonitor(0), PerceptMonitor(0)
    for now_ms in range(100, 1001, 100):
        repeated.add_percept(b"frame", now_ms - 40, now_ms)
        empty.add_percept(bytes(5), now_ms - 40, now_ms)
    assert repeated.format_status(1000, 0.98) == "STALE: no new frame for 0.9 s"
    assert empty.format_status(1000, 0) == "the last 40 ms old, confidence 0.00"


@pytest.mark.slow
def test_check_prints_its_verdict(create_rig, midge):
    rig = create_rig("follow", "stock")
    arguments = "--uri", rig.served.radio.uri, "--stream", rig.served.stream.address, "--check"
    status, stdout, _ = midge("fly", "follow", *arguments, "--seconds", 0.2)
    assert (status, stdout.splitlines()[0]) == (0, "Check passed: fit to fly")
    rig.run_without_client(0.5)
    freeze_s = rig.served.get_time_s() + 2.5
    rig.tick_callbacks.append(lambda: setattr(rig.served, "is_frozen", rig.monotonic() > freeze_s))
    status, stdout, _ = midge("fly", "follow", *arguments, "--seconds", 3)
    assert (status, stdout.splitlines()[0]) == (1, "Check failed: no percepts")
