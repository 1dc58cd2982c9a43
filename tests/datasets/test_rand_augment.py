import cv2
import numpy as np
import pytest

from midge.datasets.labelled_frame import POSITIVE, LabelledFrame
from midge.datasets.rand_augment import RandAugment

DISABLED = dict.fromkeys(
    ["translate", "scale", "shear", "perspective", "fliplr", "mosaic", "mixup"], 0
)
MAGNITUDES = dict(zip(DISABLED, [0.3, 0.5, 10, 0.001, 1, 1, 1], strict=True))


def sample_source_frame(rng):
    pixels, (x, y) = np.zeros((122, 162), np.uint8), rng.integers(20, 70, 2)
    pixels[y : y + 30, x : x + 20] = rng.integers(240, 256, (30, 20))
    return LabelledFrame(pixels, np.array([[x, y, x + 20, y + 30.0]]), [POSITIVE])


@pytest.mark.parametrize("name", MAGNITUDES)
def test_rand_augment_transforms_boxes_with_pixels(name):
    augment, changed_count = RandAugment(7, **DISABLED | {name: MAGNITUDES[name]}), 0
    for seed in range(20):
        frame = augment.sample_frame(sample_source_frame, np.random.default_rng(seed))
        changed_count += not np.array_equal(
            frame.pixels, sample_source_frame(np.random.default_rng(seed)).pixels
        )
        bright = np.uint8(frame.pixels > (60 if name == "mixup" else 150))
        for box in frame.boxes[np.equal(frame.roles, POSITIVE)]:
            x0, y0 = np.maximum(box[:2].astype(int) - 2, 0)
            x, y, width, height = cv2.boundingRect(
                bright[y0 : int(box[3]) + 3, x0 : int(box[2]) + 3]
            )
            actual = np.array([x, y, x + width, y + height]) + (x0, y0) * 2
            assert np.abs(actual - box).max() <= (3 if name == "mixup" else 1.6)
    assert changed_count >= 18


def test_rand_augment_applies_configured_transform_count():
    augment = RandAugment(2, **DISABLED | {"mixup": 1})
    rng = np.random.default_rng(0)
    mixed = [len(augment.sample_frame(sample_source_frame, rng).boxes) == 2 for _ in range(300)]
    assert np.mean(mixed) == pytest.approx(2 / 7, abs=0.08)
