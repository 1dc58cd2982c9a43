"""Pascal VOC: one XML file per image, with boxes as inclusive, one-based pixel coordinates."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

from midge.core.files import read_text
from midge.curation.formats.image_lookup import ImageLookup
from midge.curation.formats.source import (
    Source,
    create_label,
    get_child_text,
    read_annotation_xml,
    rotate_box,
    translate_field_errors,
)
from midge.curation.scenes import find_split_name
from midge.datasets.samples import Label, Sample, TargetClasses, is_hand_name, parse_split_name
from midge.datasets.yolo_paths import normalize_separators, normalize_unicode


def read_samples(source: Source) -> Iterator[tuple[str, Sample]]:
    """Yield the split and the sample of each VOC annotation in `source`."""
    files, names, part_names = [], set(), set()
    for file in source.list_annotation_files(".xml"):
        with source.diagnostics.collect_errors():
            root = read_annotation_xml(file)
            names |= {get_child_text(element, "name") for element in _find_objects(root)}
            part_names |= {get_child_text(element, "name") for element in root.iter("part")}
            files.append(file)
    # The original VOC dataset annotates hands as parts of a person.
    uses_parts = not any(map(is_hand_name, names))
    names |= {
        n for n in part_names if n in source.selected_names or (uses_parts and is_hand_name(n))
    }
    targets = source.select_targets(names, _read_label_map(source.image_root))
    image_lookup, read_splits = (
        ImageLookup(source.image_root, source.diagnostics),
        cache(_read_splits),
    )
    for file in files:
        with (
            source.diagnostics.collect_errors(),
            translate_field_errors(file, "a Pascal VOC annotation"),
        ):
            root = read_annotation_xml(file)
            # <filename> goes stale when an image and its annotation are renamed together.
            declared = PureWindowsPath(get_child_text(root, "filename"))
            uses_filename = declared.stem == file.stem or (
                file.stem not in image_lookup and declared.name
            )
            image_path = image_lookup.find_image(
                declared.name if uses_filename else f"{file.stem}.jpg", file
            )
            size = [
                float(get_child_text(root, f"size/{side}") or 0) for side in ("width", "height")
            ]
            objects = list(_read_labels_px(root, targets, source, file))
            directory_names = file.relative_to(source.path).parts[:-1]
            release, key = _locate_in_release(file)
            yield (
                read_splits(release).get(key)
                or find_split_name(" ".join(directory_names))
                or "train",
                Sample(image_path, source.normalize_labels(image_path, size, objects, str(file))),
            )
    image_lookup.report_unused()


def _find_objects(root: Element) -> list[Element]:
    """Return the objects of `root`, except the deleted ones that LabelMe's exports retain."""
    return [element for element in root.iter("object") if get_child_text(element, "deleted") != "1"]


def _read_labels_px(
    root: Element, targets: TargetClasses, source: Source, file: Path
) -> Iterator[Label]:
    # CVAT and Datumaro, which fill in <source> like this, write zero-based coordinates.
    is_cvat = all(
        get_child_text(root, f"source/{tag}") == "Unknown" for tag in ("annotation", "image")
    )
    for element in _find_objects(root):
        yield from _parse_object(element, targets, 0 if is_cvat else 1)
        for part in element.iter("part"):
            if (
                get_child_text(part, "name") in targets.palm_names
                and get_child_text(element, "name") not in targets.palm_names
            ):
                yield from _parse_object(part, targets, 0 if is_cvat else 1)
            else:
                source.diagnostics.add_note("files whose objects' parts were ignored", file)


def _parse_object(element: Element, targets: TargetClasses, origin_px: int) -> Iterator[Label]:
    if not (name := get_child_text(element, "name")):
        raise KeyError("name")
    fields: dict[str, Any] = {child.tag: (child.text or "").strip() for child in element}
    fields["attributes"] = {
        get_child_text(attribute, "name"): get_child_text(attribute, "value")
        for attribute in element.findall("attributes/attribute")
    }
    boxes = element.findall("robndbox") or element.findall("bndbox")
    if not boxes:
        raise KeyError("bndbox")
    for box in boxes:
        if box.tag == "robndbox":  # roLabelImg's rotated box, with its angle in radians.
            x, y, width, height, angle_rad = _parse_numbers(box, "cx", "cy", "w", "h", "angle")
            unrotated = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            yield create_label(rotate_box(unrotated, angle_rad), name, targets, fields)
        else:
            x0, y0, x1, y1 = _parse_numbers(box, "xmin", "ymin", "xmax", "ymax")
            x0, y0 = (value - origin_px if value >= origin_px else value for value in (x0, y0))
            box_fields = {child.tag: (child.text or "").strip() for child in box}
            yield create_label((x0, y0, x1, y1), name, targets, fields | box_fields)


def _parse_numbers(box: Element, *tags: str) -> list[float]:
    if missing := [tag for tag in tags if not get_child_text(box, tag)]:
        raise KeyError(f"{box.tag}/{missing[0]}")
    return [float(get_child_text(box, tag)) for tag in tags]


def _read_label_map(directory: Path) -> set[str]:
    """Return the classes that CVAT declares in labelmap.txt."""
    lines = read_text(file).splitlines() if (file := directory / "labelmap.txt").exists() else []
    names = {line.partition(":")[0].strip() for line in lines if not line.startswith("#")}
    return names - {"", "background"}


def _locate_in_release(file: Path) -> tuple[Path, str]:
    """Return the directory that holds ImageSets, and the name by which they list `file`."""
    file = file.resolve()
    directory = next((p for p in file.parents if p.name.lower() == "annotations"), file.parent)
    return directory.parent, normalize_unicode(str(file.relative_to(directory).with_suffix("")))


def _read_splits(release: Path) -> dict[str, str]:
    """Return the val or test split of each name that ImageSets/Main lists in one."""
    splits: dict[str, str] = {}
    for split in ("val", "test"):
        for file in sorted(release.glob("ImageSets/Main/*.[tT][xX][tT]")):
            if parse_split_name(file.stem) == split:
                for line in filter(None, map(str.strip, read_text(file).splitlines())):
                    name = normalize_unicode(str(normalize_separators(line.strip('"'))))
                    splits |= dict.fromkeys((name, name.removesuffix(".jpg")), split)
    return splits
