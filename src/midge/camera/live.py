"""Frames from a live camera. A slow consumer gets only the newest."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2

from midge.core.arrays import Gray

_QVGA_SHAPE = (244, 324)


@dataclass(frozen=True)
class LiveFrame:
    """A frame from a live camera. Its times are on the `time.monotonic` clock."""

    image: Gray
    """Gray or RGB."""
    number: int
    """The index among all frames that arrived, so a gap means that frames were dropped."""
    arrived_s: float
    exposed_s: float
    """The estimated time of the exposure."""
    defect: str | None = None
    """The reason why the frame is invalid, or None."""
    is_pipelined: bool = False
    """Whether the timing so far shows a streamer that captures while it sends."""
    is_onboard: bool = False
    """Whether it comes from midge's GAP8 app."""

    @property
    def is_centred(self) -> bool:
        """Whether it is known to show the sensor's middle rows."""
        return self.is_onboard or (self.is_pipelined and self.image.shape[:2] == _QVGA_SHAPE)

    @cached_property
    def gray(self) -> Gray:
        is_gray = self.image.ndim == 2
        return self.image if is_gray else cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)

    def age_s(self) -> float:
        """Return the seconds since the estimated exposure."""
        return time.monotonic() - self.exposed_s


Camera = Callable[[threading.Event], Iterable[LiveFrame]]
"""A function that yields frames until the event is set."""


class Feed:
    """A context manager that reads a camera on a separate thread and keeps its newest frame."""

    def __init__(self, camera: Camera) -> None:
        self._condition = threading.Condition()
        self._stop = threading.Event()
        self._frame: LiveFrame | None = None
        self._error: Exception | None = None
        self._has_ended = False
        self._thread = threading.Thread(target=self._read_frames, args=[camera], daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def __iter__(self) -> Iterator[LiveFrame]:
        return iter(self.newest, None)

    def newest(self, wait_s: float | None = None) -> LiveFrame | None:
        """Take the newest frame, waiting up to `wait_s` seconds for one, or without limit if None.

        Each frame is returned once. Returns None on timeout or at the end of the stream, and
        raises the camera's exception if it failed.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._frame or self._has_ended, wait_s)
            frame, self._frame = self._frame, None
        if frame is None and self._error:
            raise self._error
        return frame

    def _read_frames(self, camera: Camera) -> None:
        try:
            for frame in camera(self._stop):
                with self._condition:
                    self._frame = frame
                    self._condition.notify()
        except Exception as error:
            self._error = error
        with self._condition:
            self._has_ended = True
            self._condition.notify()
