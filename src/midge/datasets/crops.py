"""Tight crops of objects, for pasting."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from midge.camera.images import list_files, read_image
from midge.camera.scaling import downscale_image
from midge.core.cache import compute_digest, get_file_stamps
from midge.core.errors import MidgeError
from midge.core.progress import track_progress
from midge.datasets.image_cache import Entries, ImageCache
from midge.datasets.labelled_frame import NEUTRAL
from midge.datasets.samples import PALM, Label

MAX_CROP_SIDE_PX = 160


def find_class_crops(directory: Path, get_role: Callable[[Label, float], int]) -> dict[Path, int]:
    """Return the role of each crop below `directory`, which has a subdirectory for each class.

    A subdirectory may also be named as a pose. Crops to which `get_role` gives NEUTRAL are omitted.
    """
    roles = {}
    for path in list_files(directory):
        if len(parts := path.relative_to(directory).parts) == 1:
            raise MidgeError(f"{path}: expected a subdirectory for each class, as in ball/1.png")
        label = Label((0, 0, 1, 1), parts[0] == PALM, parts[0], parts[0])
        roles[path] = get_role(label, np.inf)
    return {path: role for path, role in roles.items() if role != NEUTRAL}


def load_crops(roles: dict[Path, int]) -> ImageCache:
    """Return the crops at the paths in `roles`, each stacked above its alpha (255 if opaque).

    An entry's metadata is its role.
    """

    def build_entries() -> Entries:
        for path in track_progress(list(roles), "Reading crops"):
            crop = read_image(path)
            with Image.open(path) as image:
                alpha = ImageOps.exif_transpose(image).convert("RGBA").getchannel("A")
            planes = [downscale_image(x, MAX_CROP_SIDE_PX) for x in (crop, np.asarray(alpha))]
            yield np.vstack(planes), [roles[path]]

    return ImageCache(compute_digest("crops", repr(roles), *get_file_stamps(roles)), build_entries)
