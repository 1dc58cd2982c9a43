"""Messages to and from midge's STM32 app, on the radio's app channel."""

import queue
import time
from collections.abc import Iterator
from typing import Any

from midge.firmware.messages import Message, MessageDecoder, StatusMessage
from midge.link.crtp import MAX_DATA_BYTES
from midge.link.uplink import has_backlog

_KEEP_ALIVE_S = 0.2


def has_app(crazyflie: Any) -> bool:
    """Return whether the firmware of `crazyflie` has midge's STM32 app."""
    return "midge" in crazyflie.param.values


def get_behaviour_id(crazyflie: Any) -> int | None:
    """Return the behaviour id of the STM32 app of `crazyflie`. midge 0.1's app has none."""
    value = crazyflie.param.values.get("midge", {}).get("behaviour")
    return None if value is None else int(value)


class AppChannel:
    """The app channel of `crazyflie`. cflib's thread queues packets for `read_messages`."""

    def __init__(self, crazyflie: Any) -> None:
        self.deck_status: StatusMessage | None = None
        """The GAP8's newest status. The app relays it while the parameter `midge.echo` is set."""
        self._crazyflie, self._decoder, self._sent_s = crazyflie, MessageDecoder(), 0.0
        self._packets: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        crazyflie.appchannel.packet_received.add_callback(self._packets.put)

    def send_message(self, message: Message | None) -> bool:
        """Send `message`, or a keep-alive if it is None and one is due. Return whether it did.

        Nothing is sent while the radio has a backlog.
        """
        is_due = message or time.monotonic() - self._sent_s > _KEEP_ALIVE_S
        if not is_due or has_backlog(self._crazyflie):
            return False
        # A lone zero is ignored. A Crazyradio polls by itself, but a UDP link needs the traffic.
        wire, self._sent_s = message.encode_bytes() if message else b"\0", time.monotonic()
        for offset in range(0, len(wire), MAX_DATA_BYTES):
            self._crazyflie.appchannel.send_packet(wire[offset : offset + MAX_DATA_BYTES])
        return True

    def read_messages(self) -> Iterator[Message]:
        """Yield the messages that arrived since the last call, and update `deck_status`."""
        while not self._packets.empty():
            for message in self._decoder.decode_bytes(self._packets.get()):
                self.deck_status = StatusMessage.from_message(message) or self.deck_status
                yield message
