"""The sockets of one connection to the AI-deck."""

import select
import socket
from contextlib import ExitStack

_RECEIVE_BYTES = 1 << 18
_UDP_BUFFER_BYTES = 1 << 21


class Connection:
    """A TCP connection to `address`, opened within `timeout_s`, with a UDP socket on its ports.

    NanoCockpit's ESP32 firmware can be built to send over UDP to the TCP client's port number.
    """

    def __init__(self, address: tuple[str, int], timeout_s: float) -> None:
        with ExitStack() as stack:
            self._tcp = stack.enter_context(socket.create_connection(address, timeout_s))
            self._udp = stack.enter_context(socket.socket(self._tcp.family, socket.SOCK_DGRAM))
            self._udp.settimeout(timeout_s)
            self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER_BYTES)
            self._udp.bind(self._tcp.getsockname())
            self._udp.connect(self._tcp.getpeername())
            self.close = stack.pop_all().close

    def receive_chunk(self, timeout_s: float) -> tuple[bytes, bool]:
        """Return the next bytes, or none after `timeout_s`, and whether they are a datagram."""
        readable = select.select([self._tcp, self._udp], [], [], timeout_s)[0]
        if self._udp in readable:
            return self._udp.recv(_RECEIVE_BYTES), True
        if not readable:
            return b"", False
        if received := self._tcp.recv(_RECEIVE_BYTES):
            return received, False
        raise ConnectionError("the deck closed the connection")
