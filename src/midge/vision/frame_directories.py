"""Output directories of `detect` and `flow`, which hold a file for each frame."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from midge.camera.flow_files import read_flow
from midge.core.errors import MidgeError
from midge.core.outputs import Inputs, OutputDirectory, open_output_directory
from midge.vision.drawing import GREEN

LIVE_DIRECTORY_NAME = "live"
"""The subdirectory for a live camera, whose frame numbers have gaps."""
_MAX_CHROMA_ERROR = 20
"""In 8-bit levels: JPEG compression rings around thin green lines."""
_PILLOW_LUMA_STEPS = [8, 6, 5, 8, 12, 20, 26, 31]
"""The first row of the quantisation table at Pillow's default JPEG quality."""


@contextmanager
def open_frame_directory(
    directory: Path, overwrite: bool, inputs: Inputs = ()
) -> Iterator[OutputDirectory]:
    """Yield `directory` for writing. `overwrite` allows midge's files to be replaced.

    `inputs` are never replaced. Files that midge 0.1 wrote, which have no manifest entry, are moved
    aside instead of deleted.
    """
    is_legacy = partial(_is_legacy_file, cache(_count_numbered_files))
    with open_output_directory(directory, overwrite, [], inputs, is_legacy) as output:
        output.keeps_legacy_files = True
        yield output


def _is_legacy_file(count_numbered_files: Callable[[Path, str], int], path: Path) -> bool:
    """Return whether `path` has the numbering and the encoding that midge 0.1 gave its files."""
    is_numbered = (
        path.stem.isdecimal() and len(path.stem) == 6 and path.parent.name != LIVE_DIRECTORY_NAME
    )
    if is_numbered and int(path.stem) >= count_numbered_files(path.parent, path.suffix):
        return False
    with suppress(MidgeError, OSError, Image.DecompressionBombError):
        if path.suffix == ".flo":
            return is_numbered and read_flow(path).size > 0
        return _is_drawing(path)
    return False


def _count_numbered_files(directory: Path, suffix: str) -> int:
    """Return the length of the sequence 000000, 000001 and so on, up to its first gap."""
    return next(i for i in itertools.count() if not (directory / f"{i:06}{suffix}").exists())


def _is_drawing(path: Path) -> bool:
    """Return whether `path` is a JPEG from Pillow whose left half is gray, with green marks."""
    with Image.open(path, formats=["JPEG"]) as image:
        luma_steps = list(getattr(image, "quantization", {}).get(0, []))[:8]
        if image.mode != "RGB" or image.getexif() or luma_steps != _PILLOW_LUMA_STEPS:
            return False
        pixels = np.asarray(image, np.int16)[:, : (image.width + 1) // 2]
    chroma, green_chroma = pixels[..., 1:2] - pixels, GREEN[1] - np.array(GREEN)
    green_fraction = np.clip(chroma[..., :1] / green_chroma[0], 0, 1)
    errors = np.abs(chroma - green_fraction * green_chroma).max(axis=2)
    return bool(np.percentile(errors, 85) < _MAX_CHROMA_ERROR)
