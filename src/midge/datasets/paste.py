"""Blend a tight crop into a frame."""

import cv2
import numpy as np

from midge.core.arrays import Floats, Gray
from midge.datasets.augment import (
    create_similarity_matrix,
    sample_log_uniform,
    transform_boxes,
    warp_affine,
)

_MASK_SIDE = 48
_MASK_EXTENT = 1.2
"""Half the side of a mask, as a multiple of half the side of the crop."""


def _create_feathered_mask(power: float, softness: float) -> Gray:
    axis = np.abs(np.linspace(-_MASK_EXTENT, _MASK_EXTENT, _MASK_SIDE)) ** power
    radius = (axis[:, None] + axis) ** (1 / power)
    return (255 * np.clip((1.04 - radius) / softness + 0.5, 0, 1)).astype(np.uint8)


_MASKS = [
    _create_feathered_mask(power, softness) for power in (4, 8, 16) for softness in (0.12, 0.2, 0.3)
]


def paste_crop(
    frame: Gray,
    crop: Gray,
    centre_px: tuple[float, float],
    height_px: float,
    rng: np.random.Generator,
    level: float | None = None,
) -> Floats:
    """Blend `crop` into `frame` at `centre_px`, `height_px` tall, and return its 1x4 box.

    The crop is randomly rotated and mirrored. Its centre is scaled to about the gray `level`; if
    that is None, its rim is matched to the frame.
    """
    height, width = crop.shape
    scale = height_px / height
    scales = (
        scale * sample_log_uniform(rng, 0.88, 1.14) * (1 if rng.random() < 0.5 else -1),
        scale,
    )
    angle_rad = rng.normal(0, 0.16)
    matrix = create_similarity_matrix((width / 2, height / 2), centre_px, scales, angle_rad)
    box = transform_boxes(np.array([[0, 0, width, height]], float), matrix)
    region, left, top = get_region(frame, box[0], 0.15 * height_px + 1)
    if min(region.shape) < 2:
        return box
    size = (region.shape[1], region.shape[0])
    matrix[:, 2] -= (left, top)
    patch = warp_affine(crop, matrix, size, None).astype(np.float32)
    stretch = 2 * _MASK_EXTENT / _MASK_SIDE / 2
    to_region = create_similarity_matrix(
        (_MASK_SIDE / 2, _MASK_SIDE / 2),
        (centre_px[0] - left, centre_px[1] - top),
        (scales[0] * width * stretch, height_px * stretch),
        angle_rad,
    )
    mask = warp_affine(_MASKS[rng.integers(len(_MASKS))], to_region, size, 0) * np.float32(1 / 255)
    if level is None:
        patch *= sample_log_uniform(rng, 0.6, 1.15)
        # Interpolate the rim's differences over the patch to hide the seam, as in Poisson blending.
        rim = mask * (1 - mask) + 1e-4
        coarse = cv2.resize(
            cv2.merge([(region - patch) * rim, rim]), (5, 5), interpolation=cv2.INTER_AREA
        )
        coarse = cv2.GaussianBlur(coarse, (5, 5), 1.0)
        offset = coarse[..., 0] / coarse[..., 1] * np.float32(rng.uniform(0.5, 1))
        patch += cv2.resize(np.clip(offset, -10 - patch.min(), 270 - patch.max()), size)
    else:
        patch *= min(max(level / (_measure_centre_level(crop) + 1), 0.4), 1.6)
    blend_patch(region, patch, mask)
    return box


def get_region(frame: Gray, box: Floats, margin_px: float) -> tuple[Gray, int, int]:
    """Return a view of `frame` over `box` plus `margin_px`, and the view's left and top."""
    left, top, right, bottom = (max(0, int(x)) for x in box + margin_px * np.array([-1, -1, 1, 1]))
    return frame[top:bottom, left:right], left, top


def _measure_centre_level(crop: Gray) -> float:
    height, width = crop.shape
    return cv2.mean(crop[height // 2 : height * 3 // 4 + 1, width // 3 : width * 2 // 3 + 1])[0]


def blend_patch(region: Gray, patch: Floats, mask: Floats) -> None:
    """Blend `patch` into `region` in place, with the weights `mask` in [0, 1]."""
    region[:] = (region + mask * (patch - region) + 0.5).clip(0, 255)
