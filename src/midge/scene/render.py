"""Rendering of a mesh through a lens."""

from dataclasses import dataclass

import numpy as np

from midge.camera.lens import BODY_FROM_OPTICAL, Lens
from midge.core.arrays import Floats, Ints
from midge.scene import raster
from midge.scene.mesh import Mesh


@dataclass(frozen=True)
class Pose:
    """A body's position and attitude in the world. Its frame has x forward, y left and z up."""

    position_m: Floats
    world_from_body: Floats

    def to_optical(self, points_m: Floats) -> Floats:
        """Transform world `points_m` to the optical frame of a camera at this pose."""
        return (points_m - self.position_m) @ (self.world_from_body @ BODY_FROM_OPTICAL)


@dataclass(frozen=True)
class Lighting:
    """An ambient level, and the positions and strengths of point lamps."""

    ambient: float
    lamps_m: Floats
    strengths: Floats


@dataclass(frozen=True)
class View:
    """The per-pixel outputs of rendering."""

    radiance: Floats
    coverage: Floats
    """The fraction of each pixel that shows a surface."""
    depth_m: Floats
    """Along the optical axis; infinite where no surface is visible."""
    face: Ints
    """The index of the visible face, or raster.NO_FACE."""


class Renderer:
    """A software renderer for one `lens`."""

    def __init__(self, lens: Lens) -> None:
        self.lens = lens
        step = 0.5 / max(lens.focal_px)
        low, high = lens.rays.min(axis=(0, 1)) - step / 2, lens.rays.max(axis=(0, 1))
        self._grid = np.array([*low, step], np.float64)
        self._visible = np.empty(((high - low)[::-1] / step).astype(int) + 3, np.int32)

    def render(self, mesh: Mesh, atlas: Floats, lighting: Lighting, camera: Pose) -> View:
        """Render `mesh` from the pose `camera`. `atlas` comes from `build_atlas`."""
        vertices = camera.to_optical(mesh.vertices_m)
        normals = raster.compute_vertex_normals(vertices, mesh.faces)
        lamps = np.column_stack([camera.to_optical(lighting.lamps_m), lighting.strengths])
        shade = raster.compute_vertex_radiance(
            vertices, normals, mesh.albedo, lamps, lighting.ambient
        )
        forms = raster.rasterize_faces(
            vertices, mesh.faces, mesh.uv, shade, self._grid, self._visible
        )
        return View(
            *raster.shade_pixels(
                self.lens.rays, self._grid, self._visible, forms, mesh.texture, atlas
            )
        )
