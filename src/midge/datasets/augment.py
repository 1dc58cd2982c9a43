"""Geometric and photometric augmentation of gray frames."""

import math

import cv2
import numpy as np

from midge.core.arrays import Floats, Gray
from midge.core.boxes import clip_boxes

_KNOT_COUNT = 7
_LEVELS = np.linspace(0, 1, 256)
_NOISE = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a log-uniform sample between `low` and `high`."""
    return low * (high / low) ** rng.random()


def create_similarity_matrix(
    source_px: tuple[float, float],
    target_px: tuple[float, float],
    scales: tuple[float, float],
    angle_rad: float,
) -> Floats:
    """Return the 2x3 matrix that maps `source_px` to `target_px`, with `scales` and `angle_rad`."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    a, b, c, d = cos * scales[0], -sin * scales[1], sin * scales[0], cos * scales[1]
    x, y = source_px
    return np.array([[a, b, target_px[0] - a * x - b * y], [c, d, target_px[1] - c * x - d * y]])


def warp_affine(image: Gray, matrix: Floats, size: tuple[int, int], fill: int | None) -> Gray:
    """Return `image` transformed by the 2x3 `matrix` to `size` (width, height), with anti-aliasing.

    The border has the gray level `fill`, or is reflected if that is None.
    """
    matrix = matrix.copy()
    while math.hypot(matrix[0, 0], matrix[1, 0]) < 0.62 and min(image.shape[:2]) >= 4:
        even = image[: image.shape[0] & ~1, : image.shape[1] & ~1]
        image = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        matrix[:, :2] *= 2
    # OpenCV's origin is the centre of the first pixel.
    matrix[:, 2] += (matrix[:, 0] + matrix[:, 1] - 1) / 2
    border = cv2.BORDER_REFLECT if fill is None else cv2.BORDER_CONSTANT
    return cv2.warpAffine(image, matrix, size, borderMode=border, borderValue=(fill or 0,))


def composite_over(premultiplied: Gray, alpha: Gray, background: Gray) -> Gray:
    """Return the image `premultiplied` composited over `background`, with `alpha` in [0, 255]."""
    return cv2.add(premultiplied, cv2.multiply(background, cv2.bitwise_not(alpha), scale=1 / 255))


def transform_points(points: Floats, matrix: Floats) -> Floats:
    """Return `points` transformed by the 2x3 `matrix`."""
    return points @ matrix[:, :2].T + matrix[:, 2]


def transform_boxes(boxes: Floats, matrix: Floats) -> Floats:
    """Return `boxes` transformed by `matrix`, as ellipses so that rotation adds no area."""
    centres = transform_points((boxes[:, :2] + boxes[:, 2:]) / 2, matrix)
    half_sizes = np.sqrt(np.square((boxes[:, 2:] - boxes[:, :2]) / 2) @ np.square(matrix[:, :2].T))
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)


def expand_boxes(
    boxes: Floats, fraction: float, size: tuple[int, int], margin_px: float = 0
) -> Floats:
    """Return `boxes`, grown on each side by `fraction` of their size plus `margin_px`.

    The result is clipped to an image of `size` (width, height).
    """
    margins_px = fraction * (boxes[:, 2:] - boxes[:, :2]) + margin_px
    return clip_boxes(boxes + np.hstack([-margins_px, margins_px]), *size)


def apply_random_tone_curve(frame: Gray, rng: np.random.Generator) -> Gray:
    """Return `frame` through a monotonic curve that flattens some ranges of gray."""
    slopes = rng.uniform(0.25, 1.3, _KNOT_COUNT - 1) ** 1.3
    knots = np.r_[0, np.cumsum(slopes)] * rng.uniform(150, 255) / slopes.sum()
    curve = np.interp(np.arange(256), np.linspace(0, 255, _KNOT_COUNT), knots)
    return cv2.LUT(frame, (curve + rng.random() * (255 - curve[-1])).astype(np.uint8))


def apply_camera_effects(frame: Gray, rng: np.random.Generator) -> Gray:
    """Return `frame` with random exposure, gamma, shading, blur or sharpening, and noise."""
    max_mean = 215 if rng.random() < 0.15 else 165
    gain = min(math.exp(rng.normal(-0.06, 0.28)), max_mean / (cv2.mean(frame)[0] + 1))
    black_level = rng.uniform(-0.05, 0.2) * rng.random()
    curve = black_level + _LEVELS ** sample_log_uniform(rng, 0.65, 1.55) * gain
    levels = cv2.LUT(frame, (255 * curve).astype(np.float32))
    if rng.random() < 0.4:
        shading = np.exp(rng.normal(-0.03, 0.17, (3, 4))).astype(np.float32)
        levels = cv2.multiply(levels, cv2.resize(shading, frame.shape[::-1]))
    selector = rng.random()
    if selector < 0.3:
        sigma_x, sigma_y = rng.uniform(0.3, 0.9), rng.uniform(0.3, 0.8)
        levels = cv2.GaussianBlur(levels, (5, 3), sigma_x, sigmaY=sigma_y)
    elif selector < 0.55:
        boost = rng.uniform(0.2, 1.0)
        levels = cv2.addWeighted(
            levels, 1 + boost, cv2.GaussianBlur(levels, (3, 3), 0.8), -boost, 0
        )
    elif selector > 0.92:  # Motion blur or defocus.
        levels = cv2.blur(levels, (3, 3) if selector > 0.97 else (int(rng.choice([3, 5])), 1))
    top, left = rng.integers(0, 512, 2)
    noise = _NOISE[top : top + frame.shape[0], left : left + frame.shape[1]]
    return cv2.addWeighted(levels, 1, noise, 5 * rng.random() ** 2.5, 0, dtype=cv2.CV_8U)
