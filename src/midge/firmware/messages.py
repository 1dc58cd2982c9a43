"""Encode and decode messages with the drone's own codec. c/message.h specifies the protocol."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from cffi import FFI

from midge.firmware.sources import build_host_library, read_c_files, strip_directives
from midge.pilot.native import CData

_ffi = FFI()
_ffi.cdef(strip_directives(read_c_files(".")["message.h"].decode()))
_constants: CData = _ffi.dlopen(None)

PROTOCOL_VERSION: int = _constants.MESSAGE_PROTOCOL_VERSION
MAX_CLASS_PARAMETERS: int = _constants.MESSAGE_CLASS_PARAMETERS
FRAME_HOLD_MS: int = _constants.MESSAGE_FRAME_HOLD_MS
FRAME_SHAPE: tuple[int, int] = _constants.MESSAGE_FRAME_HEIGHT, _constants.MESSAGE_FRAME_WIDTH


class DeckStatus(IntEnum):
    """The GAP8 app's state, which is the log variable `midge.deck`."""

    SILENT = _constants.DECK_SILENT
    RUNNING = _constants.DECK_RUNNING
    STARTING = _constants.DECK_STARTING
    CLOCK_FAILED = _constants.DECK_CLOCK_FAILED
    NETWORK_FAILED = _constants.DECK_NETWORK_FAILED
    NO_SENSOR = _constants.DECK_NO_SENSOR
    NO_FRAMES = _constants.DECK_NO_FRAMES
    WRONG_FRAME_PERIOD = _constants.DECK_WRONG_FRAME_PERIOD
    SETTINGS_REJECTED = _constants.DECK_SETTINGS_REJECTED
    UART_FAILED = _constants.DECK_UART_FAILED
    SELF_TEST_FAILED = _constants.DECK_SELF_TEST_FAILED
    WRONG_BEHAVIOUR = _constants.DECK_WRONG_BEHAVIOUR
    WRONG_VERSION = _constants.DECK_WRONG_VERSION


class DeckStage(IntEnum):
    """The stage of the GAP8 app's start-up that is in progress, or that failed."""

    POWER = _constants.STAGE_POWER
    CLOCKS = _constants.STAGE_CLOCKS
    CLUSTER = _constants.STAGE_CLUSTER
    WEIGHTS = _constants.STAGE_WEIGHTS
    SELF_TEST = _constants.STAGE_SELF_TEST
    SENSOR = _constants.STAGE_SENSOR
    CAPTURE = _constants.STAGE_CAPTURE
    RUNNING = _constants.STAGE_RUNNING


class SelfTest(IntEnum):
    """The result of the network's run on a known input."""

    NOT_RUN = _constants.SELF_TEST_NOT_RUN
    PASSED = _constants.SELF_TEST_PASSED
    FAILED = _constants.SELF_TEST_FAILED


@dataclass(frozen=True)
class Message:
    """A message of any kind. Encoding keeps the low 16 bits of `sequence` and `time_ms`."""

    kind: int
    sequence: int
    time_ms: int
    payload: bytes

    def encode_bytes(self) -> bytes:
        """Return the encoded message, with its closing zero."""
        header = [int(self.kind), self.sequence % 2**16, self.time_ms % 2**16, len(self.payload)]
        struct = _ffi.new("message *", [*header, self.payload])
        buffer = _ffi.new("uint8_t[]", _constants.MESSAGE_WIRE_BYTES)
        return _ffi.buffer(buffer, _load_codec().message_write(struct, buffer))[:]


class DeckOptics(NamedTuple):
    """The lens in the frame's pixels, and the model's score threshold."""

    focal_px: float
    centre_x_px: float
    centre_y_px: float
    k1: float
    k2: float
    threshold: float


@dataclass(frozen=True)
class StatusMessage:
    """The GAP8's status. The fields are those of `message_status`, in its order."""

    state: int
    protocol_version: int
    stage: int
    self_test: int
    behaviour_id: int
    percept_kind: int
    camera_restart_count: int
    frame_period_us: int
    expected_frame_period_us: int
    exposure_us: int
    measured_cycles: int
    emulated_cycles: int
    optics: DeckOptics
    class_indices: tuple[int, ...] = (0,) * MAX_CLASS_PARAMETERS

    @classmethod
    def from_message(cls, message: Message) -> "StatusMessage | None":
        """Return the status in `message`, or None if it is of another kind or protocol version."""
        struct = _unpack_payload(message, _constants.MESSAGE_STATUS, "message_status")
        if struct is None or struct.protocol_version != PROTOCOL_VERSION:
            return None
        values = {field.name: getattr(struct, field.name) for field in fields(cls)}
        values["optics"] = DeckOptics(*(getattr(struct.optics, x) for x in DeckOptics._fields))
        values["class_indices"] = tuple(struct.class_indices)
        return cls(**values)

    def to_message(self) -> Message:
        return _pack_payload(_constants.MESSAGE_STATUS, 0, "message_status", astuple(self))


@dataclass(frozen=True)
class FrameRequest:
    """A request for `row_count` rows of the frame `frame_id`. A new id captures a new frame."""

    frame_id: int
    first_row: int
    row_count: int

    @classmethod
    def from_message(cls, message: Message) -> "FrameRequest | None":
        """Return the request in `message`, or None if it is of another kind."""
        struct = _unpack_payload(message, _constants.MESSAGE_FRAME_REQUEST, "message_frame_request")
        return None if struct is None else cls(message.sequence, struct.first_row, struct.row_count)

    def to_message(self) -> Message:
        kind, values = _constants.MESSAGE_FRAME_REQUEST, (self.first_row, self.row_count)
        return _pack_payload(kind, self.frame_id, "message_frame_request", values)


@dataclass(frozen=True)
class FrameRow:
    """One row of the frame `frame_id`, which was exposed at `exposed_us` on the GAP8's clock."""

    frame_id: int
    exposed_us: int
    row: int
    pixels: bytes

    @classmethod
    def from_message(cls, message: Message) -> "FrameRow | None":
        """Return the row in `message`, or None if it is of another kind."""
        struct = _unpack_payload(message, _constants.MESSAGE_FRAME_ROW, "message_frame_row")
        if struct is None:
            return None
        return cls(message.sequence, struct.exposed_us, struct.row, _ffi.buffer(struct.pixels)[:])

    def to_message(self) -> Message:
        kind, values = _constants.MESSAGE_FRAME_ROW, (self.exposed_us, self.row, self.pixels)
        return _pack_payload(kind, self.frame_id, "message_frame_row", values)


class MessageDecoder:
    """An incremental decoder of one byte stream."""

    def __init__(self) -> None:
        self._codec, self._reader = _load_codec(), _ffi.new("message_reader *")

    def decode_bytes(self, data: bytes) -> Iterator[Message]:
        """Yield the messages that `data` completes. Corrupted ones are dropped."""
        struct: CData = _ffi.new("message *")
        for byte in data:
            if self._codec.message_read(self._reader, byte, struct) > 0:
                payload = _ffi.buffer(struct.payload, struct.payload_bytes)[:]
                yield Message(struct.kind, struct.sequence, struct.time_ms, payload)


def _pack_payload(
    kind: int, sequence: int, struct_name: str, values: tuple[object, ...]
) -> Message:
    return Message(kind, sequence, 0, _ffi.buffer(_ffi.new(f"{struct_name} *", values))[:])


def _unpack_payload(message: Message, kind: int, struct_name: str) -> CData | None:
    if message.kind != kind or len(message.payload) != _ffi.sizeof(struct_name):
        return None
    struct = _ffi.new(f"{struct_name} *")
    _ffi.buffer(struct)[:] = message.payload
    return struct


@cache
def _load_codec() -> CData:
    """Return the functions of message.h. The first call may compile them."""
    return _ffi.dlopen(str(build_host_library(read_c_files("."))))
