import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from midge.core.manifest import MANIFEST_NAME
from midge.curation.scenes import get_split_fractions, split_by_scene
from midge.curation.writer import open_dataset_output
from midge.datasets.samples import Label, Sample
from midge.datasets.yolo import open_dataset

PALM = "0 0.5 0.5 0.2 0.4\n"


def write_yolo_dataset(root, rows, names="[palm, fist]"):
    """Write a dataset in `root`. `rows` maps SPLIT/NAME to label text, or None for no file."""
    for key, text in rows.items():
        split, name = key.split("/", 1)
        image_stem, labels = (Path(root, kind, split, name) for kind in ("images", "labels"))
        for path in (image_stem, labels):
            path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(list(f"{root}{key}".encode())).integers(256, size=(61, 81))
        Image.fromarray(noise.astype(np.uint8)).save(f"{image_stem}.jpg")
        if text is not None:
            Path(f"{labels}.txt").write_text(text)
    splits = "".join(f"{s}: images/{s}\n" for s in sorted({key.split("/")[0] for key in rows}))
    Path(root, "data.yaml").write_text(f"{splits}names: {names}")


def run_data_command(midge, *arguments):
    status, stdout, _ = midge("data", *arguments, "--json")
    return status, json.loads(stdout)


def test_merge_maps_classes_keeps_duplicate_names_and_limits_backgrounds(midge):
    write_yolo_dataset("a", {f"train/{i}": PALM for i in range(8)} | {"val/0": PALM})
    flipped = {"train/0": "1 .5 .5 .2 .4\n0 .2 .2 .1 .1"}
    write_yolo_dataset("b", flipped | {f"train/{i}": None for i in range(1, 9)}, "[fist, stop]")
    status, result = run_data_command(midge, "merge", "a", "b", "--background", 0.1, "--out", "m")
    train = result["splits"]["train"]
    assert (status, train["pictures"], train["palms"], train["backgrounds"]) == (0, 10, 10, 1)
    assert train["classes"] == {"palm": 9, "fist": 1}
    labels = [
        label for sample in open_dataset(Path("m")).read_samples("train") for label in sample.labels
    ]
    assert [x.box for x in labels if x.is_palm] == [pytest.approx((0.4, 0.3, 0.6, 0.7))] * 9
    assert (
        len(labels) == 10 and run_data_command(midge, "check", "m")[1]["splits"] == result["splits"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("room{}/{}", []), ("room{}_jpg.rf.{}", []), ("room{}_frame{}", ["--scene", "(.*)_frame"])],
)
def test_split_removes_scene_leak(midge, name, options):
    split_names = ["train", "train", "val"]
    write_yolo_dataset(
        "a", {f"{split_names[i]}/{name.format(r, i)}": PALM for r in range(10) for i in range(3)}
    )
    status, before = run_data_command(midge, "check", "a", *options)
    assert status == 2 and len(before["errors"]) == 10 and "train and val" in before["errors"][0]
    assert midge("data", "split", "a", *options, "--out", "s")[0] == 0
    status, after = run_data_command(midge, "check", "s")
    counts = [
        (split_counts["scenes"], split_counts["pictures"])
        for split_counts in after["splits"].values()
    ]
    assert (status, counts) == (0, [(8, 24), (1, 3), (1, 3)])


@given(st.lists(st.integers(1, 60), min_size=3, max_size=80), st.integers(0, 9))
def test_split_by_scene_keeps_scenes_whole_and_approximates_fractions(sizes, seed):
    palm, fractions = (Label((0, 0, 1, 1), True),), get_split_fractions(0.1, 0.1)
    samples = [
        Sample(Path("a"), palm, str(index)) for index, size in enumerate(sizes) for _ in range(size)
    ]
    splits = split_by_scene(samples, fractions, seed)
    assert sum(len({s.group for s in part}) for part in splits.values()) == len(sizes)
    for split, fraction in fractions.items():
        assert abs(len(splits[split]) - fraction * len(samples)) <= 2 * max(sizes)


def test_check_reports_all_errors_in_one_run(midge):
    rows = {"a": "0 .5 .5 .2 1.0004", "b": PALM + "0 40 30 9 9", "c": "5 .5 .5 .1 .1", "d": PALM}
    write_yolo_dataset(
        "a", {f"train/{k}": v for k, v in rows.items()} | {"train/e": None, "val/f": PALM}
    )
    truncated_path = Path("a/images/train/d.jpg")
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    shutil.copy("a/images/val/f.jpg", "a/images/train/twin.jpg")
    Path("a/labels/train/gone.txt").write_text(PALM)
    status, result = run_data_command(midge, "check", "a")
    expected_errors = [
        "b.txt, line 2: coordinates",
        "c.txt, line 1: 5",
        "d.jpg: the image",
        "twin.jpg",
    ]
    assert status == 2
    assert all(
        expected in error for expected, error in zip(expected_errors, result["errors"], strict=True)
    )
    for note in ("clipped", "a.txt, line 1", "without a label file", "gone.txt"):
        assert note in " ".join(result["notes"])
    assert result["palm_heights_px"] == pytest.approx([52.5, 85.4, 118.3], abs=0.1)


def test_check_with_misplaced_labels_reports_expected_path(midge):
    write_yolo_dataset("a", {"train/a": PALM})
    Path("a/labels").rename("a/annotations")
    status, _, stderr = midge("data", "check", "a")
    assert status == 2 and "no label files" in stderr and "a/labels/train/a.txt" in stderr


def test_split_without_yaml_reads_classes_txt(midge):
    write_yolo_dataset("a", {"train/a": "1 .5 .5 .2 .2", "train/b": "1 .5 .5 .2 .2"})
    Path("a/data.yaml").unlink()
    Path("a/classes.txt").write_bytes(b"fist\r\npalm\r\n")
    splits = run_data_command(midge, "split", "a", "--out", "s")[1]["splits"]
    assert {name: split_counts["palms"] for name, split_counts in splits.items()} == {
        "train": 1,
        "val": 1,
    }


def test_split_replaces_only_midge_dataset_with_overwrite(midge):
    write_yolo_dataset("a", {f"train/{i}": PALM for i in range(10)})
    assert midge("data", "split", "a", "--out", "s")[0] == 0
    Path("s/notes.md").write_text("mine")
    assert "--overwrite" in midge("data", "split", "a", "--out", "s")[2]
    assert "did not write" in midge("data", "split", "s", "--out", "a", "--overwrite")[2]
    status, result = run_data_command(midge, "split", "a", "--test", 0, "--out", "s", "--overwrite")
    assert status == 0 and [
        split_counts["pictures"] for split_counts in result["splits"].values()
    ] == [9, 1]
    names = {path.name for path in Path("s").glob("[!.]*")}
    assert names == {"train", "val", "data.yaml", "notes.md"}


def read_tree(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command", ["split s", "merge s", "merge a link", "merge s/train", "convert voc s/train"]
)
def test_data_command_rejects_output_that_is_an_input(midge, command):
    write_yolo_dataset("a", {f"train/{i}": PALM for i in range(3)})
    assert midge("data", "split", "a", "--out", "s")[0] == 0
    Path("link").symlink_to("s")
    if "voc" in command:
        image = next(Path("s/train/images").iterdir())
        Path("s/train", f"{image.stem}.xml").write_text("<annotation/>")
    Path("s/val/labels", next(Path("s/val/labels").iterdir()).name).write_text("0 0,5 0,5 0,2 0,2")
    expected = read_tree("s")
    status, _, stderr = midge("data", *command.split(), "--out", "s", "--overwrite")
    assert status == 2 and "would replace the input" in stderr and read_tree("s") == expected


@pytest.mark.parametrize("has_manifest", [True, False])
def test_overwrite_keeps_user_files_inside_a_split(midge, has_manifest):
    write_yolo_dataset("a", {f"train/a{i}": PALM for i in range(3)})
    write_yolo_dataset("b", {"train/b": PALM})
    assert midge("data", "split", "a", "--out", "s")[0] == 0
    if not has_manifest:
        Path("s", MANIFEST_NAME).unlink()
    shutil.copy("b/images/train/b.jpg", "s/train/images/mine.jpg")
    Path("s/test/NOTES.txt").write_text("mine")
    status, result = run_data_command(midge, "merge", "b", "--out", "s", "--overwrite")
    assert status == 0 and "mine.jpg" in " ".join(result["notes"])
    names = {path.name for path in read_tree("s")} - {MANIFEST_NAME}
    assert names == {"NOTES.txt", "b.jpg", "b.txt", "data.yaml", "index.tsv", "mine.jpg"}


def test_merge_rejects_locked_output(midge):
    write_yolo_dataset("a", {"train/a": PALM})
    with open_dataset_output(Path("s"), overwrite=False):
        status, _, stderr = midge("data", "merge", "a", "--out", "s", "--overwrite")
    assert status == 2 and "s is in use" in stderr


def test_merge_escapes_formulas_in_index_and_round_trips(midge):
    scenes = ['=HYPERLINK("x")', "+1", "@a", "'=b", "'plain"]
    write_yolo_dataset("a", {f"train/{scene}/-{i}": PALM for i, scene in enumerate(scenes)})
    assert midge("data", "merge", "a", "--out", "s")[0] == 0
    rows = csv.reader(Path("s/train/index.tsv").read_text().splitlines(), "excel-tab")
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
    assert {sample.group for sample in open_dataset(Path("s")).read_samples("train")} == set(scenes)


def test_merge_keeps_name_of_non_hand_class(midge):
    write_yolo_dataset("a", {"train/a": PALM}, "[ball]")
    assert midge("data", "merge", "a", "--out", "s")[0] == 0
    assert open_dataset(Path("s")).classes.target_names == ["ball"]


def test_merge_matches_classes_by_name(midge):
    write_yolo_dataset("a", {"train/a": PALM}, "[ball, cone]")
    write_yolo_dataset("b", {"train/b": PALM}, "[cone, stop]")
    assert midge("data", "merge", "a", "b", "--out", "s")[0] == 0
    samples = open_dataset(Path("s")).read_samples("train")
    assert [sample.labels[0].target_name for sample in samples] == ["ball", "cone"]


def test_merge_without_yaml_keeps_split_directories(midge):
    write_yolo_dataset("a", {"train/a": PALM, "train/b": PALM, "valid/c": PALM})
    Path("a/data.yaml").unlink()
    splits = run_data_command(midge, "merge", "a", "--out", "s")[1]["splits"]
    assert {name: counts["palms"] for name, counts in splits.items()} == {"train": 2, "val": 1}
