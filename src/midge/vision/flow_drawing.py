"""Draw optical flow as colours and arrows."""

import cv2
import numpy as np

from midge.core.arrays import Array, Floats, Gray
from midge.core.flow_fields import compute_magnitudes_px
from midge.vision.drawing import GREEN, draw_label
from midge.vision.percepts import FLOW_FRAME_SIZE, decode_flow_vectors

_ARROWS_PER_ROW = 24
_RED = (230, 70, 70)


def compute_saturation_px(flow: Floats) -> float:
    """Return the 99th percentile of the magnitudes in `flow`, or 1 px if that is larger."""
    return max(1.0, float(np.percentile(np.nan_to_num(compute_magnitudes_px(flow)), 99)))


def draw_flow_colours(flow: Floats, saturation_px: float) -> Gray:
    """Return an RGB image of `flow`, fully saturated at a magnitude of `saturation_px`.

    The hue is the direction, with red for rightward flow. Zero flow is white, and unknown flow
    black.
    """
    u, v = (np.nan_to_num(flow[..., axis].astype(np.float32), copy=False) for axis in (0, 1))
    magnitudes_px, hues_deg = cv2.cartToPolar(u, v, angleInDegrees=True)
    planes = [
        cv2.convertScaleAbs(hues_deg, alpha=255 / 360),
        cv2.convertScaleAbs(magnitudes_px, alpha=255 / saturation_px),
        np.isfinite(flow[..., 0]) * np.uint8(255),
    ]
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_HSV2RGB_FULL)


def draw_flow_arrows(frame: Gray, flow: Floats) -> Gray:
    """Return `frame` with true-length arrows of `flow`, beside the flow's colour image."""
    canvas = cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB) if frame.ndim == 2 else frame.copy()
    step_px, scale = max(8, frame.shape[1] // _ARROWS_PER_ROW), max(1, frame.shape[1] // 640)
    for y in range(step_px // 2, frame.shape[0], step_px):
        for x in range(step_px // 2, frame.shape[1], step_px):
            end = np.rint(flow[y, x] + (x, y)).astype(int).tolist()
            cv2.arrowedLine(canvas, (x, y), end, GREEN, scale, cv2.LINE_AA, tipLength=0.25)
    saturation_px = compute_saturation_px(flow)
    colours = draw_flow_colours(flow, saturation_px)
    draw_label(
        colours,
        f"full colour: {saturation_px:.1f} px",
        (4, 14 * scale),
        (255, 255, 255),
        0.7 * scale,
    )
    return np.hstack([canvas, colours])


def draw_flow_percept(frame: Gray, percept: Array | None, zoom: int) -> Gray:
    """Return `frame`, enlarged by `zoom`, with the vectors of the FLOW `percept`.

    Their colour runs from red at confidence 0 to green at 1.
    """
    canvas = cv2.resize(np.dstack([frame] * 3), None, fx=zoom, fy=zoom)
    corner_px = np.subtract(frame.shape[::-1], FLOW_FRAME_SIZE) // 2
    vectors = () if percept is None else zip(*decode_flow_vectors(percept[0]), strict=True)
    for start_px, vector_px, confidence in vectors:
        start, end = np.rint(zoom * (corner_px + start_px + [0 * vector_px, vector_px])).astype(int)
        colour = (confidence * np.array(GREEN) + (1 - confidence) * np.array(_RED)).tolist()
        cv2.line(canvas, start.tolist(), end.tolist(), colour, 1, cv2.LINE_AA)
        cv2.circle(canvas, end.tolist(), 2, colour, cv2.FILLED, cv2.LINE_AA)
    return canvas
