"""CRTP over UDP, one packet per datagram, as cflib 0.1.32 and later send it."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from midge.link.address import LOOPBACK
from midge.link.virtual.drone import VirtualCrazyflie

CRTP_PORT = 19850
_SCAN_PACKET = b"\xff"
_MAX_PACKETS_PER_POLL = 64
_ACTIVITY_TIMEOUT_S = 1.0


class CrtpServer:
    """A UDP server for `drone` at `address`.

    A response goes to the request's sender. Unsolicited packets, such as log data, go to the most
    recent client.
    """

    def __init__(
        self, drone: VirtualCrazyflie, address: tuple[str, int] = (LOOPBACK, CRTP_PORT)
    ) -> None:
        self.drone = drone
        self.in_range = True
        """While False, every packet is lost. After 1 s the log blocks are deleted."""
        self._send_to_client: Callable[[bytes], None] = lambda packet: None
        self._last_receive_s = -float("inf")
        self._last_in_range_s = drone.uptime_s()
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.bind(address)
        except OSError:
            self._socket.close()
            raise
        self._socket.setblocking(False)
        self.uri = "udp://{}:{}".format(*self._socket.getsockname())

    def poll(self) -> None:
        """Exchange pending packets without blocking. Call it before each of the drone's steps."""
        # A Crazyradio polls continuously, so the link is inactive only when out of range.
        if self.in_range:
            self._last_in_range_s = self.drone.uptime_s()
        elif self.drone.uptime_s() - self._last_in_range_s >= _ACTIVITY_TIMEOUT_S:
            self.drone.variables.delete_blocks()
        with suppress(BlockingIOError, ConnectionError):
            for _ in range(_MAX_PACKETS_PER_POLL):
                datagram, sender = self._socket.recvfrom(2048)
                if self.in_range:
                    self.handle_packet(datagram, partial(self._send_datagram, sender))
        while self.drone.transmit_queue:
            self._send_to_client(self.drone.transmit_queue.popleft())

    def handle_packet(self, packet: bytes, send_to_client: Callable[[bytes], None]) -> None:
        """Pass `packet` to the drone. `send_to_client` reaches its sender, on whichever link."""
        if packet != _SCAN_PACKET:
            self._send_to_client, self._last_receive_s = send_to_client, self.drone.uptime_s()
        if response := self.drone.receive_packet(packet):
            send_to_client(response)

    def is_connected(self) -> bool:
        """Return whether a packet arrived within `_ACTIVITY_TIMEOUT_S`, as the firmware does."""
        return self.drone.uptime_s() - self._last_receive_s < _ACTIVITY_TIMEOUT_S

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def _send_datagram(self, client: tuple[str, int], packet: bytes) -> None:
        if self.in_range:
            with suppress(OSError):  # Equivalent to packet loss on a radio.
                self._socket.sendto(packet, client)
