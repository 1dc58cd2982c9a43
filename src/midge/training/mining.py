"""Hard-negative mining: collect a detector's false positives on the training images."""

from pathlib import Path

import joblib
import numpy as np

from midge.core.arrays import Gray
from midge.core.boxes import compute_intersections
from midge.core.cache import compute_digest
from midge.core.progress import track_progress
from midge.datasets.augment import apply_camera_effects, expand_boxes
from midge.datasets.image_cache import Entries, ImageCache
from midge.datasets.image_sampler import ImageSampler
from midge.datasets.labelled_frame import NEGATIVE
from midge.vision.hands import ALL_CLASSES, HandDetector, decode_hands

MIN_SCORE, MAX_PATCH_COUNT, VIEWS_PER_JOB = 0.25, 30_000, 5000
CONTEXT_FRACTION, CONTEXT_PX = 0.25, 5
"""A patch extends beyond its box by this fraction of a side, plus this many pixels."""


def mine_hard_negatives(images: ImageSampler, model: str | None, view_count: int) -> ImageCache:
    """Return the false-positive patches that `model` detects in `view_count` random views.

    The result is empty if `model` is None. It does not depend on the number of cores.
    """
    view_count = view_count if model else 0
    jobs = [
        joblib.delayed(_mine_views)(images, model, min(VIEWS_PER_JOB, view_count - first), first)
        for first in range(0, view_count, VIEWS_PER_JOB)
    ]

    def build_entries() -> Entries:
        worker_count = max(1, min(len(jobs), joblib.cpu_count()))
        parts = joblib.Parallel(worker_count, return_as="generator")(jobs)
        for patches in track_progress(parts, "Mining false alarms", len(jobs)):
            yield from ((patch, ()) for patch in patches[: MAX_PATCH_COUNT // len(jobs)])

    weights = Path(model).read_bytes() if model and view_count else b""
    return ImageCache(
        compute_digest("hard negatives", images.key, weights, str(view_count)), build_entries
    )


def _mine_views(images: ImageSampler, model: str, view_count: int, seed: int) -> list[Gray]:
    detector, rng, patches = (
        HandDetector(model, classes=ALL_CLASSES),
        np.random.default_rng(seed),
        [],
    )
    for _ in range(view_count):
        is_background = len(images.background_cdf) and rng.random() < 0.8
        view = images.sample_view(
            rng, images.background_cdf if is_background else images.labelled_cdf
        )
        # An inverted image has the same shapes, and is new to the detector.
        pixels = 255 - view.pixels if is_background and rng.random() < 0.2 else view.pixels
        percept, _ = detector.compute_percept(apply_camera_effects(pixels, rng))
        boxes = decode_hands(percept, MIN_SCORE, detector.reported_classes).boxes
        crops = expand_boxes(boxes, CONTEXT_FRACTION, images.size, CONTEXT_PX)
        labelled_boxes = view.boxes[np.not_equal(view.roles, NEGATIVE)]
        overlaps_label = compute_intersections(crops, labelled_boxes).any(axis=1)
        for x0, y0, x1, y1 in crops[~overlaps_label].astype(int):
            if min(x1 - x0, y1 - y0) > CONTEXT_PX:
                patches.append(pixels[y0:y1, x0:x1].copy())
    return patches
