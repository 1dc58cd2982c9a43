"""Shirts as backgrounds against which a palm has little contrast."""

import cv2
import numpy as np

from midge.core.arrays import Floats, Gray
from midge.core.boxes import compute_intersections
from midge.datasets.augment import sample_log_uniform


def draw_shirt(
    frame: Gray,
    centre_px: tuple[float, float],
    hand_height_px: float,
    pattern: Gray,
    hand_boxes: Floats,
    rng: np.random.Generator,
) -> None:
    """Draw a shirt with folds into `frame`, behind a hand that would be at `centre_px`.

    `pattern` has the frame's size and is printed faintly on the shirt. Nothing is drawn if the
    shirt would overlap one of `hand_boxes`.
    """
    size = frame.shape[::-1]
    half_width_px = hand_height_px * rng.uniform(0.7, 1.5)
    x = centre_px[0] + half_width_px * rng.uniform(-0.8, 0.8)
    top = centre_px[1] - hand_height_px * rng.uniform(0.2, 1.2)
    bounds = np.array([[x - 1.2 * half_width_px, top, x + 1.2 * half_width_px, size[1]]])
    if compute_intersections(bounds, hand_boxes).any():
        return
    side = np.array([(0.3, 0), (0.85, 0.2), (1.1, 0.7), (1.15, 20)])
    outline = np.vstack([side, side[::-1] * (-1, 1)]) + rng.normal(0, 0.05, (8, 2))
    mask = np.zeros_like(frame)
    cv2.fillPoly(mask, [(outline * half_width_px + (x, top)).astype(np.int32)], (255,), cv2.LINE_AA)
    shading = np.ones(frame.shape, np.float32)
    for columns, rows, sigma in ((4, 3, 0.12), (rng.integers(8, 30), rng.integers(4, 14), 0.06)):
        coarse = rng.normal(0, sigma * rng.random(), (rows, columns)).astype(np.float32)
        shading += cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)
    print_gain = 0.5 * rng.random() ** 3
    cloth = shading * sample_log_uniform(rng, 55, 220) + print_gain * (
        pattern - np.float32(pattern.mean())
    )
    frame[:] = (frame + mask * np.float32(1 / 255) * (cloth - frame) + 0.5).clip(0, 255)
