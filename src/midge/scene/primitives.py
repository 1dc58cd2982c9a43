"""Cylinders, spheres and panels for building scenes. Boxes and quads are in `mesh`."""

import math
from dataclasses import replace

import numpy as np

from midge.core.arrays import Floats
from midge.core.errors import MidgeError
from midge.scene.mesh import (
    Material,
    Mesh,
    add_back_faces,
    create_mesh,
    create_quad,
    merge_meshes,
    triangulate_grid,
)

MAX_LENGTH_M = 1000
_SEGMENT_COUNT = 24


def create_cylinder(radius_m: float, height_m: float, material: Material) -> Mesh:
    """Return a closed cylinder about the z axis, from z = 0 to z = `height_m`."""
    _validate_lengths(radius_m=radius_m, height_m=height_m)
    heights_m = np.linspace(0, height_m, math.ceil(height_m) + 1)
    parts = [_create_revolution(np.full_like(heights_m, radius_m), heights_m, material)]
    for radii_m, z_m in (((0.0, radius_m), 0.0), ((radius_m, 0.0), height_m)):
        cap = _create_revolution(np.array(radii_m), np.full(2, z_m), material)
        parts.append(replace(cap, uv=cap.vertices_m[:, :2] / material.repeat_m))
    return merge_meshes(parts)


def create_sphere(radius_m: float, material: Material) -> Mesh:
    """Return a sphere of `radius_m`, centred on the origin."""
    _validate_lengths(radius_m=radius_m)
    latitudes_rad = np.linspace(-np.pi / 2, np.pi / 2, _SEGMENT_COUNT // 2 + 1)
    radii_m = radius_m * np.cos(latitudes_rad).round(12)
    return _create_revolution(radii_m, radius_m * np.sin(latitudes_rad), material)


def create_panel(width_m: float, height_m: float, material: Material) -> Mesh:
    """Return an upright two-sided rectangle in the plane x = 0, centred on the origin.

    The texture covers it once, whatever `material.repeat_m` is, and is unmirrored seen from -x.
    """
    _validate_lengths(width_m=width_m, height_m=height_m)
    across_m, up_m = np.array([0.0, -width_m, 0]), np.array([0.0, 0, height_m])
    front = create_quad(-(across_m + up_m) / 2, across_m, up_m, replace(material, repeat_m=1))
    return add_back_faces(replace(front, uv=front.uv / (width_m, height_m)))


def _validate_lengths(**lengths_m: float) -> None:
    for name, length_m in lengths_m.items():
        if not 0 < length_m <= MAX_LENGTH_M:
            raise MidgeError(f"{name} must be in (0, {MAX_LENGTH_M}], got {length_m}")


def _create_revolution(radii_m: Floats, heights_m: Floats, material: Material) -> Mesh:
    """Return the surface that a profile sweeps about the z axis. A rising profile faces outward."""
    angles_rad = np.linspace(0, 2 * np.pi, _SEGMENT_COUNT + 1)
    x_m, y_m = np.outer(radii_m, np.cos(angles_rad)), np.outer(radii_m, np.sin(angles_rad))
    vertices_m = np.column_stack([x_m.ravel(), y_m.ravel(), heights_m.repeat(len(angles_rad))])
    # A whole number of repeats around the axis hides the texture's seam.
    repeat_count = max(round(2 * np.pi * radii_m.max() / material.repeat_m), 1)
    arc_lengths_m = np.r_[0, np.hypot(np.diff(radii_m), np.diff(heights_m)).cumsum()]
    u, v = np.meshgrid(angles_rad / (2 * np.pi) * repeat_count, arc_lengths_m / material.repeat_m)
    faces = triangulate_grid(len(radii_m), len(angles_rad))
    has_area = (radii_m[faces // len(angles_rad)] == 0).sum(axis=1) < 2
    uv = np.column_stack([u.ravel(), v.ravel()])
    return create_mesh(vertices_m, uv, faces[has_area], material)
