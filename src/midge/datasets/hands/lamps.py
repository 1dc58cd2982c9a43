"""Rendered lamps and their glare, which a palm detector otherwise reports as palms."""

import cv2
import numpy as np

from midge.core.arrays import Floats, Gray
from midge.core.boxes import compute_intersections
from midge.datasets.augment import create_similarity_matrix, sample_log_uniform, transform_points

_SUBPIXEL_BITS = 3
_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_CIRCLE = np.exp(2j * np.pi * np.arange(16) / 16).view(float).reshape(-1, 2) / 2


def add_lamps(frame: Gray, hand_boxes: Floats, rng: np.random.Generator) -> Gray:
    """Return a dimmed copy of `frame` with saturated lamps, their bloom and veiling glare.

    No lamp overlaps one of `hand_boxes` (x0, y0, x1, y1 in pixels), though its bloom may.
    """
    size = frame.shape[::-1]
    emitters = np.zeros_like(frame)
    for _ in range(rng.integers(1, 4)):
        for outline_px in _sample_lamp_outlines(np.array(size), rng):
            bounds = np.concatenate([outline_px.min(axis=0) - 2, outline_px.max(axis=0) + 2])
            if not compute_intersections(bounds[None], hand_boxes).any():
                corners = (outline_px * 2**_SUBPIXEL_BITS).astype(np.int32)
                cv2.fillConvexPoly(emitters, corners, (255,), cv2.LINE_AA, _SUBPIXEL_BITS)
    emission = emitters.astype(np.float32)
    coarse = cv2.resize(emission, (size[0] // 6, size[1] // 6), interpolation=cv2.INTER_AREA)
    veil = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), rng.uniform(1, 4)), size)
    veil = veil * rng.uniform(0.1, 1) * 110 / (float(veil.max()) + 1)
    core = cv2.GaussianBlur(emission, (0, 0), sample_log_uniform(rng, 0.5, 1.8))
    bloom = cv2.blur(cv2.blur(core, (5, 5)), (5, 5))
    light = cv2.addWeighted(core, sample_log_uniform(rng, 0.7, 2.5), bloom, rng.uniform(0, 0.9), 0)
    return cv2.addWeighted(frame, rng.uniform(0.45, 1), light + veil, 1, 0, dtype=cv2.CV_8U)


def _sample_lamp_outlines(size_px: Floats, rng: np.random.Generator) -> list[Floats]:
    """Return the convex outlines of one globe, panel or set of tubes, and of its repetitions."""
    height_px = sample_log_uniform(rng, 5, 60)
    is_palm_shaped = rng.random() < 0.55
    width_px = height_px * (
        rng.uniform(0.4, 0.95) if is_palm_shaped else sample_log_uniform(rng, 0.08, 2)
    )
    angle_rad = rng.normal(0, 0.25) if is_palm_shaped else rng.uniform(0, np.pi)
    if rng.random() < 0.4:
        parts = [_CIRCLE]
    else:
        tube_count = 1 if rng.random() < 0.65 else int(rng.integers(2, 6))
        centres = (np.arange(tube_count) + 0.5) / tube_count - 0.5
        tube = _SQUARE * (rng.uniform(0.4, 1) / tube_count, 1)
        parts = [tube + np.array([centre, 0]) for centre in centres]
    taper, shear = rng.normal(-0.3, 0.4), rng.normal(0, 0.2)
    parts = [
        np.column_stack([x * (1 + taper * y) + shear * y, y]) for x, y in (part.T for part in parts)
    ]
    centre_px = size_px * (rng.random(), rng.random() ** 1.7)
    matrix = create_similarity_matrix((0, 0), tuple(centre_px), (width_px, height_px), angle_rad)
    outlines_px = [transform_points(part, matrix) for part in parts]
    # A row of ceiling lamps converges on the corridor's vanishing point.
    vanishing_px = size_px * rng.normal(0.5, 0.15, 2)
    scales = 1 / (1 + rng.uniform(0.4, 1.2) * np.arange(rng.choice([1, 1, 2, 4])))
    return [vanishing_px + scale * (x - vanishing_px) for scale in scales for x in outlines_px]
