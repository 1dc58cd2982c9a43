"""Named values with a table of contents (TOC), the base of log variables and parameters."""

import math
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

ValueType = Literal["uint8", "uint16", "uint32", "int8", "int16", "int32", "float16", "float32"]
MAX_NAME_LENGTH = 25
_GET_ITEM, _GET_INFO = 2, 3


@dataclass(frozen=True)
class Entry:
    """The declaration of a log variable or a parameter."""

    value_type: ValueType = "float32"
    initial: float = 0
    read_only: bool = False
    """For a parameter: the PC cannot write it."""
    is_persistent: bool = False
    """For a parameter: the PC can store its value."""


def pack_value(value: float, value_type: ValueType) -> bytes:
    """Return `value` as a little-endian `value_type`.

    As in C, integers wrap around and floats overflow to infinity.
    """
    dtype = np.dtype(value_type).newbyteorder("<")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(value, np.float64).astype(dtype).tobytes()
    integer = int(value) if math.isfinite(value) else 0
    return (integer % 256**dtype.itemsize).to_bytes(dtype.itemsize, "little")


class Table:
    """Values indexed by "group.name". The names are fixed, because clients cache them."""

    def __init__(self, entries: Mapping[str, Entry], type_codes: list[int]) -> None:
        for name in entries:
            if name.count(".") != 1 or len(name.encode()) > MAX_NAME_LENGTH:
                raise ValueError(
                    f"a name must be group.name, at most {MAX_NAME_LENGTH} bytes, got {name!r}"
                )
        self.entries, self.names = dict(entries), list(entries)
        self._values = {name: entry.initial for name, entry in entries.items()}
        self._items = [
            bytes([code]) + name.replace(".", "\0").encode() + b"\0"
            for name, code in zip(entries, type_codes, strict=True)
        ]

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __setitem__(self, name: str, value: float) -> None:
        if name not in self._values:
            raise KeyError(name)
        self._values[name] = value

    def update(self, values: Mapping[str, float]) -> None:
        """Assign `values` by name. Raise KeyError for an undeclared name."""
        for name, value in values.items():
            self[name] = value

    def handle_toc_request(self, request: bytes, limits: bytes = b"") -> bytes | None:
        """Return the response to a TOC `request`. `limits` is appended to the info response."""
        if request[0] == _GET_INFO:
            checksum = zlib.crc32(b"".join(self._items))
            return struct.pack("<BHI", _GET_INFO, len(self._items), checksum) + limits
        if request[0] == _GET_ITEM:
            (index,) = struct.unpack_from("<H", request, 1)
            return request[:3] + self._items[index] if index < len(self._items) else request[:1]
        return None
