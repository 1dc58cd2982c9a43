"""Paste a hand that has a transparent background, with a forearm and a shadow."""

import cv2
import numpy as np

from midge.core.arrays import Floats, Gray
from midge.datasets.augment import (
    create_similarity_matrix,
    sample_log_uniform,
    transform_boxes,
    warp_affine,
)
from midge.datasets.paste import blend_patch, get_region


def paste_cut_out(
    frame: Gray,
    crop: Gray,
    alpha: Gray,
    centre_px: tuple[float, float],
    height_px: float,
    rng: np.random.Generator,
    is_raised: bool,
    low_contrast: bool,
) -> Floats:
    """Blend `crop` into `frame` through `alpha`, as `paste_crop` does, and return its 1x4 box.

    The hand points down unless `is_raised`. It gets a fading forearm, and a new tone and lighting.
    With `low_contrast`, its mean gray level is that of the pixels that it covers.
    """
    height, width = crop.shape
    scale = height_px / height
    scales = (
        scale * sample_log_uniform(rng, 0.78, 1.25) * (1 if rng.random() < 0.5 else -1),
        scale,
    )
    angle_rad = rng.normal(0, 0.2) if is_raised else rng.normal(np.pi, 0.5)
    matrix = create_similarity_matrix((width / 2, height / 2), centre_px, scales, angle_rad)
    shear = rng.normal(0, 0.08)
    matrix[0] += shear * (matrix[1] - (0, 0, centre_px[1]))
    box = transform_boxes(np.array([[0, 0, width, height]], float), matrix)
    region, left, top = get_region(frame, box[0], 0.45 * height_px)
    if min(region.shape) < 2:
        return box
    size = (region.shape[1], region.shape[0])
    matrix[:, 2] -= (left, top)
    forearm_px = int(height * rng.uniform(0.05, 0.45)) + 1
    crop_and_arm, alpha = (
        cv2.copyMakeBorder(plane, 0, forearm_px, 0, 0, cv2.BORDER_REPLICATE)
        for plane in (crop, alpha)
    )
    alpha[height:] = alpha[height:] * np.linspace(1, 0, forearm_px)[:, None] ** 0.5
    if rng.random() < 0.5:  # A fringe of the crop's own background would outline the hand.
        alpha = cv2.erode(alpha, np.ones((3, 3), np.uint8))
    mask = warp_affine(alpha, matrix, size, 0)
    skin, opaque = warp_affine(crop_and_arm, matrix, size, None), cv2.inRange(mask, (128,), (255,))
    shading = skin / np.float32(cv2.mean(skin, opaque)[0] + 1)
    if low_contrast:
        level, light_sigma = cv2.mean(region, opaque)[0] * rng.normal(1, 0.09), 0.06
    else:
        level, light_sigma = rng.uniform(35, 235), 0.14
    light = np.exp(rng.normal(0, light_sigma, (3, 2))).astype(np.float32) * np.float32(level)
    patch = (1 + (shading - 1) * np.float32(rng.uniform(0.45, 1.3))) * cv2.resize(light, size)
    if rng.random() < 0.4:
        _cast_shadow(region, mask, height_px, rng)
    blend_patch(region, patch, mask * np.float32(1 / 255))
    return box


def _cast_shadow(region: Gray, mask: Gray, height_px: float, rng: np.random.Generator) -> None:
    """Darken `region` under a shifted and blurred copy of `mask`, a hand `height_px` tall."""
    shift = np.c_[np.eye(2), rng.normal((0, 0.04), 0.07) * height_px]
    blur_px = 1 + int(height_px * rng.uniform(0.03, 0.2))
    shadow = cv2.blur(cv2.warpAffine(mask, shift, mask.shape[::-1]), (blur_px, blur_px))
    region[:] = region * (1 - shadow * np.float32(rng.uniform(0.05, 0.35) / 255))
