import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.core.boxes import compute_iou
from midge.datasets.yolo import open_dataset
from midge.labelling.review import Review
from midge.labelling.scene import open_scenes


def save_verdicts(directory, get_verdict):
    """Save the verdict that `get_verdict` returns for each frame in `directory`, if any."""
    review = Review(directory)
    pairs = [(frame, get_verdict(frame)) for frame in review.list_frames()["frames"]]
    review.save_decisions([frame | {"verdict": verdict} for frame, verdict in pairs if verdict])


def load_first_scene_states(directory):
    return [frame.state for frame in open_scenes(directory)[0].frames]


def test_label_proposes_palm_box_once(midge, frames, palm_frame):
    status, stdout, _ = midge("label", frames, "--json")
    assert status == 0 and json.loads(stdout)["scenes"]["lab"]["with_box"] == 4
    boxes = np.array(open_scenes(frames)[0].frames[2].boxes) * (162, 122, 162, 122)
    assert compute_iou(boxes, palm_frame[1][None] + (2, 0, 2, 0)) > 0.6
    assert json.loads(midge("label", frames / "lab", "--json")[1])["proposed"] == 0


def test_label_rerun_keeps_decisions_and_reopens_failed_frames(midge, frames):
    midge("label", frames, "--threshold", 1)
    verdicts = {"000001.png": "fail", "000002.png": "fail", "000003.png": "pass"}
    save_verdicts(frames, lambda frame: (verdicts | {"000004.png": "discard"}).get(frame["name"]))
    assert load_first_scene_states(frames) == [
        "open",
        "failed",
        "failed",
        "passed",
        "discarded",
        "open",
    ]
    before = {
        name: (frames / f"hall/{name}.jsonl").read_text() for name in ("decisions", "proposals")
    }
    midge("label", frames)
    assert load_first_scene_states(frames) == [
        "open",
        "failed",
        "open",
        "passed",
        "discarded",
        "open",
    ]
    assert open_scenes(frames)[0].frames[3].boxes == ()
    assert (frames / "hall/decisions.jsonl").read_text() == before["decisions"]
    assert (frames / "hall/proposals.jsonl").read_text().startswith(before["proposals"])


def test_decisions_survive_scene_rename_but_not_image_change(midge, frames):
    midge("label", frames)
    save_verdicts(frames, lambda _: "pass")
    (frames / "hall").rename(frames / "attic")
    Image.new("L", (162, 122)).save(frames / "attic/000005.png")
    assert load_first_scene_states(frames) == ["passed"] * 5 + ["open"]
    assert "was changed or removed" in midge("data", "collect", frames, "--out", "d")[1]


@pytest.mark.parametrize(("truncated_bytes", "surviving_count"), [(1, 2), (2, 1), (60, 1)])
def test_journal_with_truncated_line_keeps_earlier_decisions(
    midge, frames, truncated_bytes, surviving_count
):
    midge("label", frames)
    save_verdicts(frames, lambda frame: frame["name"] < "000002" and "pass")
    journal = frames / "hall/decisions.jsonl"
    journal.write_bytes(journal.read_bytes()[:-truncated_bytes])
    save_verdicts(frames, lambda frame: frame["name"] == "000005.png" and "discard")
    assert load_first_scene_states(frames) == ["passed"] * surviving_count + ["open"] * (
        5 - surviving_count
    ) + ["discarded"]


@pytest.mark.parametrize(
    ("line", "message"), [("<<<<<<< HEAD", "line 1: damaged"), ('{"format": 3}', "newer midge")]
)
def test_label_with_unreadable_journal_reports_file_and_cause(midge, frames, line, message):
    (frames / "lab/decisions.jsonl").write_text(line + "\n")
    status, _, stderr = midge("label", frames)
    assert status == 2 and "decisions.jsonl" in stderr and message in stderr


def test_label_with_corrupt_frame_reports_it_and_labels_the_rest(midge, frames):
    (frames / "lab/000001.png").write_bytes(b"")
    status, stdout, stderr = midge("label", frames, "--json")
    assert (status, json.loads(stdout)["proposed"]) == (2, 17) and "000001.png" in stderr


def test_review_rejects_symlink_to_outside_file(midge, frames, tmp_path):
    shutil.copy(frames / "lab/000002.png", tmp_path / "private.png")
    (frames / "lab/link.png").symlink_to(tmp_path / "private.png")
    status, _, stderr = midge("review", frames)
    assert status == 2 and "link.png is a symlink to a target outside" in stderr


def test_collect_writes_only_passed_frames_and_keeps_scene_splits(midge, frames):
    def collect_assignments(output_directory):
        assert midge("data", "collect", frames, "--out", output_directory)[0] == 0
        dataset = open_dataset(Path(output_directory))
        return [(s.group, split) for split in dataset.splits for s in dataset.read_samples(split)]

    midge("label", frames)
    assert "no box has passed" in midge("data", "collect", frames, "--out", "d")[2]
    save_verdicts(frames, lambda frame: frame["scene"] == "hall" and "pass")
    assert "another scene" in midge("data", "collect", frames, "--out", "d")[2]
    save_verdicts(
        frames, lambda f: f["scene"] == "lab" and ("pass" if f["name"] > "000004" else "fail")
    )
    assert collect_assignments("first") == [("hall", "train")] * 6 + [("lab", "val")] * 2

    for index in range(10, 30):
        shutil.copy(frames / "lab/000004.png", frames / f"lab/{index:06}.png")
    midge("label", frames)
    save_verdicts(frames, lambda _: "pass")
    assert set(collect_assignments("second")) == {
        ("hall", "train"),
        ("lab", "val"),
        ("kitchen", "test"),
    }
    assert "outside" in midge("data", "collect", frames, "--out", frames / "d")[2]


def test_collect_reports_omitted_frames_and_unconfirmed_edits(midge, frames):
    midge("label", frames)
    verdicts = {"000000.png": None, "000001.png": "fail"}
    save_verdicts(frames, lambda frame: verdicts.get(frame["name"], "pass"))
    review = Review(frames)
    review.save_decisions(
        [review.list_frames()["frames"][2] | {"verdict": "pass", "edited_boxes": []}]
    )
    notes = json.loads(midge("data", "collect", frames, "--out", "d", "--json")[1])["notes"]
    assert {
        f"frames left out as not reviewed: {frames}/hall/000000.png and 2 more",
        f"frames left out as failed: {frames}/hall/000001.png and 2 more",
        f"edits and marks left out, because no decision confirms them: {frames}/hall/000002.png",
    } <= set(notes)


@pytest.mark.parametrize("name", ["-my frames", "data"])
def test_suggested_commands_run(midge, frames, monkeypatch, name):
    def pass_all_frames(_):
        save_verdicts(Path(name), lambda _: "pass")

    monkeypatch.setattr("midge.labelling.server.ReviewServer.serve", pass_all_frames)
    monkeypatch.setattr("typer.launch", print)
    frames.rename(name)
    arguments = ["label", f"./{name}"]
    for expected_command in ("review", "data"):
        _, *arguments = shlex.split(midge(*arguments)[1].rpartition("Next: ")[2])
        assert arguments[0] == expected_command
    assert midge(*arguments)[0] == 0
    assert set(open_dataset(Path(arguments[-1])).splits) == {"train", "val", "test"}


def test_label_and_collect_report_unsupported_files_and_use_the_rest(midge, frames, caplog):
    (frames / "lab/IMG_0001.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (frames / "lab/gone.png").symlink_to("missing.png")
    (frames / "lab/clip.mp4").write_bytes(b"video")
    status, stdout, stderr = midge("label", frames, "--json")
    assert (status, json.loads(stdout)["proposed"]) == (2, 18)
    assert "IMG_0001.HEIC" in stderr and "gone.png" in stderr and "clip.mp4" in caplog.text
    save_verdicts(frames, lambda _: "pass")
    assert "IMG_0001.HEIC" in caplog.text
    status, _, stderr = midge("data", "collect", frames, "--out", "d")
    assert status == 2 and "IMG_0001.HEIC" in stderr
    assert len(list(Path("d").rglob("*.png"))) == 18


def test_label_rejects_nested_symlink_to_outside_directory(midge, frames):
    shutil.copytree(frames / "hall", "elsewhere/hall")
    (frames / "lab/more").symlink_to(Path("elsewhere").resolve())
    status, _, stderr = midge("label", frames)
    assert status == 2 and "lab/more is a symlink to a target outside" in stderr
