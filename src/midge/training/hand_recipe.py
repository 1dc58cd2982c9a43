"""The hand recipe: which of the built-in hand data a detector is trained with.

That depends on whether the dataset's target class is the open palm. Class names alone cannot tell:
a dataset may have none, and midge 0.1 renamed every target to `palm`.
"""

import math
from collections.abc import Collection, Sequence
from enum import Enum

import numpy as np

from midge.camera.images import read_image
from midge.core.arrays import Floats
from midge.core.cache import compute_digest
from midge.datasets.augment import expand_boxes
from midge.datasets.hands.composer import HandFrameComposer
from midge.datasets.hands.rendered_people import POSES, render_people
from midge.datasets.image_cache import Entries, ImageCache
from midge.datasets.image_sampler import ImageSampler
from midge.datasets.rendered_rooms import render_rooms
from midge.datasets.samples import PALM, Sample, get_boxes_px
from midge.training.settings import Settings
from midge.vision.hands import ALL_CLASSES, HandDetector

MAX_NEGATIVE_PALM_COUNT = 2000
MAX_ROOM_VIEW_COUNT = 10_000
MAX_PROBE_COUNT = 64
MIN_PALM_FRACTION = 0.1
"""A class is not a hand if the pretrained detector finds a palm in fewer of its boxes."""
MIN_PATCH_HEIGHT_PX = 14


class TargetClass(Enum):
    """How a dataset's target class relates to the open palm. The values are log messages."""

    PALM = "the labelled objects are open palms, so rendered palms are added as positives"
    HAND_LIKE = "the labelled class is not named as a palm, so no rendered palms are added"
    OTHER = "the labelled objects are not palms, so rendered palms are added as negatives"


def create_hand_composer(
    settings: Settings,
    images: ImageSampler,
    crops: ImageCache,
    hard_negatives: ImageCache,
    target: TargetClass,
) -> HandFrameComposer:
    """Return a composer of `images`, `crops` and `hard_negatives`, plus what suits `target`."""
    is_palm, negatives = target is TargetClass.PALM, [hard_negatives]
    if target is TargetClass.OTHER:
        palm_count = min(settings.rendered_people, MAX_NEGATIVE_PALM_COUNT)
        negatives.append(crop_rendered_hands(render_people(palm_count)))
    people = render_people(settings.rendered_people if is_palm else 0)
    rooms = render_rooms(0 if is_palm else min(2 * settings.rendered_people, MAX_ROOM_VIEW_COUNT))
    return HandFrameComposer(images, crops, negatives, rooms, people, is_palm)


def classify_target(samples: Sequence[Sample], class_names: Collection[str]) -> TargetClass:
    """Classify the positives of `samples` by the shipped detector and by `class_names`."""
    labelled = [(sample, x) for sample in samples for x in sample.labels if x.target_name]
    positives = [pair for pair in labelled if pair[1].is_palm] or labelled
    detector, hits = HandDetector(classes=ALL_CLASSES), []
    for sample, label in positives[:: -(-len(positives) // MAX_PROBE_COUNT)]:
        image = read_image(sample.path)
        box_px = get_boxes_px([label], image.shape)
        x0, y0, x1, y1 = _round_outward(expand_boxes(box_px, 0.6, image.shape[::-1]))
        detected_px = detector.detect(image[y0:y1, x0:x1]).boxes + np.array([x0, y0, x0, y0])
        errors = (
            np.abs(detected_px - box_px).max(axis=1) / np.ptp(box_px.reshape(2, 2), axis=0).max()
        )
        hits.append((errors < 0.35).any())
    if np.mean(hits) < MIN_PALM_FRACTION:
        return TargetClass.OTHER
    return TargetClass.PALM if PALM in class_names else TargetClass.HAND_LIKE


def crop_rendered_hands(people: ImageCache) -> ImageCache:
    """Return the raised hands of `people` as patches. A class may include the bodies."""

    def build_entries() -> Entries:
        rng = np.random.default_rng(0)
        for index in range(len(people)):
            box_px, pose_index = np.split(people.get_metadata(index), [4])
            if POSES[int(pose_index[0])] == "no_gesture":
                continue
            image, alpha = people.get_planes(index)
            x0, y0, x1, y1 = _round_outward(expand_boxes(box_px[None], 0.2, image.shape[::-1]))
            if min(x1 - x0, y1 - y0) >= MIN_PATCH_HEIGHT_PX:
                flattened = image + (255 - alpha) * rng.random()
                yield flattened[y0:y1, x0:x1].clip(0, 255).astype(np.uint8), ()

    return ImageCache(compute_digest("rendered palms", people.key), build_entries)


def _round_outward(box_px: Floats) -> list[int]:
    """Return the smallest integer box that contains the 1x4 `box_px`."""
    x0, y0, x1, y1 = box_px[0]
    return [math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)]
