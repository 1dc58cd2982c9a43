"""YOLO label files: one row per box or polygon of an image."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from midge.core.errors import MidgeError
from midge.core.files import read_text
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.samples import Label
from midge.datasets.yolo_classes import Classes

MAX_OVERHANG = 0.02
"""How far a coordinate may lie outside [0, 1]. Beyond this, it is assumed not to be normalized."""
ROUNDING_TOLERANCE = 1e-4
_MIN_KEYPOINT_COUNT = 5


def read_labels(
    path: Path, classes: Classes, poses: Sequence[str], diagnostics: Diagnostics
) -> tuple[Label, ...]:
    """Return the labels in the file at `path`, without duplicates. An empty file has none.

    `poses` is empty, or has one entry per row. Corrections are noted in `diagnostics`.
    """
    labels: dict[Label, None] = {}
    lines = read_text(path).splitlines()
    rows = [
        (line_number, line.split()) for line_number, line in enumerate(lines, 1) if line.strip()
    ]
    if poses and len(poses) != len(rows):
        raise MidgeError(f"{path} has {len(rows)} rows, but index.tsv gives it {len(poses)} poses")
    for (line_number, fields), pose in zip(rows, poses or [""] * len(rows), strict=True):
        location = f"{path}, line {line_number}"
        try:
            class_index, corners = _parse_row(fields, classes)
        except ValueError as error:
            raise MidgeError(f"{location}: {error}") from None
        if len(fields) == 6:
            diagnostics.add_note("rows whose sixth field was ignored as a confidence", location)
        label = classes.create_label(clip_box(corners, location, diagnostics), class_index, pose)
        if label in labels:
            diagnostics.add_note("duplicate rows dropped", location)
        labels[label] = None
    return tuple(labels)


def format_label_rows(labels: Iterable[Label], class_names: Sequence[str]) -> str:
    """Return the label file text of `labels`, indexed by `class_names`, then all others."""
    rows = []
    for label in labels:
        x0, y0, x1, y1 = label.box
        numbers = ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)
        name = label.target_name
        index = class_names.index(name) if name else len(class_names)
        rows.append(f"{index} {' '.join(f'{x:.6g}' for x in numbers)}\n")
    return "".join(rows)


def clip_box(
    corners: Sequence[float], location: object, diagnostics: Diagnostics
) -> tuple[float, float, float, float]:
    """Return the normalized `corners` (x0, y0, x1, y1), clipped to [0, 1].

    Raises MidgeError, naming the source `location`, if they are not finite or no area remains.
    """
    if not all(map(math.isfinite, corners)):
        raise MidgeError(f"{location}: coordinates must be finite, got {tuple(corners)}")
    x0, y0, x1, y1 = (min(max(float(value), 0.0), 1.0) for value in corners)
    if not (x0 < x1 and y0 < y1):
        raise MidgeError(f"{location}: the box has no area inside the image")
    if min(corners) < -ROUNDING_TOLERANCE or max(corners) > 1 + ROUNDING_TOLERANCE:
        diagnostics.add_note("boxes clipped to the image's edge", location)
    return x0, y0, x1, y1


def _parse_row(fields: list[str], classes: Classes) -> tuple[int, tuple[float, ...]]:
    """Return the class index and the corners. Raises ValueError with the cause."""
    try:
        index, *values = (float(text) for text in fields)
    except ValueError:
        raise ValueError(f"expected space-separated numbers: {' '.join(fields):.60}") from None
    if not index.is_integer() or int(index) not in classes:
        raise ValueError(f"{fields[0]} is not one of the dataset's classes")
    if classes.keypoint_field_count and len(values) - classes.keypoint_field_count in (4, 5):
        values = values[:4]
    elif len(values) == 5 and not 0 <= values.pop() <= 1:
        raise ValueError(
            f"the sixth field, {fields[5]}, is not a confidence in [0, 1]: remove it if it is a "
            "track id, or export four corners if it is an angle"
        )
    elif len(values) > 4 and (classes.keypoint_field_count or _has_keypoints(values)):
        raise ValueError(
            f"{len(values) - 4} values follow the box; if they are keypoints, data.yaml needs "
            "a matching kpt_shape, such as [21, 3]"
        )
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"expected a class, then a box or a polygon, not {len(fields)} fields")
    if not all(-MAX_OVERHANG <= value <= 1 + MAX_OVERHANG for value in values):
        raise ValueError(
            f"coordinates must be normalized to [0, 1], not pixels, got {' '.join(fields[1:]):.60}"
        )
    if len(values) > 4:
        return int(index), (
            min(values[::2]),
            min(values[1::2]),
            max(values[::2]),
            max(values[1::2]),
        )
    x, y, width, height = values
    return int(index), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _has_keypoints(values: Sequence[float]) -> bool:
    """Return whether `values` are a box and its keypoints, rather than a polygon.

    Keypoints have visibility flags, or else fill the box while its size, read as a second vertex,
    lies outside it.
    """
    centre, size, rest = np.array(values[:2]), np.array(values[2:4]), np.array(values[4:])
    if len(rest) % 3 == 0 and len(rest) > 6 and set(rest[2::3]) <= {0, 1, 2} and rest[2::3].any():
        return True
    if len(rest) % 2 or not np.isfinite(values).all():
        return False
    points = rest.reshape(-1, 2)
    points = points[points.any(axis=1)]  # An invisible keypoint is stored as 0 0.
    max_offset = size / 2 + MAX_OVERHANG
    return bool(
        len(points) >= _MIN_KEYPOINT_COUNT
        and (np.abs(points - centre) <= max_offset).all()
        and (np.ptp(points, axis=0) > size / 2).all()
        and (np.abs(size - centre) > max_offset).any()
    )
