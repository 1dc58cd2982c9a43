"""Class names, label files and fields in the layouts that exporters and users produce."""

from pathlib import Path

import numpy as np
import pytest

from midge.core.errors import MidgeError
from midge.core.files import write_files
from midge.datasets.yolo import read_evaluation_sets

ROW = "1 0.5 0.5 0.2 0.4\n"
NAMES = "fist\r\npalm\r\n"
BASE = {"data.yaml": "val: images\nnames: [fist, palm]", "images/a.jpg": ""}
KEYPOINTS = np.random.default_rng(0).uniform((0.4, 0.3), (0.6, 0.7), (21, 2))


@pytest.fixture
def read_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_read(files, argument="."):
        write_files(Path("set"), files)
        (samples,) = read_evaluation_sets(Path("set", argument)).values()
        return samples

    return write_and_read


def assert_one_palm(samples):
    ((label,),) = (sample.labels for sample in samples)
    assert label.is_palm and label.box == pytest.approx((0.4, 0.3, 0.6, 0.7))


@pytest.mark.parametrize(
    ("names", "image_directory", "label_directory", "argument"),
    [
        ({"obj.names": NAMES}, "obj_train_data", "obj_train_data", "obj_train_data"),
        ({"Classes.TXT": NAMES}, "images/x/y", "labels/x/y", "images/x/y"),
        ({"labels/classes.txt": NAMES}, "images", "labels", "images"),
        ({"labels/val/classes.txt": NAMES}, "images/val", "labels/val", "."),
        ({"x/_darknet.labels": NAMES}, "x", "x", "."),
        ({"hands.yml": "val: x\nnames: [fist, palm]"}, "x/images", "x/labels", "x"),
        ({"data.yaml": "val: x", "classes.txt": NAMES}, "x", "x", "."),
        ({"data.yaml": "Validation: x\nClasses: [fist, palm]"}, "x", "x", "."),
        ({"data.yaml": "val: x\nnames: a.names", "a.names": NAMES}, "x", "x", "."),
        ({"data.yaml": "names: [palm, fist]", "x/classes.txt": NAMES}, "x", "x", "x"),
    ],
)
def test_dataset_finds_class_names_in_each_layout(
    read_samples, names, image_directory, label_directory, argument
):
    files = {f"{image_directory}/a.jpg": "", f"{label_directory}/a.txt": ROW}
    assert_one_palm(read_samples(files | names, argument))


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/a.jpg", "labels/a.TXT"),
        ("images/IMG_1.JPG", "Labels/img_1.txt"),
        ("IMAGES/a.jpg", "labels/a.jpg.txt"),
        ("images/caf\xe9.jpg", "labels/cafe\u0301.txt"),
    ],
)
def test_label_lookup_ignores_case_and_unicode_form(read_samples, image, label):
    assert_one_palm(read_samples({image: "", label: ROW, "classes.txt": NAMES}))


def test_label_lookup_prefers_image_with_exact_name(read_samples):
    upper, lower = read_samples(BASE | {"images/A.jpg": "", "labels/a.txt": ROW})
    assert (len(upper.labels), len(lower.labels)) == (0, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"annotations/a.txt": ROW}, "there is .*annotations/a.txt"),
        ({"images/a.xml": "", "images/b.jpg": "", "labels/b.txt": ROW}, "convert voc"),
        ({"images/a.json": "{}"}, "a.json annotates it"),
        ({"images/b.HEIC": ""}, "cannot read HEIC"),
        ({"labels/a.txt": ROW, "labels/a.TXT": ""}, "ambiguous label file"),
        ({"labels/a.txt": "1 .5 .5 .2 .4 45"}, "angle"),
        ({"labels/a.txt": ROW[:-1] + "".join(f" {x} {y}" for x, y in KEYPOINTS)}, "kpt_shape"),
        ({"labels/a.txt": ROW[:-1] + "".join(f" {x} {y} 2" for x, y in KEYPOINTS)}, "kpt_shape"),
        ({"labels/a.txt": ROW, "data.yaml": "val: images\nnames: {0: palm, 2: x}"}, "1 is not one"),
        ({"data.yaml": "val: images\nnames: {0: palm, 0: x}"}, "repeats the key 0"),
        ({"data.yaml": "val: images\nnames: fist, palm"}, "one string"),
        (
            {"data.yaml": "val: images", "classes.txt": "a", "labels/classes.txt": "b"},
            "differently",
        ),
        ({"labels/a.txt": ROW, "index.tsv": "file\tgroup\tposes\na.jpg\tx\tfist,palm"}, "2 poses"),
        ({"index.tsv": "file\tgroup\na.jpg\tx\na.jpg\ty"}, "listed twice"),
    ],
)
def test_dataset_with_ambiguous_files_is_rejected(read_samples, files, message):
    with pytest.raises(MidgeError, match=message):
        read_samples(BASE | files)


def test_dataset_logs_its_assumptions(read_samples, caplog):
    files = {"labels/b.txt": "0 .5 .5 .2 .4 .9", "images/b.jpg": "", "labels/c.txt": ROW}
    read_samples(BASE | files | {"data.yaml": "val: images\nnmaes: [fist, palm]"})
    for expected in ("nmaes", "without class names", "images/a.jpg", "labels/c.txt", "sixth field"):
        assert expected in caplog.text
