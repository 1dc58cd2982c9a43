"""Furnished rooms."""

from dataclasses import dataclass, replace

import numpy as np

from midge.core.arrays import Floats
from midge.scene.mesh import PLAIN, Material, Mesh, create_box, merge_meshes
from midge.scene.render import Lighting

FURNITURE_DEPTH_M = 0.6
"""The maximum distance that furniture extends from a wall."""


@dataclass(frozen=True)
class Room:
    """A room centred on the origin, with the floor at z = 0."""

    size_m: Floats
    mesh: Mesh
    lighting: Lighting
    furniture_m: Floats
    """The minimum and maximum corner of each item's bounding box."""


def generate_room(rng: np.random.Generator, texture_count: int, blank_walls: bool = False) -> Room:
    """Return a random room, 6 to 8 m on a side, with cupboards and panels along its walls.

    Texture indices are below `texture_count`. `blank_walls` gives untextured walls and less
    furniture.
    """
    size_m = rng.uniform((6, 6, 2.5), (8, 8, 3.2))
    high_m = size_m * (0.5, 0.5, 1)
    low_m = high_m - size_m

    def sample_material(min_albedo: float) -> Material:
        return Material(
            int(rng.integers(texture_count)), rng.uniform(min_albedo, 0.9), rng.uniform(0.6, 2)
        )

    sides = [sample_material(0.3) for _ in range(6)]
    if blank_walls:
        sides[:4] = [replace(side, texture=PLAIN) for side in sides[:4]]
    parts, furniture_m = [create_box(low_m, high_m, sides, inside=True)], []
    for wall in rng.integers(4, size=4 if blank_walls else 20):
        axis, far = divmod(wall, 2)
        is_wall_mounted = rng.random() < 0.5
        extent_m = rng.uniform((0.4, 0.4, 0.4), (1.4, 1.4, 1.0 if is_wall_mounted else 2.0))
        extent_m[axis] = (
            rng.uniform(0.02, 0.08) if is_wall_mounted else rng.uniform(0.3, FURNITURE_DEPTH_M)
        )
        corner_m = rng.uniform(low_m, high_m - extent_m)
        corner_m[axis] = high_m[axis] - extent_m[axis] if far else low_m[axis]
        corner_m[2] = rng.uniform(0.9, 1.4) if is_wall_mounted else 0
        parts.append(create_box(corner_m, corner_m + extent_m, [sample_material(0.1)] * 6))
        furniture_m.append((corner_m, corner_m + extent_m))
    lamps_m = rng.uniform(low_m * 0.8, high_m * 0.8, (3, 3))
    lamps_m[:, 2] = size_m[2] - rng.uniform(0.2, 0.8, 3)
    lighting = Lighting(rng.uniform(0.4, 0.8), lamps_m, rng.uniform(0.1, 0.5, 3))
    return Room(size_m, merge_meshes(parts), lighting, np.array(furniture_m))
