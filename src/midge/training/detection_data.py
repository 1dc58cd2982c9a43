"""The training and validation frames of a detector."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from midge.camera.images import list_files
from midge.camera.letterbox import Letterbox
from midge.core.arrays import Floats, Gray
from midge.core.errors import MidgeError, log_warning, validate_choice
from midge.datasets.crops import find_class_crops, load_crops
from midge.datasets.hands.gestures import RoleAssigner
from midge.datasets.image_cache import ImageCache
from midge.datasets.image_sampler import ImageSampler
from midge.datasets.labelled_frame import POSITIVE, encode_labels
from midge.datasets.rand_augment import RandAugment
from midge.datasets.samples import PALM, Sample, get_group_keys, split_holdout
from midge.datasets.yolo import open_dataset
from midge.datasets.yolo_classes import Classes
from midge.training.hand_recipe import TargetClass, classify_target, create_hand_composer
from midge.training.mining import mine_hard_negatives
from midge.training.settings import Settings
from midge.vision.hands import ALL_CLASSES
from midge.vision.percepts import MAX_CLASS_COUNT

MIN_HOLDOUT_GROUP_COUNT = 50
"""With fewer groups (people or scenes), none moves to an existing validation split."""


class DetectionData:
    """The dataset that `settings` names, as frames of `frame_size` (width, height)."""

    def __init__(self, settings: Settings, frame_size: tuple[int, int]) -> None:
        self._settings, self._frame_size = settings, frame_size
        dataset = open_dataset(Path(settings.data or "."))
        training, validation = dataset.read_samples("train"), dataset.read_samples("val")
        if len(set(get_group_keys(training))) >= MIN_HOLDOUT_GROUP_COUNT or not validation:
            training, held_out = split_holdout(training, settings.set_aside)
            validation += held_out
        self.training_count, self.validation_samples = len(training), validation
        self.class_names = _select_classes(settings, dataset.classes, training)
        get_role = RoleAssigner(self.class_names)
        for name, samples in (("training", training), ("validation", validation)):
            labels = (label for sample in samples for label in sample.labels)
            if all(label.get_class_index(self.class_names) is None for label in labels):
                raise MidgeError(
                    f"{settings.data}: no {' or '.join(self.class_names):.200} boxes among "
                    f"{len(samples)} {name} images; "
                    "the labels of images/a.jpg belong in labels/a.txt"
                )
        crop_roles = _find_crops(settings, get_role)
        self._validation_images = ImageCache.from_files([sample.path for sample in validation])
        images = ImageSampler(training, frame_size, get_role)
        self._source = images.sample_letterboxed
        if settings.composed:
            target = classify_target(training, self.class_names)
            if target is not TargetClass.PALM:
                log_warning(f"{settings.data}: {target.value}")
            mining_model = settings.mined_by or settings.start_from
            negatives = mine_hard_negatives(images, mining_model, settings.mined_views)
            crops = load_crops(crop_roles)
            composer = create_hand_composer(settings, images, crops, negatives, target)
            self._source = composer.compose_frame
        self._augment = RandAugment(
            *(getattr(settings, field.name) for field in fields(RandAugment))
        )

    def sample_batch(self, rng: np.random.Generator, epoch: int) -> tuple[Gray, Floats]:
        """Return a step's new frames and their label rows, augmented for `epoch` (from 0)."""
        augment, settings = self._augment, self._settings
        if epoch >= settings.epochs - min(settings.close_mosaic, -(-settings.epochs // 4)):
            augment = replace(augment, mosaic=0, mixup=0)
        frame_count = -(-settings.batch_size // settings.reuse)
        frames = [augment.sample_frame(self._source, rng) for _ in range(frame_count)]
        return np.array([frame.pixels for frame in frames]), encode_labels(frames)

    def get_validation_frame(self, index: int) -> tuple[Gray, Letterbox]:
        """Return validation image `index` as a letterboxed frame, and the letterbox."""
        image = self._validation_images[index]
        letterbox = Letterbox.from_image(image, self._frame_size)
        return letterbox.fit_image(image), letterbox


def _select_classes(
    settings: Settings, classes: Classes, training: Sequence[Sample]
) -> tuple[str, ...]:
    """Return the `classes` or poses that `settings` selects, in the scores' order."""
    available = classes.target_names or [PALM]
    if not settings.classes:
        if len(available) > 1 and not classes.targets.palm_names:
            raise MidgeError(
                f"{settings.data}: select one class for {settings.architecture} with --classes; "
                f"its classes are: {', '.join(available):.400}"
            )
        return (available[0] if len(available) == 1 else PALM,)
    selected = available if settings.classes == (ALL_CLASSES,) else settings.classes
    poses = sorted(
        {label.pose for sample in training for label in sample.labels} - {"", *available}
    )
    names = [
        validate_choice(name, available + poses, "the class") for name in dict.fromkeys(selected)
    ]
    if len(names) > MAX_CLASS_COUNT:
        raise MidgeError(
            f"{settings.data}: select at most {MAX_CLASS_COUNT} classes with --classes"
        )
    indices = {label.get_class_index(names) for sample in training for label in sample.labels}
    if unlabelled := [name for index, name in enumerate(names) if index not in indices]:
        log_warning(f"{settings.data}: no training boxes of {', '.join(unlabelled):.400}")
    return tuple(sorted(names, key=lambda name: name != PALM))


def _find_crops(settings: Settings, get_role: RoleAssigner) -> dict[Path, int]:
    """Return the role of each crop in the directories that `settings` names."""
    roles = find_class_crops(Path(settings.crops), get_role) if settings.crops else {}
    if settings.crops and not roles:
        raise MidgeError(
            f"{settings.crops}: --crops has no images in a subdirectory that is named as a class"
        )
    names = get_role.class_names
    if settings.palm_crops:
        if not (paths := list_files(Path(settings.palm_crops))):
            raise MidgeError(f"{settings.palm_crops}: --palm-crops contains no images")
        if len(names) > 1 and PALM not in names:
            raise MidgeError(f"{settings.palm_crops}: no class is a palm; use --crops instead")
        roles |= dict.fromkeys(paths, POSITIVE)
    return roles
