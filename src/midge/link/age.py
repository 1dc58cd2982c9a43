"""Estimate each frame's exposure time, from its timestamp or else from the stream's pauses."""

import math
import statistics
from collections import deque

from midge.link.nanocockpit import TIMESTAMP_DELAY_S, TIMESTAMP_MODULUS_US
from midge.link.wire import (
    CAPTURE_S,
    PACKET_DATA_BYTES,
    QUEUE_PACKETS,
    SENSOR_DELAY_S,
    SENSOR_PERIOD_S,
)

_MIN_PAUSE_S = 0.005
_PAUSE_TOLERANCE_S = 0.04
_MIN_PAUSE_FRACTION = 0.35
"""With pauses before fewer of the frames, the link is saturated and the pauses are only jitter."""
_MIN_BACKLOG_S = 0.1
_HISTORY_LENGTH = 15
_MIN_PAUSE_COUNT = 3
_MAX_PIPELINED_PAUSE_S = 1.2 * SENSOR_PERIOD_S
_MIN_INTERVAL_S = 1 / 60
"""The frame interval of the streamer's fastest build."""
_INTERVAL_FRACTION = 0.9
"""Scales the median frame interval. It is below 1, so that errors overestimate a frame's age."""
_MAX_CLOCK_DRIFT = 2e-4
"""The largest relative difference between the rates of the GAP8's crystal and the PC's clock."""
_MIN_TRANSPORT_S = 0.003
"""From a timestamp to the first packet's arrival. 1.1 ms is on SPI; the rest is assumed."""


class TimestampConverter:
    """A converter of one connection's timestamps from the GAP8's clock to the PC's.

    The clocks' offset is that of the least delayed frame so far, with an allowance for drift.
    """

    def __init__(self) -> None:
        self._timestamp_us, self._converted_s = 0, math.inf

    def compute_exposure_s(self, timestamp_us: int, start_s: float) -> float:
        """Return the exposure time for `timestamp_us`, whose first packet arrived at `start_s`."""
        # A restart of the GAP8 counts as a long interval, after which the offset is taken anew.
        interval_s = (timestamp_us - self._timestamp_us) % TIMESTAMP_MODULUS_US / 1e6
        predicted_s = self._converted_s + interval_s * (1 + _MAX_CLOCK_DRIFT)
        self._timestamp_us = timestamp_us
        self._converted_s = min(predicted_s, start_s - _MIN_TRANSPORT_S)
        return self._converted_s - TIMESTAMP_DELAY_S


class ExposureTimeEstimator:
    """An estimator of exposure times on a connection without timestamps, from arrival times.

    The stream pauses while the deck waits for a frame: for a whole capture with a start-stop
    streamer, and for 0 to `SENSOR_PERIOD_S` with a pipelined one. After a typical pause the deck's
    queue was empty, and the frame is fresh. After no pause, or a long one, the frame may have been
    queued. It is then assumed to follow the previous frame at the deck's typical rate, within the
    bound that the queue's capacity sets.
    """

    def __init__(self) -> None:
        self._pauses_s: deque[float] = deque(maxlen=_HISTORY_LENGTH)
        self._pause_flags: deque[bool] = deque(maxlen=2 * _HISTORY_LENGTH)
        self._transfer_times_s_per_byte: deque[float] = deque(maxlen=_HISTORY_LENGTH)
        """Only of frames with an empty queue before and after them, which WiFi did not delay."""
        self._queue_history: deque[tuple[float, int]] = deque(maxlen=QUEUE_PACKETS)
        """The header's arrival time and the packet count of each frame, newest first."""
        self._previous_frame: tuple[float, float, int] | None = None
        """Its exposure time, last byte's arrival time and size in bytes."""
        self._fresh_transfer_s: float | None = None

    @property
    def is_pipelined(self) -> bool:
        """Whether the pauses so far are too short for a start-stop streamer."""
        has_samples = len(self._pauses_s) >= _MIN_PAUSE_COUNT
        return has_samples and statistics.median(self._pauses_s) < _MAX_PIPELINED_PAUSE_S

    def estimate_exposure_s(self, start_s: float, end_s: float, size_bytes: int) -> float:
        """Return the exposure time of the next frame, which has `size_bytes`.

        Its header arrived at `start_s`, and its last byte at `end_s`.
        """
        exposed_s, is_fresh = start_s - SENSOR_DELAY_S, True
        if self._previous_frame:
            previous_exposed_s, previous_end_s, previous_size_bytes = self._previous_frame
            pause_s = start_s - previous_end_s
            median_pause_s = statistics.median(self._pauses_s or [CAPTURE_S])
            self._pause_flags.append(pause_s >= _MIN_PAUSE_S)
            has_typical_pause = (
                _MIN_PAUSE_S <= pause_s <= median_pause_s + _PAUSE_TOLERANCE_S
                and statistics.fmean(self._pause_flags) >= _MIN_PAUSE_FRACTION
            )
            interval_s = self._estimate_interval_s(previous_size_bytes)
            queued_s = max(
                previous_exposed_s + (interval_s or _MIN_INTERVAL_S),
                self._estimate_min_exposure_s(),
            )
            # The network's jitter can also put a typical pause between two queued frames.
            has_backlog = interval_s is not None and exposed_s - queued_s > _MIN_BACKLOG_S
            is_fresh = has_typical_pause and not has_backlog
            if not is_fresh:
                exposed_s = min(exposed_s, queued_s + has_typical_pause * _PAUSE_TOLERANCE_S)
            elif self._fresh_transfer_s is not None:
                self._transfer_times_s_per_byte.append(self._fresh_transfer_s / previous_size_bytes)
            if pause_s >= _MIN_PAUSE_S:
                self._pauses_s.append(pause_s)
        self._fresh_transfer_s = end_s - start_s if is_fresh else None
        self._previous_frame = exposed_s, end_s, size_bytes
        self._queue_history.appendleft((start_s, 1 + -(-size_bytes // PACKET_DATA_BYTES)))
        return exposed_s

    def _estimate_interval_s(self, size_bytes: int) -> float | None:
        """Return the typical time from a frame of `size_bytes` to the next, once it is known."""
        if len(self._transfer_times_s_per_byte) < _MIN_PAUSE_COUNT:
            return None
        transfer_s = size_bytes * statistics.median(self._transfer_times_s_per_byte)
        return _INTERVAL_FRACTION * (transfer_s + statistics.median(self._pauses_s))

    def _estimate_min_exposure_s(self) -> float:
        """Return the earliest exposure time that the queue's capacity allows.

        The deck captures only after it has queued all of the previous frame.
        """
        free_packet_count = QUEUE_PACKETS
        for start_s, packet_count in self._queue_history:
            free_packet_count -= packet_count
            if free_packet_count < 0:
                return start_s
        return -float("inf")
