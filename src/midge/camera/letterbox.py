"""Letterboxing of an image of any shape into a camera frame, and the mapping of boxes."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from midge.camera.scaling import resize_by_area
from midge.core.arrays import Floats, Gray
from midge.core.boxes import clip_boxes

BORDER_LEVEL = 114


@dataclass(frozen=True)
class Letterbox:
    """An image scaled uniformly and centred in a frame. Sizes are (width, height) in pixels."""

    source_size: tuple[int, int]
    frame_size: tuple[int, int]

    @classmethod
    def from_image(cls, image: Gray, frame_size: tuple[int, int]) -> "Letterbox":
        """Create the letterbox that fits `image` into `frame_size`."""
        return cls((image.shape[1], image.shape[0]), frame_size)

    def fit_image(self, image: Gray) -> Gray:
        """Return the gray `image` scaled to fit the frame and padded with BORDER_LEVEL."""
        if self.source_size == self.frame_size:
            return image
        left, top, width, height = self._window
        resize = resize_by_area if width < self.source_size[0] else cv2.resize
        frame = np.full(self.frame_size[::-1], BORDER_LEVEL, np.uint8)
        frame[top : top + height, left : left + width] = resize(image, (width, height))
        return frame

    def to_source(self, boxes_frame: Floats) -> Floats:
        """Map `boxes_frame` to the source image's pixels, clipped to that image."""
        return clip_boxes((boxes_frame - self._shift_px) / self._scale, *self.source_size)

    def to_frame(self, boxes_source: Floats) -> Floats:
        """Map `boxes_source` to the frame's pixels."""
        return boxes_source * self._scale + self._shift_px

    @property
    def _scale(self) -> Floats:
        return np.tile(np.divide(self._window[2:], self.source_size), 2)

    @property
    def _shift_px(self) -> tuple[int, ...]:
        return self._window[:2] * 2

    @cached_property
    def _window(self) -> tuple[int, int, int, int]:
        scale = min(np.divide(self.frame_size, self.source_size))
        width, height = (max(1, round(side * scale)) for side in self.source_size)
        return (self.frame_size[0] - width) // 2, (self.frame_size[1] - height) // 2, width, height
