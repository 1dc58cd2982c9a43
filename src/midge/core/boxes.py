"""Axis-aligned boxes: rows of x0, y0, x1, y1 in pixels, with (0, 0) the image's outer corner."""

import numpy as np

from midge.core.arrays import Floats


def compute_areas(boxes: Floats) -> Floats:
    """Return the area of each of `boxes` in square pixels; 0 for an inverted box."""
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def compute_intersections(first: Floats, second: Floats) -> Floats:
    """Return the intersection area of each pair, with shape (len(`first`), len(`second`))."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return compute_areas(np.concatenate([top_left, bottom_right], axis=-1))


def compute_iou(first: Floats, second: Floats) -> Floats:
    """Return each pair's intersection over union, with shape (len(`first`), len(`second`))."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second)[None] - intersections
    return intersections / np.maximum(unions, 1e-9)


def clip_boxes(boxes: Floats, width: float, height: float) -> Floats:
    """Return `boxes` clipped to an image of `width` by `height` pixels."""
    return np.clip(boxes, 0, (width, height, width, height))
