"""The stream server of a virtual AI-deck that runs NanoCockpit."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

from midge.core.arrays import Gray
from midge.link.address import LOOPBACK, STREAM_PORT
from midge.link.nanocockpit import (
    FRAME_PERIOD_S,
    TIMESTAMP_DELAY_S,
    encode_datagram,
    encode_tcp_packets,
)
from midge.link.virtual.stream_server import StreamServer
from midge.link.virtual.streamer import NANOCOCKPIT, Timing


class NanoCockpitServer(StreamServer):
    """A `StreamServer` with NanoCockpit's packets. With `uses_udp`, they are sent as datagrams.

    As with the released streamer, the client's replies have no effect.
    """

    def __init__(
        self,
        capture: Callable[[], Gray],
        address: tuple[str, int] = (LOOPBACK, STREAM_PORT),
        clock: Callable[[], float] = time.monotonic,
        timing: Timing = NANOCOCKPIT,
        uses_udp: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(capture, address, clock, timing, seed=seed)
        self.clock_lag_s = 0.0
        """How far `clock` has fallen behind real time. It is added to the timestamps."""
        self._uses_udp, self._sequence = uses_udp, 0
        self._frame_index, self._exposed_s = 0, clock()
        # A client fails to send its replies unless this port is open.
        self._udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._udp.bind(self._listener.getsockname())
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        """Disconnect the client and close all sockets."""
        super().close()
        self._udp.close()

    def _accept_client(self) -> None:
        super()._accept_client()
        self._sequence = 0

    def _encode_frame(self, frame: Gray) -> list[bytes]:
        now_s = self._clock()
        self._frame_index += max(round((now_s - self._exposed_s) / FRAME_PERIOD_S), 1)
        self._exposed_s = now_s
        timestamp_us = round(1e6 * (now_s + TIMESTAMP_DELAY_S + self.clock_lag_s))
        return encode_tcp_packets(frame, self._frame_index, timestamp_us)

    def _send_due_packets(self, client: socket.socket, now_s: float) -> None:
        if not self._uses_udp:
            super()._send_due_packets(client, now_s)
            return
        for packet in self._pop_due_packets(now_s):
            datagram, self._sequence = encode_datagram(packet, self._sequence), self._sequence + 1
            with suppress(OSError):  # Equivalent to packet loss.
                self.sent_bytes += self._udp.sendto(datagram, client.getpeername())
