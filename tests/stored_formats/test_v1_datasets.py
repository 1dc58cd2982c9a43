import json

import pytest

from midge.datasets.yolo import open_dataset
from midge.labelling.scene import open_scenes

HALL_BOX = (0.30903, 0.28023, 0.48071, 0.5584)
EXPECTED_SAMPLES = {
    "train": [("0.png", "hall", [HALL_BOX]), ("1.png", "hall", [])],
    "val": [
        ("0.png", "lab", [(0.125, 0.25, 0.5, 0.625), (0.625, 0.5, 0.75, 0.875)]),
        ("1.png", "lab", []),
    ],
    "test": [("0.png", "kitchen", [(0.25, 0.25, 0.5, 0.75)])],
}


def read_samples(directory):
    """Return the file name, group and palm boxes of each sample, by split."""
    dataset = open_dataset(directory)
    return {
        split: [
            (
                sample.path.name,
                sample.group,
                [pytest.approx(label.box, abs=1e-6) for label in sample.labels if label.is_palm],
            )
            for sample in dataset.read_samples(split)
        ]
        for split in dataset.splits
    }


def test_dataset_has_stored_splits_groups_and_boxes(v1_directory):
    assert read_samples(v1_directory / "dataset") == EXPECTED_SAMPLES


def test_data_check_accepts_dataset(midge, v1_directory):
    status, stdout, _ = midge("data", "check", v1_directory / "dataset", "--json")
    palm_counts = {name: split["palms"] for name, split in json.loads(stdout)["splits"].items()}
    assert (status, palm_counts) == (0, {"train": 1, "val": 2, "test": 1})


def test_scenes_have_stored_proposals_decisions_and_splits(v1_directory):
    hall, kitchen, lab = open_scenes(v1_directory / "frames")
    states = [frame.state for frame in hall.frames]
    assert states == ["passed", "passed", "failed", "discarded", "open"]
    proposal = hall.frames[0].proposal
    assert (proposal.threshold, proposal.scores) == (0.6, (0.93725, 0.23137, 0.11765))
    assert proposal.boxes == (HALL_BOX,)
    assert kitchen.frames[0].proposed_boxes == ((0.33025, 0.2915, 0.50077, 0.5748),)
    assert kitchen.frames[0].boxes == ((0.25, 0.25, 0.5, 0.75),)
    assert [scene.read_split() for scene in (hall, kitchen, lab)] == ["train", "test", "val"]


def test_data_collect_with_overwrite_rebuilds_stored_dataset(midge, v1_directory):
    dataset_directory = v1_directory / "dataset"
    (dataset_directory / "val/labels/0.txt").write_text("")
    arguments = (v1_directory / "frames", "--out", dataset_directory, "--overwrite")
    assert midge("data", "collect", *arguments)[0] == 0
    assert read_samples(dataset_directory) == EXPECTED_SAMPLES
