"""The input of every format's reader, and the parsing that the readers have in common."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from midge.camera.images import list_files, read_image_size, read_orientation
from midge.core.errors import MidgeError
from midge.core.files import read_text, validate_readable_file
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.samples import Label, TargetClasses, is_hand_name, select_targets
from midge.datasets.yolo_labels import clip_box

MAX_XML_BYTES = 16 * 2**20
_EXCLUDING_FLAGS = {
    "iscrowd": "crowd",
    "is_crowd": "crowd",
    "difficult": "difficult",
    "ignore": "ignored",
}
"""Flags that make a box neither a target nor a negative, with the pose that records each."""


@dataclass(frozen=True)
class Source:
    """A published dataset at `path`, and the options for reading it."""

    path: Path
    image_directory: Path | None = None
    """Overrides the format's default location of the images."""
    selected_names: Sequence[str] = ()
    """The classes that form the only target. If empty, every class is one."""
    is_paper_preset: bool = False
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    @property
    def image_root(self) -> Path:
        """The directory that contains the images, at any depth."""
        directory = self.path if self.path.is_dir() else self.path.parent
        is_annotation_directory = directory.resolve().name.lower().endswith("annotations")
        return self.image_directory or (
            directory.resolve().parent if is_annotation_directory else directory
        )

    def list_annotation_files(self, suffix: str) -> list[Path]:
        """Return the files with `suffix` below `path`, or `path` itself if it is a file."""
        files = list_files(self.path, frozenset([suffix])) if self.path.is_dir() else [self.path]
        if not files:
            raise MidgeError(f"{self.path}: no {suffix} files; expected the unpacked dataset")
        self.diagnostics.input_paths += files
        return files

    def select_targets(
        self, used_names: Iterable[str], declared_names: Iterable[str] = ()
    ) -> TargetClasses:
        """Return the target classes among `used_names`, the classes that have boxes.

        `declared_names` without a box count too where they prevent another class from being taken
        for the palm: if they name a hand or are selected, or if only one class has boxes.
        """
        names = set(used_names)
        is_single = len(names) == 1
        names |= {
            n for n in declared_names if is_single or is_hand_name(n) or n in self.selected_names
        }
        targets = select_targets(sorted(names), self.selected_names, self.path)
        for name in sorted({*targets.list_inferred_names()} - {*self.selected_names}):
            self.diagnostics.add_note("classes taken as the detector's target", name)
        return targets

    def normalize_labels(
        self,
        image_path: Path,
        declared_size: Sequence[float],
        labels_px: Sequence[Label],
        location: str,
    ) -> tuple[Label, ...]:
        """Return `labels_px` with normalized, clipped boxes. Errors name the source `location`.

        The boxes are in pixels of `declared_size` (width, height), or of the image at `image_path`
        if that is zero.
        """
        actual = read_image_size(image_path)
        width, height = declared_size if min(declared_size) > 0 else actual
        if labels_px and abs(width * actual[1] - height * actual[0]) > 0.02 * width * actual[1]:
            raise MidgeError(
                f"{location}: the boxes are for {width:g}x{height:g} pixels, but {image_path} is "
                f"{actual[0]}x{actual[1]} after EXIF rotation"
            )
        if labels_px and (width, height) != actual:
            self.diagnostics.add_note(
                "images whose boxes were scaled from another declared size", image_path
            )
        if labels_px and read_orientation(image_path) != 1:
            self.diagnostics.add_note(
                "images rotated by EXIF, whose boxes are taken as upright", image_path
            )
        labels = []
        for label in labels_px:
            if max(label.box) <= 1.02:
                raise MidgeError(
                    f"{location}: coordinates must be pixels, not normalized, got {label.box}"
                )
            corners = [x / side for x, side in zip(label.box, (width, height) * 2, strict=True)]
            labels.append(replace(label, box=clip_box(corners, location, self.diagnostics)))
        return tuple(labels)


def rotate_box(box: Sequence[float], angle_rad: float) -> tuple[float, float, float, float]:
    """Return the axis-aligned bounds of `box` after a rotation about its centre."""
    x0, y0, x1, y1 = box
    if not angle_rad:
        return x0, y0, x1, y1
    cosine, sine, width, height = (
        abs(math.cos(angle_rad)),
        abs(math.sin(angle_rad)),
        x1 - x0,
        y1 - y0,
    )
    margin_x = (width * cosine + height * sine - width) / 2
    margin_y = (width * sine + height * cosine - height) / 2
    return x0 - margin_x, y0 - margin_y, x1 + margin_x, y1 + margin_y


def create_label(
    box_px: Sequence[float], name: str, targets: TargetClasses, fields: Mapping[str, Any]
) -> Label:
    """Return the label of `box_px`, given its class `name` and its annotation's other `fields`.

    `fields["attributes"]` holds CVAT's, whose `rotation` is in degrees about the box's centre.
    """
    attributes = fields.get("attributes")
    attributes = attributes if isinstance(attributes, dict) else {}
    for key in ("rotation", "angle", "theta"):
        if float(fields.get(key) or 0):
            raise ValueError(
                f"its {key} of {fields[key]} has no known unit and pivot; export corners"
            )
    box = rotate_box(box_px, math.radians(float(attributes.get("rotation") or 0)))
    for key, pose in _EXCLUDING_FLAGS.items():
        is_set = _parse_flag(fields.get(key)) or _parse_flag(attributes.get(key))
        if is_set and (name in targets.names or key == "ignore"):
            return Label(box, False, pose)
    return targets.create_label(box, name, "")


def _parse_flag(value: object) -> bool:
    text = str(value or 0).strip().lower()
    return text in ("true", "yes") or (
        text not in ("false", "no", "unspecified") and float(text) != 0
    )


@contextmanager
def translate_field_errors(location: object, expected: str) -> Iterator[None]:
    """Convert a missing or mistyped field in the block to a MidgeError.

    The message names the source `location` and the `expected` content.
    """
    try:
        yield
    except KeyError as error:
        raise MidgeError(f"{location}: not {expected}: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise MidgeError(f"{location}: not {expected}: {error!s:.200}") from None


def read_json(path: Path, unused_keys: Sequence[str] = ()) -> Any:
    """Parse the JSON file at `path`, dropping `unused_keys` while parsing.

    This saves memory: polygons and landmarks make up most of an annotation file.
    """
    try:
        return json.loads(
            read_text(path),
            object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k not in unused_keys},
        )
    except (ValueError, RecursionError) as error:
        raise MidgeError(f"{path}: not valid JSON: {error}") from None


def read_annotation_xml(path: Path) -> ElementTree.Element:
    """Return the <annotation> root element of the XML file at `path`."""
    if validate_readable_file(path).stat().st_size > MAX_XML_BYTES:
        raise MidgeError(f"{path}: over the limit of {MAX_XML_BYTES >> 20} MiB for an XML file")
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise MidgeError(f"{path}: not valid XML: {error}") from None
    if root.tag != "annotation":
        raise MidgeError(f"{path}: expected the root element <annotation>, got <{root.tag}>")
    return root


def get_child_text(element: ElementTree.Element, tag: str) -> str:
    """Return the stripped text of the child `tag` of `element`, or "" if there is none."""
    return element.findtext(tag, "").strip()
