"""Decode a streamed image's bytes to pixels."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image

from midge.camera.sensor import get_crop_margin_px
from midge.core.arrays import Gray
from midge.core.errors import MidgeError
from midge.link.wire import JPEG, MAX_SIDE_PX, RAW, WireImage


def decode_image(image: WireImage) -> Gray:
    """Return the pixels of `image`: gray, or RGB for a colour JPEG. Raise MidgeError if invalid."""
    header = image.header
    if header.encoding == JPEG:
        return _decode_jpeg(image.data)
    if header.encoding != RAW:
        raise MidgeError(f"unknown encoding {header.encoding}; midge reads 0 (raw) and 1 (JPEG)")
    if header.size_bytes != header.width * header.height:
        raise MidgeError(
            f"a raw frame must have one byte per pixel, got {header.size_bytes} bytes for "
            f"{header.width}x{header.height}"
        )
    return np.frombuffer(image.data, np.uint8).reshape(header.height, header.width)


def demosaic_image(mosaic: Gray) -> Gray:
    """Return an RGB image that preserves every sample of `mosaic`, from an RGGB sensor.

    An image that is already RGB, or has a side under 3 px, is returned unchanged.
    """
    if mosaic.ndim != 2 or min(mosaic.shape) < 3:
        return mosaic
    rgb = cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB)
    # OpenCV replaces the outermost samples with their neighbours.
    for row, column in np.ndindex(2, 2):
        rgb[row::2, column::2, row + column] = mosaic[row::2, column::2]
    # A crop of one pixel on each side turns RGGB into BGGR.
    is_bggr = get_crop_margin_px(mosaic.shape[1], mosaic.shape[0]) % 2
    return np.ascontiguousarray(rgb[..., ::-1]) if is_bggr else rgb


def _decode_jpeg(data: bytes) -> Gray:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=["JPEG"]) as image,
        ):
            if max(image.size) > MAX_SIDE_PX:
                raise Image.DecompressionBombError
            return np.asarray(image if image.mode == "L" else image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise MidgeError("a JPEG frame is truncated or corrupt") from None
