"""A viewpoint behind the drone that keeps it, and what it faces, in sight."""

import math
from dataclasses import replace

import numpy as np

from midge.core.arrays import Floats
from midge.scene.mesh import Mesh
from midge.scene.render import Pose
from midge.scene.rotations import from_euler

_DISTANCE_M = 1.3
_LOOK_AHEAD_M = 0.4
_AIM_HEIGHT_M = 0.9
"""Below it the camera aims half way up to it, which keeps a standing person in the image."""
_SIGHT_DISTANCE_M = 1.5
"""The camera must also see this far ahead of the drone, or up to the surface there."""
_TIME_CONSTANT_S = 0.4
_VIEW_ANGLES_RAD = [(pitch, yaw) for pitch in (0.25, 0.7) for yaw in (0.7, -0.7, 0.3, -0.3, 0)]
"""The pitch and yaw of each candidate view, relative to the heading, in order of preference."""
_CANDIDATE_OFFSETS_M = np.array(
    [-_DISTANCE_M * from_euler(0, pitch, yaw)[:, 0] for pitch, yaw in _VIEW_ANGLES_RAD]
)
_CLEARANCE_FACTOR = 0.85
"""The camera stays within this fraction of the distance to a surface."""


class ChaseCamera:
    """A camera that moves smoothly to an unoccluded view, and in front of any occluder."""

    def __init__(self) -> None:
        self._candidate_index, self._time_s = 0, -math.inf
        self._position_m: Floats = np.zeros(3)
        self._target_m: Floats = np.zeros(3)

    def update_pose(self, time_s: float, drone: Pose, mesh: Mesh) -> Pose:
        """Return the camera's pose at `time_s`, for the pose `drone` in the world `mesh`."""
        forward = drone.world_from_body[:, 0]
        world_from_heading = from_euler(0, 0, math.atan2(forward[1], forward[0]))
        # Rays start above the centre, which is on the floor while the drone is at rest.
        origin_m, heading = drone.position_m + np.array([0, 0, 0.01]), world_from_heading[:, 0]
        candidates_m = origin_m + _CANDIDATE_OFFSETS_M @ world_from_heading.T
        self._select_candidate(mesh, origin_m, heading, candidates_m)

        target_m = origin_m + _LOOK_AHEAD_M * heading
        target_m[2] = max(target_m[2], (target_m[2] + _AIM_HEIGHT_M) / 2)
        weight, self._time_s = 1 - math.exp((self._time_s - time_s) / _TIME_CONSTANT_S), time_s
        self._target_m += weight * (target_m - self._target_m)
        self._position_m += weight * (candidates_m[self._candidate_index] - self._position_m)

        [scale] = _compute_clear_fractions(mesh, origin_m, self._position_m[None], is_culled=True)
        x, y, z = self._target_m - self._position_m
        attitude = from_euler(0, math.atan2(-z, math.hypot(x, y)), math.atan2(y, x))
        return Pose(origin_m + scale * (self._position_m - origin_m), attitude)

    def _select_candidate(
        self, mesh: Mesh, origin_m: Floats, heading: Floats, candidates_m: Floats
    ) -> None:
        """Keep the current candidate while it is clear, unless the preferred one is clear too."""
        sight_m = _SIGHT_DISTANCE_M * heading
        [fraction] = _compute_clear_fractions(mesh, origin_m, (origin_m + sight_m)[None])
        # What lies wholly ahead of the drone is the view's subject, and does not occlude it.
        is_behind = (mesh.vertices_m - origin_m) @ heading < 0
        occluders = replace(mesh, faces=mesh.faces[is_behind[mesh.faces].any(axis=1)])
        scores = np.minimum(
            _compute_clear_fractions(mesh, origin_m, candidates_m),
            _compute_clear_fractions(occluders, origin_m + fraction * sight_m, candidates_m),
        )
        if scores[self._candidate_index] < 1 or scores[0] == 1:
            self._candidate_index = int(scores.argmax())


def _compute_clear_fractions(
    mesh: Mesh, origin_m: Floats, ends_m: Floats, is_culled: bool = False
) -> Floats:
    """Return the fraction of each segment from `origin_m` to `ends_m` that keeps clear of `mesh`.

    With `is_culled`, only faces count that are drawn when seen from the segment's end. A room's
    walls are not, so the camera may look in from outside.
    """
    vertices_m, rays_m = mesh.vertices_m - origin_m, (ends_m - origin_m) / _CLEARANCE_FACTOR
    # Outcodes reject the faces that lie beyond one side of the rays' bounding box.
    sides = [vertices_m < rays_m.min(axis=0, initial=0), vertices_m > rays_m.max(axis=0, initial=0)]
    outcodes = np.hstack(sides).astype(np.uint8) @ (1 << np.arange(6, dtype=np.uint8))
    first, second, third = outcodes[mesh.faces.T]
    corners_m = vertices_m[mesh.faces[first & second & third == 0].T]
    # A ray hits a face if its barycentric weights, which are signed volumes, have one sign.
    edge_normals = np.cross(corners_m[[1, 2, 0]], corners_m[[2, 0, 1]])
    volumes = np.einsum("fx,fx->f", corners_m[0], edge_normals[0])[:, None]
    weights = edge_normals @ rays_m.T * np.sign(volumes)
    totals = weights.sum(axis=0)
    is_hit = (weights.min(axis=0) >= 0) & (totals > 0) & ((volumes > 0) | (not is_culled))
    fractions = np.divide(np.abs(volumes), totals, out=np.ones(totals.shape), where=is_hit)
    return np.asarray(fractions.min(axis=0, initial=1))
