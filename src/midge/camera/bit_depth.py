"""Conversion of images with more than 8 bits a sample."""

from pathlib import Path

import numpy as np
from PIL import ExifTags
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from midge.core.arrays import Array, Gray
from midge.core.errors import MidgeError

_WHITE_16_BIT = 2**16 - 1
_AMBIGUOUS_BITS = 14
"""Cameras store samples of 10, 12 or 14 bits unscaled in 16-bit files."""


def get_white_level(image: ImageFile) -> int | None:
    """Return the sample value of white, or None if `image` is 8-bit or has several channels."""
    if image.mode == "F":
        return 1
    if not image.mode.startswith("I"):
        return None
    if isinstance(image, TiffImageFile):
        (bit_count,) = image.tag_v2[ExifTags.Base.BitsPerSample]
        (white_level,) = image.tag_v2.get(ExifTags.Base.MaxSampleValue, [2**bit_count - 1])
        return min(white_level, _WHITE_16_BIT) or _WHITE_16_BIT
    return _WHITE_16_BIT


def has_undeclared_range(image: ImageFile) -> bool:
    """Return whether the unloaded `image` has 16-bit samples and declares no lower white level."""
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return False  # Pillow scales it by its maxval.
    if (white_level := get_white_level(image)) is not None:
        return white_level == _WHITE_16_BIT
    return any(";16" in str(tile.args) for tile in image.tile) and image.format != "BMP"


def check_16_bit_range(path: Path, image: ImageFile) -> None:
    """Raise MidgeError if `image` may be either nearly black or of fewer bits than its file."""
    samples = np.asarray(image)
    if get_white_level(image) is None:  # Pillow keeps only the high byte of colour samples.
        if samples[..., :3].max() >= 2 ** (_AMBIGUOUS_BITS - 8):
            return
        import cv2

        decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        samples = samples if decoded is None else decoded
    max_value = int(samples.max())
    # Multiples of 257 are 8-bit samples that were scaled to the full range.
    if max_value < 2**_AMBIGUOUS_BITS and (samples % 257).any():
        bit_count = max(8, max_value.bit_length())
        raise MidgeError(
            f"{path}: white is {_WHITE_16_BIT:,} in 16 bits, but the largest value is "
            f"{max_value:,}, so the image is either dark or holds {bit_count}-bit data; scale it "
            "to the full range, or save it with 8 bits"
        )


def scale_to_8_bits(path: Path, samples: Array, white_level: int) -> Gray:
    """Map 0 to `white_level` onto 0 to 255. Pillow's own conversion clips at 255 instead."""
    levels = np.nan_to_num(samples.astype(np.float32)) * (255 / white_level)
    if np.count_nonzero(levels > 256) > levels.size / 2:
        raise MidgeError(f"{path}: most values are over {white_level:,}, which is white")
    if np.count_nonzero(levels < -8) > levels.size / 10:
        raise MidgeError(f"{path}: over a tenth of the values are below 0, which is black")
    return np.clip(levels + 0.5, 0, 255).astype(np.uint8)
