"""Operations on flow fields: height by width by (u right, v down), in pixels."""

import cv2
import numpy as np

from midge.core.arrays import Array, Floats


def get_pixel_centres(shape: tuple[int, ...]) -> Floats:
    """Return x and y of each pixel's centre in an image of `shape`; (0, 0) is its outer corner."""
    return np.moveaxis(np.indices(shape[:2], np.float32)[::-1], 0, 2) + np.float32(0.5)


def compute_magnitudes_px(flow: Floats) -> Floats:
    """Return the length of each vector of `flow` in pixels, or NaN where it is unknown."""
    return np.abs(np.ascontiguousarray(flow, np.float32).view(np.complex64))[..., 0]


def resize_flow(flow: Floats, size: tuple[int, int], unit_size: tuple[int, int]) -> Floats:
    """Resize `flow` to `size`, and rescale its vectors from pixels of an image of `unit_size`.

    Both sizes are (width, height).
    """
    resized: Array = cv2.resize(flow * np.divide(size, unit_size).astype(np.float32), size)
    return resized


def warp_image(image: Array, flow: Floats, nearest: bool = False) -> Array:
    """Warp `image` backward: sample it, bilinearly unless `nearest`, at each endpoint of `flow`."""
    endpoints = cv2.patchNaNs(
        np.ascontiguousarray(get_pixel_centres(flow.shape) + flow - 0.5, np.float32)
    )
    interpolation = cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR
    return cv2.remap(
        image, endpoints[..., 0], endpoints[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE
    )


def apply_motion_blur(image: Floats, flow: Floats) -> Floats:
    """Return the mean of `image` along each vector of `flow`, centred on its pixel."""
    return (warp_image(image, flow / -3) + image + warp_image(image, flow / 3)) / 3


def find_out_of_view(flow: Floats) -> Array:
    """Return a mask of the pixels whose `flow` ends outside the image."""
    endpoints = get_pixel_centres(flow.shape) + flow
    return np.asarray(((endpoints < 0) | (endpoints > flow.shape[1::-1])).any(axis=2))


def find_motion_boundaries(flow: Floats, jump_px: float) -> Array:
    """Return a mask of where `flow` differs by over `jump_px` from the pixel right or below."""
    edges = np.zeros(flow.shape[:2], bool)
    edges[:-1] = np.square(np.diff(flow, axis=0)) @ np.ones(2, np.float32) > jump_px**2
    edges[:, :-1] |= np.square(np.diff(flow, axis=1)) @ np.ones(2, np.float32) > jump_px**2
    return edges
