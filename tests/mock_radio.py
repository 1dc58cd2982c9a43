"""A mock Crazyradio and Crazyflie radio chip, for cflib's real `RadioDriver` and its thread."""

import threading
from collections import deque
from types import SimpleNamespace

from cflib.crtp.radiodriver import RadioManager

ACTIVITY_TIMEOUT_S = 1.0
SAFELINK_REQUEST = b"\xff\x05\x01"
NULL_PACKET = b"\xf3"


class MockRadio:
    """A mock of both cflib's radio and `CrtpServer`. Only `poll` accesses the drone.

    As on the real drone, an acknowledgement carries one packet, the downlink queue persists through
    an outage, and the log blocks are deleted after `ACTIVITY_TIMEOUT_S` of it.
    """

    uri, version = "radio://0/80/2M/E7E7E7E7E7", 0.5

    def __init__(self, drone, monkeypatch):
        self.drone, self.in_range = drone, True
        self.lost_count, self.delivered = 0, []
        self._uplink, self._downlink = deque(), deque()
        self._changed = threading.Condition()
        self._in_range_s = drone.uptime_s()
        monkeypatch.setattr(RadioManager, "open", lambda device_index: self)
        # Restore the limit, which is global, so that no test depends on an earlier one.
        monkeypatch.setattr("cflib.crtp.radiodriver._nr_of_retries", 100)

    def send_packet(self, data):
        data = bytes(data)
        with self._changed:
            if data == SAFELINK_REQUEST and self.in_range:
                return SimpleNamespace(ack=True, retry=0, data=data)
            if not (self.in_range and self._downlink):
                self._changed.wait(0.001 if self.in_range else 0.00005)
            if not self.in_range:
                self.lost_count += 1
                self._changed.notify_all()
                return SimpleNamespace(ack=False, retry=3, data=b"")
            if data[0] & 0xF3 != NULL_PACKET[0]:
                self._uplink.append(data)
            payload = self._downlink.popleft() if self._downlink else NULL_PACKET
            return SimpleNamespace(ack=True, retry=0, data=payload)

    def wait_for_losses(self, packet_count, timeout_s=10):
        """Return whether cflib has sent `packet_count` more unacknowledged packets."""
        with self._changed:
            target_count = self.lost_count + packet_count
            return self._changed.wait_for(lambda: self.lost_count >= target_count, timeout_s)

    def poll(self):
        with self._changed:
            if self.in_range:
                self._in_range_s = self.drone.uptime_s()
            elif not self.is_connected():
                self.drone.variables.delete_blocks()
            while self._uplink:
                self.delivered.append(self._uplink.popleft())
                if response := self.drone.receive_packet(self.delivered[-1]):
                    self.drone.transmit_queue.append(response)
            while self.in_range and self.drone.transmit_queue:
                self._downlink.append(self.drone.transmit_queue.popleft())
            self._changed.notify_all()

    def is_connected(self):
        return self.drone.uptime_s() - self._in_range_s < ACTIVITY_TIMEOUT_S

    def _ignore_call(self, *arguments):
        pass

    set_channel = set_data_rate = set_address = set_arc = close = _ignore_call
