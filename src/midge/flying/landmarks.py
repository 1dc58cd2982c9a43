"""Detect hands with Google's MediaPipe, as the hand thesis's reference system does."""

import numpy as np

from midge.core.arrays import Array, Floats, Gray
from midge.core.errors import require_extra
from midge.vision.percepts import BOX, MAX_BOXES, SUBPIXELS

THRESHOLD = 0.5
DIAGONAL_PER_PALM = 2.65
"""The diagonal of midge's box around an open hand, over the longest span between the palm's
landmarks. It is the median of 50 real frames, whose 10th and 90th percentiles are 2.4 and 2.9."""
_WRIST, _PALM = 0, [0, 1, 5, 9, 13, 17]
_MIDDLE_JOINTS, _TIPS = [6, 10, 14, 18], [8, 12, 16, 20]
_HALF_SIDES = np.array([0.5, 0.87]) / 2
"""The half width and half height of an upright hand's box, as fractions of its diagonal."""


class LandmarkDetector:
    """MediaPipe's hand tracker, with the percept of midge's detector."""

    def __init__(self) -> None:
        require_extra("mediapipe", ["mediapipe"], "--mediapipe")
        from mediapipe.python.solutions.hands import Hands

        self._hands = Hands(min_detection_confidence=THRESHOLD)

    def compute_percept(self, frame: Gray) -> Array:
        """Return the BOX records of the open hands in `frame`."""
        detections = self._hands.process(np.dstack([frame] * 3)).multi_hand_landmarks or []
        hands = (np.array([(point.x, point.y) for point in hand.landmark]) for hand in detections)
        return compute_boxes([points * frame.shape[::-1] for points in hands])


def compute_boxes(hands_px: list[Floats]) -> Array:
    """Return BOX records for the open hands among the landmarks `hands_px`, nearest first.

    The pilot derives distance from a box's size, so each is sized by its palm, which spreading the
    fingers does not change.
    """
    sized = [(_measure_palm_px(points), points) for points in hands_px if _is_hand_open(points)]
    percept = np.zeros(MAX_BOXES, BOX)
    for box, (palm_px, points) in zip(
        percept, sorted(sized, key=lambda pair: -pair[0]), strict=False
    ):
        centre_px = (points.min(axis=0) + points.max(axis=0)) / 2
        half_px = DIAGONAL_PER_PALM * palm_px * _HALF_SIDES
        box["corners"] = np.round(SUBPIXELS * np.r_[centre_px - half_px, centre_px + half_px])
        box["score"] = 255  # MediaPipe does not expose the detection's score.
    return percept


def _measure_palm_px(points: Floats) -> float:
    return float(np.linalg.norm(points[_PALM, None] - points[_PALM], axis=2).max())


def _is_hand_open(points: Floats) -> bool:
    reach_px = np.linalg.norm(points - points[_WRIST], axis=1)
    is_raised = points[_TIPS, 1].mean() < points[_WRIST, 1]
    return bool(is_raised and (reach_px[_TIPS] > reach_px[_MIDDLE_JOINTS]).all())
