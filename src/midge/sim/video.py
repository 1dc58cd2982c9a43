"""A flight's video: the camera's view with its percept, beside a view from outside."""

from collections import deque
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from midge.camera.lens import HIMAX, Lens
from midge.camera.video import VideoWriter
from midge.core.arrays import Floats, Gray
from midge.pilot.config import PilotConfig
from midge.scene.mesh import PLAIN, Material, Mesh, create_box, merge_meshes
from midge.scene.render import Pose, Renderer
from midge.sim.chase_camera import ChaseCamera
from midge.sim.flight import FrameSnapshot
from midge.sim.timeline import format_name
from midge.vision.drawing import draw_label

FRAMES_PER_S = 20
_ZOOM = 3
_OUTSIDE_LENS = Lens.create_pinhole(_ZOOM * HIMAX.width, _ZOOM * HIMAX.height, 340)
_TEXT_RGB, _DRONE_RGB = (255, 255, 255), (40, 150, 255)
_TRAIL_FRAME_COUNT = 40
_MIN_TRAIL_DEPTH_M = 0.2
_MEAN_LEVEL = 125


class VideoRecorder:
    """A writer of one flight's video, at FRAMES_PER_S of simulated time."""

    def __init__(self, path: Path, config: PilotConfig) -> None:
        self._writer, self._config = VideoWriter(path, FRAMES_PER_S), config
        self._renderer, self._camera = Renderer(_OUTSIDE_LENS), ChaseCamera()
        self._drone_mesh, self._frame_count = _create_drone_mesh(), 0
        self._trail_m: deque[Floats] = deque(maxlen=_TRAIL_FRAME_COUNT)

    def add_snapshot(self, snapshot: FrameSnapshot) -> None:
        """Write `snapshot` as often as the video's frame rate requires, which may be never."""
        time_s = snapshot.simulation.now_ms / 1000
        if time_s * FRAMES_PER_S < self._frame_count:
            return
        views = self._draw_camera_view(snapshot), self._draw_outside_view(snapshot, time_s)
        image = np.hstack(views)
        while self._frame_count <= time_s * FRAMES_PER_S:
            self._writer.write(image)
            self._frame_count += 1

    def close(self) -> None:
        """Finish the video's file."""
        self._writer.close()

    def _draw_camera_view(self, snapshot: FrameSnapshot) -> Gray:
        if snapshot.frame is None:
            image = np.zeros((_OUTSIDE_LENS.height, _OUTSIDE_LENS.width, 3), np.uint8)
            draw_label(image, "drone's camera: no frames", (8, 20), _TEXT_RGB)
            return image
        perception, settings = self._config.behaviour.perception, self._config.settings
        image = perception.draw_percept(
            snapshot.frame, snapshot.payload, settings.score_threshold, _ZOOM
        )
        draw_label(image, "drone's camera", (8, 20), _TEXT_RGB)
        return image

    def _draw_outside_view(self, snapshot: FrameSnapshot, time_s: float) -> Gray:
        drone, world = snapshot.simulation.pose, snapshot.simulation.world
        world_mesh = world.get_state(time_s).mesh()
        camera = self._camera.update_pose(time_s, drone, world_mesh)
        vertices_m = self._drone_mesh.vertices_m @ drone.world_from_body.T + drone.position_m
        mesh = merge_meshes([replace(self._drone_mesh, vertices_m=vertices_m), world_mesh])
        view = self._renderer.render(mesh, world.atlas, world.lighting, camera)
        mean_radiance = view.radiance.sum() / max(view.coverage.sum(), 1)
        levels = cv2.convertScaleAbs(view.radiance, alpha=_MEAN_LEVEL / max(mean_radiance, 1e-6))
        image = cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)
        self._trail_m.append(drone.position_m)
        self._draw_trail(image, camera)
        is_drone = (view.face >= 0) & (view.face < len(self._drone_mesh.faces))
        image[is_drone] = np.outer(view.radiance[is_drone].clip(0.5, 1), _DRONE_RGB)
        label = f"simulated  {time_s:4.1f} s  {format_name(snapshot.phase.name)}"
        draw_label(image, label, (8, 20), _TEXT_RGB)
        return image

    def _draw_trail(self, image: Gray, camera: Pose) -> None:
        """Draw the recent path, back to where it first passes behind `camera`."""
        points_m = camera.to_optical(np.array(self._trail_m)[::-1])
        points_m = points_m[np.minimum.accumulate(points_m[:, 2]) > _MIN_TRAIL_DEPTH_M]
        if len(points_m):
            trail_px = _OUTSIDE_LENS.project(points_m).astype(np.int32)
            cv2.polylines(image, [trail_px], False, _DRONE_RGB, 1, cv2.LINE_AA)


def _create_drone_mesh() -> Mesh:
    materials = [Material(PLAIN, 1.0, 1.0)] * 6
    boxes_m = [((0.0, 0.0, 0.0), (0.018, 0.016, 0.012))]
    for x_m, y_m in ((0.033, 0.033), (0.033, -0.033), (-0.033, 0.033), (-0.033, -0.033)):
        boxes_m += [
            ((x_m, y_m, 0), (0.004, 0.004, 0.014)),
            ((x_m, y_m, 0.015), (0.021, 0.021, 0.001)),
        ]
    return merge_meshes(
        [
            create_box(np.subtract(centre_m, half_m), np.add(centre_m, half_m), materials)
            for centre_m, half_m in boxes_m
        ]
    )
