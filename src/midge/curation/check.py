"""`midge data check`: read a whole YOLO dataset, and report all of its errors."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from midge.camera.images import read_image
from midge.camera.lens import HIMAX
from midge.core.cache import compute_digest
from midge.core.errors import MidgeError
from midge.curation.combine import read_datasets
from midge.curation.report import Report
from midge.curation.scenes import find_leaks
from midge.curation.writer import map_images
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.label_files import get_label_directories
from midge.datasets.samples import Sample, get_boxes_px
from midge.datasets.yolo import MISSING_LABELS


def check(data: Path, scene: str | None = None) -> Report:
    """Return the report of the dataset at `data`, including leaks between its splits.

    `scene` is a regular expression that matches the scene in a file name.
    """
    diagnostics = Diagnostics()
    splits = read_datasets([data], scene, diagnostics)
    heights_px: list[float] = []
    samples_by_digest: dict[str, dict[str, Sample]] = {split: {} for split in splits}
    for split, samples in splits.items():
        results = map_images(_inspect_sample, zip(samples), f"Reading {split}", len(samples))
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, MidgeError):
                diagnostics.errors.append(str(result))
            else:
                digest, palm_heights_px = result
                samples_by_digest[split][digest] = sample
                heights_px += palm_heights_px
    images = [sample.path for samples in splits.values() for sample in samples]
    if images and diagnostics.get_count(MISSING_LABELS) == len(images):
        expected = get_label_directories(images[0].parent)[0] / f"{images[0].stem}.txt"
        diagnostics.errors.append(f"{data}: no label files; expected, for example, {expected}")
    reported_scenes = set()
    for digest, split_names in find_leaks(samples_by_digest).items():
        first, second = (samples_by_digest[split][digest] for split in split_names[:2])
        diagnostics.errors.append(
            f"{first.path} ({split_names[0]}) is identical to {second.path} ({split_names[1]})"
        )
        reported_scenes.add(first.group)
    scenes = find_leaks({split: (s.group for s in samples) for split, samples in splits.items()})
    diagnostics.errors += [
        f"scene {name} is in {' and '.join(split_names)}; fix it with midge data split"
        for name, split_names in scenes.items()
        if name not in reported_scenes
    ]
    percentiles_px = (
        np.percentile(heights_px, (5, 50, 95)).round(1).tolist() if heights_px else None
    )
    return replace(Report.from_splits(splits, diagnostics), palm_heights_px=percentiles_px)


def _inspect_sample(sample: Sample) -> tuple[str, list[float]]:
    """Return a digest of the image's pixels, and its targets' heights in camera pixels."""
    image = read_image(sample.path)
    scale = min(np.divide((HIMAX.height, HIMAX.width), image.shape))
    boxes = (
        get_boxes_px([label for label in sample.labels if label.target_name], image.shape) * scale
    )
    return compute_digest(image.tobytes()), (boxes[:, 3] - boxes[:, 1]).tolist()
