"""Floor-standing obstacles, generated at the origin: poles, panels and plants."""

from dataclasses import replace

import numpy as np

from midge.core.arrays import Floats
from midge.scene.mesh import PLAIN, Material, Mesh, create_box, create_quad, merge_meshes
from midge.scene.rotations import from_euler

KINDS = ("pole", "plain pole", "panel", "plant")
_POLE_SIDE_COUNT = 10
_LEAF_COUNT = 45


def generate_obstacle(kind: str, rng: np.random.Generator, texture_count: int) -> Mesh:
    """Return a random obstacle of `kind`, one of KINDS, with a texture below `texture_count`."""
    material = Material(
        int(rng.integers(texture_count)), rng.uniform(0.15, 0.9), rng.uniform(0.3, 1)
    )
    height_m = rng.uniform(1.2, 2)
    if kind == "panel":
        half_m = np.array([rng.uniform(0.2, 0.5), 0.015, 0])
        return create_box(-half_m, half_m + np.array([0, 0, height_m]), [material] * 6)
    if kind == "plant":
        return _generate_plant(rng.uniform(0.2, 0.35), material, rng)
    material = replace(material, texture=PLAIN) if kind == "plain pole" else material
    return _create_pole(rng.uniform(0.06, 0.17), height_m, material)


def transform_mesh(mesh: Mesh, position_m: Floats, heading_rad: float) -> Mesh:
    """Rotate `mesh` about z by `heading_rad`, then translate it by x and y of `position_m`."""
    rotated_m = mesh.vertices_m @ from_euler(0, 0, heading_rad).T
    return replace(mesh, vertices_m=rotated_m + np.r_[position_m[:2], 0])


def _create_pole(radius_m: float, height_m: float, material: Material) -> Mesh:
    angles = np.linspace(0, 2 * np.pi, _POLE_SIDE_COUNT + 1)
    rim_m = radius_m * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    sides = []
    for index, across_m in enumerate(np.diff(rim_m, axis=0)):
        side = create_quad(rim_m[index], across_m, np.array([0, 0, height_m]), material)
        sides.append(replace(side, uv=side.uv + index * side.uv.max(axis=0) * (1, 0)))
    return merge_meshes(sides)


def _generate_plant(radius_m: float, material: Material, rng: np.random.Generator) -> Mesh:
    parts = [_create_pole(0.14, 0.28, material), _create_pole(0.015, 1.0, material)]
    for _ in range(_LEAF_COUNT):
        along, across, _ = from_euler(*rng.uniform((-1.5, -1.2, 0), (1.5, 0.6, 2 * np.pi))).T
        along_m, across_m = 0.65 * radius_m * along, rng.uniform(0.04, 0.1) * across
        stalk_m = 0.3 * radius_m * along + (0, 0, rng.uniform(0.3, 1.1))
        leaf = Material(material.texture, rng.uniform(0.1, 0.45), 0.3)
        parts += [
            create_quad(stalk_m, along_m, across_m, leaf),
            create_quad(stalk_m, across_m, along_m, leaf),
        ]
    return merge_meshes(parts)
