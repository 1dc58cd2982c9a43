"""Calibrations as OpenCV's FileStorage and ROS's camera_calibration write them."""

import re
from typing import Any

import cv2
import numpy as np
import yaml

from midge.core.arrays import Floats

_KEYS = {
    "camera_matrix": ("cameramatrix", "k", "mtx", "intrinsicmatrix"),
    "distortion_coefficients": ("distortioncoefficients", "distcoeffs", "distcoeff", "d", "dist"),
    "image_width": ("imagewidth", "width"),
    "image_height": ("imageheight", "height"),
    "image_size": ("imagesize", "cameraresolution", "resolution"),
}
"""Each key's spellings, in lower case and without underscores."""
_FISHEYE_MODELS = ("equidistant", "fisheye")
_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial")
_GRID_SIDE_COUNT = 40
_MAX_RMS_ERROR = 0.002
"""Of a refitted lens, as a fraction of the image's width."""


def parse_yaml(text: str) -> Any:
    """Return the first document, with every scalar as a string and tags ignored."""
    # OpenCV before 5 starts with "%YAML:1.0", which is not a valid directive.
    try:
        return next(yaml.load_all(re.sub(r"\A\s*%YAML.*", "", text), yaml.BaseLoader), None)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None


def convert_calibration(calibration: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of midge's lens file. Raises ValueError with the cause."""
    values = {str(key).lower().replace("_", ""): value for key, value in calibration.items()}
    matrix = _get_numbers(values, "camera_matrix")
    coefficients = _get_numbers(values, "distortion_coefficients")
    if len(matrix) != 9 or matrix[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1]:
        raise ValueError("camera_matrix must be the 9 numbers fx, 0, cx, 0, fy, cy, 0, 0, 1")
    if min(matrix[[0, 4]]) <= 0:
        raise ValueError("the focal lengths in camera_matrix must be above 0")
    if values.keys() & _KEYS["image_size"]:
        size = _get_numbers(values, "image_size")
    else:
        size = np.r_[_get_numbers(values, "image_width"), _get_numbers(values, "image_height")]
    if len(size) != 2 or min(size) < 1:
        raise ValueError("the image size must be one width and one height, above 0")
    model = str(values.get("distortionmodel") or "plumb_bob").lower()
    if model not in _PINHOLE_MODELS + _FISHEYE_MODELS:
        supported = ", ".join(_PINHOLE_MODELS + _FISHEYE_MODELS)
        raise ValueError(f"distortion_model {model:.40} is not one of: {supported}")
    is_fisheye = model in _FISHEYE_MODELS or str(values.get("fisheyemodel")) == "1"
    counts = (4,) if is_fisheye else (4, 5, 8, 12, 14)
    if len(coefficients) not in counts:
        raise ValueError(f"{len(coefficients)} distortion_coefficients; expected one of {counts}")
    focal_px, distortion = matrix[[0, 4]], coefficients[:4]
    if is_fisheye or coefficients[4:].any() or matrix[1]:
        scale, distortion = _fit_distortion(matrix.reshape(3, 3), coefficients, size, is_fisheye)
        focal_px = focal_px * scale
    return {
        "width": float(size[0]),
        "height": float(size[1]),
        "focal_px": focal_px.tolist(),
        # OpenCV puts the origin at the centre of the first pixel, and Lens at its outer corner.
        "centre_px": (matrix[[2, 5]] + 0.5).tolist(),
        "distortion": distortion.tolist(),
    }


def _get_numbers(values: dict[str, Any], key: str) -> Floats:
    """Return a scalar, a list, a list of rows or a matrix's `data` as a flat array."""
    if (value := next((values[name] for name in _KEYS[key] if name in values), None)) is None:
        raise ValueError(f"it has no {key}")
    value = value.get("data") if isinstance(value, dict) else value
    rows: list[Any] = value if isinstance(value, list) else [value]
    try:
        numbers = np.array(
            [float(x) for row in rows[:99] for x in (row[:99] if isinstance(row, list) else [row])]
        )
    except (TypeError, ValueError):
        raise ValueError(f"{key} must hold plain numbers, with a decimal point") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{key} must hold finite numbers")
    return numbers


def _fit_distortion(
    matrix: Floats, coefficients: Floats, size: Floats, is_fisheye: bool
) -> tuple[float, Floats]:
    """Return a factor for the focal lengths and the k1, k2, p1, p2 of the closest projection."""
    axes = (np.linspace(0, side - 1, _GRID_SIDE_COUNT) for side in size)
    pixels = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    distorted = np.linalg.solve(matrix, np.c_[pixels, np.ones(len(pixels))].T).T[:, None, :2].copy()
    identity, zero = np.eye(3), np.zeros(3)
    if is_fisheye:
        rays = cv2.fisheye.undistortPoints(distorted, identity, coefficients)
        projected = cv2.fisheye.distortPoints(rays, identity, coefficients)
    else:
        rays = cv2.undistortPoints(distorted, identity, coefficients)
        points = np.c_[rays[:, 0], np.ones(len(rays))]
        projected = cv2.projectPoints(points, zero, zero, identity, coefficients)[0]
    # A polynomial cannot be inverted where it folds over, so those pixels do not count.
    is_valid = np.linalg.norm(projected - distorted, axis=2)[:, 0] < 0.02
    if is_valid.mean() < 0.75:
        raise ValueError("its distortion is not invertible: it folds the image over")
    (x, y), (u, v) = rays[is_valid, 0].T, projected[is_valid, 0].T
    r2 = x * x + y * y
    design = np.r_[
        np.c_[x, x * r2, x * r2**2, 2 * x * y, r2 + 2 * x * x] * matrix[0, 0],
        np.c_[y, y * r2, y * r2**2, r2 + 2 * y * y, 2 * x * y] * matrix[1, 1],
    ]
    target_px = np.r_[u * matrix[0, 0] + v * matrix[0, 1], v * matrix[1, 1]]
    solution = np.linalg.lstsq(design, target_px)[0]
    rms_px = np.sqrt(2 * np.mean((design @ solution - target_px) ** 2))
    if not rms_px < _MAX_RMS_ERROR * size[0]:
        raise ValueError(
            f"midge's model of k1, k2, p1 and p2 is {rms_px:.1f} px from this one at best; "
            "calibrate with those four coefficients, or with midge calibrate"
        )
    return float(solution[0]), solution[1:] / solution[0]
