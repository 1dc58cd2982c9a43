"""cflib's radio driver, with a mock radio."""

import struct
import time

import pytest

from decks import poll_in_background
from midge.core.errors import MidgeError
from midge.link.crtp import Port
from midge.link.radio import connected
from midge.link.uplink import has_backlog
from midge.link.virtual.drone import VirtualCrazyflie
from mock_radio import MockRadio


@pytest.fixture
def radio(monkeypatch):
    with poll_in_background(MockRadio(VirtualCrazyflie(), monkeypatch)) as radio:
        yield radio


def test_outage_keeps_link_open_and_delivers_newest_setpoint_then_stop(radio):
    with connected(radio.uri, 60) as crazyflie:
        radio.in_range = False
        assert radio.wait_for_losses(300)
        started_s = time.monotonic()
        for height_m in range(50):
            crazyflie.commander.send_hover_setpoint(0, 0, 0, height_m)
        crazyflie.supervisor.send_emergency_stop()
        assert time.monotonic() - started_s < 2
        assert crazyflie.link is not None
        radio.in_range = True
        while not radio.drone.supervisor.stop_requested:
            assert time.monotonic() - started_s < 60
            time.sleep(0.01)
    setpoints = [packet for packet in radio.delivered if packet[0] >> 4 == Port.SETPOINT]
    assert [struct.unpack("<f", packet[-4:]) for packet in setpoints] == [(49,)]


def test_has_backlog_during_outage(radio):
    with connected(radio.uri, 60) as crazyflie:
        assert not has_backlog(crazyflie)
        radio.in_range = False
        assert radio.wait_for_losses(2)
        for _ in range(3):
            crazyflie.appchannel.send_packet(b"percept")
        assert has_backlog(crazyflie)


def test_connect_without_drone_fails_at_retry_limit(radio):
    radio.in_range = False
    with pytest.raises(MidgeError, match="Too many packets lost"), connected(radio.uri, 60):
        pass
