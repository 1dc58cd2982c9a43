"""The delay budget: when frames are exposed, and when their percepts reach the pilot."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from midge.camera.sensor import MAX_EXPOSURE_MS
from midge.gap8.chip import CLUSTER_HZ

MAX_CAMERA_HZ = 60
_MAX_CAMERA_DIVIDER = 5
"""A longer frame would run into the GAP8 app's timeouts."""
_LINE_MS = 250 / 6000
"""250 clocks at 6 MHz."""
CAPTURE_MS = {"exposure": MAX_EXPOSURE_MS / 2, "readout": 80 * _LINE_MS}
"""From the middle of the exposure, and from the middle row to the last one that is captured."""
_UART_BYTES_PER_MS = 11.52
_FRAMING_BYTES = 15
"""The header, the behaviour's id, the CRC, COBS's first byte and the closing zero."""


@dataclass(frozen=True)
class Timing:
    """A constant frame period and delay."""

    period_ms: float
    delays_ms: Mapping[str, float]
    """The terms from the middle of an exposure to the pilot."""

    @property
    def rate_hz(self) -> float:
        return round(1000 / self.period_ms, 2)

    @property
    def latency_ms(self) -> float:
        return round(sum(self.delays_ms.values()), 2)

    def iter_frames(self, rng: np.random.Generator) -> Iterator[tuple[int, int, int]]:
        """Yield each frame's exposure time, the timestamp that it gets, and its arrival, in ms."""
        for index in itertools.count():
            exposure_ms = round(index * self.period_ms)
            yield exposure_ms, exposure_ms, math.ceil(exposure_ms + self.latency_ms)


@dataclass(frozen=True)
class OnboardTiming(Timing):
    """The GAP8 app's timing."""

    camera_hz: int


def compute_onboard_timing(cycles: int, payload_bytes: int) -> OnboardTiming:
    """Return the timing of a network of `cycles` whose percept has `payload_bytes`.

    Capture, inference and the UART overlap. The camera is slowed to the slowest of them.
    """
    work_ms = {
        "inference": 1000 * cycles / CLUSTER_HZ,
        "UART": (payload_bytes + _FRAMING_BYTES) / _UART_BYTES_PER_MS,
    }
    frame_ms, max_work_ms = 1000 / MAX_CAMERA_HZ, max(work_ms.values())
    if (divider := math.ceil(max_work_ms / frame_ms)) <= _MAX_CAMERA_DIVIDER:
        return OnboardTiming(divider * frame_ms, CAPTURE_MS | work_ms, MAX_CAMERA_HZ // divider)
    # A capture starts with an inference, and takes half a frame and two readouts on average.
    wait_ms = {"waiting for the cluster": max_work_ms - frame_ms / 2 - 2 * CAPTURE_MS["readout"]}
    return OnboardTiming(max_work_ms, CAPTURE_MS | wait_ms | work_ms, MAX_CAMERA_HZ)
