"""The left arm as a skinned tube, for sleeves and for the bare arm below them."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from midge.core.arrays import Floats
from midge.scene.body import load_rig
from midge.scene.lofting import Part, create_loft, get_ring_angles
from midge.scene.rotations import create_basis

ARM_ANGLES_RAD = get_ring_angles(12)
_SHOULDER_RADIUS_M = 0.041
_RELATIVE_RADII = (1.9, 1.75, 1.6, 1.68, 1.45, 1.08)
"""Over the wrist's radius: from the middle of the upper arm, by the elbow, to the wrist."""


@dataclass(frozen=True)
class Arm:
    """An arm in the rest pose. Distances run along its bones from the shoulder joint."""

    joints_m: Floats
    """The shoulder, the elbow and the wrist."""
    elbow_m: float
    wrist_m: float
    wrist_radius_m: float

    @property
    def stations_m(self) -> Floats:
        """The distances at which a tube needs rings. Negative ones cap the shoulder."""
        cap_m = -_SHOULDER_RADIUS_M * np.radians([90, 60, 30])
        elbow_m = self.elbow_m + np.array([-0.08, -0.035, 0, 0.035, 0.08, 0.14])
        return np.r_[cap_m, 0, 0.05, 0.11, elbow_m]

    def locate_sleeve_end(self, gap_m: float) -> float:
        """Return the distance `gap_m` above the wrist, clamped to clear hand and armpit."""
        return max(self.wrist_m - max(gap_m, 0.025), 0.15)

    def create_rings(
        self, distances_m: Floats, offsets_m: Floats
    ) -> tuple[Floats, dict[str, Floats]]:
        """Return the points and the bone weights of rings at `distances_m`, for `create_loft`.

        `offsets_m` is the height above the skin, and broadcasts to (ring, angle).
        """
        elbow_m, wrist_m = self.elbow_m, self.wrist_m
        knots_m = [0, elbow_m / 2, elbow_m - 0.06, elbow_m, elbow_m + 0.06, wrist_m - 0.1, wrist_m]
        knot_radii_m = [_SHOULDER_RADIUS_M, *np.multiply(self.wrist_radius_m, _RELATIVE_RADII)]
        radii_m = np.interp(distances_m, knots_m, knot_radii_m)[:, None] + offsets_m
        centres_m = [np.interp(distances_m, [0, elbow_m, wrist_m], m) for m in self.joints_m.T]
        upper_axes, lower_axes = self._ring_axes
        bends = np.interp(distances_m, [elbow_m - 0.045, elbow_m + 0.045], [0, 1])[:, None]
        directions = upper_axes + bends[..., None] * (lower_axes - upper_axes)
        # A hemisphere about the joint closes the shoulder in any pose.
        latitudes_rad = np.minimum(distances_m, 0)[:, None, None] / _SHOULDER_RADIUS_M
        upper_direction = (self.joints_m[1] - self.joints_m[0]) / elbow_m
        directions = directions * np.cos(latitudes_rad) + upper_direction * np.sin(latitudes_rad)
        twists = np.interp(distances_m, [elbow_m + 0.02, wrist_m - 0.06], [0, 1])[:, None]
        return np.transpose(centres_m)[:, None] + radii_m[..., None] * directions, {
            "upperarm01.L": 1 - bends,
            "lowerarm01.L": bends * (1 - twists),
            "lowerarm02.L": bends * twists,
        }

    @cached_property
    def _ring_axes(self) -> list[Floats]:
        """The radial direction at each of ARM_ANGLES_RAD, for the upper arm and the forearm."""
        segments_m = np.diff(self.joints_m, axis=0)
        circle = np.column_stack([np.cos(ARM_ANGLES_RAD), np.sin(ARM_ANGLES_RAD)])
        return [circle @ create_basis(m, np.cross(*segments_m)).T[1:] for m in segments_m]


@cache
def measure_arm(body: int) -> Arm:
    """Return the left arm of the rig's `body`."""
    rig = load_rig()
    bones = [rig.index[f"{bone}.L"] for bone in ("upperarm01", "lowerarm01", "wrist")]
    joints_m = rig.joints_m[body, bones]
    elbow_m, wrist_m = np.linalg.norm(np.diff(joints_m, axis=0), axis=1).cumsum()
    offsets_m = rig.vertices_m[body] - joints_m[2]
    along_m = offsets_m @ (joints_m[2] - joints_m[1]) / (wrist_m - elbow_m)
    radii_m = np.sqrt((offsets_m**2).sum(axis=1) - along_m**2)
    is_on_wrist = (abs(along_m + 0.01) < 0.02) & (radii_m < 0.05)
    return Arm(joints_m, elbow_m, wrist_m, radii_m[is_on_wrist].mean())


def create_bare_arm(arm: Arm, sleeve_gap_m: float, albedo: float) -> Part:
    """Return the skin from inside the sleeve to the wrist, where it enters the rig's hand."""
    start_m = arm.locate_sleeve_end(sleeve_gap_m) - 0.012
    stations_m = np.r_[arm.stations_m, arm.wrist_m - np.array([0.045, 0.012, 0, -0.002])]
    distances_m = np.r_[start_m, stations_m[stations_m > start_m]]
    offsets_m = np.zeros((len(distances_m), 1))
    offsets_m[-3:, 0] = np.array([-0.13, -0.3, -_RELATIVE_RADII[-1]]) * arm.wrist_radius_m
    return create_loft(*arm.create_rings(distances_m, offsets_m), albedo)
