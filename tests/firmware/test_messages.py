import struct
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from midge.firmware.apps import Apps
from midge.firmware.messages import (
    DeckOptics,
    FrameRequest,
    FrameRow,
    Message,
    MessageDecoder,
    StatusMessage,
)
from midge.firmware.sources import read_c_files
from sanitizers import build_sanitized

ID_BYTES, BYTE_MS = 4, 10 / 115.2
WORD = st.integers(0, 0xFFFF)
PAYLOADS = st.binary(max_size=288) | st.integers(240, 288).map(lambda count: b"\7" * count)
MESSAGES = st.builds(Message, st.integers(0, 15), WORD, WORD, PAYLOADS)


def encode_cobs(plain):
    """Return `plain` in COBS. Its runs of non-zero bytes must be under 254 bytes."""
    return b"".join(bytes([len(run) + 1]) + run for run in plain.split(b"\0")) + b"\0"


def test_codec_uses_documented_bytes_and_drops_other_version():
    def encode_version(version):
        plain = struct.pack("<BHH", version << 4 | 2, 0x0102, 17) + b"\0ab"
        return encode_cobs(plain + struct.pack("<I", zlib.crc32(plain)))

    assert Message(2, 0x0102, 17, b"\0ab").encode_bytes() == encode_version(1)
    assert [
        message.payload
        for message in MessageDecoder().decode_bytes(encode_version(2) + encode_version(1))
    ] == [b"\0ab"]


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", ["follow", "avoid"])
def test_percept_with_id_fits_uart_time_of_delay_budget(behaviour):
    apps = Apps.of(behaviour)
    perception, timing = apps.config.behaviour.perception, apps.timing
    payload = b"\1" * (perception.payload_bytes + ID_BYTES)
    uart_ms = len(Message(perception.kind, 0x101, 0x101, payload).encode_bytes()) * BYTE_MS
    # COBS adds a byte to a run of 254 non-zero bytes, which the budget leaves out.
    assert timing.delays_ms["UART"] == pytest.approx(uart_ms, abs=1.01 * BYTE_MS)
    assert uart_ms < 0.7 * 1000 / timing.camera_hz


@pytest.mark.slow
def test_documented_delay_budget_matches_timing():
    timings = [Apps.of(behaviour).timing for behaviour in ("follow", "avoid")]
    text = (Path(__file__).parents[2] / "docs/on-board.md").read_text()
    labels = {"exposure": "exposure", "readout": "row", "inference": "Inference", "UART": "UART"}
    assert all(timing.delays_ms.keys() == labels.keys() for timing in timings)
    for term, label in labels.items():
        assert "{} | {:.1f} | {:.1f} |".format(label, *(x.delays_ms[term] for x in timings)) in text
    for timing in timings:
        assert f"**{timing.latency_ms:.0f} to {timing.latency_ms + 10:.0f}**" in text
        assert f"**{timing.camera_hz}**" in text


@given(st.lists(MESSAGES, min_size=4, max_size=4), st.data())
def test_decoder_loses_only_corrupted_message_and_next(messages, data):
    wires = [message.encode_bytes() for message in messages]
    assert list(MessageDecoder().decode_bytes(b"".join(wires))) == messages
    start = data.draw(st.integers(0, len(wires[1]) - 1))
    end = data.draw(st.integers(start, len(wires[1])))
    wires[1] = wires[1][:start] + data.draw(st.binary(max_size=400)) + wires[1][end:]
    decoded = list(MessageDecoder().decode_bytes(b"".join(wires)))
    assert (decoded[0], decoded[-1]) == (messages[0], messages[3])
    assert all(message in messages for message in decoded)


@pytest.mark.slow
def test_decoder_survives_fuzzing_under_sanitizers(tmp_path):
    fuzz = build_sanitized(
        tmp_path, read_c_files("."), Path(__file__).with_name("fuzz.c"), "message.c"
    )
    assert min(fuzz()) > 2000


STATUS_VALUES = (1, 2, 7, 1, 0xA1B2C3D4, 2, 3, 33_340, 33_333, 9_000, 4_100_000, 4_000_000)
OPTICS = DeckOptics(91.0, 81.0, 61.0, -0.0625, 0.0, 0.5)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (
            StatusMessage(*STATUS_VALUES, OPTICS, tuple(range(8))),
            Message(3, 0, 0, struct.pack("<4BI2H5I6f8B", *STATUS_VALUES, *OPTICS, *range(8))),
        ),
        (FrameRequest(700, 10, 20), Message(5, 700, 0, bytes([10, 20]))),
        (
            FrameRow(700, 123_456_789, 121, bytes(range(162))),
            Message(6, 700, 0, struct.pack("<IH", 123_456_789, 121) + bytes(range(162))),
        ),
    ],
)
def test_payloads_have_documented_layout(payload, expected):
    assert payload.to_message() == expected
    assert type(payload).from_message(expected) == payload
    assert type(payload).from_message(Message(1, 0, 0, expected.payload)) is None
    assert type(payload).from_message(Message(expected.kind, 0, 0, b"\1")) is None
