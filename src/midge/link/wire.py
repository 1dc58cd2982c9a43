"""The wire format of Bitcraze's wifi-img-streamer: a header packet, then image chunks."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

RAW, JPEG = 0, 1
MAX_SIDE_PX = 4096
PACKET_DATA_BYTES = 1020
QUEUE_PACKETS = 80 + 64
"""The deck's capacity while WiFi stalls: the GAP8's queue, and the ESP32's 64 KiB TCP buffer."""
SENSOR_DELAY_S = 0.025
"""From mid-exposure to the header: 15 ms of readout, and half of an assumed 20 ms exposure."""
CAPTURE_S = 0.0604
"""A start-stop streamer wakes the sensor for each frame. Table 4.13 of the hand thesis."""
SENSOR_PERIOD_S = 534 * 376 / 6e6
"""A pipelined streamer keeps the sensor running: 534 lines of 376 clocks, at 6 MHz."""
INCOMPLETE_FRAME = "a frame was incomplete"

_PREFIX = struct.Struct("<HBB")
_HEADER = struct.Struct("<BHHBBI")
_GAP8_TO_HOST, _APP_FUNCTION, _MAX_FUNCTION, _MAGIC = 0x63, 5, 15, 0xBC
_STM32_TO_HOST, _CRTP_FUNCTION = 0x4B, 3
_HEADER_START = re.compile(rb"\x0d\x00.\x05\xbc", re.DOTALL)


@dataclass(frozen=True)
class Header:
    """The fields of an image's first packet. `width` and `height` are in pixels."""

    width: int
    height: int
    depth_bytes: int
    encoding: int
    size_bytes: int


@dataclass(frozen=True)
class WireImage:
    """A complete image that is not decoded yet."""

    header: Header
    data: bytes
    start_s: float
    """The arrival time of its header."""
    timestamp_us: int | None = None
    """The end of its readout on the GAP8's clock, if the stream has timestamps."""


def encode_packets(width: int, height: int, encoding: int, data: bytes) -> list[bytes]:
    """Return the packets of an image of `width` by `height` pixels, with `data` in `encoding`."""
    chunks = [
        data[offset : offset + PACKET_DATA_BYTES]
        for offset in range(0, len(data), PACKET_DATA_BYTES)
    ]
    header = _HEADER.pack(_MAGIC, width, height, 1, encoding, len(data))
    return [
        _PREFIX.pack(len(payload) + 2, _GAP8_TO_HOST, _APP_FUNCTION) + payload
        for payload in (header, *chunks)
    ]


def encode_crtp_packet(packet: bytes) -> bytes:
    """Return the CPX packet that carries the CRTP `packet` from the STM32 to the host."""
    return _PREFIX.pack(len(packet) + 2, _STM32_TO_HOST, _CRTP_FUNCTION) + packet


def pop_crtp_packets(received: bytearray) -> Iterator[bytes]:
    """Remove the complete CPX packets from `received`, and yield the CRTP packets among them."""
    while len(received) >= _PREFIX.size:
        length, _, function = _PREFIX.unpack_from(received)
        if len(received) < (end := length + 2):
            return
        payload = bytes(received[_PREFIX.size : end])
        del received[:end]
        if function == _CRTP_FUNCTION:
            yield payload


class ImageParser:
    """An incremental parser of one connection's bytes, which may be split at any offset.

    Packets have no sync word, so after invalid data it searches for the next image header.
    `on_failure` gets the cause of each lost frame.
    """

    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self._on_failure = on_failure
        self._buffer = bytearray()
        self._is_synchronized = False
        self._header: Header | None = None
        self._data = bytearray()
        self._start_s = 0.0

    def feed_bytes(self, received: bytes, now_s: float) -> list[WireImage]:
        """Parse `received`, which arrived at `now_s`, and return the images that it completes."""
        self._buffer += received
        images = []
        for payload in self._iter_app_payloads():
            if header := _parse_header(payload):
                self._discard_image()
                self._header, self._data, self._start_s = header, bytearray(), now_s
            elif self._header:
                # The deck marks every packet as the last, so the byte count determines the end.
                self._data += payload
                if len(self._data) == self._header.size_bytes:
                    images.append(WireImage(self._header, bytes(self._data), self._start_s))
                    self._header = None
                elif len(self._data) > self._header.size_bytes:
                    self._discard_image()
        return images

    def _iter_app_payloads(self) -> Iterator[bytes]:
        buffer = self._buffer
        while len(buffer) >= _PREFIX.size:
            if not self._is_synchronized:
                match = _HEADER_START.search(buffer)
                del buffer[: match.start() if match else -_PREFIX.size]
                if not match:
                    return
            length, _, function = _PREFIX.unpack_from(buffer)
            self._is_synchronized = (
                2 <= length <= PACKET_DATA_BYTES + 2 and 0 < function <= _MAX_FUNCTION
            )
            if not self._is_synchronized:
                self._discard_image()
                continue
            if len(buffer) < length + 2:
                return
            payload = bytes(buffer[_PREFIX.size : length + 2])
            del buffer[: length + 2]
            if function == _APP_FUNCTION:
                yield payload

    def _discard_image(self) -> None:
        if self._header:
            self._on_failure(INCOMPLETE_FRAME)
        self._header = None


def _parse_header(payload: bytes) -> Header | None:
    if len(payload) != _HEADER.size or payload[0] != _MAGIC:
        return None
    header = Header(*_HEADER.unpack(payload)[1:])
    has_valid_sides = all(0 < side <= MAX_SIDE_PX for side in (header.width, header.height))
    max_bytes = 4 * header.width * header.height + 4096
    is_plausible = (
        has_valid_sides and header.depth_bytes <= 4 and 0 < header.size_bytes <= max_bytes
    )
    return header if is_plausible else None
