"""The camera's geometry. The optical frame has x right, y down and z forward."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from midge.core.arrays import Floats
from midge.core.errors import MidgeError

BODY_FROM_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])
"""Rotation for a camera that looks along a body with x forward, y left and z up."""


@dataclass(frozen=True)
class Lens:
    """A pinhole with OpenCV's distortion model; (0, 0) is the outer corner of the first pixel."""

    width: int
    height: int
    focal_px: tuple[float, float]
    centre_px: tuple[float, float]
    distortion: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """k1, k2, p1, p2."""
    is_centred: bool = False
    """Whether it is known to be of the Himax's middle rows. If not, `centre_px` has to tell."""

    @classmethod
    def create_pinhole(cls, width: int, height: int, focal_px: float) -> "Lens":
        """Create a centred, undistorted lens for an image of `width` by `height` pixels."""
        return cls(width, height, (focal_px, focal_px), (width / 2, height / 2))

    def resized(self, width: int, height: int) -> "Lens":
        """Return the lens for the same view at `width` by `height`, of the same aspect ratio."""
        x, y = width / self.width, height / self.height
        if abs(x / y - 1) > 0.01:
            sizes = f"{self.width}x{self.height} does not fit frames of {width}x{height}"
            raise MidgeError(f"a lens calibrated at {sizes}; calibrate at that shape")
        (fx, fy), (cx, cy) = self.focal_px, self.centre_px
        return replace(
            self, width=width, height=height, focal_px=(fx * x, fy * y), centre_px=(cx * x, cy * y)
        )

    def restore_margin(self, margin_px: int) -> "Lens":
        """Return the lens for images that have `margin_px` more pixels on each side."""
        width, height = self.width + 2 * margin_px, self.height + 2 * margin_px
        centre_px = self.centre_px[0] + margin_px, self.centre_px[1] + margin_px
        return replace(self, width=width, height=height, centre_px=centre_px)

    def is_one_to_one(self) -> bool:
        """Return whether the distortion is invertible out to the image's corners."""
        corners = np.array([(x, y) for x in (0, self.width) for y in (0, self.height)], np.float64)
        rays = np.column_stack([self.compute_rays(corners), np.ones(4)])
        return bool(np.abs(self.project(rays) - corners).max() < 0.01 * self.width)

    @cached_property
    def rays(self) -> Floats:
        """The x and y at z = 1 of the ray through each pixel, with shape (height, width, 2)."""
        pixels = np.mgrid[: self.height, : self.width][::-1].reshape(2, -1).T + 0.5
        return self.compute_rays(pixels).reshape(self.height, self.width, 2).astype(np.float32)

    def compute_rays(self, points_px: Floats) -> Floats:
        """Return the x and y at z = 1 of the rays through `points_px`, with shape (n, 2)."""
        rays = cv2.undistortPoints(
            points_px[:, None], self._camera_matrix, np.array(self.distortion)
        )
        return np.asarray(rays[:, 0], float)

    def project(self, points_optical: Floats) -> Floats:
        """Project `points_optical` to pixels. They must be in or just outside the field of view."""
        (x, y), (k1, k2, p1, p2) = points_optical.T[:2] / points_optical.T[2], self.distortion
        r2 = x * x + y * y
        gain = 1 + r2 * (k1 + k2 * r2) + 2 * (p1 * y + p2 * x)
        return (
            np.column_stack([x * gain + p2 * r2, y * gain + p1 * r2]) * self.focal_px
            + self.centre_px
        )

    @property
    def _camera_matrix(self) -> Floats:
        (fx, fy), (cx, cy) = self.focal_px, self.centre_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


HIMAX = Lens(162, 122, (90.95, 91.3), (81.5, 60.65), (-0.0704, -0.0064, -0.0027, -0.0020))
"""The AI-deck's HM01B0, binned, with its window on the middle 122 rows.

From Crazyswarm2's calibration of one unit at 324x324.
"""

HIMAX_FIRST_ROW = 20
"""The index of that window's first row, among the sensor's 162 binned rows."""
HIMAX_TOP = replace(HIMAX, centre_px=(HIMAX.centre_px[0], HIMAX.centre_px[1] + HIMAX_FIRST_ROW))
"""The view with the sensor's window off: the first rows, as streamers before 2026.10 send."""
