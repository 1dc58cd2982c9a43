"""The world that a drone flies in. One that changes over time overrides `get_state`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import cv2
import numpy as np

from midge.core.arrays import Array, Floats, Ints
from midge.scene.mesh import Mesh
from midge.scene.render import Lighting

_WALL_THICKNESS_M = 0.5


@dataclass(frozen=True)
class Collider:
    """A named collision shape: the convex hull of `points_m`."""

    name: str
    points_m: Floats

    @property
    def outline_m(self) -> Floats:
        """The corners of the hull as seen from above, anticlockwise."""
        return np.asarray(cv2.convexHull(self.points_m[:, :2].astype(np.float32))[:, 0], np.float32)

    def contains_points(self, positions_m: Floats) -> Array:
        """Return whether each x and y of `positions_m` lies within `outline_m`."""
        corners_m = self.outline_m
        sides_m, offsets_m = (
            np.roll(corners_m, -1, axis=0) - corners_m,
            positions_m[..., None, :] - corners_m,
        )
        return np.asarray(
            (sides_m[:, 0] * offsets_m[..., 1] >= sides_m[:, 1] * offsets_m[..., 0]).all(-1)
        )

    @classmethod
    def create_box(cls, name: str, low_m: Floats, high_m: Floats) -> "Collider":
        """Return the axis-aligned box between the corners `low_m` and `high_m`."""
        return cls(name, np.array(list(product(*zip(low_m, high_m, strict=True)))))


def create_enclosure(size_m: Floats) -> list[Collider]:
    """Return the walls and the ceiling of a room of `size_m`, centred on the origin."""
    high_m = size_m * (0.5, 0.5, 1)
    low_m, colliders = high_m - size_m, []
    for axis, is_far in ((0, False), (0, True), (1, False), (1, True), (2, True)):
        first_m, second_m = low_m.copy(), high_m.copy()
        first_m[axis] = high_m[axis] if is_far else low_m[axis] - _WALL_THICKNESS_M
        second_m[axis] = first_m[axis] + _WALL_THICKNESS_M
        colliders.append(Collider.create_box("ceiling" if axis == 2 else "wall", first_m, second_m))
    return colliders


@dataclass(frozen=True)
class WorldState:
    """A world at one instant."""

    mesh: Callable[[], Mesh]
    """Called only to render a frame. Its vertices keep their order from frame to frame."""
    motions: Floats = field(default_factory=lambda: np.empty((0, 3, 4)))
    """A 3 by 4 rigid transform for each of the world's first colliders. The rest are static."""
    truth: Mapping[str, Floats | float] = field(default_factory=dict)
    """More columns for the flight's log."""


@dataclass
class World:
    """The floor is at z = 0, and the drone starts on it."""

    mesh: Mesh
    atlas: Floats
    lighting: Lighting
    colliders: Sequence[Collider]
    start_m: Floats
    heading_rad: float = 0.0
    brightness: float = 1.0
    """The light level, on the scale of camera.sensor.Sensor."""

    def get_state(self, time_s: float) -> WorldState:
        """Return the world's state at `time_s`."""
        return WorldState(lambda: self.mesh)

    def compute_colliders(self, time_s: float) -> list[Collider]:
        """Return `colliders` in the world frame, with the moving ones at their pose at `time_s`."""
        moved = [
            Collider(collider.name, collider.points_m @ motion[:, :3].T + motion[:, 3])
            for collider, motion in zip(
                self.colliders, self.get_state(time_s).motions, strict=False
            )
        ]
        return [*moved, *self.colliders[len(moved) :]]

    def list_object_faces(self) -> list[tuple[str, Ints]]:
        """Return the name and the face indices of each object that gets a ground-truth box."""
        return []

    def handle_take_off(self, time_s: float) -> None:
        """Receive the take-off's `time_s` from `sim serve`, where the client chooses it."""
