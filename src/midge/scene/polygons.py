"""Triangulation of planar polygons in 3D."""

import numpy as np

from midge.core.arrays import Array, Floats, Ints


def triangulate_polygons(positions: Floats, corner_counts: Ints) -> Ints:
    """Return triangles, as indices into `positions`, that keep each polygon's winding.

    `positions` lists the corners of all polygons in order, and `corner_counts` delimits them.
    """
    starts = np.cumsum(corner_counts) - corner_counts
    triangles = []
    for count in np.unique(corner_counts):
        polygons = starts[corner_counts == count, None] + np.arange(count)
        offsets = positions[polygons] - positions[polygons[:, :1]]
        fan_normals = np.cross(offsets[:, 1:-1], offsets[:, 2:])
        normals = fan_normals.sum(axis=1)
        # A fan covers the polygon exactly if none of its triangles is flipped.
        is_fan = (np.einsum("ptk,pk->pt", fan_normals, normals) >= 0).all(axis=1)
        fan = [(0, index, index + 1) for index in range(1, count - 1)]
        triangles.append(polygons[is_fan][:, fan].reshape(-1, 3))
        for polygon, normal in zip(polygons[~is_fan], normals[~is_fan], strict=True):
            axis = abs(normal).argmax()
            x, y = positions[polygon, (axis + 1) % 3], positions[polygon, (axis + 2) % 3]
            triangles.append(polygon[_clip_ears(x + 1j * y * np.sign(normal[axis]))])
    return np.concatenate(triangles)


def _clip_ears(points: Array) -> Ints:
    """Triangulate a counter-clockwise polygon whose corners are the complex numbers `points`."""
    remaining, triangles = list(range(len(points))), []
    index = rejection_count = 0
    while len(remaining) > 2:
        index %= len(remaining)
        triangle = [remaining[index - 2], remaining[index - 1], remaining[index]]
        # A self-intersecting polygon may have no ear; any corner is then clipped.
        if rejection_count > len(remaining) or _is_ear(points[triangle], points[remaining]):
            triangles.append(triangle)
            del remaining[index - 1]
            rejection_count = 0 if rejection_count <= len(remaining) else rejection_count
        else:
            rejection_count += 1
        index += 1
    return np.array(triangles)


def _is_ear(corners: Array, points: Array) -> bool:
    """Return whether the triangle `corners` is not clockwise and contains none of `points`."""
    edges = (corners[[1, 2, 0]] - corners).conj()
    if (turn := (edges[0] * edges[1].conj()).imag) <= 0:
        return bool(turn == 0)
    offsets = points[:, None] - corners
    is_inside = ((edges * offsets).imag >= 0).all(axis=1) & (offsets != 0).all(axis=1)
    return not is_inside.any()
