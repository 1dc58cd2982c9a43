"""Compute percepts on the PC, from the deck's stream."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from midge.camera.lens import HIMAX, Lens
from midge.camera.lens_file import read_lens
from midge.camera.scaling import resize_by_area
from midge.camera.sensor import get_crop_margin_px
from midge.core.arrays import Array, Gray
from midge.flying.landmarks import THRESHOLD, LandmarkDetector
from midge.flying.plan import FlightPlan
from midge.flying.stream_window import Window, compute_stream_lens


class OffboardPerception:
    """The perception of `plan`. Construct it before connecting: it may be slow, or fail."""

    def __init__(self, plan: FlightPlan) -> None:
        self._calibrated_lens = read_lens(plan.lens) if plan.lens else None
        self.kind, self._is_turned = plan.behaviour.perception.kind, plan.upside_down
        self._shape, self._row_count, self._first_row = (0, 0), 0, 0
        self.network_input: Gray | None = None
        """The 162x122 frame of the newest percept."""
        self._perceive: Callable[[Gray, int], Array | None]
        if plan.mediapipe:
            detector, self.threshold = LandmarkDetector(), THRESHOLD
            self._perceive = lambda frame, _: detector.compute_percept(frame)
            return
        perceiver = plan.behaviour.create_perceiver(plan.model)
        self._perceive, self.threshold = perceiver.perceive, perceiver.threshold
        blank_inputs = [np.zeros(port.byte_count, np.uint8) for port in perceiver.network.inputs]
        perceiver.network.run_quantized(blank_inputs)  # This builds the host library.

    def configure_window(self, image: Gray, window: Window | None = None) -> Lens:
        """Select 122 rows of a stream like `image` in `window`, and return their lens.

        The stream is scaled to a width of 162 pixels.
        """
        self._shape = image.shape[0], image.shape[1]
        height, width = _pad_to_sensor_format(image).shape
        lens = compute_stream_lens((width, height), self._calibrated_lens, window, self._is_turned)
        self._row_count, (x_px, y_px) = lens.height, lens.centre_px
        spare_row_count = self._row_count - HIMAX.height
        self._first_row = min(max(round(y_px - HIMAX.height / 2), 0), spare_row_count)
        return replace(lens, height=HIMAX.height, centre_px=(x_px, y_px - self._first_row))

    def compute_percept(self, image: Gray, exposure_ms: int) -> Array | None:
        """Return the payload for `image`, exposed at `exposure_ms`.

        It is None if the image's size has changed, or if a flow network has no earlier frame yet.
        """
        if image.shape != self._shape:
            return None
        scaled = resize_by_area(_pad_to_sensor_format(image), (HIMAX.width, self._row_count))
        self.network_input = scaled[self._first_row :][: HIMAX.height]
        return self._perceive(self.network_input, exposure_ms)


def _pad_to_sensor_format(image: Gray) -> Gray:
    """Return `image` with its cropped margin filled in, so that it keeps the sensor's scale."""
    return np.pad(image, get_crop_margin_px(image.shape[1], image.shape[0]), mode="edge")
