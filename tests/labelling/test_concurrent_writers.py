"""Two commands on one directory of frames must not lose each other's results."""

from pathlib import Path

import pytest

from labelling.review_page import load_frames, load_states
from midge.core.errors import MidgeError
from midge.labelling.propose import label
from midge.labelling.review import Review, StaleFrameError
from midge.labelling.scene import Scene, open_scenes


def test_second_server_stores_nothing_of_a_sheet_with_a_stale_frame(frames):
    label(frames)
    first, second = Review(frames), Review(frames)
    hall_frame, *_, lab_frame = second.list_frames()["frames"]
    correction = lab_frame | {"verdict": "pass", "boxes": [[0.1, 0.2, 0.3, 0.4]]}
    first.save_decisions([correction])
    with pytest.raises(StaleFrameError, match=r"lab/000005\.png"):
        second.save_decisions([frame | {"verdict": "pass"} for frame in (hall_frame, lab_frame)])
    assert load_states(frames) == {"lab / 000005.png": "passed"}
    assert load_frames(frames)["lab / 000005.png"].boxes == ((0.1, 0.2, 0.3, 0.4),)
    assert second.save_decisions([correction])[0]["state"] == "passed"


def test_image_replaced_after_listing_is_not_served(frames):
    label(frames)
    review = Review(frames)
    frame_id = review.list_frames()["frames"][0]["id"]
    (frames / "lab/000003.png").replace(frames / "hall/000000.png")
    with pytest.raises(StaleFrameError, match="changed or removed"):
        review.encode_image(frame_id)


@pytest.mark.parametrize("subdirectory", [".", "hall"])
def test_label_during_another_label_command_is_rejected(midge, frames, monkeypatch, subdirectory):
    add_proposals, results = Scene.add_proposals, []

    def add_proposals_during_second_command(scene, proposals):
        monkeypatch.setattr(Scene, "add_proposals", add_proposals)
        results.append(midge("label", frames / subdirectory, "--threshold", 0.9))
        add_proposals(scene, proposals)

    monkeypatch.setattr(Scene, "add_proposals", add_proposals_during_second_command)
    label(frames, threshold=0.5)
    [(status, _, stderr)] = results
    assert status == 2 and "in use by another midge command" in stderr
    assert (frames / "hall/proposals.jsonl").read_text().count('"threshold": 0.9') == 0
    assert {frame.proposal.threshold for frame in load_frames(frames).values()} == {0.5}
    assert not list(frames.rglob(".*"))


def test_split_assigned_by_another_command_is_kept(frames):
    scene = open_scenes(frames)[0]
    open_scenes(frames)[0].write_split("test")
    with pytest.raises(MidgeError, match="set to test by another command"):
        scene.write_split("train")
    assert scene.read_split() == "test"


def test_collect_locks_its_output_and_keeps_the_users_files(midge, frames, monkeypatch):
    label(frames)
    review, write_split, results = Review(frames), Scene.write_split, []
    review.save_decisions([frame | {"verdict": "pass"} for frame in review.list_frames()["frames"]])
    arguments = ("data", "collect", frames, "--out", "d", "--overwrite")

    def write_split_during_second_command(scene, split):
        monkeypatch.setattr(Scene, "write_split", write_split)
        results.append(midge(*arguments))
        write_split(scene, split)

    monkeypatch.setattr(Scene, "write_split", write_split_during_second_command)
    assert midge(*arguments)[0] == 0
    [(status, _, stderr)] = results
    assert status == 2 and "in use by another midge command" in stderr
    Path("d/train/NOTES.txt").write_text("mine")
    assert midge(*arguments)[0] == 0
    assert Path("d/train/NOTES.txt").read_text() == "mine"
