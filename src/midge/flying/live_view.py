"""Draw a flight's live view: the newest percept on its frame, above the status line."""

from collections.abc import Callable

import numpy as np

from midge.camera.lens import HIMAX
from midge.core.arrays import Gray
from midge.pilot.config import PilotConfig
from midge.vision.drawing import draw_label
from midge.vision.perception import PerceptKind

ShowImage = Callable[[Callable[[], Gray]], None]
"""Publishes a function that draws an image, like `LiveView.show_image`."""
_ZOOM, _CAPTION_HEIGHT_PX, _TEXT_SCALE = 5, 26, 0.85
_BLANK_LEVEL = 48
_WHITE = (255, 255, 255)


def draw_live_view(config: PilotConfig, frame: Gray | None, payload: bytes, status: str) -> Gray:
    """Return the percept `payload` on the network's input `frame`, with `status` below, in RGB.

    On board no frames reach the PC, so `frame` is None and the background is blank.
    """
    perception, threshold = config.behaviour.perception, config.settings.score_threshold
    blank = np.full((HIMAX.height, HIMAX.width), _BLANK_LEVEL, np.uint8)
    is_raw = perception.kind is PerceptKind.OUTPUTS  # That kind is drawn from its bytes.
    percept = np.frombuffer(payload, np.uint8) if is_raw else perception.decode_payload(payload)
    image = perception.draw_percept(blank if frame is None else frame, percept, threshold, _ZOOM)
    if frame is None:
        draw_label(image, "On board: only percepts reach the PC", (8, 20), _WHITE, _TEXT_SCALE)
    canvas = np.pad(image, ((0, _CAPTION_HEIGHT_PX), (0, 0), (0, 0)))
    draw_label(canvas, status, (8, len(canvas) - 8), _WHITE, _TEXT_SCALE)
    return canvas
