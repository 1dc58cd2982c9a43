"""The timing of frames that come over WiFi, from the virtual deck's own models of the streams."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from midge.firmware.timing import Timing
from midge.link.age import ExposureTimeEstimator, TimestampConverter
from midge.link.nanocockpit import TIMESTAMP_DELAY_S, encode_tcp_packets
from midge.link.virtual import streamer
from midge.link.wire import RAW, encode_packets

_PC_MS = 10
"""An assumption."""
_STOCK_SIZE_PX, _NANOCOCKPIT_SIZE_PX = (324, 244), (160, 160)
_STOCK_PACKETS = encode_packets(*_STOCK_SIZE_PX, RAW, bytes(math.prod(_STOCK_SIZE_PX)))
_NANOCOCKPIT_PACKETS = encode_tcp_packets(np.zeros(_NANOCOCKPIT_SIZE_PX, np.uint8), 0, 0)
_STOCK_READOUT_S, _STOCK_EXPOSURE_RANGE_S = 0.015, (0.004, 0.033)
"""The stock streamer's exposure is automatic, and the stream does not report it."""


class _StockTiming(Timing):
    """The period and the delays are those of a typical frame without a stall."""

    def iter_frames(self, rng: np.random.Generator) -> Iterator[tuple[int, int, int]]:
        """Yield the streamer's frames, with the timestamps that `midge fly` would estimate."""
        sensor_delay_s = _STOCK_READOUT_S + rng.uniform(*_STOCK_EXPOSURE_RANGE_S) / 2
        timing = replace(streamer.STOCK, sensor_delay_s=sensor_delay_s)
        estimator, size_bytes = ExposureTimeEstimator(), math.prod(_STOCK_SIZE_PX)
        for exposure_s, start_s, end_s in _iter_transfers(timing, _STOCK_PACKETS, rng):
            estimate_s = estimator.estimate_exposure_s(start_s, end_s, size_bytes)
            yield _convert_to_ms(exposure_s, estimate_s, end_s)


class _NanoCockpitTiming(Timing):
    """The period and the delays are those of a typical frame without a stall."""

    def iter_frames(self, rng: np.random.Generator) -> Iterator[tuple[int, int, int]]:
        """Yield the streamer's frames, with their timestamps as `midge fly` would convert them."""
        converter = TimestampConverter()
        transfers = _iter_transfers(streamer.NANOCOCKPIT, _NANOCOCKPIT_PACKETS, rng)
        for exposure_s, start_s, end_s in transfers:
            timestamp_us = round(1e6 * (exposure_s + TIMESTAMP_DELAY_S))
            estimate_s = converter.compute_exposure_s(timestamp_us, start_s)
            yield _convert_to_ms(exposure_s, estimate_s, end_s)


def _iter_transfers(
    timing: streamer.Timing, packets: list[bytes], rng: np.random.Generator
) -> Iterator[tuple[float, float, float]]:
    """Yield each frame's exposure time, and the arrival times of its first and last packets."""
    scheduler, exposure_s = streamer.PacketScheduler(timing, int(rng.integers(2**32))), 0.0
    while True:
        start_s, *_, end_s = scheduler.schedule_packets(exposure_s, packets)
        yield exposure_s, start_s, end_s
        exposure_s = scheduler.next_exposure_s


def _convert_to_ms(exposure_s: float, estimate_s: float, end_s: float) -> tuple[int, int, int]:
    return round(1000 * exposure_s), round(1000 * estimate_s), math.ceil(1000 * end_s + _PC_MS)


def _compute_budget(
    timing: streamer.Timing, size_px: tuple[int, int]
) -> tuple[float, dict[str, float]]:
    """Return the typical period and delays, in ms, of frames of `size_px` under `timing`."""
    queueing_s = timing.transfer_s * math.prod(size_px) / math.prod(_STOCK_SIZE_PX)
    period_s = math.ceil(queueing_s / timing.capture_s) * timing.capture_s
    wifi_s = queueing_s / min(timing.burst_speed, 1) + timing.median_latency_s
    delays_ms = {"capture": 1000 * timing.sensor_delay_s, "WiFi": 1000 * wifi_s, "PC": _PC_MS}
    return 1000 * period_s, delays_ms


STREAM_TIMINGS: dict[str, Timing] = {
    "wifi": _StockTiming(*_compute_budget(streamer.STOCK, _STOCK_SIZE_PX)),
    "nanocockpit": _NanoCockpitTiming(*_compute_budget(streamer.NANOCOCKPIT, _NANOCOCKPIT_SIZE_PX)),
}
"""By the name of the rate."""
