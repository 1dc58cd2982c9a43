from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from midge.core.errors import MidgeError
from midge.datasets.hands.gestures import RoleAssigner
from midge.datasets.labelled_frame import NEGATIVE, NEUTRAL, POSITIVE
from midge.datasets.samples import GESTURE_NAMES, Label
from midge.nets.detection_loss import compute_detection_losses
from midge.training.recipes import settings_for
from midge.training.replay import ReplayBuffer
from midge.training.run import create_task
from midge.vision.hands import HandDetector

TINY = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 8, "rendered_people": 0}


@pytest.fixture
def two_classes(data):
    """The dataset `data`, with its palms as class 1, and a cone in each training image."""
    for path in Path("d/labels").glob("*/*.txt"):
        palm_row = path.read_text() and "1" + path.read_text()[1:]
        path.write_text(palm_row + "\n0 .1 .1 .1 .1" * (path.parent.name == "train"))
    Path("d/data.yaml").write_text("train: images/train\nval: images/val\nnames: [cone, palm]")
    return data


def test_loss_raises_score_of_labelled_class_only():
    logits = torch.zeros(1, 3, 15, 20, requires_grad=True)
    labels = torch.tensor([[[61.0, 41, 101, 81, POSITIVE + 2]]])
    outputs = logits, torch.full((1, 4, 15, 20), 1.6)
    compute_detection_losses(outputs, labels, (162, 122))["cls"].backward()
    assert logits.grad[0, :, 7, 10].sign().tolist() == [1, 1, -1]


def test_loss_with_teacher_moves_towards_its_scores():
    logits, distances = (
        torch.full((1, 1, 15, 20), -3.0, requires_grad=True),
        torch.ones(1, 4, 15, 20),
    )
    teacher = torch.full_like(logits, 3.0), distances
    losses = compute_detection_losses(
        (logits, distances), torch.zeros(1, 1, 5), (162, 122), teacher
    )
    losses["cls"].backward()
    assert (logits.grad < 0).all()


def test_replay_buffer_moves_boxes_with_pixels():
    torch.manual_seed(0)
    buffer, frames = ReplayBuffer(6, capacity=4), torch.zeros(3, 122, 162, dtype=torch.uint8)
    frames[:, 20:50, 30:70] = 200
    for row_count in (1, 2, 1):
        buffer.add_frames(
            frames, torch.tensor([30.0, 20, 70, 50, POSITIVE]).repeat(3, row_count, 1)
        )
        for frame, rows in zip(*buffer.sample_batch(), strict=True):
            y, x = np.nonzero(frame.numpy() > 50)
            assert rows[0, :4].tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1]


@pytest.mark.parametrize(
    ("pose", "height_px", "palm_role", "gesture_role"),
    [
        ("fingers0", 30, NEGATIVE, POSITIVE + 1),
        ("peace", 30, NEUTRAL, POSITIVE + 4),
        ("peace", 8, POSITIVE, NEUTRAL),
        ("four", 30, POSITIVE, POSITIVE),
        ("rock", 30, NEUTRAL, NEGATIVE),
    ],
)
def test_role_depends_on_detector_classes(pose, height_px, palm_role, gesture_role):
    label = Label((0, 0, 1, 1), False, pose)
    roles = [RoleAssigner(names)(label, height_px) for names in (("palm",), GESTURE_NAMES)]
    assert roles == [palm_role, gesture_role]


def test_crops_are_pasted_with_class_of_their_directory(two_classes):
    for path in Path("d/labels/train").iterdir():
        path.write_text(path.read_text().partition("\n")[0])
    Path("d/crops/cone").mkdir(parents=True)
    Image.linear_gradient("L").save("d/crops/cone/a.png")
    task = create_task(settings_for(data=two_classes, **TINY | {"batch_size": 32}))
    assert task.class_names == ("palm", "cone")
    assert (task.create_batch(0)[1][..., 4] == POSITIVE + 1).any()


def test_baseline_without_palm_class_needs_selection(two_classes):
    Path("d/data.yaml").write_text("train: images/train\nval: images/val\nnames: [cone, ball]")
    with pytest.raises(MidgeError, match="select one class for yolf with --classes"):
        create_task(settings_for(architecture="yolf", data=two_classes, **TINY))


@pytest.mark.slow
def test_fine_tuning_with_new_class_keeps_palms_and_can_teach(midge, two_classes, palm_frame):
    options = [f"--{key.replace('_', '-')}={value}" for key, value in TINY.items()]
    options += ["--data", two_classes, "--learning-rate", 1e-5]
    assert midge("train", "--from", "hand", *options, "--out", "r")[0] == 0
    detector = HandDetector("r", threshold=0.3, classes="all")
    assert detector.class_names == ("palm", "cone")
    assert detector.detect(palm_frame[0]).classes == ("palm",)

    task = create_task(settings_for(data=two_classes, teacher="r", reuse=4, **TINY))
    task.log_losses = lambda _: None
    assert len((batch := task.create_batch(0))[0]) == 2 and task.training_step(batch).isfinite()
    with pytest.raises(MidgeError, match="with the classes palm, cone"):
        create_task(settings_for(data=two_classes, teacher="hand", **TINY))
