"""The flash format that both the GAP8's boot ROM and Bitcraze's bootloader load."""

import struct
import zlib
from collections.abc import Sequence

from midge.gap8 import chip
from midge.gap8.elf import Segment

APP_FLASH_ADDRESS = 0x4_0000
"""Where Bitcraze's bootloader stores an app. The boot ROM loads from address 0."""
BOOTLOADER_RAM_BASE = 0x1C06_0000
"""The bootloader runs from here up to the boot ROM's memory, so no image may load there."""
BLOCK_BYTES = 1024
"""The boot ROM reads HyperFlash in blocks of this size."""
_MAX_SEGMENT_COUNT = 16
_ENTRY = struct.Struct("<4I")
_ERASED = b"\xff"


def encode_flash_image(entry: int, segments: Sequence[Segment]) -> bytes:
    """Return the image that loads the data of `segments` and jumps to `entry`, in whole blocks."""
    table, body = b"", b""
    for segment in segments:
        block_count = -(-len(segment.data) // BLOCK_BYTES)
        table += _ENTRY.pack(
            BLOCK_BYTES + len(body), segment.address, len(segment.data), block_count
        )
        body += segment.data.ljust(block_count * BLOCK_BYTES, _ERASED)
    header = _ENTRY.pack(BLOCK_BYTES + len(body), len(segments), entry, chip.L2_BASE)
    header += table.ljust(_MAX_SEGMENT_COUNT * _ENTRY.size, _ERASED)
    return (header + struct.pack("<I", zlib.crc32(header))).ljust(BLOCK_BYTES, _ERASED) + body


def decode_flash_image(image: bytes) -> tuple[int, list[Segment]]:
    """Return the entry point and the segments of `image`.

    The format has no permissions: the segment with the entry is taken as the code, and read-only.
    """
    _, segment_count, entry, _ = _ENTRY.unpack_from(image)
    segments = []
    for index in range(segment_count):
        offset, address, size, _ = _ENTRY.unpack_from(image, (1 + index) * _ENTRY.size)
        is_code = address <= entry < address + size
        data = image[offset : offset + size]
        segments.append(Segment(address, data, size, not is_code, is_code, offset))
    return entry, segments
