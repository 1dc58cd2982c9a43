import socket
import threading
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from decks import (
    create_panning_frames,
    encode_frame,
    encode_jpeg,
    encode_stream,
    poll_in_background,
    serve_scripted_deck,
)
from midge.camera.live import Feed
from midge.core.errors import MidgeError
from midge.link.address import parse_address
from midge.link.age import ExposureTimeEstimator
from midge.link.stream import Stream
from midge.link.virtual.stream_server import StreamServer
from midge.link.virtual.streamer import STOCK, PacketScheduler, Timing
from midge.link.wire import ImageParser


def test_stream_reconnects_after_silence_close_stall_and_mid_image_start():
    frames, warnings = create_panning_frames(4), []
    sessions = (
        b"",
        None,
        encode_stream(*frames[:2])[:-5000],
        encode_stream(*frames[1:])[15 + 3 * 1024 :],
    )
    with serve_scripted_deck(*sessions) as address:
        stream = Stream(address, timeout_s=60, idle_timeout_s=0.5, warn=warnings.append)
        actual = list(islice(stream.frames(), 3))
    assert np.array_equal([frame.gray for frame in actual], [frames[0], *frames[2:]])
    assert [frame.defect for frame in actual] == ["first", "first", None]
    assert "no data for 0.5 s" in warnings[0] and "closed" in warnings[1]


def test_feed_with_slow_consumer_returns_newest_valid_frame_then_times_out():
    frames, has_ended = create_panning_frames(6), threading.Event()
    frames[-1][60:] = 0

    def iter_camera_frames(stop):
        try:
            yield from Stream(address, timeout_s=1).sound_frames(stop)
        finally:
            has_ended.set()

    with serve_scripted_deck(encode_stream(*frames)) as address, Feed(iter_camera_frames) as feed:
        has_ended.wait()
        newest = feed.newest()
        assert newest.number == 4 and np.array_equal(newest.gray, frames[4])
        assert newest.exposed_s < newest.arrived_s and newest.age_s() > 1
        with pytest.raises(MidgeError, match=r"no frame for 1 s: .*blank bottom"):
            feed.newest()


def test_stream_reports_and_skips_undecodable_frames():
    frame, warnings = create_panning_frames(1)[0], []
    invalid_packets = encode_frame(frame, encode_jpeg(frame)[:2000], 1)
    invalid_packets += encode_frame(frame, encoding=7)
    with serve_scripted_deck(b"".join(invalid_packets) + encode_stream(frame)) as address:
        first = next(Stream(address, upside_down=True, warn=warnings.append).frames())
    assert np.array_equal(first.gray, np.rot90(frame, 2))
    assert "truncated" in warnings[0] and "unknown encoding 7" in warnings[1]


def test_parse_address_defaults_port_and_rejects_invalid_text():
    assert parse_address("deck.local") == ("deck.local", 5000)
    assert parse_address("[::1]:81") == ("::1", 81)
    for text in ("", ":5000", "a:b", "a:0", "a:70000", "http://a:1", "a..b"):
        with pytest.raises(MidgeError, match="HOST:PORT"):
            parse_address(text)


def simulate_timeline(timing, frame_count, size=(324, 244)):
    """Return a row per frame with the times in seconds of its exposure, header and last byte."""
    scheduler, rows = PacketScheduler(timing), []
    frame = encode_frame(np.zeros(size[::-1], np.uint8))
    for _ in range(frame_count):
        exposed_s = max(scheduler.next_exposure_s, 0)
        departures_s = scheduler.schedule_packets(exposed_s, frame)
        rows.append((exposed_s, departures_s[0], departures_s[-1]))
    return np.array(rows)


def test_start_stop_timing_matches_thesis():
    gaps_s = np.diff(simulate_timeline(Timing(), 3000)[:, 2])
    assert 1 / gaps_s.mean() == pytest.approx(5.88, abs=0.15)
    assert gaps_s.std() == pytest.approx(0.046, abs=0.02) and 0.8 < gaps_s.max() < 1.55


def test_stock_timing_sends_next_frame_of_running_sensor():
    rows = simulate_timeline(replace(STOCK, stall_chance=0, median_latency_s=0), 300)
    period_counts = np.diff(rows[:, 0]) / 0.033464
    assert period_counts == pytest.approx(period_counts.round(), abs=1e-3)
    pauses_s = rows[1:, 1] - rows[:-1, 2]
    assert pauses_s.min() < 0.002 and 0.03 < pauses_s.max() < 0.034


def test_estimated_age_is_bounded_by_queue_on_permanently_slow_link():
    rows = simulate_timeline(replace(STOCK, burst_speed=0.5), 200)
    estimator = ExposureTimeEstimator()
    estimates_s = [
        estimator.estimate_exposure_s(start_s, end_s, 324 * 244) for _, start_s, end_s in rows
    ]
    assert np.median(rows[:, 1] - rows[:, 0]) > 0.3
    assert (estimates_s - rows[:, 0]).max() < 0.06


@pytest.mark.parametrize("timing", [STOCK, Timing()])
@pytest.mark.parametrize("size", [(324, 244), (162, 122)])
def test_estimated_age_includes_queueing_delay_after_stall(size, timing):
    rows = simulate_timeline(replace(timing, median_stall_s=0.8), 1000, size)
    estimator = ExposureTimeEstimator()
    estimates_s = [
        estimator.estimate_exposure_s(start_s, end_s, size[0] * size[1])
        for _, start_s, end_s in rows
    ]
    errors_s = estimates_s - rows[:, 0]
    assert (rows[:, 1] - rows[:, 0]).max() > 1
    # The network's latency, with a median of 4 ms, is not observable.
    assert errors_s.max() < 0.12 and np.median(np.abs(errors_s)) < 0.007
    assert np.percentile(-errors_s, 95) < (0.045 if timing.is_pipelined else 0.07)
    assert estimator.is_pipelined == timing.is_pipelined


def test_frozen_server_fills_queue_then_sends_stale_frames():
    now_s, exposures_s, parser = [0.0], [], ImageParser(pytest.fail)

    def capture_frame():
        exposures_s.append(now_s[0])
        return np.full((244, 324), len(exposures_s), np.uint8)

    server = StreamServer(capture_frame, ("127.0.0.1", 0), lambda: now_s[0])
    with socket.create_connection(parse_address(server.address), 60) as client:
        server.frozen = True
        for now_s[0] in np.arange(0, 3, 0.01):
            server.poll()
        assert len(exposures_s) == 2 and exposures_s[1] < 0.3
        server.frozen, images = False, []
        with poll_in_background(server):
            while len(images) < 2:
                images += parser.feed_bytes(client.recv(1 << 16), 0)
    assert [set(image.data) for image in images] == [{1}, {2}]


@pytest.mark.parametrize("jpeg", [False, True])
def test_stream_server_serves_consecutive_clients(jpeg):
    frame = create_panning_frames(1)[0]
    with poll_in_background(StreamServer(lambda: frame, ("127.0.0.1", 0), jpeg=jpeg)) as server:
        for _ in range(2):
            with Feed(Stream(server.address).sound_frames) as feed:
                assert np.abs(feed.newest().gray.astype(int) - frame).mean() <= 3 * jpeg
