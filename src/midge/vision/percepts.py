"""The formats of the percepts that a compiled network passes to the pilot."""

import numpy as np

from midge.core.arrays import Array, Floats

MAX_BOXES = 4
SUBPIXELS = 16
MAX_CLASS_COUNT = 256
BOX = np.dtype([("corners", "<i2", 4), ("score", "u1"), ("class_index", "u1")])
"""x0, y0, x1, y1 in subpixels of the camera frame, a score of 255, and the model's class index.

Unused slots are zeros.
"""

FLOW_FRAME_SIZE, FLOW_CELLS = (160, 112), (40, 28)
BANDS, BAND_ROWS, FIRST_ROW = 2, 8, 8
FLOW_STEPS = 8
"""Fixed-point steps per pixel of a vector."""
MIN_GAP_MS, RING_FRAMES = 125, 5
"""The minimum time between a percept's two frames, and the frames that this spans at 30 Hz."""
FLOW = np.dtype(
    [("gap_ms", "<u2"), ("means", "<u2", 2), ("vectors", np.uint8, (BANDS, FLOW_CELLS[0], 3))]
)
"""The flow percept, as in the pilot's C. The caller that buffers the frames fills `gap_ms`."""


def decode_flow_vectors(percept: Array) -> tuple[Floats, Floats, Floats]:
    """Return the start (network pixels), (u, v) in pixels and confidence of each of `percept`'s
    vectors."""
    u, v, flags = np.moveaxis(percept["vectors"].astype(int), -1, 0)
    band, column = np.indices(u.shape)
    cells = np.dstack([column, FIRST_ROW + band * BAND_ROWS + (flags >> 1 & 7)]) + 0.5
    vectors = np.dstack([u + 256 * (flags & 1) - 256, v - 128]) / FLOW_STEPS
    starts = cells * np.divide(FLOW_FRAME_SIZE, FLOW_CELLS)
    return starts.reshape(-1, 2), vectors.reshape(-1, 2), (flags >> 4).ravel() / 15
