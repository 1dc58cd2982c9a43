"""The true depth, optical flow and boxes of simulated frames, to make training data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.camera.lens import BODY_FROM_OPTICAL
from midge.core.arrays import Floats, Gray, Ints
from midge.scene.mesh import Mesh
from midge.scene.render import Pose, Renderer
from midge.scene.rotations import from_euler
from midge.sim.camera import Camera
from midge.sim.world import World

_MAX_RAY_SLOPE = 1.4
"""Further outside the view, the distortion polynomial folds back."""


@dataclass(frozen=True)
class GroundTruth:
    """What the camera sees at one instant, without its blur and its rolling shutter."""

    depth_m: Floats
    """Rows by columns, along the optical axis. It is infinite where there is no surface."""
    boxes: list[tuple[str, Floats]]
    """Each visible object's name, and x0, y0, x1, y1 of its visible part in pixels."""
    camera_pose: Pose
    mesh: Mesh
    face_indices: Ints
    """The face of `mesh` at each pixel; negative where there is none."""


class GroundTruthCamera:
    """A simulated camera that also gives the truth behind its frames."""

    def __init__(self, world: World, camera: Camera | np.random.Generator) -> None:
        """`camera` is an existing one, or a generator from which its errors and noise are drawn."""
        self._camera = camera if isinstance(camera, Camera) else Camera(world, camera)
        self._world, self.lens = world, self._camera.lens
        self._renderer = Renderer(self.lens)

    def capture(
        self,
        position_m: Sequence[float] | Floats,
        yaw_rad: float = 0,
        time_s: float = 0,
        roll_rad: float = 0,
        pitch_rad: float = 0,
    ) -> tuple[Gray, GroundTruth]:
        """Return the frame of a drone at rest at `position_m`, and its truth."""
        drone = Pose(np.array(position_m, float), from_euler(roll_rad, pitch_rad, yaw_rad))
        frame = self._camera.capture_still(time_s, drone)
        return frame, self.compute_truth(time_s, drone)

    def compute_truth(self, time_s: float, drone: Pose) -> GroundTruth:
        """Return the truth at `time_s`, for a drone with the pose `drone`."""
        world, pose = self._world, self._camera.compute_pose(drone)
        mesh = world.get_state(time_s).mesh()
        view = self._renderer.render(mesh, world.atlas, world.lighting, pose)
        boxes = []
        for name, faces in world.list_object_faces():
            rows, columns = np.nonzero(np.isin(view.face, faces))
            if len(rows):
                corners_px = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                boxes.append((name, np.array(corners_px, float)))
        return GroundTruth(view.depth_m, boxes, pose, mesh, view.face)

    def compute_flow(self, first: GroundTruth, second: GroundTruth) -> Floats:
        """Return where each pixel of `first` lies in `second`, as (u right, v down) in pixels.

        Points that become hidden have flow too. It is NaN without a surface, or far out of view.
        """
        has_surface, pose = first.face_indices >= 0, first.camera_pose
        rays = np.dstack([self.lens.rays, np.ones(has_surface.shape)])[has_surface]
        world_from_optical = pose.world_from_body @ BODY_FROM_OPTICAL
        points_m = pose.position_m + rays * first.depth_m[has_surface, None] @ world_from_optical.T
        faces = first.mesh.faces[first.face_indices[has_surface]]
        weights = _compute_barycentric_weights(points_m, first.mesh.vertices_m[faces])
        shifts_m = (second.mesh.vertices_m - first.mesh.vertices_m)[faces]
        moved_m = second.camera_pose.to_optical(
            points_m + np.einsum("pv,pvx->px", weights, shifts_m)
        )
        moved_m[np.abs(moved_m[:, :2]).max(axis=1) >= _MAX_RAY_SLOPE * moved_m[:, 2]] = np.nan
        flow_px = np.full((*has_surface.shape, 2), np.nan, np.float32)
        flow_px[has_surface] = self.lens.project(moved_m) - self.lens.project(rays)
        return flow_px


def _compute_barycentric_weights(points_m: Floats, triangles_m: Floats) -> Floats:
    """Return the weights of the three corners of each of `triangles_m` for its point."""
    offsets_m = triangles_m - points_m[:, None]
    areas = np.cross(np.roll(offsets_m, -1, axis=1), np.roll(offsets_m, -2, axis=1))
    normals = areas.sum(axis=1, keepdims=True)
    return (areas * normals).sum(axis=2) / np.square(normals).sum(axis=2)
