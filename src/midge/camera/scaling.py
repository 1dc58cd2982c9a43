"""Image downscaling."""

import cv2

from midge.core.arrays import Gray

_MIN_HALVING_RATIO = 8
"""If a ratio of 4 or more remains afterwards, halving first barely changes the result."""


def resize_by_area(image: Gray, size: tuple[int, int]) -> Gray:
    """Resize `image` to `size`, a width and a height, by area averaging."""
    # OpenCV halves an image many times faster than it scales by any other ratio.
    while all(
        side % 2 == 0 and side >= _MIN_HALVING_RATIO * target_side
        for side, target_side in zip(image.shape[1::-1], size, strict=True)
    ):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def downscale_image(image: Gray, max_side_px: int) -> Gray:
    """Scale `image` down uniformly, if necessary, so that no side exceeds `max_side_px`."""
    scale = max_side_px / max(image.shape[:2])
    if scale >= 1:
        return image
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    return resize_by_area(image, (width, height))
