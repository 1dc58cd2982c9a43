"""Reading of Wavefront OBJ meshes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from midge.core.arrays import Floats
from midge.core.errors import MidgeError, validate_choice
from midge.core.files import validate_readable_file
from midge.scene.mesh import Material, Mesh, add_back_faces, create_mesh
from midge.scene.polygons import triangulate_polygons

MAX_FILE_BYTES = 100 * 10**6
MAX_TRIANGLE_COUNT = 500_000
MAX_CORNER_COUNT = 5000
"""Per polygon: ear clipping takes at least quadratic time."""
_WORLD_FROM_FILE = {"z": np.eye(3), "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])}
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_ATTRIBUTES = ("v", "vt", "vn")
_ABSENT = -1


def read_obj(path: str | Path, material: Material, scale: float = 1.0, up: str = "z") -> Mesh:
    """Read the polygons of the OBJ file at `path` as one two-sided mesh of `material`.

    `scale` is in metres per file unit, and `up` is the file's vertical axis, "z" or "y". MTL
    files are not read. The luma of any vertex colours multiplies the albedo. Faces without
    texture coordinates repeat the texture every `material.repeat_m`, and faces without normals
    are flat-shaded. Raises MidgeError past MAX_FILE_BYTES or MAX_TRIANGLE_COUNT.
    """
    validate_choice(up, ("z", "y"), "up")
    if not 0 < scale < math.inf:
        raise MidgeError(f"scale must be positive and finite, got {scale}")
    path = validate_readable_file(path)
    if (size_bytes := path.stat().st_size) > MAX_FILE_BYTES:
        raise MidgeError(
            f"{path}: {size_bytes:,} bytes is over the limit of {MAX_FILE_BYTES:,} for an OBJ "
            "file; decimate the mesh"
        )
    parser = _Parser()
    for line_number, fields in _read_statements(path):
        try:
            parser.parse_statement(fields[0], fields[1:])
        except ValueError as error:
            raise MidgeError(f"{path}, line {line_number}: {error}") from None
    if not parser.corner_counts:
        raise MidgeError(f"{path}: no faces ('f' lines); export a polygon mesh in OBJ format")
    mesh = _build_mesh(parser, scale * _WORLD_FROM_FILE[up], material)
    if not len(mesh.faces):
        raise MidgeError(f"{path}: every face has zero area")
    return add_back_faces(mesh)


def _read_statements(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each statement's last line number and fields, with continuation lines joined."""
    fields: list[str] = []
    # Only comments and names hold non-ASCII text, so their encoding does not matter.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_number, line in enumerate(file, 1):
            if "\0" in line[:-1]:
                raise MidgeError(f"{path}: binary or UTF-16 data; save it as OBJ text in UTF-8")
            line = line.partition("#")[0].rstrip()
            fields += line.removesuffix("\\").split()
            if fields and not line.endswith("\\"):
                yield line_number, fields
                fields = []
    if fields:
        yield line_number, fields


class _Parser:
    """An accumulator of vertex attributes and polygons. Other statements are ignored."""

    def __init__(self) -> None:
        self.attributes: dict[str, list[list[float]]] = {name: [] for name in _ATTRIBUTES}
        self.corners: list[list[int]] = []
        """The zero-based v, vt and vn index of each polygon corner, or _ABSENT."""
        self.corner_counts: list[int] = []

    def parse_statement(self, keyword: str, arguments: list[str]) -> None:
        """Store one statement. Raise ValueError with the cause if it is malformed."""
        if keyword == "f":
            self._parse_face(arguments)
        elif keyword in self.attributes:
            self.attributes[keyword].append(_parse_attribute(keyword, arguments))

    def _parse_face(self, corners: list[str]) -> None:
        if not 3 <= len(corners) <= MAX_CORNER_COUNT:
            raise ValueError(f"a face needs 3 to {MAX_CORNER_COUNT} vertices, got {len(corners)}")
        self.corners += map(self._parse_corner, corners)
        self.corner_counts.append(len(corners))
        if len(self.corners) - 2 * len(self.corner_counts) > MAX_TRIANGLE_COUNT:
            raise ValueError(
                f"over the limit of {MAX_TRIANGLE_COUNT:,} triangles; decimate the mesh"
            )

    def _parse_corner(self, corner: str) -> list[int]:
        indices = [_ABSENT] * 3
        for slot, (name, text) in enumerate(zip(_ATTRIBUTES, corner.split("/"), strict=False)):
            count = len(self.attributes[name])
            # Some exporters write vt or vn indices without writing those attributes.
            if name != "v" and not (text and count):
                continue
            try:
                index = int(text)
            except ValueError:
                raise ValueError(f"face vertex {corner[:40]!r} is not v/vt/vn integers") from None
            if not 1 <= abs(index) <= count:
                raise ValueError(
                    f"index {index} is out of range: {count} '{name}' lines precede it"
                )
            indices[slot] = index - 1 if index > 0 else count + index
        return indices


def _parse_attribute(keyword: str, arguments: list[str]) -> list[float]:
    """Return x, y, z and luma for "v", u and v for "vt", and x, y and z for "vn"."""
    try:
        values = list(map(float, arguments))
    except ValueError:
        values = []
    if keyword == "vn":  # Exporters write NaN, spelled variously, for degenerate faces.
        return values[:3] if len(values) >= 3 and math.isfinite(sum(values)) else [0, 0, 0]
    min_count = 3 if keyword == "v" else 1
    if len(values) < min_count or not math.isfinite(sum(values)):
        raise ValueError(
            f"'{keyword}' needs at least {min_count} finite numbers, "
            f"got {' '.join(arguments)[:60]!r}"
        )
    if keyword == "vt":
        return [*values, 0][:2]
    luma = np.dot(values[3:6], _LUMA_WEIGHTS) if len(values) >= 6 else math.nan
    return [*values[:3], luma]


def _build_mesh(parser: _Parser, world_from_file: Floats, material: Material) -> Mesh:
    """Return the one-sided mesh of `parser`'s polygons, without zero-area triangles."""
    # _ABSENT indexes the row appended to the vt and vn tables.
    vertices = np.array(parser.attributes["v"])
    uv_table = np.array([*parser.attributes["vt"], [np.nan] * 2])
    normal_table = np.array([*parser.attributes["vn"], [0.0] * 3]) @ world_from_file.T
    positions_m, lumas = vertices[:, :3] @ world_from_file.T, vertices[:, 3]
    # Colours are in [0, 1] or in [0, 255].
    lumas = np.nan_to_num(lumas / (255 if (lumas > 1.5).any() else 1), nan=1).clip(0, 1)

    corners = np.array(parser.corners)
    triangles = corners[
        triangulate_polygons(positions_m[corners[:, 0]], np.array(parser.corner_counts))
    ]
    first_m, second_m, third_m = positions_m[triangles[..., 0].T]
    face_normals = np.cross(second_m - first_m, third_m - first_m)
    has_area = face_normals.any(axis=1)
    triangles, face_normals = triangles[has_area], face_normals[has_area]

    # The renderer averages face normals at shared vertices, so neighbours must agree in winding.
    alignments = np.einsum("fck,fk->f", normal_table[triangles[..., 2]], face_normals)
    triangles[alignments < 0] = triangles[alignments < 0, ::-1]
    # Corners share a vertex only if their normals are equal, which keeps hard edges.
    normal_ids = np.unique(normal_table, axis=0, return_inverse=True)[1].ravel()
    flat_ids = -1 - np.arange(len(triangles))[:, None]
    shading_ids = np.where(alignments[:, None] == 0, flat_ids, normal_ids[triangles[..., 2]])
    # Without texture coordinates, a face is projected along its dominant axis.
    axes = abs(face_normals).argmax(axis=1)[:, None]
    uv_ids = np.where(triangles[..., 1] == _ABSENT, -1 - axes, triangles[..., 1])
    keys = np.stack([triangles[..., 0], uv_ids, shading_ids], axis=-1).reshape(-1, 3)
    keys, faces = np.unique(keys, axis=0, return_inverse=True)

    vertex_ids, uv_ids = keys[:, 0], keys[:, 1]
    vertices_m, uv = positions_m[vertex_ids], uv_table[np.maximum(uv_ids, _ABSENT)]
    for axis, plane in enumerate(([1, 2], [0, 2], [0, 1])):
        is_projected = uv_ids == -1 - axis
        uv[is_projected] = vertices_m[is_projected][:, plane] / material.repeat_m
    mesh = create_mesh(vertices_m, uv, faces.reshape(-1, 3), material)
    return replace(mesh, albedo=mesh.albedo * lumas[vertex_ids])
