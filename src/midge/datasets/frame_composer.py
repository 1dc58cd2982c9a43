"""Training frames for a detector, composed from dataset images, object crops and negatives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.camera.letterbox import BORDER_LEVEL
from midge.core.arrays import Gray
from midge.core.boxes import compute_intersections
from midge.datasets.augment import apply_camera_effects, apply_random_tone_curve, sample_log_uniform
from midge.datasets.image_cache import ImageCache
from midge.datasets.image_sampler import ImageSampler
from midge.datasets.labelled_frame import NEGATIVE, LabelledFrame
from midge.datasets.paste import paste_crop

ROOM_FRACTION = 0.28
MIN_PASTED_HEIGHT_PX, MAX_PASTED_HEIGHT_PX = 24, 135
"""A smaller crop without context would train the detector to report any blob."""


@dataclass(frozen=True)
class FrameComposer:
    """The composition steps that suit any class. A subclass adds data for a particular one."""

    images: ImageSampler
    crops: ImageCache
    """The result of `load_crops`."""
    negatives: Sequence[ImageCache]
    """Sets of patches that must not be detected, such as a detector's false positives."""
    rooms: ImageCache
    """The result of `render_rooms`."""

    def compose_frame(self, rng: np.random.Generator) -> LabelledFrame:
        """Return a new frame with its boxes, drawn from `rng`."""
        frame = self._sample_scene(rng.random(), rng)
        for patches in filter(len, self.negatives):
            for _ in range(rng.integers(3)):
                _paste_negative(frame, patches[int(rng.integers(len(patches)))], rng)
        if len(self.crops):
            self._paste_crops(frame, rng)
        self._augment_lighting(frame, rng)
        frame.pixels = apply_camera_effects(frame.pixels, rng)
        window = np.array([0.0, 0.0, *self.images.size])
        if rng.random() < 0.12:  # Letterbox bars, as for an image of another aspect ratio.
            axis = int(rng.random() < 0.3)
            bar_px = int(rng.integers(8, 20) if axis else rng.integers(18, 48))
            view = frame.pixels if axis else frame.pixels.T
            view[:bar_px] = view[-bar_px:] = BORDER_LEVEL
            window[[axis, axis + 2]] += (bar_px, -bar_px)
        return frame.clip_to_window(window)

    def _sample_scene(self, selector: float, rng: np.random.Generator) -> LabelledFrame:
        """Return a view of a dataset image, from the subset that `selector` in [0, 1) picks."""
        images = self.images
        if selector < ROOM_FRACTION and len(self.rooms):
            pixels = self.rooms[int(rng.integers(len(self.rooms)))][:, :: rng.choice([-1, 1])]
            return LabelledFrame(pixels.copy(), np.zeros((0, 4)), [])
        if selector < 0.6 and len(images.background_cdf):
            return images.sample_view(rng, images.background_cdf)
        cdf = images.positive_cdf if selector > 0.93 else images.labelled_cdf
        return images.sample_view(rng, cdf)

    def _paste_crops(self, frame: LabelledFrame, rng: np.random.Generator) -> None:
        """Paste up to three crops into `frame`, clear of its boxes."""
        for _ in range(rng.integers(1, 4) if rng.random() < 0.6 else 0):
            height_px = sample_log_uniform(rng, MIN_PASTED_HEIGHT_PX, MAX_PASTED_HEIGHT_PX)
            if (centre_px := _sample_free_centre(frame, height_px, rng)) is not None:
                self._paste_object(frame, *self._sample_crop(rng), centre_px, height_px, rng)

    def _sample_crop(self, rng: np.random.Generator) -> tuple[Gray, int]:
        """Return a random crop and its alpha channel, as two planes, and its role."""
        index = int(rng.integers(len(self.crops)))
        return self.crops.get_planes(index), int(self.crops.get_metadata(index)[0])

    def _paste_object(
        self,
        frame: LabelledFrame,
        planes: Gray,
        role: int,
        centre_px: tuple[float, float],
        height_px: float,
        rng: np.random.Generator,
    ) -> None:
        """Paste the crop in `planes`, or a negative patch, so that a seam predicts nothing."""
        is_crop = rng.random() < 0.7
        crop = planes[0] if is_crop else self.images.sample_negative_patch(rng)
        if crop.size:
            level = rng.uniform(60, 200) if rng.random() < 0.25 else None
            box = paste_crop(frame.pixels, crop, centre_px, height_px, rng, level)
            frame.add_box(box, role if is_crop else NEGATIVE)

    def _augment_lighting(self, frame: LabelledFrame, rng: np.random.Generator) -> None:
        """Change the scene's lighting in `frame`, before the camera effects."""
        if rng.random() < 0.25:
            frame.pixels = apply_random_tone_curve(frame.pixels, rng)


def _paste_negative(frame: LabelledFrame, patch: Gray, rng: np.random.Generator) -> None:
    height_px = len(patch) * sample_log_uniform(rng, 0.85, 1.2)
    if (centre_px := _sample_free_centre(frame, height_px, rng)) is not None:
        paste_crop(frame.pixels, patch, centre_px, height_px, rng)


def _sample_free_centre(
    frame: LabelledFrame, height_px: float, rng: np.random.Generator
) -> tuple[float, float] | None:
    """Return a random centre for an object of `height_px`, or None if it would overlap a box."""
    half_size = np.array([0.42, 0.55]) * height_px
    frame_centre = np.array(frame.pixels.shape[::-1]) / 2
    centre = frame_centre + np.maximum(frame_centre - 0.7 * half_size, 4) * (2 * rng.random(2) - 1)
    box = np.concatenate([centre - half_size, centre + half_size])
    return None if compute_intersections(box[None], frame.boxes).any() else tuple(centre.tolist())
