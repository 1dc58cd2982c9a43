"""Cameras that are attached to the host."""

import itertools
import threading
import time
from collections.abc import Iterator

import cv2

from midge.camera.live import LiveFrame
from midge.camera.video import disable_opencv_logging
from midge.core.errors import MidgeError


def iter_webcam_frames(index: int, stop: threading.Event) -> Iterator[LiveFrame]:
    """Yield the frames of webcam `index` until `stop` is set.

    A webcam's latency is unknown, so the arrival time is used as the exposure time.
    """
    disable_opencv_logging()
    capture = cv2.VideoCapture(index)
    try:
        if not capture.isOpened():
            raise MidgeError(f"webcam {index}: there is none, it is in use, or you may not read it")
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            if (frame := capture.read()[1]) is None:
                raise MidgeError(f"webcam {index}: it stopped after {number} frames")
            now_s = time.monotonic()
            yield LiveFrame(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), number, now_s, now_s)
    finally:
        capture.release()
