"""The timing model of the deck's streamer: exposure times and packet arrival times."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from midge.link.nanocockpit import FRAME_PERIOD_S, TIMESTAMP_DELAY_S
from midge.link.wire import CAPTURE_S, QUEUE_PACKETS, SENSOR_DELAY_S, SENSOR_PERIOD_S

_STOCK_FRAME_BYTES = 324 * 244
_LATENCY_SPREAD = 0.7
"""The standard deviation of the latency's logarithm."""


@dataclass(frozen=True)
class Timing:
    """The streamer's timing. The defaults are fitted to tables 4.12 and 4.13 of the hand thesis."""

    capture_s: float = CAPTURE_S
    transfer_s: float = 0.107
    """The GAP8's time to queue a raw frame of 324x244; it is proportional to the byte count."""
    transfer_spread: float = 0.14
    """The standard deviation of the transfer time's logarithm."""
    burst_speed: float = 3.0
    """WiFi's rate after a stall, as a multiple of the GAP8's queueing rate. It is assumed."""
    stall_chance: float = 0.025
    """The probability of a stall per frame."""
    median_stall_s: float = 0.18
    longest_stall_s: float = 1.3
    is_pipelined: bool = False
    """Whether the sensor runs continuously with period `capture_s`, or wakes for each frame."""
    sensor_delay_s: float = SENSOR_DELAY_S
    """From mid-exposure until the GAP8 starts to queue the frame."""
    median_latency_s: float = 0.004
    """The network's delay, which varies from frame to frame. It is assumed."""
    queue_packets: int = QUEUE_PACKETS


STOCK = Timing(capture_s=SENSOR_PERIOD_S, is_pipelined=True)
"""The streamer of release 2026.10. `Timing()` is the start-stop one of earlier releases."""
NANOCOCKPIT = Timing(
    capture_s=FRAME_PERIOD_S,
    transfer_s=8 * _STOCK_FRAME_BYTES / 30e6,
    burst_speed=0.5,
    stall_chance=STOCK.stall_chance * FRAME_PERIOD_S / (CAPTURE_S + STOCK.transfer_s),
    is_pipelined=True,
    sensor_delay_s=TIMESTAMP_DELAY_S + 0.002,
    queue_packets=16 + 3,
)
"""NanoCockpit's streamer: SPI at 30 MHz, into a 64 KiB TCP buffer and three SPI buffers.

Assumed: 2 ms to crop and start, WiFi at 15 Mbit/s, and as many stalls per second as in `Timing()`.
"""


class PacketScheduler:
    """A model of a deck that captures a frame only after it has queued the previous one.

    While WiFi stalls, it captures until its queue is full, so the frames after a gap are stale.
    """

    def __init__(self, timing: Timing = STOCK, seed: int = 0) -> None:
        self.next_exposure_s = -float("inf")
        self._timing, self._rng = timing, np.random.default_rng(seed)
        self._departed_s = deque([-math.inf] * timing.queue_packets, timing.queue_packets)
        self._last_arrival_s = -math.inf

    def schedule_packets(self, exposed_s: float, packets: list[bytes]) -> list[float]:
        """Return the arrival times in seconds of `packets`, a frame exposed at `exposed_s`.

        This also advances `next_exposure_s`.
        """
        timing, rng = self._timing, self._rng
        byte_s = timing.transfer_s / _STOCK_FRAME_BYTES * rng.lognormal(0, timing.transfer_spread)
        stalls_s = np.zeros(len(packets))
        if rng.random() < timing.stall_chance:
            stall_s = timing.median_stall_s * rng.lognormal(0, 0.8)
            stalls_s[rng.integers(len(packets))] = min(stall_s, timing.longest_stall_s)
        delay_s = min(timing.sensor_delay_s, timing.capture_s)
        queued_s, departures_s = exposed_s + delay_s, []
        for packet, stall_s in zip(packets, stalls_s.tolist(), strict=True):
            queued_s = max(queued_s + len(packet) * byte_s, self._departed_s[0])
            link_free_s = self._departed_s[-1] + len(packet) * byte_s / timing.burst_speed
            departures_s.append(max(queued_s, link_free_s) + stall_s)
            self._departed_s.append(departures_s[-1])
        if timing.is_pipelined:
            # Frames whose readout ends during the transfer are dropped.
            period_count = math.ceil((queued_s - exposed_s - delay_s) / timing.capture_s)
            self.next_exposure_s = exposed_s + period_count * timing.capture_s
        else:
            self.next_exposure_s = queued_s + timing.capture_s - delay_s
        latency_s = timing.median_latency_s * rng.lognormal(0, _LATENCY_SPREAD)
        arrivals_s = [max(time_s + latency_s, self._last_arrival_s) for time_s in departures_s]
        self._last_arrival_s = arrivals_s[-1]
        return arrivals_s
