"""COCO JSON: lists of images, categories, and annotations with x, y, width and height in pixels."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midge.core.errors import MidgeError
from midge.curation.formats.image_lookup import ImageLookup
from midge.curation.formats.source import Source, create_label, read_json, translate_field_errors
from midge.curation.scenes import find_split_name
from midge.datasets.samples import Label, Sample, TargetClasses

OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
"""The files that COCO's archives keep beside instances_*.json."""


@dataclass(frozen=True)
class _CocoFile:
    path: Path
    images: list[Any]
    objects: dict[str, list[tuple[str, Any]]]
    """By image id: each annotation with its category's name."""
    declared_names: set[str]
    """Without supercategories, which Roboflow lists among the categories."""


def read_samples(source: Source) -> Iterator[tuple[str, Sample]]:
    """Yield the split and the sample of each image in the COCO files of `source`."""
    files = [
        file for path in source.list_annotation_files(".json") if (file := _load_file(path, source))
    ]
    if not files:
        raise MidgeError(f"{source.path}: no COCO JSON with images, categories and boxes")
    used_names = {name for file in files for pairs in file.objects.values() for name, _ in pairs}
    declared_names = {name for file in files for name in file.declared_names}
    targets = source.select_targets(used_names, declared_names)
    image_lookup = ImageLookup(source.image_root, source.diagnostics)
    for file in files:
        split = find_split_name(file.path.stem) or find_split_name(file.path.parent.name) or "train"
        for image in file.images:
            location = f"{file.path}, image {image['id']}"
            with (
                source.diagnostics.collect_errors(),
                translate_field_errors(location, "a COCO image entry"),
            ):
                image_path = image_lookup.find_image(image["file_name"], file.path)
                size = [float(image.get(side) or 0) for side in ("width", "height")]
                annotations = file.objects.get(str(image["id"]), [])
                objects = [
                    _parse_label_px(annotation, name, targets) for name, annotation in annotations
                ]
                labels = source.normalize_labels(image_path, size, objects, location)
                yield split, Sample(image_path, labels)
    image_lookup.report_unused()


def _load_file(path: Path, source: Source) -> _CocoFile | None:
    """Parse the COCO file at `path`. Return None, with a note, if it is not for detection."""
    if path != source.path and path.name.startswith(OTHER_TASK_PREFIXES):
        source.diagnostics.add_note("JSON files left out because they are for other tasks", path)
        return None
    content = read_json(path, unused_keys=("segmentation", "keypoints", "coco_url", "flickr_url"))
    if not (isinstance(content, dict) and "images" in content):
        source.diagnostics.add_note("JSON files left out because they are not in COCO format", path)
        return None
    with translate_field_errors(path, "COCO JSON"):
        if content["annotations"] and not any(
            "bbox" in annotation for annotation in content["annotations"]
        ):
            source.diagnostics.add_note("JSON files left out because they have no boxes", path)
            return None
        categories = [
            (str(entry["id"]), str(entry["name"]).strip()) for entry in content["categories"]
        ]
        names = dict(categories)
        if len(set(categories)) > len(names):
            raise MidgeError(f"{path}: two categories have the same id")
        parents = {
            category.get("supercategory")
            for category in content["categories"]
            if category.get("supercategory") != category["name"]
        }
        ids = {str(image["id"]) for image in content["images"]}
        if len(ids) < len(content["images"]):
            raise MidgeError(f"{path}: two images have the same id")
        if any(annotation.get("score") not in (None, 1) for annotation in content["annotations"]):
            source.diagnostics.add_note(
                "JSON files whose scores were ignored, so every box counts", path
            )
        objects = defaultdict(list)
        for annotation in content["annotations"]:
            for key, known_ids in (("image_id", ids), ("category_id", names)):
                if str(annotation[key]) not in known_ids:
                    location = f"{path}, annotation {annotation.get('id')}"
                    raise MidgeError(f"{location}: {key} {annotation[key]} is not listed")
            name = names[str(annotation["category_id"])]
            objects[str(annotation["image_id"])].append((name, annotation))
        return _CocoFile(path, content["images"], objects, set(names.values()) - parents)


def _parse_label_px(annotation: Any, name: str, targets: TargetClasses) -> Label:
    if len(values := annotation["bbox"]) != 4:
        hint = "; a rotated box's angle has no standard unit" * (len(values) == 5)
        raise ValueError(f"bbox has {len(values)} values, not x, y, width and height{hint}")
    x, y, third, fourth = map(float, values)
    # Detectron2 declares the convention, as a number or a name.
    mode = str(annotation.get("bbox_mode", 1)).removeprefix("BoxMode.")
    if mode not in ("0", "XYXY_ABS", "1", "XYWH_ABS"):
        raise ValueError(f"bbox_mode {mode} is neither XYXY_ABS nor XYWH_ABS")
    far_corner = (third, fourth) if mode in ("0", "XYXY_ABS") else (x + third, y + fourth)
    return create_label((x, y, *far_corner), name, targets, annotation)
