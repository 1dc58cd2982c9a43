"""The rasteriser's inner loops.

Visibility is found on a pinhole grid of twice the camera's resolution. Each pixel is then shaded
along its own ray, attribute gives the lens's distortion without resampling. Every attribute of
a triangle is a linear form in the ray (x, y, 1), so no clipping is needed.
"""

import math

import numpy as np
from numba import njit

from midge.core.arrays import Floats, Ints
from midge.core.jit import jit_compile
from midge.scene.mesh import PLAIN
from midge.scene.textures import LEVEL_COUNT, SIZE

NO_FACE = -1
_LEVEL_STARTS = np.cumsum([0] + [(SIZE >> level) ** 2 for level in range(LEVEL_COUNT)])
_INVERSE_DEPTH, _U, _V, _SHADE = range(4)

_jit = jit_compile(fastmath=True, error_model="numpy")


@_jit
def compute_vertex_normals(vertices: Floats, faces: Ints) -> Floats:
    """Return the area-weighted unit normal of `faces` at each of `vertices`, or 0 if unused."""
    normals = np.zeros_like(vertices)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            component = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            component -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            normals[a, axis] += component
            normals[b, axis] += component
            normals[c, axis] += component
    for vertex in range(len(normals)):
        length = math.sqrt(_compute_row_dot(normals, normals, vertex)) + 1e-20
        for axis in range(3):
            normals[vertex, axis] /= length
    return normals


@_jit
def compute_vertex_radiance(
    vertices: Floats, normals: Floats, albedo: Floats, lamps: Floats, ambient: float
) -> Floats:
    """Return the radiance at each of `vertices`, which are in the optical frame.

    Each row of `lamps` is x, y and z in that frame, and the strength.
    """
    shade = np.empty(len(vertices))
    for i in range(len(vertices)):
        # Less ambient light at grazing angles approximates ambient occlusion.
        facing = abs(_compute_row_dot(vertices, normals, i)) / math.sqrt(
            _compute_row_dot(vertices, vertices, i) + 1e-12
        )
        light = ambient * (0.45 + 0.55 * facing)
        for lamp in range(len(lamps)):
            along, distance_squared = 0.0, 1e-6
            for axis in range(3):
                offset = lamps[lamp, axis] - vertices[i, axis]
                along += offset * normals[i, axis]
                distance_squared += offset * offset
            light += lamps[lamp, 3] * max(0.0, 0.2 + 0.8 * along / math.sqrt(distance_squared))
        shade[i] = albedo[i] * light
    return shade


@_jit
def rasterize_faces(
    vertices: Floats, faces: Ints, uv: Floats, shade: Floats, grid: Floats, visible: Ints
) -> Floats:
    """Fill `visible` with the nearest face at each grid point; return the faces' linear forms.

    `grid` is x and y of the first point's ray, and the spacing. `shade` is radiance per vertex.
    """
    row_count, column_count = visible.shape
    nearest = np.zeros((row_count, column_count), np.float32)
    visible[:] = NO_FACE
    forms = np.empty((len(faces), 4, 3), np.float32)
    edges = np.empty((3, 3))
    for face in range(len(faces)):
        if not _compute_edge_forms(vertices, faces, face, edges):
            continue
        top, bottom = _find_row_range(vertices, faces, face, grid, row_count)
        for term in range(3):
            inverse_depth = u = v = radiance = 0.0
            for corner in range(3):
                vertex, weight = faces[face, corner], edges[corner, term]
                inverse_depth += weight
                u += weight * uv[vertex, 0]
                v += weight * uv[vertex, 1]
                radiance += weight * shade[vertex]
            forms[face, _INVERSE_DEPTH, term], forms[face, _SHADE, term] = inverse_depth, radiance
            forms[face, _U, term], forms[face, _V, term] = u, v
        slope = np.float32(forms[face, _INVERSE_DEPTH, 0] * grid[2])
        for row in range(top, bottom):
            y = grid[1] + row * grid[2]
            left, right = _find_column_range(edges, y, grid, column_count)
            start = np.float32(_evaluate_form(forms, face, _INVERSE_DEPTH, grid[0], y))
            for column in range(left, right):
                inverse_z = start + slope * np.float32(column)
                if inverse_z > nearest[row, column]:
                    nearest[row, column] = inverse_z
                    visible[row, column] = face
    return forms


@_jit
def shade_pixels(
    rays: Floats, grid: Floats, visible: Ints, forms: Floats, texture: Ints, atlas: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    """Return the radiance, covered fraction, depth and face index of the pixels along `rays`."""
    size = rays.shape[:2]
    radiance, coverage = np.zeros(size, np.float32), np.zeros(size, np.float32)
    depth, face_indices = np.full(size, np.inf, np.float32), np.empty(size, np.int32)
    step = grid[2]
    for row in range(size[0]):
        for column in range(size[1]):
            x, y = rays[row, column, 0], rays[row, column, 1]
            left, top = int((x - grid[0]) / step), int((y - grid[1]) / step)
            face = visible[top, left]
            face_indices[row, column] = face
            is_single_face = face == visible[top, left + 1] == visible[top + 1, left]
            is_single_face = is_single_face and face == visible[top + 1, left + 1]
            sample_count = 1 if is_single_face else 4
            for sample in range(sample_count):
                face = visible[top + sample // 2, left + sample % 2]
                if face == NO_FACE:
                    continue
                if not is_single_face:
                    x = grid[0] + (left + sample % 2) * step
                    y = grid[1] + (top + sample // 2) * step
                z = 1 / _evaluate_form(forms, face, _INVERSE_DEPTH, x, y)
                value = _evaluate_form(forms, face, _SHADE, x, y) * z
                if texture[face] != PLAIN:
                    value *= _sample_trilinear(atlas, texture[face], forms, face, x, y, z, 2 * step)
                radiance[row, column] += max(value, 0.0) / sample_count
                coverage[row, column] += 1 / sample_count
                if sample == 0:
                    depth[row, column] = z
    return radiance, coverage, depth, face_indices


_jit_inline = njit(inline="always", fastmath=True, error_model="numpy")


@_jit_inline
def _compute_row_dot(first: Floats, second: Floats, i: int) -> float:
    return first[i, 0] * second[i, 0] + first[i, 1] * second[i, 1] + first[i, 2] * second[i, 2]


@_jit_inline
def _evaluate_form(forms: Floats, face: int, attribute: int, x: float, y: float) -> float:
    return forms[face, attribute, 0] * x + forms[face, attribute, 1] * y + forms[face, attribute, 2]


@_jit_inline
def _compute_edge_forms(vertices: Floats, faces: Ints, face: int, edges: Floats) -> bool:
    """Fill `edges` with each corner's barycentric weight over depth, as a linear form.

    Return False if `face` is back-facing or behind the camera.
    """
    for corner in range(3):
        b, c = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            edges[corner, axis] = vertices[b, i] * vertices[c, j] - vertices[b, j] * vertices[c, i]
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    volume = edges[0, 0] * vertices[a, 0] + edges[0, 1] * vertices[a, 1]
    volume += edges[0, 2] * vertices[a, 2]
    for corner in range(3):
        for axis in range(3):
            edges[corner, axis] /= min(volume, -1e-14)
    return volume < -1e-14 and max(vertices[a, 2], vertices[b, 2], vertices[c, 2]) > 0


@_jit_inline
def _find_row_range(
    vertices: Floats, faces: Ints, face: int, grid: Floats, row_count: int
) -> tuple[int, int]:
    top, bottom = float(row_count), -1.0
    for corner in range(3):
        y, z = vertices[faces[face, corner], 1], vertices[faces[face, corner], 2]
        if z < 1e-3:
            top, bottom = 0.0, float(row_count)
        else:
            row = (y / z - grid[1]) / grid[2]
            top, bottom = min(top, row), max(bottom, row)
    return math.ceil(max(top, 0.0)), math.floor(min(bottom, row_count - 1.0)) + 1


@_jit_inline
def _find_column_range(edges: Floats, y: float, grid: Floats, column_count: int) -> tuple[int, int]:
    left, right = 0.0, column_count - 1.0
    for corner in range(3):
        start = edges[corner, 0] * grid[0] + edges[corner, 1] * y + edges[corner, 2]
        slope = edges[corner, 0] * grid[2]
        if slope > 1e-12:
            left = max(left, -start / slope - 1e-6)
        elif slope < -1e-12:
            right = min(right, -start / slope + 1e-6)
        elif start < 0:
            right = -1.0
    return math.ceil(min(left, float(column_count))), math.floor(max(right, -1.0)) + 1


@_jit_inline
def _sample_trilinear(
    atlas: Floats, index: int, forms: Floats, face: int, x: float, y: float, z: float, pixel: float
) -> float:
    """Return the texture's mean over a pixel's footprint, from the two nearest mipmap levels."""
    u, v = _evaluate_form(forms, face, _U, x, y) * z, _evaluate_form(forms, face, _V, x, y) * z
    stretch = 0.0
    for axis in range(2):
        du = forms[face, _U, axis] - u * forms[face, _INVERSE_DEPTH, axis]
        dv = forms[face, _V, axis] - v * forms[face, _INVERSE_DEPTH, axis]
        stretch = max(stretch, du * du + dv * dv)
    texels = min(max(math.sqrt(stretch) * abs(z) * pixel * SIZE, 1.0), SIZE - 0.01)
    level = 0
    while texels >= 2:
        texels, level = texels / 2, level + 1
    fine = _sample_bilinear(atlas, index, level, u, v)
    return fine + (texels - 1) * (_sample_bilinear(atlas, index, level + 1, u, v) - fine)


@_jit_inline
def _sample_bilinear(atlas: Floats, index: int, level: int, u: float, v: float) -> float:
    size = SIZE >> level
    x, y = u * size - 0.5, v * size - 0.5
    column, row = math.floor(x), math.floor(y)
    x, y = x - column, y - row
    left, right = column & (size - 1), (column + 1) & (size - 1)
    upper = _LEVEL_STARTS[level] + (row & (size - 1)) * size
    lower = _LEVEL_STARTS[level] + ((row + 1) & (size - 1)) * size
    above = atlas[index, upper + left] * (1 - x) + atlas[index, upper + right] * x
    below = atlas[index, lower + left] * (1 - x) + atlas[index, lower + right] * x
    return above + (below - above) * y
