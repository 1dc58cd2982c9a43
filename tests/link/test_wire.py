import itertools

import cv2
import numpy as np
import pytest

from decks import create_panning_frames, encode_frame, encode_jpeg, encode_packet, encode_stream
from midge.core.errors import MidgeError
from midge.link.decoding import decode_image, demosaic_image
from midge.link.defects import DefectDetector
from midge.link.wire import RAW, ImageParser, encode_packets


def parse_images(data, split_offsets=()):
    parser = ImageParser(lambda failure: None)
    chunks = (data[a:b] for a, b in itertools.pairwise([0, *sorted(split_offsets), len(data)]))
    return [image for chunk in chunks for image in parser.feed_bytes(chunk, 0)]


def test_encode_packets_matches_deck_for_stock_frame():
    actual = encode_packets(324, 244, RAW, bytes(324 * 244))
    assert actual[0] == bytes.fromhex("0D006305 BC 4401 F400 01 00 D0340100")
    assert [len(packet) - 4 for packet in actual[1:]] == [1020] * 77 + [516]


@pytest.mark.parametrize("size", [(324, 244), (162, 122), (324, 324), (64, 48), (1, 1), (1031, 1)])
def test_parser_reassembles_any_size_from_any_split(size):
    frames = create_panning_frames(2, *size)
    data = encode_stream(*frames)
    images = parse_images(data, range(0, len(data), 1 if len(data) < 9999 else 997))
    assert np.array_equal([decode_image(image) for image in images], frames)


def test_parser_ignores_foreign_packets_and_headers_in_pixels():
    frame = create_panning_frames(1)[0]
    frame.flat[1020:1035] = list(encode_frame(frame)[0])
    data = (encode_packet(b"") + encode_packet(b"hello", function=2)).join(encode_frame(frame))
    assert [image.data for image in parse_images(data)] == [frame.tobytes()]


def test_parser_reassembles_jpeg_from_short_packets():
    frame = create_panning_frames(1)[0]
    data = encode_jpeg(frame)
    chunks = data[:300], *(data[300:-2][i : i + 1020] for i in range(0, len(data), 1020)), data[-2:]
    (image,) = parse_images(encode_frame(frame, data, 1)[0] + b"".join(map(encode_packet, chunks)))
    assert np.abs(decode_image(image).astype(int) - frame).mean() < 3


@pytest.mark.parametrize("start", [1, 15, 15 + 1024, 5000])
def test_parser_mid_image_start_loses_only_that_image(start):
    first, second = create_panning_frames(2)
    images = parse_images(encode_stream(first, second)[start:])
    assert [image.data for image in images] == [second.tobytes()]


def test_parser_discards_truncated_image_and_keeps_next():
    first, second = create_panning_frames(2)
    failures = []
    parser = ImageParser(failures.append)
    images = parser.feed_bytes(b"".join(encode_frame(first)[:7]) + encode_stream(second), 0)
    assert ([image.data for image in images], len(failures)) == ([second.tobytes()], 1)


def test_parser_recovers_from_fuzzed_streams_and_raises_only_midge_errors():
    rng, frames = np.random.default_rng(0), create_panning_frames(4, 64, 48)
    jpeg_packets = encode_frame(frames[1], encode_jpeg(frames[1]), 1)
    valid_stream = encode_stream(frames[0]) + b"".join(jpeg_packets)
    starts = [0, 15, len(encode_stream(frames[0])), len(encode_stream(frames[0])) + 15]
    for _ in range(400):
        data = bytearray(valid_stream)
        for _ in range(rng.integers(1, 5)):
            offset = rng.choice(starts) + rng.integers(rng.choice([15, 200, 3000]))
            removed_count, inserted_count = (
                (1, 1) if rng.random() < 0.6 else rng.integers(0, 1500, 2)
            )
            data[offset : offset + removed_count] = rng.bytes(inserted_count)
        data += encode_stream(*frames[2:])
        images = parse_images(bytes(data), rng.integers(0, len(data), 8))
        assert images[-1].data == frames[3].tobytes()
        for image in images:
            try:
                assert decode_image(image).dtype == np.uint8
            except MidgeError as error:
                assert any(word in str(error) for word in ("JPEG", "encoding", "one byte"))


def test_demosaic_matches_bitcraze_viewer_and_preserves_samples():
    mosaic = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)
    rgb, expected = demosaic_image(mosaic), cv2.cvtColor(mosaic, cv2.COLOR_BayerBG2BGRA)[..., 2::-1]
    assert np.array_equal(rgb[1:-1, 1:-1], expected[1:-1, 1:-1])
    rows, columns = np.indices(mosaic.shape)
    assert np.array_equal(rgb[rows, columns, rows % 2 + columns % 2], mosaic)


def detect_defects(frames):
    detector = DefectDetector()
    return [detector.detect_defect(frame) for frame in frames]


def test_defect_detector_flags_frame_rolled_by_any_offset():
    frames = create_panning_frames(4, step_px=1)
    for offset in np.random.default_rng(0).integers(1, frames[0].size, 40):
        rolled = [*frames[:2], np.roll(frames[2], offset), frames[3]]
        assert detect_defects(rolled) == ["first", None, "wrapped", None], offset


def test_defect_detector_flags_black_stale_and_truncated_bottoms():
    frames = create_panning_frames(8)
    frames[2][61:] = 0
    frames[4][61:] = frames[3][61:]
    truncated = encode_jpeg(frames[6])[:2500] + b"\xff\xd9"
    frames[6] = decode_image(parse_images(b"".join(encode_frame(frames[6], truncated, 1)))[0])
    expected = ["blank bottom", None, "stale bottom", None, "blank bottom", None]
    assert detect_defects(frames)[2:] == expected


def test_defect_detector_accepts_fast_pans_static_scenes_and_lighting_changes():
    frames = create_panning_frames(12, step_px=25)
    shadow = (frames[-1] * np.linspace(1, -0.2, 122).clip(0)[:, None]).astype(np.uint8)
    uniform_frames = [np.full_like(shadow, level) for level in (255, 255, 0, 128)]
    assert not any(detect_defects([*frames, frames[-1], shadow, *uniform_frames, frames[0]])[1:])
