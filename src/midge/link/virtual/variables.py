"""Log variables, and the blocks in which a client subscribes to them."""

import errno
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from midge.link.crtp import Port, encode_packet
from midge.link.virtual.table import Entry, Table, ValueType, pack_value

MAX_BLOCKS, MAX_SUBSCRIPTIONS, MAX_BLOCK_BYTES = 16, 128, 26
_VALUE_TYPES: dict[int, ValueType] = {
    1: "uint8",
    2: "uint16",
    3: "uint32",
    4: "int8",
    5: "int16",
    6: "int32",
    7: "float32",
    8: "float16",
}
_TOC, _CONTROL, _DATA = range(3)
_DELETE, _START, _STOP, _RESET, _CREATE, _APPEND, _START_MS = range(2, 9)


@dataclass
class _Block:
    fields: list[tuple[str, ValueType]] = field(default_factory=list)
    period_s: float = 0
    due_s: float | None = None


class Variables(Table):
    """The log variable table of `entries`, and the client's log blocks."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        codes = {value_type: code for code, value_type in _VALUE_TYPES.items()}
        super().__init__(entries, [codes[entry.value_type] for entry in entries.values()])
        self._blocks: dict[int, _Block] = {}

    def handle_request(self, channel: int, request: bytes, now_s: float) -> bytes | None:
        """Return the response to `request` on the log port's `channel` at `now_s`, if any."""
        if channel == _TOC:
            return self.handle_toc_request(request, bytes([MAX_BLOCKS, MAX_SUBSCRIPTIONS]))
        if channel == _CONTROL:
            command, block_id = request.ljust(2, b"\0")[:2]
            return bytes(
                [
                    command,
                    block_id,
                    self._handle_control_command(command, block_id, request[2:], now_s),
                ]
            )
        return None

    def iter_due_packets(self, now_s: float) -> Iterator[bytes]:
        """Yield a data packet for each block that is due at `now_s`, and reschedule the block."""
        for block_id, block in self._blocks.items():
            if block.due_s is None or now_s < block.due_s:
                continue
            if block.period_s:
                block.due_s += block.period_s * (1 + (now_s - block.due_s) // block.period_s)
            else:
                block.due_s = None
            timestamp_ms = pack_value(round(1000 * now_s), "uint32")[:3]
            yield encode_packet(
                Port.LOG, _DATA, bytes([block_id]) + timestamp_ms + self._pack_sample(block.fields)
            )

    def delete_blocks(self) -> None:
        """Delete all log blocks."""
        self._blocks.clear()

    def _handle_control_command(
        self, command: int, block_id: int, arguments: bytes, now_s: float
    ) -> int:
        if command == _RESET:
            self.delete_blocks()
            return 0
        if command == _CREATE:
            if block_id in self._blocks:
                return errno.EEXIST
            if len(self._blocks) == MAX_BLOCKS:
                return errno.ENOMEM
            self._blocks[block_id] = _Block()
        if not _DELETE <= command <= _START_MS:
            return errno.ENOEXEC
        if (block := self._blocks.get(block_id)) is None:
            return errno.ENOENT
        if command in (_CREATE, _APPEND):
            return self._append_variables(block, arguments)
        if command == _DELETE:
            del self._blocks[block_id]
        elif command == _STOP:
            block.due_s = None
        else:
            period_ms = (
                10 * arguments[0] if command == _START else struct.unpack_from("<H", arguments)[0]
            )
            block.period_s, block.due_s = period_ms / 1000, now_s + period_ms / 1000
        return 0

    def _append_variables(self, block: _Block, descriptors: bytes) -> int:
        # cflib sends an extra trailing byte when a block continues in another packet.
        for code, index in struct.iter_unpack("<BH", descriptors[: len(descriptors) // 3 * 3]):
            if index >= len(self.names) or code & 15 not in _VALUE_TYPES:
                return errno.ENOENT
            fields = [*block.fields, (self.names[index], _VALUE_TYPES[code & 15])]
            if len(self._pack_sample(fields)) > MAX_BLOCK_BYTES:
                return errno.E2BIG
            subscription_count = sum(len(other.fields) for other in self._blocks.values())
            if subscription_count == MAX_SUBSCRIPTIONS:
                return errno.ENOMEM
            block.fields = fields
        return 0

    def _pack_sample(self, fields: list[tuple[str, ValueType]]) -> bytes:
        return b"".join(pack_value(self[name], value_type) for name, value_type in fields)
