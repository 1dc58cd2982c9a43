"""The memory service: the EEPROM, the trajectory memory, and the decks' 1-wire memories."""

import errno
import struct
import zlib

from midge.link.crtp import MAX_DATA_BYTES

_INFO, _READ, _WRITE = range(3)
_GET_COUNT, _GET_DETAILS = 1, 2
_EEPROM_TYPE, _ONE_WIRE_TYPE, _TRAJECTORY_TYPE = 0, 1, 0x12
_EEPROM_BYTES, _ONE_WIRE_BYTES, _TRAJECTORY_BYTES = 8192, 112, 4096
_BITCRAZE_VENDOR_ID = 0xBC
_DECK_PRODUCT_IDS = {"bcFlow2": 0x0F, "bcAI": 0x12}
_LOCATION = struct.Struct("<BI")
"""A memory's index and an address in it."""


class Memories:
    """The memories that a client can read and write. Only `trajectory` affects the drone."""

    def __init__(self) -> None:
        self.trajectory = bytearray(_TRAJECTORY_BYTES)
        self._memories = [
            (_EEPROM_TYPE, _create_eeprom()),
            (_TRAJECTORY_TYPE, self.trajectory),
            *((_ONE_WIRE_TYPE, _create_deck_memory(*deck)) for deck in _DECK_PRODUCT_IDS.items()),
        ]

    def handle_request(self, channel: int, request: bytes) -> bytes | None:
        """Return the response to `request` on the memory port's `channel`, if any."""
        if channel == _INFO and request[0] == _GET_COUNT:
            return bytes([_GET_COUNT, len(self._memories)])
        if channel == _INFO and request[0] == _GET_DETAILS:
            memory_type, content = self._memories[request[1]]
            return request[:2] + struct.pack("<BI8x", memory_type, len(content))
        if channel not in (_READ, _WRITE):
            return None
        index, address = _LOCATION.unpack_from(request)
        location, data = request[: _LOCATION.size], request[_LOCATION.size :]
        content, size = self._memories[index][1], data[0] if channel == _READ else len(data)
        is_too_long = channel == _READ and len(location) + 1 + size > MAX_DATA_BYTES
        if address + size > len(content) or is_too_long:
            return location + bytes([errno.EIO])
        if channel == _READ:
            return location + b"\0" + content[address : address + size]
        content[address : address + size] = data
        return location + b"\0"


def _create_eeprom() -> bytearray:
    """Return the default configuration: channel 80, 2 Mbit/s, no trims, address E7E7E7E7E7."""
    block = b"0xBC" + struct.pack("<BBBff", 1, 80, 2, 0, 0) + 5 * b"\xe7"
    return bytearray(block + bytes([sum(block) % 256])).ljust(_EEPROM_BYTES, b"\xff")


def _create_deck_memory(name: str, product_id: int) -> bytearray:
    """Return a header and one element, the board's `name`. Each ends in a CRC-32's low byte."""
    header = struct.pack("<BIBB", 0xEB, 0, _BITCRAZE_VENDOR_ID, product_id)
    elements = bytes([0, 2 + len(name), 1, len(name)]) + name.encode()
    content = b"".join(part + bytes([zlib.crc32(part) % 256]) for part in (header, elements))
    return bytearray(content).ljust(_ONE_WIRE_BYTES, b"\xff")
