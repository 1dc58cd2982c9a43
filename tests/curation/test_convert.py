import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.camera.images import read_image, read_image_size
from midge.datasets.yolo import open_dataset

BOX = pytest.approx((0.1, 0.2, 0.5, 0.8), abs=1e-5)


def write_annotation(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def write_noise_image(path, size=(200, 100), **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(str(path).encode())).integers(256, size=(*size[::-1], 3))
    Image.fromarray(noise.astype(np.uint8)).save(path, **options)


def convert_dataset(midge, *arguments):
    status, _, stderr = midge("data", "convert", *arguments, "--out", "out", "--overwrite")
    assert (status, stderr) == (0, "")
    dataset = open_dataset(Path("out"))
    return {
        split: {s.path.stem: s for s in dataset.read_samples(split)} for split in dataset.splits
    }


def create_hand_keypoints_m(is_curled=False, axis_scales=(1, 1, 1)):
    """Return a right hand 0.5 m away, with its palm facing the camera and its fingers up."""
    thumb = [(0.02 * k, -0.015 * k, 0) for k in range(1, 5)]
    joints = [(-0.09, 0), (-0.1, -0.04), (-0.07, -0.04), (-0.06, -0.02)]
    joints = joints if is_curled else [(-0.09, 0), (-0.13, 0), (-0.155, 0), (-0.18, 0)]
    fingers = [(x, y, z) for x in (0.03, 0.01, -0.01, -0.03) for y, z in joints]
    return np.add(np.multiply([(0, 0, 0), *thumb, *fingers], axis_scales), (0, 0.08, 0.5)).tolist()


def test_convert_freihand_projects_keypoints_and_classifies_poses(midge):
    away, lowered = (
        create_hand_keypoints_m(axis_scales=(-1, 1, -1)),
        create_hand_keypoints_m(axis_scales=(-1, -0.7, 1)),
    )
    write_annotation(
        "f/training_xyz.json",
        [create_hand_keypoints_m(), create_hand_keypoints_m(is_curled=True), away, lowered],
    )
    write_annotation("f/training_K.json", [[[500, 0, 112], [0, 500, 112], [0, 0, 1]]] * 4)
    write_annotation("f/evaluation_K.json", [])
    for index in range(16):
        write_noise_image(f"f/training/rgb/{index:08}.jpg", (224, 224))
    write_noise_image("f/training/mask/00000000.jpg")
    splits = convert_dataset(midge, "freihand", "f")
    assert len(splits["train"]) == 12 and len({int(name) % 4 for name in splits["val"]}) == 1
    labels = [s.labels[0] for _, s in sorted((splits["train"] | splits["val"]).items())]
    assert [x.pose for x in labels] == ["palm", "fist", "other", "other"] * 4
    assert [x.is_palm for x in labels] == [True, False, False, False] * 4
    assert np.multiply(labels[12].box, 224) == pytest.approx((74, 4, 200, 200), abs=0.01)

    paper = convert_dataset(midge, "freihand", "f", "--preset", "paper")
    squares = {name: s.labels[0] for part in paper.values() for name, s in part.items()}
    assert all(label.is_palm for label in squares.values())
    assert np.multiply(squares["00000000"].box, 224) == pytest.approx((47, 12, 224, 192), abs=0.01)


@pytest.mark.parametrize(("images", "subdirectory"), [("Images", "k/kitchen"), ("JPEGImages", "")])
def test_convert_sun2012_skips_images_with_people(midge, images, subdirectory):
    names = ["hand towel", "\nperson sitting\n", "People", "ottoman", "child", "salt & pepper"]
    names += ["skier", "driver occluded", "screw driver"]
    for index, name in enumerate(names):
        xml = f"<annotation><object><name>wall</name></object><object><name>{name}</name></object>"
        write_annotation(f"SUN/Annotations/{subdirectory}/sun_{index}.xml", xml + "</annotation>")
        write_noise_image(f"SUN/{images}/{subdirectory}/sun_{index}.jpg", (800, 600))
    kept = {
        n: s for part in convert_dataset(midge, "sun2012", "SUN").values() for n, s in part.items()
    }
    assert {name: sample.labels for name, sample in kept.items()} == {
        "sun_0": (),
        "sun_3": (),
        "sun_8": (),
    }
    with Image.open(kept["sun_0"].path) as image:
        assert (image.mode, image.size) == ("L", (400, 300))


def test_convert_hagrid_with_missing_gestures_converts_the_rest(midge):
    for split, gesture in (("train", "stop"), ("val", "peace"), ("test", "fist")):
        hands = {"bboxes": [[0.1, 0.2, 0.4, 0.6], [-0.001, 0.9, 0.1, 0.1]], "user_id": split}
        entry = hands | {"labels": [gesture, "no_gesture"], "united_bbox": None}
        write_annotation(f"h/hagrid_annotations/{split}/{gesture}.json", {gesture: entry})
        if gesture != "fist":
            write_noise_image(f"h/hagrid_dataset/{gesture}/{gesture}.jpg")
    splits = convert_dataset(midge, "hagrid", "h")
    (palm, lowered), (peace, _) = splits["train"]["stop"].labels, splits["val"]["peace"].labels
    assert palm.is_palm and palm.box == BOX and lowered.is_negative
    assert not peace.is_palm and not peace.is_negative
    assert splits["val"]["peace"].group == "val" and "test" not in splits
    status, _, stderr = midge("data", "convert", "hagrid", "h/hagrid_annotations/val", "--out", "o")
    assert status == 2 and "--pictures" in stderr


def create_coco(file_name="a.jpg", names=("hands", "palm", "fist"), **changes):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": 200, "height": 100}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 1, "bbox": [20, 20, 80, 60]} | changes,
            {"id": 2, "image_id": 7, "category_id": 2, "bbox": [150, 50, 50.5, 9], "iscrowd": 0},
        ],
    }


@pytest.mark.parametrize(
    ("annotations", "image_directory", "declared_path"),
    [
        ("annotations/instances_{}2017.json", "{}2017", "a.jpg"),
        ("{}/_annotations.coco.json", "{}", "a.jpg"),
        ("annotations/instances_{}.json", "images/{}", "a.jpg"),
        ("{}.json", "images/{}", "C:\\export\\images\\{}\\a.jpg"),
    ],
)
def test_convert_coco_finds_images_in_each_layout(
    midge, annotations, image_directory, declared_path
):
    for split, size in (("train", (200, 100)), ("val", (100, 50))):
        write_annotation(f"c/{annotations.format(split)}", create_coco(declared_path.format(split)))
        write_noise_image(f"c/{image_directory.format(split)}/a.jpg", size)
    write_annotation("c/annotations/captions_val2017.json", {"images": [], "annotations": []})
    write_annotation(
        "c/annotations/labels_val.json", create_coco() | {"annotations": [{"image_id": 7}]}
    )
    splits = convert_dataset(midge, "coco", "c")
    assert [read_image_size(part["a"].path)[0] for part in splits.values()] == [200, 100]
    for part in splits.values():
        palm, fist = part["a"].labels
        assert palm.is_palm and palm.box == BOX and fist.is_negative


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_coco(bbox=[0.1, 0.2, 0.4, 0.6]), "image 7: coordinates must be pixels"),
        (create_coco(bbox=[300, 20, 80, 60]), "image 7: the box has no area"),
        (create_coco(bbox=[20, 20, float("nan"), 60]), "image 7: coordinates must be finite"),
        (create_coco(bbox=None), "image 7: not a COCO image entry"),
        (create_coco(image_id=8), "annotation 1: image_id 8 is not listed"),
        (create_coco("b.jpg"), "no image b.jpg"),
        (create_coco("sideways.jpg"), "100x200 after EXIF rotation"),
        ('{"images": [\n{"id"', "not valid JSON: Expecting ':' delimiter: line 2"),
        ("[]", "no COCO JSON"),
    ],
)
def test_convert_coco_with_invalid_annotation_reports_cause(midge, content, message):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_noise_image("c/a.jpg")
    write_noise_image("c/sideways.jpg", exif=exif)
    write_annotation("c/result.json", content)
    status, _, stderr = midge("data", "convert", "coco", "c/result.json", "--out", "out")
    assert status == 2 and message in stderr and not Path("out").exists()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_read_image_size_with_exif_rotation_returns_upright_size(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 8
    write_noise_image(path := tmp_path / f"a.{suffix}", exif=exif)
    assert read_image_size(path) == read_image(path).shape[::-1] == (100, 200)


def create_voc(name, extra_xml="", size=(200, 100)):
    box = "<bndbox><xmin>21</xmin><ymin>21.0</ymin><xmax>100</xmax><ymax>80</ymax></bndbox>"
    return (
        f"<annotation><filename>stale.jpg</filename><size><width>{size[0]}</width>"
        f"<height>{size[1]}</height></size><object>{extra_xml}<name>{name}</name>{box}</object>"
        "</annotation>"
    )


def test_convert_voc_reads_boxes_flags_and_splits(midge):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    files = [
        create_voc("five", part),
        create_voc("five", "<difficult>1</difficult>"),
        create_voc("fist", size=(0, 0)),
    ]
    for name, content in zip("abc", files, strict=True):
        write_annotation(f"VOCdevkit/VOC2012/Annotations/{name}.xml", content)
        write_noise_image(f"VOCdevkit/VOC2012/JPEGImages/{name}.jpg")
        write_noise_image(f"VOCdevkit/VOC2012/SegmentationClass/{name}.png")
    write_annotation("VOCdevkit/VOC2012/ImageSets/Main/val.txt", "c\r\n")
    splits = convert_dataset(midge, "voc", "VOCdevkit", "--palm", "five")
    (palm,), (difficult,) = (splits["train"][name].labels for name in "ab")
    assert palm.is_palm and not difficult.is_palm and not difficult.is_negative
    assert palm.box == BOX and splits["val"]["c"].labels[0].box == BOX


@pytest.mark.parametrize(
    ("annotations", "image_directory"),
    [("{}", "{}"), ("{}/Annotations", "{}/JPEGImages"), ("Annotations/{}", "Data/{}")],
)
def test_convert_voc_with_duplicate_file_names_matches_images_by_directory(
    midge, annotations, image_directory
):
    for video, width in (("train", 200), ("val", 100), ("test", 50)):
        write_annotation(f"v/{annotations.format(video)}/caf\xe9.xml", create_voc("hand"))
        write_noise_image(f"v/{image_directory.format(video)}/cafe\u0301.jpg", (width, width // 2))
    splits = convert_dataset(midge, "voc", "v").values()
    assert [read_image_size(s.path)[0] for part in splits for s in part.values()] == [200, 100, 50]


def test_convert_with_truncated_image_reports_it_and_converts_the_rest(midge):
    for name in "abc":
        write_annotation(f"v/{name}.xml", create_voc("hand"))
        write_noise_image(f"v/{name}.jpg")
    Path("v/b.jpg").write_bytes(Path("v/b.jpg").read_bytes()[:2000])
    status, stdout, stderr = midge("data", "convert", "voc", "v", "--out", "out", "--json")
    assert status == 2 and "b.jpg: the image is truncated" in stderr
    assert [counts["palms"] for counts in json.loads(stdout)["splits"].values()] == [1, 1]


ROTATED_BOX = pytest.approx((0.15, 0.1, 0.45, 0.9), abs=1e-5)
"""BOX rotated by 90 degrees about its centre."""


def convert_labels(midge, kind, content, *options):
    """Convert one annotation file for a.jpg, and return the image's labels."""
    write_annotation(f"in/a.{'json' if kind == 'coco' else 'xml'}", content)
    write_noise_image("in/a.jpg")
    return convert_dataset(midge, kind, "in", *options)["train"]["a"].labels


@pytest.mark.parametrize(
    ("fields", "expected_box", "is_palm"),
    [
        ({"attributes": {"occluded": False, "rotation": 0.0}}, BOX, True),
        ({"attributes": {"rotation": 270.0}}, ROTATED_BOX, True),
        ({"bbox": [20, 20, 100, 80], "bbox_mode": 0}, BOX, True),
        ({"ignore": 1}, BOX, False),
        ({"iscrowd": "true"}, BOX, False),
        ({"attributes": {"difficult": True}}, BOX, False),
    ],
)
def test_convert_coco_applies_optional_box_fields(midge, fields, expected_box, is_palm):
    label, _ = convert_labels(midge, "coco", create_coco(**fields))
    assert (label.box, label.is_palm, label.is_negative) == (expected_box, is_palm, False)


def test_convert_coco_keeps_every_class(midge):
    labels = convert_labels(midge, "coco", create_coco(names=("x", "cone", "ball")))
    assert [label.target_name for label in labels] == ["cone", "ball"]


def test_convert_coco_without_palm_boxes_selects_no_other_class(midge):
    labels = convert_labels(midge, "coco", create_coco(names=("x", "palm", "like"), category_id=2))
    assert [label.is_palm for label in labels] == [False, False]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (create_coco(bbox=[20, 20, 80, 60, 0.5]), "rotated box"),
        (create_coco(angle=30), "angle of 30"),
        (create_coco(bbox=[30, 20, 80, 60]), "2 different annotations"),
    ],
)
def test_convert_coco_rejects_ambiguous_box(midge, second, message):
    write_noise_image("c/a.jpg")
    write_annotation("c/first.json", create_coco())
    write_annotation("c/second.json", second)
    status, _, stderr = midge("data", "convert", "coco", "c", "--out", "out")
    assert status == 2 and message in stderr


CVAT_SOURCE = "<source><annotation>Unknown</annotation><image>Unknown</image></source><size>"
ROTATION = (
    "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
)
ROBNDBOX = "<robndbox><cx>60</cx><cy>50</cy><w>80</w><h>60</h><angle>1.570796</angle></robndbox>"


@pytest.mark.parametrize(
    ("content", "expected_box", "is_palm"),
    [
        (create_voc("palm", ROTATION), ROTATED_BOX, True),
        (create_voc("palm", ROBNDBOX), ROTATED_BOX, True),
        (create_voc("palm").replace("<size>", CVAT_SOURCE).replace(">21", ">20"), BOX, True),
        (create_voc("palm", "<difficult>True</difficult>"), BOX, False),
        (create_voc("palm").replace("<object>", "<object><deleted>0</deleted>"), BOX, True),
    ],
    ids=["cvat_rotation", "rolabelimg", "cvat_origin", "difficult", "not_deleted"],
)
def test_convert_voc_applies_optional_box_fields(midge, content, expected_box, is_palm):
    (label,) = convert_labels(midge, "voc", content)
    assert (label.box, label.is_palm, label.is_negative) == (expected_box, is_palm, False)


def test_convert_voc_labels_hand_part_of_person_as_palm(midge):
    box = "<bndbox><xmin>31</xmin><ymin>11</ymin><xmax>90</xmax><ymax>90</ymax></bndbox>"
    person, hand = convert_labels(
        midge, "voc", create_voc("person", f"<part><name>hand</name>{box}</part>")
    )
    assert (person.is_palm, hand.is_palm, hand.box) == (False, True, ROTATED_BOX)


def test_convert_voc_reads_cvat_subsets_and_reports_unannotated_images(midge):
    for name in ("clip/a", "clip/b"):
        write_annotation(f"v/Annotations/{name}.xml", create_voc("palm"))
        write_noise_image(f"v/JPEGImages/{name}.jpg")
    write_noise_image("v/JPEGImages/clip/c.jpg")
    write_annotation("v/ImageSets/Main/Validation.txt", "clip/b\n")
    stdout = midge("data", "convert", "voc", "v", "--out", "out")[1]
    assert [path.name for path in Path("out/val/images").iterdir()] == ["b.jpg"]
    assert "nothing annotates them: v/JPEGImages/clip/c.jpg" in stdout
