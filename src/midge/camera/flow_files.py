"""Flow files: Middlebury's .flo, .pfm and KITTI's PNG.

A flow is height by width by (u right, v down) in pixels, and NaN where it is unknown.
"""

import re
from pathlib import Path

import cv2
import numpy as np

from midge.core.arrays import Floats
from midge.core.errors import MidgeError
from midge.core.files import validate_readable_file, write_atomically
from midge.core.flow_fields import compute_magnitudes_px

FLOW_SUFFIXES = (".flo", ".pfm", ".png")
MAX_PIXELS = 40_000_000
_FLO_UNKNOWN = 1e9
_KITTI_SCALE, _KITTI_ZERO_POINT = 64, 2**15
_KITTI_DEPTH_AND_COLOUR_TYPE = bytes([16, 2])


def read_flow(path: str | Path) -> Floats:
    """Read the flow file `path`, whose format is detected from its content."""
    with (path := validate_readable_file(path)).open("rb") as file:
        header = file.read(64)
    if header[:4] == b"PIEH" and len(header) >= 12:
        width, height = np.frombuffer(header, "<i4", 2, 4).tolist()
        flow = _read_floats(path, 12, width, height, 2, "<f4")
    elif match := re.match(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(-?)[\d.eE+]+\r?\s", header):
        if match[1] == b"f":
            raise MidgeError(f"{path}: has one channel, like a disparity, and so is not flow")
        dtype = "<f4" if match[4] else ">f4"
        flow = _read_floats(path, match.end(), int(match[2]), int(match[3]), 3, dtype)[::-1, :, :2]
    elif header[:4] == b"\x89PNG" and len(header) >= 26:
        flow = _read_kitti_png(path, header)
    else:
        raise MidgeError(f"{path}: not a .flo, .pfm or KITTI flow file")
    flow = np.ascontiguousarray(flow, np.float32)
    flow[~(compute_magnitudes_px(flow) < _FLO_UNKNOWN)] = np.nan
    return flow


def is_kitti_png(path: Path) -> bool:
    """Return whether the PNG file `path` has three channels of 16 bits."""
    with path.open("rb") as file:
        return file.read(26)[24:] == _KITTI_DEPTH_AND_COLOUR_TYPE


def get_flow_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`. Raises MidgeError unless it names a flow format."""
    if (suffix := path.suffix.lower()) not in FLOW_SUFFIXES:
        raise MidgeError(f"{path}: a flow file must be one of {', '.join(FLOW_SUFFIXES)}")
    return suffix


def write_flow(path: str | Path, flow: Floats) -> None:
    """Write `flow` in the format that the suffix of `path` names. KITTI's is limited to ±512 px."""
    suffix = get_flow_suffix(path := Path(path))
    (height, width, _), is_known = flow.shape, np.isfinite(compute_magnitudes_px(flow))[..., None]
    if suffix == ".flo":
        header = b"PIEH" + np.array([width, height], "<i4").tobytes()
        body = np.asarray(
            flow if is_known.all() else np.where(is_known, flow, 10 * _FLO_UNKNOWN), "<f4"
        )
    elif suffix == ".pfm":
        header = f"PF\n{width} {height}\n-1.0\n".encode()
        body = np.asarray(np.pad(flow[::-1], ((0, 0), (0, 0), (0, 1))), "<f4")
    else:
        levels = np.rint(np.where(is_known, flow, 0) * _KITTI_SCALE) + _KITTI_ZERO_POINT
        if levels.min() < 0 or levels.max() >= 2**16:
            raise MidgeError(f"{path}: KITTI's format cannot hold flow over 512 pixels; use .flo")
        bgr = np.concatenate([is_known, levels[..., ::-1]], axis=2).astype(np.uint16)
        header, body = b"", cv2.imencode(".png", bgr)[1]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines([header, np.ascontiguousarray(body).data])


def _check_size(path: Path, width: int, height: int) -> None:
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise MidgeError(f"{path}: its header declares {width}x{height}; the limit is {limit}")


def _read_floats(
    path: Path, offset: int, width: int, height: int, channel_count: int, dtype: str
) -> Floats:
    _check_size(path, width, height)
    if path.stat().st_size != offset + 4 * width * height * channel_count:
        raise MidgeError(f"{path}: truncated or damaged: its size does not match {width}x{height}")
    return np.fromfile(path, dtype, offset=offset).reshape(height, width, channel_count)


def _read_kitti_png(path: Path, header: bytes) -> Floats:
    _check_size(path, *np.frombuffer(header, ">u4", 2, 16).tolist())
    if header[24:26] != _KITTI_DEPTH_AND_COLOUR_TYPE:
        raise MidgeError(f"{path}: not KITTI flow, which is a PNG with three channels of 16 bits")
    levels = cv2.imdecode(np.memmap(path, mode="r"), cv2.IMREAD_UNCHANGED)
    if levels is None:
        raise MidgeError(f"{path}: truncated or damaged")
    flow = (levels[..., 2:0:-1].astype(np.float32) - _KITTI_ZERO_POINT) / _KITTI_SCALE
    return np.where(levels[..., :1] > 0, flow, np.nan)
