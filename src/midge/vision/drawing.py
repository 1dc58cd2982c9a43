"""Draw detections and text labels on images."""

import cv2
import numpy as np

from midge.core.arrays import Gray
from midge.vision.hands import PALM, Hands

GREEN = (70, 230, 110)


def draw_hands(image: Gray, hands: Hands, zoom: int = 1) -> Gray:
    """Return an RGB copy of the gray `image`, enlarged by `zoom`, with the boxes of `hands`."""
    canvas = cv2.cvtColor(cv2.resize(image, None, fx=zoom, fy=zoom), cv2.COLOR_GRAY2RGB)
    scale = max(canvas.shape) / 500
    boxes = np.rint(hands.boxes * zoom).astype(int).tolist()
    for box, score, name in zip(boxes, hands.scores, hands.classes, strict=True):
        cv2.rectangle(canvas, box[:2], box[2:], GREEN, max(1, round(2 * scale)))
        label_position_px = box[0], max(box[1] - 5, round(16 * scale))
        text = f"{score:.2f}" if name == PALM else f"{name} {score:.2f}"
        draw_label(canvas, text, label_position_px, GREEN, max(scale, 0.7))
    return canvas


def draw_label(
    canvas: Gray,
    text: str,
    position_px: tuple[int, int],
    colour: tuple[int, int, int],
    scale: float = 1,
) -> None:
    """Draw shadowed `text` on `canvas` in RGB `colour`, with its bottom left at `position_px`."""
    font, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(1, round(scale))
    for offset_px, text_colour in ((1, (0, 0, 0)), (0, colour)):
        origin_px = (position_px[0] + offset_px, position_px[1] + offset_px)
        cv2.putText(
            canvas, text, origin_px, font, 0.55 * scale, text_colour, thickness, cv2.LINE_AA
        )
