"""Integrity checks of a video file, from the lengths that its container declares.

OpenCV ends a truncated video as it ends a complete one, and skips damage silently. Its frame count
alone cannot show either: it is too high for trimmed, variable-rate and fragmented files.
PyAV is not used for this, because its wheels link the GPL libraries x264 and x265.
"""

import os
import struct
from typing import BinaryIO

_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"sidx", b"free", b"skip", b"wide", b"uuid")
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF
_HEADER_BYTES = 16


def is_truncated(file: BinaryIO) -> bool:
    """Return whether an MP4, QuickTime, AVI, Matroska or WebM `file` ends before it declares.

    A file that declares no length counts as complete.
    """
    return _find_declared_end(file) > file.seek(0, os.SEEK_END)


def has_invalid_chunk(file: BinaryIO) -> bool:
    """Return whether a chunk of an AVI, Matroska or WebM `file` does not end at the next one."""
    magic = _read_header(file, 0)[:4]
    get_step = {b"RIFF": _get_riff_step, _EBML: _get_matroska_step}.get(magic)
    offset, end = 0, _find_declared_end(file)
    while get_step and offset < end:
        if not (step_bytes := get_step(_read_header(file, offset))):
            return True
        offset += step_bytes
    return offset > end + 1  # An AVI's last chunk may lack its padding.


def _read_header(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    return file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")


def _find_declared_end(file: BinaryIO) -> int:
    """Return the end offset of the last top-level chunk that declares its length."""
    file_bytes, offset = file.seek(0, os.SEEK_END), 0
    while offset < file_bytes and (size := _parse_chunk_size(_read_header(file, offset))) > 4:
        offset += size
    return offset


def _parse_chunk_size(header: bytes) -> int:
    """Return a top-level chunk's size in bytes, or 0 if its size or its type is unknown."""
    if header[:4] == b"RIFF":
        (size,) = struct.unpack_from("<I", header, 4)
        return 0 if size == _UNKNOWN_RIFF_SIZE else 8 + size
    if header[:4] in (_EBML, _SEGMENT):
        header_bytes, body_bytes = _parse_matroska_sizes(header)
        return 0 if body_bytes is None else header_bytes + body_bytes
    size, box_type, extended_size = struct.unpack(">I4sQ", header)
    return (extended_size if size == 1 else size) if box_type in _MP4_BOXES else 0


def _get_riff_step(header: bytes) -> int:
    """Return the bytes to enter a list or skip another chunk, or 0 if `header` is invalid."""
    chunk_id, size = struct.unpack_from("<4sI", header)
    if chunk_id in (b"RIFF", b"LIST"):
        return 12
    return 8 + size + size % 2 if chunk_id.strip().isalnum() else 0


def _get_matroska_step(header: bytes) -> int:
    """Return the bytes to enter a segment or cluster or skip another element, or 0 if invalid."""
    header_bytes, body_bytes = _parse_matroska_sizes(header)
    if header[:4] in (_SEGMENT, _CLUSTER):
        return header_bytes
    return 0 if body_bytes is None else header_bytes + body_bytes


def _parse_matroska_sizes(header: bytes) -> tuple[int, int | None]:
    """Return the bytes in an element's header and in its body, which is None if unknown."""
    # The ID and the size are variable-length integers, whose first set bit encodes their length.
    id_bytes = 9 - header[0].bit_length()
    size_bytes = 9 - header[id_bytes].bit_length()
    mask = 2 ** (7 * size_bytes) - 1
    size = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & mask
    return id_bytes + size_bytes, None if size == mask or id_bytes > 4 or size_bytes > 8 else size
