from pathlib import Path

import cv2
import numpy as np
import pytest

from midge.datasets.labelled_frame import POSITIVE
from midge.datasets.yolo import open_dataset
from midge.training.detection_data import DetectionData
from midge.training.hand_recipe import TargetClass, classify_target
from midge.training.recipes import settings_for
from midge.vision.hands import HandDetector


def write_balls(directory, class_name):
    """Write a dataset whose only object is a bright ring on a uniform gray."""
    image = cv2.circle(np.full((122, 162), 90, np.uint8), (81, 61), 15, 250, 8)
    for split in ("train", "val"):
        (directory / split).mkdir(parents=True)
        for index in range(4):
            cv2.imwrite(str(directory / split / f"{index}.png"), image if index % 2 else 0 * image)
            (directory / split / f"{index}.txt").write_text("0 .5 .5 .23 .31" * (index % 2))
    (directory / "data.yaml").write_text(f"train: train\nval: val\nnames: [{class_name}]")
    return directory


@pytest.mark.parametrize(
    ("class_name", "expected"), [("palm", TargetClass.PALM), ("peace", TargetClass.HAND_LIKE)]
)
def test_classify_target_needs_palm_name_for_palm_images(data, class_name, expected):
    assert classify_target(open_dataset(Path(data)).read_samples("train"), [class_name]) is expected


@pytest.mark.parametrize("class_name", ["ball", "palm"])
@pytest.mark.slow
def test_non_hand_class_gets_rendered_palms_only_as_negatives(tmp_path, class_name):
    settings = settings_for(data=write_balls(tmp_path, class_name), rendered_people=40)
    frames, labels = DetectionData(settings, (162, 122)).sample_batch(np.random.default_rng(0), 0)
    detector, unlabelled_palm_count = HandDetector(threshold=0.8), 0
    for frame, rows in zip(frames, labels, strict=True):
        centres_px = (rows[:, :2] + rows[:, 2:4])[rows[:, 4] == POSITIVE] / 2
        for box in detector.detect(frame).boxes:
            assert (np.abs(centres_px - (box[:2] + box[2:]) / 2).max(axis=1) > 5).all()
            unlabelled_palm_count += 1
    assert unlabelled_palm_count >= 5
