"""Flow percepts of a wall on a floor, computed by ray casting with a pinhole camera."""

from dataclasses import dataclass

import numpy as np

from midge.scene.rotations import from_euler
from pilot.c_api import create_pointer, ffi

WIDTH_PX, HEIGHT_PX, FOCAL_PX = 160, 120, 100
CAMERA = [WIDTH_PX, HEIGHT_PX, FOCAL_PX, WIDTH_PX / 2, HEIGHT_PX / 2, 0, 0]
BAND_COUNT, COLUMN_COUNT = 2, 40


@dataclass(frozen=True)
class CameraPose:
    """A position, and roll, pitch and yaw."""

    position_m: tuple[float, float, float]
    angles_rad: tuple[float, float, float] = (0, 0, 0)

    def create_state(self):
        """Return a pointer to the `pilot_state` of this pose."""
        angles = dict(zip(("roll_rad", "pitch_rad", "yaw_rad"), self.angles_rad, strict=True))
        return create_pointer("pilot_state", position_m=self.position_m, **angles)


def render_flow(earlier, later, wall_x_m, confidence=15, flow_sign=1, row=5):
    """Return a percept of the plane x = `wall_x_m` and the floor, and each vector's world point.

    Each vector is from the cell `row` of its band. `flow_sign` -1 is an inverted camera's flow.
    """
    band, column = np.mgrid[:BAND_COUNT, :COLUMN_COUNT]
    left_px, up_px = -4 * (column - 19.5), -4 * (8 + 8 * band + row - 13.5)
    body_rays = np.stack([np.full(band.shape, FOCAL_PX), left_px, up_px], axis=-1)
    rays = body_rays @ from_euler(*earlier.angles_rad).T
    x_m, _, z_m = earlier.position_m
    scale = 1 / np.maximum(rays[..., 0] / (wall_x_m - x_m), -rays[..., 2] / z_m)
    points_m = earlier.position_m + scale[..., None] * rays
    later_m = (points_m - later.position_m) @ from_euler(*later.angles_rad)
    flow_px = body_rays[..., 1:] - FOCAL_PX * later_m[..., 1:] / later_m[..., :1]
    u, v = np.moveaxis(np.rint(8 * flow_sign * flow_px).astype(int) + np.array([256, 128]), -1, 0)
    vectors = np.stack([u % 256, v, u // 256 | row << 1 | confidence << 4], axis=-1)
    percept = create_pointer("pilot_percept")
    percept.payload.flow.gap_ms = 100
    ffi.buffer(percept.payload.flow.vectors)[:] = vectors.astype(np.uint8).tobytes()
    return percept, points_m
