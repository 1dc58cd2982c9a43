from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.core.errors import MidgeError
from midge.datasets.augment import create_similarity_matrix, transform_boxes, warp_affine
from midge.datasets.samples import Sample, split_holdout
from midge.datasets.yolo import open_dataset


def write_and_read_samples(root, label, settings="train: train/images\nnames: [palm, other]\n"):
    for directory in ("images", "labels"):
        (root / "train" / directory).mkdir(parents=True)
    for name in ("a.1.jpg", "background.png"):
        Image.new("L", (20, 10)).save(root / "train/images" / name)
    (root / "train/labels/a.1.txt").write_bytes(label.encode())
    (root / "data.yaml").write_bytes(settings.encode())
    return open_dataset(root).read_samples("train")


@pytest.mark.parametrize(
    "label",
    [
        "0 0.5 0.75 0.2 0.5",
        "\ufeff0\t0.5  0.75 0.2 0.5 \r\n\r\n",
        "0 0.5 0.75 0.2 0.5\n0 0.5 0.75 0.2 0.5\n",
        "0.0 5e-1 0.7502 0.2 0.5004",
        "0 0.5 0.75 0.2 0.5 0.93",
        "0 0.4 0.5 0.6 0.6 0.5 1.0",
    ],
)
def test_dataset_parses_equivalent_rows_to_same_box(label, tmp_path):
    first, background = write_and_read_samples(tmp_path, label)
    assert [x.box for x in first.labels] == [pytest.approx((0.4, 0.5, 0.6, 1))]
    assert first.labels[0].is_palm and background.labels == ()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 10 5 4 4", "not pixels"),
        ("2 .5 .5 .1 .1", "classes"),
        ("0 0,5 0,5 0,1 0,1", "numbers"),
        ("0 .5 .5", "3 fields"),
        ("0 .5 .5 0 .1", "no area"),
        ("0 nan .5 .1 .1", r"normalized to \[0, 1\]"),
    ],
)
def test_dataset_with_invalid_row_reports_file_line_and_cause(row, message, tmp_path):
    with pytest.raises(MidgeError, match=f"a.1.txt, line 3: .*{message}"):
        write_and_read_samples(tmp_path, f"0 .5 .5 .1 .1\n\n{row}\n")


@pytest.mark.parametrize("train", ["../train/images", "train\\images", "[train/images]"])
def test_dataset_resolves_roboflow_and_windows_paths(train, tmp_path):
    settings = (
        f"path: C:\\Users\\me\\hands\r\ntrain: {train}\r\nnc: 2\r\nnames: [Fist, Open Palm]\r\n"
    )
    first, _ = write_and_read_samples(tmp_path, "0 .2 .2 .1 .1\n1 .6 .6 .1 .1", settings)
    assert [(x.is_palm, x.is_negative) for x in first.labels] == [(False, True), (True, False)]


def test_dataset_logs_clipped_boxes_and_missing_labels(tmp_path, caplog):
    write_and_read_samples(tmp_path, "0 .9 .5 .4 .2\n0 .1 .5 .4 .2\n0 .5 .5 .2 .2")
    clipped, unlabelled = caplog.messages
    assert "clipped" in clipped and "a.1.txt, line 1 and 1 more" in clipped
    assert "without a label file" in unlabelled and "background.png" in unlabelled


def test_index_matches_decomposed_unicode_and_reports_invalid_rows(tmp_path, caplog):
    write_and_read_samples(tmp_path, "")
    Image.new("L", (20, 10)).save(tmp_path / "train/images/cafe\u0301.png")
    (tmp_path / "data.yaml").write_text("train: train.txt")
    (tmp_path / "train.txt").write_text("train/images/caf\xe9.png\ntrain/images/a.1.jpg")
    (tmp_path / "train/index.tsv").write_text("file\tgroup\ncaf\xe9.png\tanna\na.1\tbo\n")
    assert [sample.group for sample in open_dataset(tmp_path).read_samples("train")] == ["anna", ""]
    assert "index.tsv does not list" in caplog.text and "a.1.jpg" in caplog.text
    (tmp_path / "train/index.tsv").write_text('file\tgroup\na.1.jpg\t"bo\nb.jpg\tanna\n')
    with pytest.raises(MidgeError, match="unterminated quote"):
        open_dataset(tmp_path).read_samples("train")


def test_dataset_with_yaml_escape_in_path_suggests_slashes(tmp_path):
    with pytest.raises(MidgeError, match="between double quotes"):
        write_and_read_samples(tmp_path, "", 'train: "images\\train"')


def test_dataset_rejects_python_tag_in_yaml(tmp_path):
    with pytest.raises(MidgeError, match="not valid YAML"):
        write_and_read_samples(tmp_path, "", "train: !!python/object/apply:os.getcwd []")


@pytest.mark.parametrize(
    ("version", "message"),
    [("2", "newer midge"), ("one", "got 'one'"), ("[&a [0, 0], *a]", "got 'a list'")],
)
def test_dataset_with_unsupported_format_version_is_rejected(version, message, tmp_path):
    with pytest.raises(MidgeError, match=f"data.yaml.*{message}"):
        write_and_read_samples(tmp_path, "", f"train: train/images\nmidge_format: {version}")


def test_holdout_split_has_no_group_in_both_parts():
    samples = [Sample(Path(f"images/{i}.jpg"), (), f"room {i % 50}") for i in range(500)]
    kept, held_out = ({sample.group for sample in part} for part in split_holdout(samples, 0.2))
    assert 3 < len(held_out) < 20 and not kept & held_out


@pytest.mark.parametrize("scales", [(0.2, 0.2), (-0.5, 0.45), (1.5, 1.5)])
def test_affine_transform_moves_boxes_with_pixels(scales):
    rows, columns = np.indices((300, 400)) + 0.5
    image = 255 * (np.hypot((columns - 150) / 20, (rows - 100) / 35) < 1).astype(np.uint8)
    matrix = create_similarity_matrix((150, 100), (70, 60), scales, 0.3)
    rows, columns = np.nonzero(warp_affine(image, matrix, (162, 122), 0) > 127)
    actual = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert actual == pytest.approx(
        transform_boxes(np.array([[130.0, 65, 170, 135]]), matrix)[0], abs=1
    )


@pytest.mark.parametrize(
    "train", [r"C:\Users\me\hands\train\images", "/content/hands-3/train/images", "train.txt"]
)
def test_dataset_resolves_absolute_paths_of_another_machine(train, tmp_path):
    (tmp_path / "train.txt").write_bytes(
        b"data/train/images/a.1.jpg\r\nD:\\hands\\train\\images\\background.png\r\n"
    )
    first, background = write_and_read_samples(
        tmp_path, "0 .5 .5 .1 .1", f"train: {train}\nnames: [hand]"
    )
    assert first.labels[0].is_palm and background.labels == ()


def test_dataset_with_missing_split_fails_only_when_it_is_read(tmp_path):
    settings = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [hand]"
    assert len(write_and_read_samples(tmp_path, "", settings)) == 2
    with pytest.raises(MidgeError, match="valid/images does not exist"):
        open_dataset(tmp_path).read_samples("val")


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("[fist, five]", [(False, "fist"), (False, "five")]),
        ("[fist, five]\npalms: [five]", [(False, ""), (True, "five")]),
        ("[fist, stop]", [(False, "fist"), (True, "palm")]),
        ("[yield, stop]", [(False, "yield"), (True, "stop")]),
        ("[palm, other_hand]", [(True, "palm"), (False, "")]),
    ],
)
def test_dataset_labels_have_target_names(tmp_path, classes, expected):
    settings = f"train: train/images\nnames: {classes}"
    sample, _ = write_and_read_samples(tmp_path, "0 .5 .5 .1 .1\n1 .5 .5 .1 .1", settings)
    assert [(label.is_palm, label.target_name) for label in sample.labels] == expected
