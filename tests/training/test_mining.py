from pathlib import Path

import numpy as np
from PIL import Image

from midge.datasets.hands.gestures import RoleAssigner
from midge.datasets.image_sampler import ImageSampler
from midge.datasets.samples import Label, Sample
from midge.training.detection_data import DetectionData
from midge.training.mining import mine_hard_negatives
from midge.training.recipes import settings_for
from midge.vision.pretrained import model_path


def test_mining_skips_detections_on_positive_labels(palm_frame, tmp_path):
    frame, box = palm_frame
    Image.fromarray(frame).save(tmp_path / "a.png")

    def count_patches(*labels):
        images = ImageSampler([Sample(tmp_path / "a.png", labels)], (162, 122), RoleAssigner())
        return len(mine_hard_negatives(images, str(model_path("hand")), 40))

    normalized_box = tuple(box / (162, 122, 162, 122))
    assert count_patches(Label(normalized_box, False, "fist")) > 25 and count_patches() > 10
    assert count_patches(Label(normalized_box, True)) < 8


def test_mined_by_adds_hard_negatives_to_run_from_scratch(data):
    def sample_frames(**overrides):
        settings = settings_for(architecture="yolf", data=data, rendered_people=0, **overrides)
        return DetectionData(settings, (162, 122)).sample_batch(np.random.default_rng(0), 0)[0]

    Path("d/labels/train/1.txt").unlink()  # Its palm is now a false alarm.
    assert settings_for(data=data, mined_by="hand").mined_views > 0
    assert np.array_equal(sample_frames(), sample_frames(mined_views=60))
    assert not np.array_equal(sample_frames(), sample_frames(mined_views=60, mined_by="hand"))
