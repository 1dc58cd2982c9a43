"""A training frame with its boxes, and their encoding for a loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.core.arrays import Floats, Gray
from midge.core.boxes import clip_boxes, compute_areas

EMPTY, NEGATIVE, NEUTRAL, POSITIVE = range(4)
"""The role of a label row. An object of class index i has the role POSITIVE + i.

EMPTY is padding, and the loss ignores cells near a NEUTRAL box.
"""
MIN_ROW_COUNT = 8
MIN_BOX_HEIGHT_PX = 6.5


@dataclass
class LabelledFrame:
    """A gray image, with its boxes (x0, y0, x1, y1 in pixels) and their roles."""

    pixels: Gray
    boxes: Floats
    roles: list[int]

    def add_box(self, box: Floats, role: int) -> None:
        """Append the 1x4 `box` with `role`."""
        self.boxes = np.concatenate([self.boxes, box])
        self.roles.append(role)

    def clip_to_window(self, window: Floats) -> "LabelledFrame":
        """Return the frame with its boxes clipped to `window` (x0, y0, x1, y1).

        Negative boxes and those almost wholly outside are dropped. Boxes that are tiny, heavily
        clipped or without contrast become NEUTRAL.
        """
        corner = np.tile(window[:2], 2)
        visible = clip_boxes(self.boxes - corner, *(window[2:] - window[:2])) + corner
        visible_fractions = compute_areas(visible) / np.maximum(compute_areas(self.boxes), 1e-9)
        kept_indices = [
            i
            for i, role in enumerate(self.roles)
            if role != NEGATIVE and visible_fractions[i] > 0.15
        ]
        roles = []
        for index in kept_indices:
            x0, y0, x1, y1 = visible[index]
            pixels = self.pixels[int(y0) : int(y1) + 1, int(x0) : int(x1) + 1]
            is_discernible = (
                visible_fractions[index] > 0.55
                and y1 - y0 >= MIN_BOX_HEIGHT_PX
                and pixels.std() > 3.5
            )
            roles.append(self.roles[index] if is_discernible else NEUTRAL)
        return LabelledFrame(self.pixels, visible[kept_indices], roles)

    def clip_to_frame(self) -> "LabelledFrame":
        """Return the result of `clip_to_window` for the whole image."""
        return self.clip_to_window(np.array([0, 0, *self.pixels.shape[::-1]]))

    def mirror_horizontally(self) -> "LabelledFrame":
        """Return the frame and its boxes flipped from left to right."""
        boxes = self.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (self.pixels.shape[1], 0) * 2
        return LabelledFrame(self.pixels[:, ::-1].copy(), boxes, self.roles)


def encode_labels(frames: Sequence[LabelledFrame]) -> Floats:
    """Return rows of x0, y0, x1, y1 and role for each of `frames`, padded with EMPTY."""
    row_count = max(MIN_ROW_COUNT, *(len(frame.roles) for frame in frames))
    labels = np.zeros((len(frames), row_count, 5), np.float32)
    for rows, frame in zip(labels, frames, strict=True):
        rows[: len(frame.roles)] = np.column_stack([frame.boxes, frame.roles])
    return labels
