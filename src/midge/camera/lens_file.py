"""Lens calibration files: midge's JSON, or the YAML of OpenCV or ROS."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from midge.camera.lens import Lens
from midge.camera.opencv_lens import convert_calibration, parse_yaml
from midge.core.errors import MidgeError
from midge.core.files import read_text, validate_readable_file, write_file
from midge.core.versioned import convert_parse_errors, validate_format_version

FORMAT_VERSION = 1
MAX_BYTES = 1 << 20
MAX_SIDE_PX = 1 << 15


def write_lens(path: Path, lens: Lens) -> None:
    """Write `lens` to `path` as midge's JSON."""
    write_file(path, json.dumps({"format": FORMAT_VERSION, **asdict(lens)}, indent=2) + "\n")


def read_lens(path: str | Path) -> Lens:
    """Read the lens in `path`, at the resolution of its calibration. See `Lens.resized`."""
    if (path := validate_readable_file(path)).stat().st_size > MAX_BYTES:
        raise MidgeError(f"{path}: not a lens file, which is JSON or YAML of under 1 MiB")
    with convert_parse_errors(path, "a lens file"):
        return _create_lens(_parse_fields(path))


def _parse_fields(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if text.lstrip().startswith("<"):
        raise ValueError("it is XML; give OpenCV's FileStorage a name that ends in .yaml")
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    document = json.loads(text) if is_json else parse_yaml(text)
    if not isinstance(document, dict):
        raise ValueError("expected midge's JSON, or a calibration in OpenCV's or ROS's YAML")
    if not document.keys() & {"format", "focal_px"}:
        return convert_calibration(document)
    if not is_json:
        raise ValueError("it has the keys of midge's format, so it must be JSON")
    validate_format_version(document["format"], FORMAT_VERSION, path)
    return document


def _create_lens(fields: dict[str, Any]) -> Lens:
    width, height = fields["width"], fields["height"]
    if not all(side in range(1, MAX_SIDE_PX + 1) for side in (width, height)):
        raise ValueError(f"width and height must be whole numbers from 1 to {MAX_SIDE_PX}")
    lens = Lens(
        int(width),
        int(height),
        _get_numbers(fields, "focal_px", 2),
        _get_numbers(fields, "centre_px", 2),
        _get_numbers(fields, "distortion", 4),
        fields.get("is_centred") is True,
    )
    if min(lens.focal_px) <= 0:
        raise ValueError(f"focal_px must be above 0, got {lens.focal_px}")
    if not (0 < lens.centre_px[0] < width and 0 < lens.centre_px[1] < height):
        raise ValueError(f"centre_px {lens.centre_px} lies outside the frame")
    if not lens.is_one_to_one():
        raise ValueError(f"distortion {lens.distortion} is not invertible: it folds the image over")
    return lens


def _get_numbers(fields: dict[str, Any], key: str, count: int) -> Any:
    values = fields[key]
    is_list = isinstance(values, list) and len(values) == count
    if not is_list or not all(type(x) in (int, float) and math.isfinite(x) for x in values):
        raise ValueError(f"{key} must be a list of {count} numbers")
    return tuple(map(float, values))
