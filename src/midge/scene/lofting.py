"""Skinned surfaces through rows of points, from which clothes, heads and hair are built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from midge.core.arrays import Floats, Ints
from midge.scene.body import SkinWeights, load_rig
from midge.scene.mesh import PLAIN, Mesh, merge_meshes, triangulate_grid


@dataclass(frozen=True)
class Part:
    """A piece of a person in the rest pose."""

    mesh: Mesh
    skin_weights: SkinWeights


def create_loft(
    points_m: Floats,
    bone_weights: Mapping[str, float | Floats],
    albedo: float | Floats,
    texture: int = PLAIN,
    uv: Floats | None = None,
    is_closed: bool = True,
) -> Part:
    """Return the surface through `points_m`, of shape (row, column, axis).

    It faces the side from which columns run right and rows run up. `is_closed` joins the last
    column to the first. `albedo` and the values of `bone_weights` broadcast to (row, column).
    """
    row_count, column_count, _ = points_m.shape
    vertex_count, slot_count = row_count * column_count, load_rig().skin_weights.bones.shape[1]
    bones = np.zeros((vertex_count, slot_count), np.int32)
    weights = np.zeros((row_count, column_count, slot_count), np.float32)
    for slot, (bone, weight) in enumerate(bone_weights.items()):
        bones[:, slot], weights[..., slot] = load_rig().index[bone], weight
    faces = _triangulate_loft(row_count, column_count, is_closed)
    mesh = Mesh(
        points_m.reshape(-1, 3),
        np.zeros((vertex_count, 2)) if uv is None else uv.reshape(-1, 2),
        np.full((row_count, column_count), albedo, float).ravel(),
        faces,
        np.full(len(faces), texture),
    )
    return Part(mesh, SkinWeights(bones, weights.reshape(-1, slot_count)))


def create_rings(profile_m: Floats, angles_rad: Floats, exponent: float = 2.0) -> Floats:
    """Return horizontal superellipses, of shape (row, column, axis), sampled at `angles_rad`.

    Each row of `profile_m` is the centre's x, y and z, and the semi-axes along x and y. Angle 0
    points along +x. `angles_rad` broadcasts to (row, column).
    """
    x_m, y_m, z_m, depth_m, width_m = profile_m.T[..., None]
    cosines, sines = np.cos(angles_rad), np.sin(angles_rad)
    radii = (abs(cosines) ** exponent + abs(sines) ** exponent) ** (-1 / exponent)
    points_m = np.empty((len(profile_m), angles_rad.shape[-1], 3))
    points_m[..., 0] = x_m + depth_m * radii * cosines
    points_m[..., 1] = y_m + width_m * radii * sines
    points_m[..., 2] = z_m
    return points_m


@cache
def get_ring_angles(count: int) -> Floats:
    """Return `count` evenly spaced angles in radians, from -pi."""
    return np.linspace(-np.pi, np.pi, count, endpoint=False)


def mirror_part(part: Part) -> Part:
    """Return `part` reflected in the plane y = 0 and bound to the opposite side's bones."""
    mesh, skin = part.mesh, part.skin_weights
    return Part(
        replace(mesh, vertices_m=mesh.vertices_m * (1, -1, 1), faces=mesh.faces[:, ::-1]),
        SkinWeights(_get_opposite_bones()[skin.bones], skin.weights),
    )


def merge_parts(parts: Sequence[Part]) -> Part:
    """Return `parts` as one, with their vertices in order."""
    return Part(
        merge_meshes([part.mesh for part in parts]),
        SkinWeights(
            np.concatenate([part.skin_weights.bones for part in parts]),
            np.concatenate([part.skin_weights.weights for part in parts]),
        ),
    )


@cache
def _triangulate_loft(row_count: int, column_count: int, is_closed: bool) -> Ints:
    stride = column_count + is_closed
    rows, columns = np.divmod(triangulate_grid(row_count, stride), stride)
    return rows * column_count + columns % column_count


@cache
def _get_opposite_bones() -> Ints:
    index, swap = load_rig().index, str.maketrans("LR", "RL")
    return np.array([index[name.translate(swap)] for name in index], np.int32)
