"""Calibrate the size of the user's hand, from which the pilot estimates its distance."""

from collections.abc import Iterable

import numpy as np

from midge.camera.lens import Lens
from midge.core.arrays import Gray
from midge.core.errors import MidgeError
from midge.vision.hands import HandDetector

MIN_DISTANCE_M, MAX_DISTANCE_M = 0.25, 1.5
MIN_DIAGONAL_M, MAX_DIAGONAL_M = 0.1, 0.4
_MIN_MARGIN_PX = 1.5


def validate_hand_diagonal(diagonal_m: float) -> float:
    """Return `diagonal_m`. Raises MidgeError if no human hand has that diagonal."""
    if not MIN_DIAGONAL_M <= diagonal_m <= MAX_DIAGONAL_M:
        raise MidgeError(
            f"the hand's diagonal must be from {MIN_DIAGONAL_M} to {MAX_DIAGONAL_M} m, but "
            f"measures {diagonal_m:.2f}: check the distance, and that the frames are the drone's"
        )
    return diagonal_m


def measure_hand(
    frames: Iterable[Gray], detector: HandDetector, lens: Lens, distance_m: float
) -> float:
    """Return the median diagonal in metres of the palm's box in `frames`.

    The palm is `distance_m` from `lens`. Boxes of `detector` that touch an edge are ignored.
    """
    if not MIN_DISTANCE_M <= distance_m <= MAX_DISTANCE_M:
        raise MidgeError(
            f"the distance must be from {MIN_DISTANCE_M} to {MAX_DISTANCE_M} m, not {distance_m}"
        )
    diagonals = []
    for frame in frames:
        size_px = np.array(frame.shape[::-1])
        # Frames that are binned less, or cropped to other rows, still span the same width.
        scale = lens.width / size_px[0]
        for box in detector.detect(frame).boxes[:1].reshape(-1, 2, 2):
            if min(box.min(), (size_px - box).min()) * scale >= _MIN_MARGIN_PX:
                corners_px = (box - size_px / 2) * scale + (lens.width / 2, lens.height / 2)
                diagonals.append(np.linalg.norm(np.subtract(*lens.compute_rays(corners_px))))
    if not diagonals:
        raise MidgeError(
            "no frame shows a whole open palm: hold it upright, in the centre of the frame"
        )
    return validate_hand_diagonal(distance_m * float(np.median(diagonals)))
