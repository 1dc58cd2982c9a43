"""What the drone touches, and what lies under it, by MuJoCo's collision detection."""

from collections.abc import Sequence

import mujoco
import numpy as np

from midge.core.arrays import Floats
from midge.scene.render import Pose
from midge.sim.vehicle import RADIUS_M
from midge.sim.world import Collider

HALF_HEIGHT_M = 0.02
_DOWN = np.array([0.0, 0, -1])


class Contacts:
    """A disc for the drone among `colliders`, of which the first `moving_count` can move."""

    def __init__(self, colliders: Sequence[Collider], moving_count: int) -> None:
        spec, self._names = mujoco.MjSpec(), [collider.name for collider in colliders]
        for index, collider in enumerate(colliders):
            spec.add_mesh(name=str(index), uservert=collider.points_m.ravel())
            body = spec.worldbody.add_body(mocap=index < moving_count)
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=str(index), contype=0)
        drone = spec.worldbody.add_body()
        drone.add_freejoint()
        drone.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=(RADIUS_M, HALF_HEIGHT_M, 0))
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)

    def set_poses(self, drone: Pose, motions: Floats) -> None:
        """Move the drone to `drone`, and each moving collider by its 3 by 4 row of `motions`."""
        data = self._data
        data.qpos[:3], data.mocap_pos[:] = drone.position_m, motions[:, :, 3]
        mujoco.mju_mat2Quat(data.qpos[3:], drone.world_from_body.ravel())
        for quaternion, rotation in zip(
            data.mocap_quat, motions[:, :, :3].reshape(-1, 9), strict=True
        ):
            mujoco.mju_mat2Quat(quaternion, rotation)
        mujoco.mj_kinematics(self._model, data)

    def find_contact(self) -> str | None:
        """Return the name of a collider that the drone touches, or None."""
        mujoco.mj_collision(self._model, self._data)
        return self._names[self._data.contact.geom[0].min()] if self._data.ncon else None

    def compute_ground_height_m(self) -> float:
        """Return the height of the surface under the drone."""
        position_m, drone = self._data.qpos[:3], self._model.nbody - 1
        range_m = mujoco.mj_ray(self._model, self._data, position_m, _DOWN, None, True, drone, None)
        return max(position_m[2] - range_m, 0) if range_m >= 0 else 0.0
