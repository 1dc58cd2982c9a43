"""A virtual AI-deck's image stream server."""

import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import cv2

from midge.core.arrays import Gray
from midge.link.address import LOOPBACK, STREAM_PORT
from midge.link.virtual.streamer import STOCK, PacketScheduler, Timing
from midge.link.wire import JPEG, RAW, encode_crtp_packet, encode_packets, pop_crtp_packets

_MAX_CRTP_BACKLOG_PACKETS = 200


class StreamServer:
    """A TCP server at `address` for one client at a time.

    It calls `capture` for a gray frame at each exposure time on `clock`, and sends the frame raw
    or, with `jpeg`, compressed. `timing` and `seed` determine the delays.
    """

    def __init__(
        self,
        capture: Callable[[], Gray],
        address: tuple[str, int] = (LOOPBACK, STREAM_PORT),
        clock: Callable[[], float] = time.monotonic,
        timing: Timing = STOCK,
        jpeg: bool = False,
        seed: int = 0,
    ) -> None:
        self.frozen = False
        """While True, nothing is sent and the connection stays open, as when a deck hangs."""
        self.sent_bytes = 0
        self.on_crtp_packet: Callable[[bytes], None] = lambda packet: None
        """Called with each CRTP packet from the client, as cflib's tcp:// link sends them."""
        self._received = bytearray()
        self._crtp_queue: deque[bytes] = deque(maxlen=_MAX_CRTP_BACKLOG_PACKETS)
        self._capture, self._clock, self._jpeg = capture, clock, jpeg
        self._timing, self._scheduler = timing, PacketScheduler(timing, seed)
        self._queue: deque[tuple[float, bytes]] = deque()
        self._unsent = b""
        self._client: socket.socket | None = None
        self._listener = socket.create_server(address, backlog=1)
        self._listener.setblocking(False)
        self.address = "{}:{}".format(*self._listener.getsockname())

    def poll(self) -> None:
        """Accept a client, capture and send without blocking. Call it every few milliseconds."""
        now_s = self._clock()
        if not self._client:
            # These packets are discarded, so the next client may start in mid-image.
            self._pop_due_packets(now_s)
            with suppress(BlockingIOError, ConnectionError):
                self._accept_client()
        if not self._client:
            return
        is_due = now_s >= self._scheduler.next_exposure_s
        if is_due and len(self._queue) <= self._timing.queue_packets:
            self._queue_frame(now_s)
        try:
            with suppress(BlockingIOError):
                if not (received := self._client.recv(4096)):
                    raise ConnectionResetError
                self._received += received
                for packet in pop_crtp_packets(self._received):
                    self.on_crtp_packet(packet)
            if not self.frozen:
                with suppress(BlockingIOError):
                    self._send_due_packets(self._client, now_s)
        except OSError:
            self._disconnect_client()

    def send_crtp_packet(self, packet: bytes) -> None:
        """Queue the CRTP `packet` for the client, if there is one."""
        if self._client:
            self._crtp_queue.append(encode_crtp_packet(packet))

    def close(self) -> None:
        """Disconnect the client and close the listening socket."""
        self._disconnect_client()
        self._listener.close()

    def _accept_client(self) -> None:
        self._client = self._listener.accept()[0]
        self._client.setblocking(False)
        self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Linux would buffer megabytes for a slow client, unlike the deck.
        self._client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)

    def _disconnect_client(self) -> None:
        if self._client:
            self._client.close()
        self._client, self._unsent = None, b""
        self._received.clear()
        self._crtp_queue.clear()

    def _queue_frame(self, now_s: float) -> None:
        scheduler, packets = self._scheduler, self._encode_frame(self._capture())
        lateness_s = now_s - scheduler.next_exposure_s
        self._queue += zip(scheduler.schedule_packets(now_s, packets), packets, strict=True)
        if self._timing.is_pipelined and lateness_s < self._timing.capture_s:
            # A running sensor keeps its rate, whatever the polling period.
            scheduler.next_exposure_s -= lateness_s

    def _send_due_packets(self, client: socket.socket, now_s: float) -> None:
        if not self._unsent:
            self._unsent = b"".join([*self._crtp_queue, *self._pop_due_packets(now_s)])
            self._crtp_queue.clear()
        if self._unsent:
            sent_count = client.send(self._unsent)
            self._unsent, self.sent_bytes = self._unsent[sent_count:], self.sent_bytes + sent_count

    def _encode_frame(self, frame: Gray) -> list[bytes]:
        pixels = cv2.imencode(".jpg", frame)[1] if self._jpeg else frame
        height, width = frame.shape
        return encode_packets(width, height, JPEG if self._jpeg else RAW, pixels.tobytes())

    def _pop_due_packets(self, now_s: float) -> list[bytes]:
        due_packets = []
        while self._queue and self._queue[0][0] <= now_s:
            due_packets.append(self._queue.popleft()[1])
        return due_packets
