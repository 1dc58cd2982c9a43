"""The AI-deck's camera, with calibration and mounting errors, a rolling shutter and blur."""

from dataclasses import replace

import numpy as np
from numba import njit

from midge.camera.lens import BODY_FROM_OPTICAL, HIMAX, Lens
from midge.camera.sensor import READOUT_MS, Sensor
from midge.core.arrays import Floats, Gray, Ints
from midge.core.jit import jit_compile
from midge.scene.mesh import Mesh
from midge.scene.render import Pose, Renderer
from midge.scene.rotations import from_euler
from midge.sim.world import World

MOUNT_HEIGHT_M = 0.02
MOUNT_SIGMAS_RAD = np.radians([0.7, 1.5, 0.7])
FOCAL_SIGMA = 0.015
CENTRE_SIGMA_PX = 1.5
_MAX_SAMPLE_COUNT = 8


class Camera:
    """One unit. The pilot assumes the `nominal` lens, facing forward; `lens` is the true one."""

    def __init__(self, world: World, rng: np.random.Generator, nominal: Lens = HIMAX) -> None:
        focal_px = np.multiply(nominal.focal_px, rng.normal(1, FOCAL_SIGMA))
        centre_px = rng.normal(nominal.centre_px, CENTRE_SIGMA_PX)
        self.lens = replace(nominal, focal_px=tuple(focal_px), centre_px=tuple(centre_px))
        self._body_from_mount = from_euler(*rng.normal(0, MOUNT_SIGMAS_RAD))
        self._world, self._renderer = world, Renderer(self.lens)
        self._sensor = Sensor(self.lens, rng, world.brightness)
        self._previous: tuple[float, Mesh] | None = None

    def compute_pose(self, drone: Pose) -> Pose:
        """Return the camera's true pose on a drone with the pose `drone`."""
        return Pose(
            drone.position_m + MOUNT_HEIGHT_M * drone.world_from_body[:, 2],
            drone.world_from_body @ self._body_from_mount,
        )

    def capture_still(self, time_s: float, drone: Pose) -> Gray:
        """Return a frame without motion, exposed for this view whatever the previous one was."""
        self._previous = None
        self._sensor.reset_exposure()
        return self.capture(time_s, drone, np.zeros(3), np.zeros(3))

    def capture(self, time_s: float, drone: Pose, velocity_mps: Floats, rates_rps: Floats) -> Gray:
        """Return the frame whose middle row is half exposed at `time_s`, from the pose `drone`.

        `velocity_mps` is in the world frame, and `rates_rps` are about the body's axes.
        """
        world, mesh = self._world, self._world.get_state(time_s).mesh()
        pose = self.compute_pose(drone)
        view = self._renderer.render(mesh, world.atlas, world.lighting, pose)
        previous_s, previous_mesh = self._previous or (-1, mesh)
        self._previous = time_s, mesh
        vertices_mps = (mesh.vertices_m - previous_mesh.vertices_m) / max(time_s - previous_s, 1e-3)
        radiance = apply_motion_blur(
            view.radiance,
            view.depth_m,
            view.face,
            mesh.faces,
            (vertices_mps - velocity_mps) @ (pose.world_from_body @ BODY_FROM_OPTICAL),
            rates_rps @ self._body_from_mount @ BODY_FROM_OPTICAL,
            self.lens.rays,
            self.lens.focal_px[0],
            self._sensor.exposure_ms / 1000,
        )
        return self._sensor.capture(radiance)


@jit_compile(fastmath=True, error_model="numpy")
def apply_motion_blur(
    radiance: Floats,
    depth_m: Floats,
    face_indices: Ints,
    faces: Ints,
    vertices_mps: Floats,
    rates_rps: Floats,
    rays: Floats,
    focal_px: float,
    exposure_s: float,
) -> Floats:
    """Return each pixel's mean `radiance` along its optical flow, over its row's exposure.

    `vertices_mps` are relative to the camera. They and `rates_rps` are in the optical frame.
    """
    row_count, column_count = radiance.shape
    result, flow_pxps = np.empty_like(radiance), np.empty((2, column_count), np.float32)
    p, q, r = rates_rps
    for row in range(row_count):
        for column in range(column_count):
            x, y = rays[row, column, 0], rays[row, column, 1]
            vx, vy, vz = r * y - q, p - r * x, q * x - p * y
            if face_indices[row, column] >= 0:
                vertex = np.uint32(faces[np.uint32(face_indices[row, column]), 0])
                inverse_depth = np.float32(1) / depth_m[row, column]
                vx += inverse_depth * vertices_mps[vertex, 0]
                vy += inverse_depth * vertices_mps[vertex, 1]
                vz += inverse_depth * vertices_mps[vertex, 2]
            flow_pxps[0, column] = focal_px * (vx - x * vz)
            flow_pxps[1, column] = focal_px * (vy - y * vz)
        row_delay_s = ((row + 0.5) / row_count - 0.5) * READOUT_MS / 1000
        for column in range(column_count):
            u, v = flow_pxps[0, column], flow_pxps[1, column]
            sample_count = 1 + int(min((abs(u) + abs(v)) * exposure_s, _MAX_SAMPLE_COUNT - 1))
            if sample_count == 1:  # The fast path, which most pixels take.
                result[row, column] = _sample_bilinear(
                    radiance, column - u * row_delay_s, row - v * row_delay_s
                )
                continue
            total = 0.0
            for sample in range(sample_count):
                time_s = row_delay_s + exposure_s * ((sample + 0.5) / sample_count - 0.5)
                total += _sample_bilinear(radiance, column - u * time_s, row - v * time_s)
            result[row, column] = total / sample_count
    return result


@njit(inline="always", fastmath=True)
def _sample_bilinear(image: Floats, x_px: float, y_px: float) -> float:
    x_px = min(max(x_px, 0.0), image.shape[1] - 1.001)
    y_px = min(max(y_px, 0.0), image.shape[0] - 1.001)
    i, j, one = np.uint32(y_px), np.uint32(x_px), np.uint32(1)
    x_px, y_px = x_px - j, y_px - i
    above = image[i, j] + x_px * (image[i, j + one] - image[i, j])
    below = image[i + one, j] + x_px * (image[i + one, j + one] - image[i + one, j])
    return above + y_px * (below - above)
