"""The hand thesis's augmentation: RandAugment over seven transforms."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from midge.camera.letterbox import BORDER_LEVEL
from midge.datasets.labelled_frame import LabelledFrame

Source = Callable[[np.random.Generator], LabelledFrame]
_MIXUP_BETA = 32


@dataclass(frozen=True)
class RandAugment:
    """The magnitudes of seven transforms, of which each frame gets `transforms` at random.

    The field names are those of the training settings.
    """

    transforms: int
    translate: float
    """The maximum translation, as a fraction of the frame."""
    scale: float
    """The maximum relative change in size."""
    shear: float
    """The maximum shear, in degrees."""
    perspective: float
    """The maximum relative change in depth per pixel from the centre."""
    fliplr: float
    """A probability, as are `mosaic` and `mixup`."""
    mosaic: float
    mixup: float

    def sample_frame(self, source: Source, rng: np.random.Generator) -> LabelledFrame:
        """Return an augmented frame, made from one or more frames of `source`."""
        magnitudes = dict(vars(self))
        del magnitudes["transforms"]
        if not any(magnitudes.values()):
            return source(rng)
        for name in rng.permutation(list(magnitudes))[self.transforms :]:
            magnitudes[name] = 0
        frame = _sample_warped_frame(source, magnitudes, rng)
        if rng.random() < magnitudes["mixup"]:
            other, weight = (
                _sample_warped_frame(source, magnitudes, rng),
                rng.beta(_MIXUP_BETA, _MIXUP_BETA),
            )
            frame = LabelledFrame(
                cv2.addWeighted(frame.pixels, weight, other.pixels, 1 - weight, 0),
                np.concatenate([frame.boxes, other.boxes]),
                frame.roles + other.roles,
            )
        return frame.mirror_horizontally() if rng.random() < magnitudes["fliplr"] else frame


def _sample_warped_frame(
    source: Source, magnitudes: dict[str, float], rng: np.random.Generator
) -> LabelledFrame:
    frame = source(rng)
    size = np.array(frame.pixels.shape[::-1])
    centre = size / 2
    if rng.random() < magnitudes["mosaic"]:
        frame = _create_mosaic([frame, source(rng), source(rng), source(rng)])
        centre = size * rng.uniform(0.5, 1.5, 2)
    centring, matrix = np.eye(3), np.eye(3)
    centring[:2, 2] = -centre
    matrix[[0, 1], [1, 0]] = np.tan(np.radians(magnitudes["shear"] * rng.uniform(-1, 1, 2)))
    matrix[:2] *= 1 + magnitudes["scale"] * rng.uniform(-1, 1)
    matrix[2, :2] = magnitudes["perspective"] * rng.uniform(-1, 1, 2)
    matrix[:2] += np.outer(
        size * (0.5 + magnitudes["translate"] * rng.uniform(-1, 1, 2)), matrix[2]
    )
    matrix = matrix @ centring
    # OpenCV's origin is the centre of the first pixel.
    half_pixel_shift = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    pixels = cv2.warpPerspective(
        frame.pixels,
        np.linalg.inv(half_pixel_shift) @ matrix @ half_pixel_shift,
        tuple(size),
        borderValue=(BORDER_LEVEL,),
    )
    corners = frame.boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:, :2].T + matrix[:, 2]
    corners = corners[..., :2] / corners[..., 2:]
    boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    return LabelledFrame(pixels, boxes, frame.roles).clip_to_frame()


def _create_mosaic(frames: list[LabelledFrame]) -> LabelledFrame:
    height, width = frames[0].pixels.shape
    corners = [(0, 0), (width, 0), (0, height), (width, height)]
    return LabelledFrame(
        np.block([[frame.pixels for frame in row] for row in (frames[:2], frames[2:])]),
        np.concatenate([x.boxes + corner * 2 for x, corner in zip(frames, corners, strict=True)]),
        [role for frame in frames for role in frame.roles],
    )
