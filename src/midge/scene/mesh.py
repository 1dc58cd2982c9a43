"""Triangle meshes. The world frame has z up and is in metres."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from midge.core.arrays import Floats, Ints

PLAIN = -1
"""The texture index of a face that has none."""


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with per-vertex albedo and per-face textures."""

    vertices_m: Floats
    uv: Floats
    """Per vertex, in repeats of the texture."""
    albedo: Floats
    """Per vertex; the texture multiplies it."""
    faces: Ints
    """Vertex indices, counter-clockwise seen from outside. Back faces are not drawn."""
    texture: Ints
    """Per face: an index into the scene's textures, or PLAIN."""


def merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Concatenate `meshes` into one, keeping the order of vertices and faces."""
    starts = np.cumsum([0] + [len(mesh.vertices_m) for mesh in meshes[:-1]])
    shifted = [replace(m, faces=m.faces + start) for m, start in zip(meshes, starts, strict=True)]
    return Mesh(*(np.concatenate([getattr(m, f.name) for m in shifted]) for f in fields(Mesh)))


@dataclass(frozen=True)
class Material:
    """A texture index or PLAIN, an albedo, and the length that one repeat of the texture covers."""

    texture: int
    albedo: float
    repeat_m: float


def create_quad(corner_m: Floats, across_m: Floats, up_m: Floats, material: Material) -> Mesh:
    """Return the rectangle with edges `across_m` and `up_m` from `corner_m`.

    Its normal is `across_m` x `up_m`. Lighting is per vertex, so it is split into cells of at
    most 1 m.
    """
    sides_m = np.linalg.norm([across_m, up_m], axis=1)
    column_count, row_count = np.ceil(sides_m).astype(int) + 1
    grid = np.stack(
        np.meshgrid(np.linspace(0, 1, column_count), np.linspace(0, 1, row_count)), axis=-1
    )
    grid = grid.reshape(-1, 2)
    vertices_m = corner_m + grid @ np.array([across_m, up_m])
    faces = triangulate_grid(row_count, column_count)
    return create_mesh(vertices_m, grid * sides_m / material.repeat_m, faces, material)


def create_box(
    low_m: Floats, high_m: Floats, materials: Sequence[Material], inside: bool = False
) -> Mesh:
    """Return the axis-aligned box from corner `low_m` to corner `high_m`.

    `materials` are for the -x, +x, -y, +y, -z and +z sides. The sides face inward if `inside`.
    """
    edges = np.diag(high_m - low_m)
    sides = []
    for index, material in enumerate(materials):
        axis, far = divmod(index, 2)
        across, up = edges[(axis + 1) % 3], edges[(axis + 2) % 3]
        if bool(far) == inside:
            across, up = up, across
        sides.append(create_quad(low_m + far * edges[axis], across, up, material))
    return merge_meshes(sides)


def triangulate_grid(row_count: int, column_count: int) -> Ints:
    """Return the faces over a row-major grid of vertices.

    They are counter-clockwise when the column index runs right and the row index runs up.
    """
    first = np.arange(row_count - 1)[:, None] * column_count + np.arange(column_count - 1)
    offsets = (0, 1, column_count + 1, 0, column_count + 1, column_count)
    return np.add(first.reshape(-1, 1), offsets).reshape(-1, 3)


def create_mesh(vertices_m: Floats, uv: Floats, faces: Ints, material: Material) -> Mesh:
    """Return a mesh whose `faces` all have `material`. `uv` is in repeats of the texture."""
    albedo = np.full(len(vertices_m), material.albedo, float)
    return Mesh(vertices_m, uv, albedo, faces, np.full(len(faces), material.texture))


def add_back_faces(mesh: Mesh) -> Mesh:
    """Return `mesh` and a copy with the opposite winding, so that both sides are drawn."""
    return merge_meshes([mesh, replace(mesh, faces=mesh.faces[:, ::-1])])
