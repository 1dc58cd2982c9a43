"""Image files, read as upright 8-bit gray."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from midge.camera.bit_depth import (
    check_16_bit_range,
    get_white_level,
    has_undeclared_range,
    scale_to_8_bits,
)
from midge.camera.listing import (
    IMAGE_SUFFIXES,
    UNSUPPORTED_IMAGE_SUFFIXES,
    describe_unsupported_image,
    scan_directory,
)
from midge.core.arrays import Gray
from midge.core.errors import MidgeError, log_warning
from midge.core.files import validate_readable_file, write_file

MAX_PIXELS = 150_000_000
# Pillow supports more formats, some of which run external programs.
_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "PPM", "TIFF", "WEBP")


def read_image(path: str | Path, colour: bool = False) -> Gray:
    """Read the image `path` as upright 8-bit gray, or as RGB if `colour` is set.

    Raises MidgeError, naming the file and the cause, if it cannot be read.
    """
    with _open_image(path) as image:
        if not colour:
            image.draft("L", None)  # Decoding only a JPEG's luma takes half the time.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            log_warning(
                f"{path}: only the first of its frames is read; save them as separate images"
            )
        white_level = get_white_level(image)
        if has_undeclared_range(image):
            check_16_bit_range(Path(path), image)
        ImageOps.exif_transpose(image, in_place=True)
        if colour and Image.getmodebase(image.mode) != "L":
            return np.asarray(image.convert("RGB"))
        if white_level is None:
            gray = np.asarray(image.convert("L"))
        else:
            gray = scale_to_8_bits(Path(path), np.asarray(image), white_level)
        return np.dstack([gray] * 3) if colour else gray


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height of the image `path`, without decoding a JPEG."""
    with _open_image(path) as image:
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow has already applied a TIFF's orientation to its size.
        return image.size[::-1] if is_transposed and image.format != "TIFF" else image.size


def read_orientation(path: Path) -> int:
    """Return the image's EXIF orientation, which is 1 if it is stored upright."""
    with _open_image(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation) or 1


@contextmanager
def _open_image(path: str | Path) -> Iterator[ImageFile]:
    path = validate_readable_file(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError:
        if path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES:
            raise MidgeError(describe_unsupported_image(path)) from None
        raise MidgeError(f"{path}: not an image in a format that midge reads") from None
    except Image.DecompressionBombError:
        raise MidgeError(f"{path}: over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise MidgeError(f"{path}: the image is truncated or damaged ({error})") from None


def write_image(path: str | Path, pixels: Gray, **options: int) -> None:
    """Write gray or RGB `pixels` in the format of the suffix of `path`, with Pillow's `options`."""
    encoded = io.BytesIO()  # On a full disk, Pillow truncates a JPEG file silently.
    encoded.name = str(path)
    Image.fromarray(pixels).save(encoded, None, **options)
    write_file(Path(path), encoded.getvalue())


def list_files(directory: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the files of `scan_directory`, log its warnings and raise its first error."""
    listing = scan_directory(directory, suffixes)
    if errors := listing.errors:
        raise MidgeError(errors[0] + f" ({len(errors) - 1:,} more errors)" * (len(errors) > 1))
    for warning in listing.get_warnings():
        log_warning(warning)
    return listing.files
