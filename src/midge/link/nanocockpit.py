"""The wire format of NanoCockpit's stream: buffers of metadata and pixels, on CPX function 6."""

import re
import struct
import zlib
from collections.abc import Callable

from midge.core.arrays import Gray
from midge.link.wire import INCOMPLETE_FRAME, MAX_SIDE_PX, RAW, Header, WireImage

FRAME_PERIOD_S = 1 / 60
"""That of the released streamer."""
TIMESTAMP_DELAY_S = 0.005 + 80 * 250 / 6e6
"""From mid-exposure to the timestamp: half of the fixed 10 ms, and the last 80 rows' readout."""
TIMESTAMP_MODULUS_US = 1 << 32

_PREFIX = struct.Struct("<HBB")
"""The payload's length over TCP, or a sequence number over UDP; the route; the function."""
_BEGIN = struct.Struct("<BBII2x")
"""The command, the buffer's type and size, and its CRC-32, which is 0 if disabled."""
_METADATA = struct.Struct("<BHHBBBI136x")
"""The version, width, height, bytes per pixel, format, frame counter and timestamp in µs."""
_GAP8_TO_HOST, _FUNCTION, _MAX_FUNCTION, _MAX_PAYLOAD_BYTES = 0x63, 6, 15, 4088
_BEGIN_COMMAND, _DATA_COMMAND, _IMAGE_TYPE, _METADATA_VERSION = 0x10, 0x11, 1, 10
_DATA_HEADER = bytes([_DATA_COMMAND, 0, 0, 0])
_WORD_BYTES, _SEQUENCE_MODULUS = 4, 1 << 16
_MAX_BUFFER_BYTES = _METADATA.size + MAX_SIDE_PX**2
_BEGIN_PACKET_START = re.compile(rb".[\x00-\x0f][\x23\x63]\x06\x10\x01", re.DOTALL)
_BEGIN_PATTERN_BYTES = 6


def encode_tcp_packets(frame: Gray, frame_index: int, timestamp_us: int) -> list[bytes]:
    """Return the TCP packets of the gray `frame`. `frame_index` and `timestamp_us` wrap around."""
    height, width = frame.shape
    counters = frame_index % 256, timestamp_us % TIMESTAMP_MODULUS_US
    buffer = _METADATA.pack(_METADATA_VERSION, width, height, 1, 0, *counters) + frame.tobytes()
    # As in the released streamer, the checksum is disabled.
    header, packets = _BEGIN.pack(_BEGIN_COMMAND, _IMAGE_TYPE, len(buffer), 0), []
    buffer += bytes(-len(buffer) % _WORD_BYTES)
    while buffer:
        segment_bytes = _MAX_PAYLOAD_BYTES - len(header)
        payload = header + buffer[:segment_bytes]
        packets.append(_PREFIX.pack(len(payload), _GAP8_TO_HOST, _FUNCTION) + payload)
        header, buffer = _DATA_HEADER, buffer[segment_bytes:]
    return packets


def encode_datagram(tcp_packet: bytes, sequence: int) -> bytes:
    """Return `tcp_packet` as the UDP datagram numbered `sequence`, which wraps around."""
    return struct.pack("<H", sequence % _SEQUENCE_MODULUS) + tcp_packet[2:]


class NanoCockpitParser:
    """An incremental parser of one connection. `on_failure` gets the cause of each lost frame."""

    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self._on_failure = on_failure
        self._unparsed, self._is_synchronized = bytearray(), False
        self._expected_sequence = 0
        self._buffer: bytearray | None = None
        self._size_bytes, self._checksum, self._start_s = 0, 0, 0.0

    def feed_bytes(self, received: bytes, now_s: float) -> list[WireImage]:
        """Parse `received`, which arrived over TCP at `now_s`; return the images it completes."""
        unparsed, images = self._unparsed, []
        unparsed += received
        while len(unparsed) >= _PREFIX.size:
            if not self._is_synchronized:
                match = _BEGIN_PACKET_START.search(unparsed)
                del unparsed[: match.start() if match else 1 - _BEGIN_PATTERN_BYTES]
                if not match:
                    break
            length, _, function = _PREFIX.unpack_from(unparsed)
            self._is_synchronized = length <= _MAX_PAYLOAD_BYTES and 0 < function <= _MAX_FUNCTION
            if not self._is_synchronized:
                self._discard_buffer()
                del unparsed[0]
            elif len(unparsed) < (end := _PREFIX.size + length):
                break
            else:
                images += self._handle_payload(function, bytes(unparsed[_PREFIX.size : end]), now_s)
                del unparsed[:end]
        return images

    def feed_datagram(self, datagram: bytes, now_s: float) -> list[WireImage]:
        """Parse the UDP `datagram`, which arrived at `now_s`; return the images it completes."""
        if len(datagram) < _PREFIX.size:
            return []
        sequence, _, function = _PREFIX.unpack_from(datagram)
        if sequence != self._expected_sequence:
            # Segments have no offsets, so after a loss they would join two different frames.
            self._discard_buffer()
        self._expected_sequence = (sequence + 1) % _SEQUENCE_MODULUS
        return self._handle_payload(function, datagram[_PREFIX.size :], now_s)

    def _handle_payload(self, function: int, payload: bytes, now_s: float) -> list[WireImage]:
        if function != _FUNCTION or not payload:
            return []
        if payload[0] == _BEGIN_COMMAND and len(payload) >= _BEGIN.size:
            self._discard_buffer()
            _, buffer_type, self._size_bytes, self._checksum = _BEGIN.unpack_from(payload)
            if buffer_type == _IMAGE_TYPE and self._size_bytes <= _MAX_BUFFER_BYTES:
                self._buffer, self._start_s = bytearray(payload[_BEGIN.size :]), now_s
        elif payload[0] == _DATA_COMMAND and self._buffer is not None:
            self._buffer += payload[len(_DATA_HEADER) :]
        if self._buffer is None or len(self._buffer) < self._size_bytes:
            return []
        if len(self._buffer) >= self._size_bytes + _WORD_BYTES:
            self._discard_buffer()
            return []
        buffer, self._buffer = bytes(self._buffer[: self._size_bytes]), None
        if failure := self._get_buffer_failure(buffer):
            self._on_failure(failure)
            return []
        _, width, height, depth_bytes, _, _, timestamp_us = _METADATA.unpack_from(buffer)
        pixels = buffer[_METADATA.size :]
        header = Header(width, height, depth_bytes, RAW, len(pixels))
        return [WireImage(header, pixels, self._start_s, timestamp_us)]

    def _get_buffer_failure(self, buffer: bytes) -> str | None:
        # A CRC of 0 is sent as all ones.
        if self._checksum not in (0, zlib.crc32(buffer) or 0xFFFFFFFF):
            return "a frame's CRC-32 did not match"
        if len(buffer) <= _METADATA.size:
            return f"a buffer of {len(buffer)} bytes is too short for a frame"
        if buffer[0] != _METADATA_VERSION:
            return f"NanoCockpit's metadata must have version {_METADATA_VERSION}, got {buffer[0]}"
        return None

    def _discard_buffer(self) -> None:
        if self._buffer is not None:
            self._on_failure(INCOMPLETE_FRAME)
        self._buffer = None
