"""NanoCockpit's stream: its packets, its timestamps, and the commands that read it."""

import itertools
import json
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from decks import create_panning_frames, poll_in_background, serve_scripted_deck
from midge.link.age import TimestampConverter
from midge.link.decoding import demosaic_image
from midge.link.nanocockpit import NanoCockpitParser, encode_datagram, encode_tcp_packets
from midge.link.stream import Stream
from midge.link.virtual.nanocockpit_server import NanoCockpitServer
from midge.link.virtual.streamer import NANOCOCKPIT

FRAMES = create_panning_frames(4, 160, 160)


def encode_frame(frame, timestamp_us=0, version=10, checksum=lambda buffer: 0):
    """Return the TCP packets of `frame`. This follows NanoCockpit's source, not midge's encoder."""
    metadata = struct.pack("<BHHBBBI", version, *frame.shape[::-1], 1, 0, 0, timestamp_us)
    buffer = metadata.ljust(148, b"\0") + frame.tobytes()
    payloads = [struct.pack("<BBIIH", 0x10, 1, len(buffer), checksum(buffer), 0) + buffer[:4076]]
    payloads += [b"\x11\0\0\0" + buffer[i : i + 4084] for i in range(4076, len(buffer), 4084)]
    payloads[-1] += bytes(-len(payloads[-1]) % 4)
    return [struct.pack("<H", len(payload)) + b"\x63\x06" + payload for payload in payloads]


def parse_chunks(*chunks):
    failures = []
    parser = NanoCockpitParser(failures.append)
    return [image.data for chunk in chunks for image in parser.feed_bytes(chunk, 0)], failures


@pytest.mark.parametrize("frame", [FRAMES[0], FRAMES[0][:99, :99], FRAMES[0][:3, :3]])
def test_encoder_and_parser_match_nanocockpit_packets(frame):
    packets = encode_frame(frame, 1234)
    assert encode_tcp_packets(frame, 256, 1234 + 2**32) == packets
    assert parse_chunks(*packets) == ([frame.tobytes()], [])


@given(st.integers(1, 25_000), st.lists(st.integers(0, 50_000), max_size=9))
def test_parser_with_mid_image_start_and_any_split_loses_only_that_image(start, offsets):
    data = b"".join(encode_frame(FRAMES[0]) + encode_frame(FRAMES[1]))[start:]
    chunks = (data[a:b] for a, b in itertools.pairwise([0, *sorted(offsets), len(data)]))
    assert parse_chunks(*chunks) == ([FRAMES[1].tobytes()], [])


@pytest.mark.parametrize(
    ("packets", "expected"),
    [
        (encode_frame(FRAMES[0])[:-1], "incomplete"),
        ([*encode_frame(FRAMES[0])[:3], b"\xff" * 9], "incomplete"),
        (encode_frame(FRAMES[0])[:-1] + encode_frame(FRAMES[0])[1:], "incomplete"),
        (encode_frame(FRAMES[0], checksum=lambda buffer: 1), "CRC-32"),
        (encode_frame(FRAMES[0], version=11), "version 10, got 11"),
        (encode_frame(FRAMES[0][:0]), "too short"),
    ],
)
def test_parser_reports_invalid_frame_and_keeps_next(packets, expected):
    images, failures = parse_chunks(*packets, *encode_frame(FRAMES[1], checksum=zlib.crc32))
    assert images == [FRAMES[1].tobytes()] and len(failures) == 1 and expected in failures[0]


def test_parser_does_not_join_two_frames_across_lost_datagrams():
    packets, failures = [packet for frame in FRAMES for packet in encode_frame(frame)], []
    datagrams = [encode_datagram(packet, 2**16 - 17 + i) for i, packet in enumerate(packets)]
    del datagrams[3:10]  # As many as one frame has.
    parser = NanoCockpitParser(failures.append)
    actual = [image.data for datagram in datagrams for image in parser.feed_datagram(datagram, 0)]
    assert actual == [frame.tobytes() for frame in FRAMES[2:]] and len(failures) == 1


@pytest.mark.parametrize("drift", [-1e-4, 1e-4])
def test_timestamp_converter_follows_drift_wraparound_congestion_and_restart(drift):
    exposures_s = 500 + np.arange(0, 600, 0.1)
    clock_s = (exposures_s - 500) * (1 + drift) + 4200
    clock_s[5000:] -= clock_s[5000]
    delays_s = np.random.default_rng(0).uniform(0.011, 0.02, len(clock_s))
    delays_s[0], delays_s[2000:2100] = 0.3, 0.5
    converter = TimestampConverter()
    actual_s = [
        converter.compute_exposure_s(round(1e6 * time_s) % 2**32, start_s)
        for time_s, start_s in zip(clock_s, exposures_s + delays_s, strict=True)
    ]
    assert np.abs(actual_s - exposures_s)[1:].max() < 0.01


def test_record_recognises_stream_and_saves_its_timestamps(midge):
    packets = [encode_frame(frame, 10 * index) for index, frame in enumerate(FRAMES)]
    with serve_scripted_deck(b"".join(itertools.chain(*packets))[5000:]) as address:
        assert (
            midge("record", "--stream", address, "--out", "s", "--frames", 3, "--no-view")[0] == 0
        )
    entries = [json.loads(line) for line in Path("s/frames.jsonl").read_text().splitlines()[1:]]
    assert np.array_equal([Image.open(Path("s", entry["file"])) for entry in entries], FRAMES[1:])
    assert np.ptp([entry["exposed_s"] for entry in entries]) < 2e-4


@pytest.mark.parametrize("uses_udp", [False, True])
def test_stream_reads_virtual_nanocockpit(uses_udp):
    frames, timing = itertools.cycle(FRAMES), replace(NANOCOCKPIT, stall_chance=0)
    server = NanoCockpitServer(
        lambda: next(frames), ("127.0.0.1", 0), timing=timing, uses_udp=uses_udp
    )
    with poll_in_background(server):
        actual = list(itertools.islice(Stream(server.address, timeout_s=60).sound_frames(), 5))
    assert all(any(np.array_equal(live.gray, frame) for frame in FRAMES) for live in actual)
    assert all(live.is_pipelined and live.exposed_s < live.arrived_s - 0.011 for live in actual)


@pytest.mark.parametrize(("side_px", "margin_px"), [(162, 1), (324, 2)])
def test_demosaic_of_cropped_frame_keeps_colours(side_px, margin_px):
    mosaic = np.tile(np.array([[200, 100], [100, 20]], np.uint8), (side_px // 2, side_px // 2))
    rgb = demosaic_image(mosaic[margin_px:-margin_px, margin_px:-margin_px].copy())
    assert (rgb == (200, 100, 20)).all()
