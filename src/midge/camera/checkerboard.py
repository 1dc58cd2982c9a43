"""Lens calibration from images of a checkerboard."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from midge.camera.lens import Lens
from midge.camera.lens_file import write_lens
from midge.camera.recording_index import is_centred_recording
from midge.camera.scaling import downscale_image
from midge.camera.sources import (
    Frame,
    Sources,
    estimate_frame_count,
    iter_frames,
    list_source_files,
)
from midge.core.arrays import Floats, Gray
from midge.core.errors import MidgeError
from midge.core.outputs import lock_output_files
from midge.core.progress import track_progress

BOARD_CORNERS = range(3, 41)
MIN_VIEW_COUNT, MAX_VIEW_COUNT = 8, 40
MIN_TILT_DEG = 15
SEARCHED_FRAMES = 300
"""A longer input is subsampled evenly to between this many frames and twice as many."""
_WORKING_SIDE_PX = 1280
# As fractions of the frame's width:
_MIN_VIEW_DISTANCE, _MAX_RMS_ERROR, _MAX_INTRINSICS_SIGMA = 0.02, 0.003, 0.01


@dataclass(frozen=True)
class LensFit:
    """A calibrated lens, with the number of `views` that it was fitted to."""

    lens: Lens
    views: int
    rms_px: float
    """The reprojection error of the detected corners."""


def calibrate_files(
    sources: Sources, board: tuple[int, int], out: str | Path, overwrite: bool = False
) -> LensFit:
    """Calibrate a lens from images, directories or videos in `sources`, and write it to `out`.

    `board` counts the inner corners, across and down. An existing `out` needs `overwrite`.
    """
    with lock_output_files([out := Path(out)], overwrite, list_source_files(sources)):
        frame_count = estimate_frame_count(sources)
        every = max(1, frame_count // SEARCHED_FRAMES)
        frames = track_progress(
            iter_frames(sources, every=every), "Finding the board", frame_count // every
        )
        fit = calibrate_lens(frames, board)
        directories = {path.parent for path in list_source_files(sources)}
        if all(map(is_centred_recording, directories)):
            fit = replace(fit, lens=replace(fit.lens, is_centred=True))
        write_lens(out, fit.lens)
    return fit


def calibrate_lens(frames: Iterable[Frame], board: tuple[int, int]) -> LensFit:
    """Fit a lens to `frames` of a checkerboard with `board` inner corners, across and down.

    Raises MidgeError if the views do not constrain the lens.
    """
    name = f"{board[0]}x{board[1]}"
    if not all(side in BOARD_CORNERS for side in board):
        raise MidgeError(f"{name}: a board has 3 to {BOARD_CORNERS[-1]} inner corners each way")
    detections, size, frame_count = [], (0, 0), 0
    for frame_count, frame in enumerate(frames, 1):
        height, width = frame.pixels.shape
        if frame_count > 1 and (width, height) != size:
            sizes = f"{width}x{height}, but those before it are {size[0]}x{size[1]}"
            raise MidgeError(f"{frame.path}: the image is {sizes}")
        size = width, height
        if (corners := _find_corners_px(frame.pixels, board)) is not None:
            detections.append(corners)
    if not detections:
        hint = "--board counts the corners where four squares meet"
        raise MidgeError(f"no {name} checkerboard in any of {frame_count} images; {hint}")
    views = _select_distinct_views(detections, _MIN_VIEW_DISTANCE * size[0])
    if len(views) < MIN_VIEW_COUNT:
        raise MidgeError(
            f"the board is in {len(detections)} of {frame_count} images, "
            f"from {len(views)} distinct poses; calibration needs {MIN_VIEW_COUNT} different views"
        )
    return _fit_lens(views, board, size)


def _find_corners_px(image: Gray, board: tuple[int, int]) -> Floats | None:
    downscaled = downscale_image(image, _WORKING_SIDE_PX)
    if min(downscaled.shape) < max(32, 4 * min(board)):
        return None
    is_found, corners = cv2.findChessboardCornersSB(downscaled, board)
    if not is_found:
        return None
    # Without sub-pixel refinement, small squares bias the focal length by +2%.
    grid = corners.reshape(board[1], board[0], 2)
    spacing_px = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    half_window_px = int(np.clip(spacing_px / 2, 2, 11))
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.01
    corners = cv2.cornerSubPix(
        downscaled, corners, (half_window_px, half_window_px), (-1, -1), criteria
    )
    # OpenCV puts the origin at the centre of the first pixel, and Lens at its outer corner.
    scale = np.divide(image.shape, downscaled.shape)[::-1]
    return ((corners.reshape(-1, 2) + 0.5) * scale).astype(np.float32)


def _select_distinct_views(views: list[Floats], min_distance_px: float) -> list[Floats]:
    """Select views by farthest-point sampling, since duplicates understate the uncertainty."""
    stack, distances_px = np.array(views), np.full(len(views), np.inf)
    selected: list[Floats] = []
    while len(selected) < MAX_VIEW_COUNT and distances_px.max() > min_distance_px:
        selected.append(stack[distances_px.argmax()])
        # The detector may list the corners in either direction.
        for order in (selected[-1], selected[-1][::-1]):
            distances_px = np.minimum(distances_px, np.linalg.norm(stack - order, axis=2).mean(1))
    return selected


def _fit_lens(views: list[Floats], board: tuple[int, int], size: tuple[int, int]) -> LensFit:
    grid = np.array([(x, y, 0) for y, x in np.ndindex(board[::-1])], np.float32)

    def solve_calibration(views: list[Floats]) -> tuple[Floats, ...]:
        rms_px, matrix, distortion, rotations, _, sigmas, _, errors_px = (
            cv2.calibrateCameraExtended(
                [grid] * len(views), views, size, np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3
            )
        )
        normals = [cv2.Rodrigues(rotation)[0][:, 2] for rotation in rotations]
        results = rms_px, matrix, distortion, normals, sigmas, errors_px
        return tuple(np.array(result, np.float64).ravel() for result in results)

    advice = "tilt the board 30 degrees each way, and take it into every corner of the image"
    try:
        errors_px = solve_calibration(views)[-1]
        # Reject outliers: a blurred, torn or misdetected view would bias the fit.
        views = [
            view
            for view, error_px in zip(views, errors_px, strict=True)
            if not error_px > 3 * np.median(errors_px)
        ]
        (rms_px,), matrix, distortion, normals, sigmas_px, _ = solve_calibration(views)
    except cv2.error:
        raise MidgeError(f"these views do not constrain the lens: {advice}") from None
    if not rms_px < _MAX_RMS_ERROR * size[0]:
        causes = "the board must be flat and sharp, and all images from one camera"
        raise MidgeError(f"no lens fits these views (RMS error {rms_px:.1f} px): {causes}")
    fx, _, cx, _, fy, cy = matrix[:6].tolist()
    lens = Lens(*size, (fx, fy), (cx, cy), tuple(distortion[:4].tolist()))
    normals = normals.reshape(-1, 3)
    is_tilted = np.abs(normals @ normals.T).min() < np.cos(np.radians(MIN_TILT_DEG))
    is_precise = sigmas_px[:4].max() < _MAX_INTRINSICS_SIGMA * max(fx, size[0])
    is_centred = 0 < cx < size[0] and 0 < cy < size[1]
    if not (is_tilted and is_precise and is_centred and lens.is_one_to_one()):
        raise MidgeError(f"these views do not constrain the lens: {advice}")
    return LensFit(lens, len(views), float(rms_px))
