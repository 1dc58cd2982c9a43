"""Parameters, which the PC reads and writes."""

import errno
import struct
from collections.abc import Callable, Mapping

import numpy as np

from midge.link.crtp import Port, encode_packet
from midge.link.virtual.table import Entry, Table, ValueType, pack_value

_TYPE_CODES: dict[ValueType, int] = {
    "int8": 0,
    "int16": 1,
    "int32": 2,
    "float16": 5,
    "float32": 6,
    "uint8": 8,
    "uint16": 9,
    "uint32": 10,
}
_EXTENDED, _READ_ONLY = 0x10, 0x40
_TOC, _READ, _WRITE, _MISC = range(4)
_SET_BY_NAME, _UPDATED, _STORE, _GET_STORED, _CLEAR, _GET_EXTENDED_TYPE = 0, 1, 3, 4, 5, 7
_GET_DEFAULT, _PERSISTENT_TYPE = 8, 1


class Parameters(Table):
    """The parameter table of `entries`. `send_packet` transmits its update notifications."""

    def __init__(self, entries: Mapping[str, Entry], send_packet: Callable[[bytes], None]) -> None:
        codes = [
            _TYPE_CODES[entry.value_type]
            | _READ_ONLY * entry.read_only
            | _EXTENDED * entry.is_persistent
            for entry in entries.values()
        ]
        super().__init__(entries, codes)
        self.on_write: Callable[[str, float], None] = lambda name, value: None
        """Called for each of the PC's writes, so that a short pulse cannot be missed."""
        self._send_packet = send_packet
        self._stored: dict[str, bytes] = {}

    def __setitem__(self, name: str, value: float) -> None:
        """Set `name` to `value` on the drone, and notify the PC if it changed."""
        previous_bytes = self._pack_parameter(name)
        super().__setitem__(name, value)
        if (data := self._pack_parameter(name)) != previous_bytes:
            update = struct.pack("<BH", _UPDATED, self.names.index(name)) + data
            self._send_packet(encode_packet(Port.PARAMETERS, _MISC, update))

    def handle_request(self, channel: int, request: bytes) -> bytes | None:
        """Return the response to `request` on the parameter port's `channel`, if any."""
        if channel == _TOC:
            return self.handle_toc_request(request)
        if channel == _MISC:
            return self._handle_misc_request(request)
        if (name := self._parse_name(request)) is None:
            return request[:2] + bytes([errno.ENOENT])
        if channel == _READ:
            return request[:2] + b"\0" + self._pack_parameter(name)
        if self.entries[name].read_only:
            return None
        self._write_value(name, request[2:])
        return request

    def _handle_misc_request(self, request: bytes) -> bytes | None:
        if request[0] == _GET_DEFAULT:
            name = self._parse_name(request[1:])
            if name is None or (entry := self.entries[name]).read_only:
                return request[:3] + bytes([errno.ENOENT])
            return request[:3] + b"\0" + pack_value(entry.initial, entry.value_type)
        if request[0] == _SET_BY_NAME:
            group, member, remainder = request[1:].split(b"\0", 2)
            name = (group + b"." + member).decode()
            status = self._set_by_name(name, remainder[0], remainder[1:])
            return request[: -len(remainder)] + bytes([status])
        if request[0] in (_STORE, _GET_STORED, _CLEAR, _GET_EXTENDED_TYPE):
            name = self._parse_name(request[1:])
            if name is None or not self.entries[name].is_persistent:
                return request[:3] + bytes([errno.ENOENT])
            return request[:3] + self._handle_storage_command(request[0], name)
        return None

    def _handle_storage_command(self, command: int, name: str) -> bytes:
        if command == _GET_EXTENDED_TYPE:
            return bytes([0, _PERSISTENT_TYPE])
        if command == _GET_STORED:
            default = pack_value(self.entries[name].initial, self.entries[name].value_type)
            return bytes([name in self._stored]) + default + self._stored.get(name, b"")
        if command == _CLEAR:
            return bytes([0 if self._stored.pop(name, None) else errno.ENOENT])
        self._stored[name] = self._pack_parameter(name)
        return b"\0"

    def _set_by_name(self, name: str, type_code: int, value: bytes) -> int:
        if name not in self.entries:
            return errno.ENOENT
        if type_code != _TYPE_CODES[self.entries[name].value_type]:
            return errno.EINVAL
        if self.entries[name].read_only:
            return errno.EACCES
        self._write_value(name, value)
        return 0

    def _parse_name(self, request: bytes) -> str | None:
        (index,) = struct.unpack_from("<H", request)
        return self.names[index] if index < len(self.names) else None

    def _write_value(self, name: str, data: bytes) -> None:
        dtype = np.dtype(self.entries[name].value_type).newbyteorder("<")
        value = np.frombuffer(data, dtype, 1).item()
        super().__setitem__(name, value)
        self.on_write(name, value)

    def _pack_parameter(self, name: str) -> bytes:
        return pack_value(self[name], self.entries[name].value_type)
