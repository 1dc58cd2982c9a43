"""Random views of a dataset's labelled images, at the size of a camera frame."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from midge.camera.letterbox import BORDER_LEVEL, Letterbox
from midge.core.arrays import Floats, Gray
from midge.core.boxes import compute_intersections
from midge.core.cache import compute_digest, get_file_stamps
from midge.datasets.augment import (
    composite_over,
    create_similarity_matrix,
    sample_log_uniform,
    transform_boxes,
    warp_affine,
)
from midge.datasets.image_cache import ImageCache
from midge.datasets.labelled_frame import NEGATIVE, POSITIVE, LabelledFrame
from midge.datasets.samples import Label, Sample, get_boxes_px, get_group_keys


class ImageSampler:
    """A source of frames of `size` (width, height) from `samples`.

    `get_role` maps a label and its height in pixels to a role. The attributes `positive_cdf`,
    `labelled_cdf` and `background_cdf` are distributions for `sample_view`, over the images with a
    positive, with any label and with none. Each is empty if there is no such image.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        size: tuple[int, int],
        get_role: Callable[[Label, float], int],
    ) -> None:
        self._samples, self.size, self.get_role = samples, size, get_role
        self._images = ImageCache.from_files([sample.path for sample in samples])
        self.key = compute_digest(
            repr(samples), repr(get_role), *get_file_stamps(sample.path for sample in samples)
        )
        """A digest of the images and their labels."""
        self.positive_cdf = self._compute_cdf(
            [any(map(self._is_positive, s.labels)) for s in samples]
        )
        self.labelled_cdf = self._compute_cdf([bool(sample.labels) for sample in samples])
        self.background_cdf = self._compute_cdf([not sample.labels for sample in samples])

    def sample_letterboxed(self, rng: np.random.Generator) -> LabelledFrame:
        """Return a random image, letterboxed and not augmented."""
        index = int(rng.integers(len(self._samples)))
        image, labels = self._images[index], self._samples[index].labels
        letterbox = Letterbox.from_image(image, self.size)
        boxes = letterbox.to_frame(get_boxes_px(labels, image.shape))
        return LabelledFrame(
            letterbox.fit_image(image), boxes, self._get_roles(labels, boxes)
        ).clip_to_frame()

    def sample_view(self, rng: np.random.Generator, cdf: Floats) -> LabelledFrame:
        """Return an image drawn from `cdf`, randomly translated, scaled, rotated and mirrored.

        If the image has labels, one of them is in view.
        """
        image, labels = self._sample_image(rng, cdf)
        boxes = get_boxes_px(labels, image.shape)
        size, image_size = np.array(self.size), np.array(image.shape[::-1])
        fit_scale = min(size / image_size)
        if labels:
            box = boxes[np.argmax([self._is_positive(label) + rng.random() for label in labels])]
            height_px = box[3] - box[1]
            min_scale = max(
                fit_scale * (0.85 if height_px * fit_scale < 20 else 0.4), 7 / height_px
            )
            max_scale = min(1.7, 135 / height_px) if rng.random() < 0.55 else 1.35 * fit_scale
            scale = sample_log_uniform(rng, min_scale, max(min_scale, max_scale))
            source = (box[:2] + box[2:]) / 2
            max_offset = np.maximum(size - (box[2:] - box[:2]) * scale * 0.8, 10) / 2
            target = size / 2 + max_offset * (2 * rng.random(2) - 1)
            angle_rad = rng.normal(0, 0.13)
        else:
            scale = fit_scale * sample_log_uniform(rng, 0.9, 3.0 if rng.random() < 0.5 else 1.5)
            max_offset = np.abs(image_size - size / scale) / 2
            source, target = image_size / 2 + max_offset * (2 * rng.random(2) - 1), size / 2
            # Quarter turns add variety to the backgrounds, which are always scarce.
            angle_rad = rng.normal(0, 0.06) + np.pi / 2 * rng.integers(4) * (rng.random() < 0.3)
        mirror = 1 if rng.random() < 0.5 else -1
        scales = (mirror * scale * sample_log_uniform(rng, 0.87, 1.15), scale)
        matrix = create_similarity_matrix(tuple(source), tuple(target), scales, angle_rad)
        frame = warp_affine(image, matrix, self.size, 0 if labels else None)
        if labels:  # A reflected border would show objects that have no label.
            background = (
                self.sample_background(rng)
                if rng.random() < 0.7
                else np.full_like(frame, BORDER_LEVEL)
            )
            frame = composite_over(
                frame, warp_affine(np.full_like(image, 255), matrix, self.size, 0), background
            )
        boxes = transform_boxes(boxes, matrix)
        return LabelledFrame(frame, boxes, self._get_roles(labels, boxes))

    def sample_background(self, rng: np.random.Generator) -> Gray:
        """Return a view of a background image, or a uniform gray if the dataset has none."""
        if len(self.background_cdf):
            return self.sample_view(rng, self.background_cdf).pixels
        return np.full(self.size[::-1], rng.integers(256), np.uint8)

    def sample_negative_patch(self, rng: np.random.Generator) -> Gray:
        """Return the crop of a negative label, a patch clear of labels, or an empty array."""
        cdf = (
            self.labelled_cdf
            if rng.random() < 0.6 or not len(self.background_cdf)
            else self.background_cdf
        )
        image, labels = self._sample_image(rng, cdf)
        boxes = get_boxes_px(labels, image.shape)
        roles = [self.get_role(label, np.inf) for label in labels]
        if NEGATIVE in roles:
            box = boxes[roles.index(NEGATIVE)]
        else:
            sides = np.array([0.72, 1]) * min(image.shape) * sample_log_uniform(rng, 0.12, 0.6)
            corner = rng.random(2) * (image.shape[::-1] - sides)
            box = np.array([*corner, *(corner + sides)])
            if compute_intersections(box[None], boxes).any():
                return image[:0]
        return image[round(box[1]) : round(box[3]), round(box[0]) : round(box[2])]

    def _is_positive(self, label: Label) -> bool:
        return self.get_role(label, np.inf) >= POSITIVE

    def _get_roles(self, labels: Sequence[Label], boxes: Floats) -> list[int]:
        heights_px = boxes[:, 3] - boxes[:, 1]
        return list(map(self.get_role, labels, heights_px))

    def _sample_image(self, rng: np.random.Generator, cdf: Floats) -> tuple[Gray, Sequence[Label]]:
        index = int(cdf.searchsorted(rng.random(), side="right"))
        return self._images[index], self._samples[index].labels

    def _compute_cdf(self, is_selected: Sequence[bool]) -> Floats:
        """Return a cumulative distribution over the selected samples, lower in large groups."""
        keys = get_group_keys(self._samples)
        group_sizes = Counter(itertools.compress(keys, is_selected))
        cdf = np.cumsum(
            [flag and group_sizes[key] ** -0.3 for key, flag in zip(keys, is_selected, strict=True)]
        )
        return cdf / cdf[-1] if cdf[-1] else np.zeros(0)
