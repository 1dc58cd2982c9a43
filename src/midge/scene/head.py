"""Heads: a textured face, ears, a neck and hair."""

from dataclasses import replace

import numpy as np

from midge.core.arrays import Floats
from midge.scene import person_textures
from midge.scene.appearance import Appearance
from midge.scene.body import load_rig
from midge.scene.lofting import (
    Part,
    create_loft,
    create_rings,
    get_ring_angles,
    merge_parts,
    mirror_part,
)
from midge.scene.mesh import PLAIN

# Horizontal sections in mm, relative to the point between the centres of the eyeballs.
_HEIGHTS_M, _HALF_WIDTHS_M, _FRONTS_M, _BACKS_M, _NOSE_M = (
    np.array(
        [
            (-112, 0, -20, -20, 0),
            (-108, 22, 12, -50, 0),
            (-98, 37, 22, -78, 0),
            (-82, 51, 22, -102, 0),
            (-66, 59, 26, -116, 0),
            (-52, 64, 25, -126, 0),
            (-44, 66, 23, -131, 5),
            (-35, 68, 21, -138, 21),
            (-18, 71, 19, -148, 14),
            (0, 71, 15, -155, 6),
            (18, 72, 20, -160, 1),
            (40, 72, 19, -160, 0),
            (62, 67, 11, -152, 0),
            (82, 54, -5, -136, 0),
            (97, 33, -30, -108, 0),
            (104, 0, -68, -68, 0),
        ]
    ).T
    / 1000
)
_HALF_ANGLES_DEG = np.array([6, 13, 24, 38, 55, 72, 90, 120, 150])
_FACE_ANGLES_RAD = np.radians(np.r_[-180, -_HALF_ANGLES_DEG[::-1], 0, _HALF_ANGLES_DEG])
_SECTION_EXPONENT = 2.3
_HAIRLINE_ANGLES_RAD = np.radians([0, 26, 51, 64, 77, 90, 103, 129, 180])
_HAIR_STYLES = {
    "cropped": (4, (62, 62, 52, 30, -10, 18, 10, -45, -62)),
    "short": (13, (55, 57, 48, 28, -8, 16, 8, -48, -66)),
    "curly": (30, (54, 52, 40, 22, 0, 4, -10, -50, -66)),
    "bun": (8, (62, 56, 38, 20, 8, 14, 5, -45, -62)),
    "bob": (15, (36, 36, 26, -85, -98, -102, -104, -104, -104)),
    "long": (14, (64, 50, 18, -90, -165, -180, -190, -205, -215)),
}
"""The thickness, and the hairline's height at each of _HAIRLINE_ANGLES_RAD, in mm."""
_HEAD_BONE = {"head": 1.0}


def create_head(body: int, appearance: Appearance, rng: np.random.Generator) -> list[Part]:
    """Return the head and the neck of the rig's `body`, in the rest pose."""
    rig = load_rig()
    origin_m = rig.joints_m[body, rig.index["eye.L"]] * (1, 0, 1)
    scale = (rig.vertices_m[body, :, 2].max() - origin_m[2]) / _HEIGHTS_M[-1]
    scales = scale * np.array([1, rng.uniform(0.98, 1.07), 1])
    ear = _create_ellipsoid((-0.068, 0.072, -0.014), (0.014, 0.008, 0.027), appearance.skin * 0.9)
    head = merge_parts(
        [_create_face(appearance, rng), ear, mirror_part(ear), *_create_hair(appearance, rng)]
    )
    mesh = replace(head.mesh, vertices_m=origin_m + scales * head.mesh.vertices_m)
    base_m = rig.joints_m[body, rig.index["neck01"]]
    top_m = origin_m + scale * np.array([-0.068, 0, -0.045])
    return [replace(head, mesh=mesh), _create_neck(base_m, top_m, appearance)]


def _create_neck(base_m: Floats, top_m: Floats, appearance: Appearance) -> Part:
    fractions = np.array([[-0.45], [-0.1], [0.35], [1]])
    centres_m = base_m + (0.022, 0, 0) + fractions * (top_m - base_m - (0.022, 0, 0))
    centres_m[:2, 0] = base_m[0] + 0.022
    radii_m = appearance.neck_radius_m * np.array([[1.0, 1.2], [1.03, 1.05], [1, 0.97], [1, 1]])
    points_m = create_rings(np.hstack([centres_m, radii_m]), get_ring_angles(12))
    head_weights = fractions.clip(0)
    # The renderer casts no shadows, so the chin's shadow is in the albedo.
    albedo = appearance.skin * np.array([[1], [0.92], [0.72], [0.7]])
    return create_loft(points_m, {"root": 1 - head_weights, "head": head_weights}, albedo)


def _sample_skull(heights_m: Floats, angles_rad: Floats) -> Floats:
    """Return the skull's points at `heights_m` and `angles_rad`, both of shape (row, column)."""
    width_m, front_m, back_m = (
        np.interp(heights_m.ravel(), _HEIGHTS_M, column)
        for column in (_HALF_WIDTHS_M, _FRONTS_M, _BACKS_M)
    )
    profile_m = np.column_stack(
        [(front_m + back_m) / 2, 0 * width_m, heights_m.ravel(), (front_m - back_m) / 2, width_m]
    )
    points_m = create_rings(profile_m, angles_rad.reshape(-1, 1), _SECTION_EXPONENT)
    return points_m.reshape(*heights_m.shape, 3)


def _create_face(appearance: Appearance, rng: np.random.Generator) -> Part:
    angles_rad, heights_m = np.meshgrid(_FACE_ANGLES_RAD, _HEIGHTS_M)
    points_m = _sample_skull(heights_m, angles_rad)
    nose_profile = np.interp(abs(angles_rad), np.radians([0, 6, 13, 24]), [1, 0.8, 0.25, 0])
    points_m[..., 0] += rng.uniform(0.8, 1.1) * _NOSE_M[:, None] * nose_profile
    uv = (points_m[..., 1:] - person_textures.FACE_ORIGIN_M) / person_textures.FACE_SIZE_M
    if not appearance.is_feminine:
        jaw_gain = np.interp(heights_m, [-0.11, -0.085, -0.02], [0.2, 0.12, 0])
        points_m[..., 1] *= 1 + rng.uniform(0.4, 1) * jaw_gain
    style = "bearded" if appearance.has_beard else "masculine"
    texture = person_textures.get_face_texture(
        "feminine" if appearance.is_feminine else style,
        int(rng.integers(person_textures.FACE_VARIANT_COUNT)),
        appearance.skin,
    )
    part = create_loft(points_m, _HEAD_BONE, appearance.skin, texture, uv)
    # The texture is projected along x, so it is kept off the back and the crown.
    is_textured = (abs(angles_rad) < 1.6) & (heights_m < 0.07)
    textures = np.where(is_textured.ravel()[part.mesh.faces].all(axis=1), texture, PLAIN)
    return replace(part, mesh=replace(part.mesh, texture=textures))


def _create_hair(appearance: Appearance, rng: np.random.Generator) -> list[Part]:
    styles = ("long", "long", "bob", "bun", "curly")
    styles = styles if appearance.is_feminine else ("short", "short", "short", "cropped", "curly")
    style = styles[rng.integers(len(styles))]
    thickness_mm, hairline_mm = _HAIR_STYLES[style]
    hangs = style in ("bob", "long")
    angles_rad = get_ring_angles(28)
    hairline_m = np.interp(abs(angles_rad), _HAIRLINE_ANGLES_RAD, hairline_mm) / 1000
    hairline_m += rng.uniform(-0.014, 0.014) * np.sin(2 * angles_rad) * (abs(angles_rad) < 1)
    fractions = np.array([0, 0.07, 0.25, 0.45, 0.62, 0.76, 0.87, 0.94, 0.985, 1])[:, None]
    heights_m = hairline_m + fractions * (_HEIGHTS_M[-1] - hairline_m)
    angles_rad = np.broadcast_to(angles_rad, heights_m.shape)
    # Hanging hair falls straight from the widest section of the skull.
    points_m = _sample_skull(np.maximum(heights_m, 0.018) if hangs else heights_m, angles_rad)
    directions = points_m - (-0.068, 0, 0.018)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    points_m[..., 2] = heights_m
    taper = np.interp(fractions, [0, 0.07, 0.45], [0, 0.55, 1])
    if style == "short":
        taper = taper * np.interp(heights_m, [0, 0.08], [0.45, 1.15])
    roughness = rng.normal(1, 0.07, heights_m.shape)
    roughness[-1] = 1
    thickness_m = thickness_mm / 1000 * rng.uniform(0.8, 1.2) * taper * roughness + 0.0015
    points_m += thickness_m[..., None] * directions
    head_weights = np.interp(heights_m, [-0.2, -0.08], [0.3, 1])
    bone_weights = {"head": head_weights, "root": 1 - head_weights}
    uv = np.stack([abs(angles_rad) / 2, heights_m], axis=-1)
    texture = PLAIN if style in ("cropped", "curly") else person_textures.HAIR
    albedo = appearance.hair * roughness**2
    parts = [create_loft(points_m, bone_weights, albedo, texture, uv)]
    if hangs:  # The inner side is visible beside the neck.
        inner_weights = {bone: weights[8::-2] for bone, weights in bone_weights.items()}
        parts.append(create_loft(points_m[8::-2], inner_weights, 0.6 * appearance.hair))
    if style == "bun":
        parts.append(_create_ellipsoid((-0.15, 0, 0.09), (0.04, 0.042, 0.038), appearance.hair))
    return parts


def _create_ellipsoid(
    centre_m: tuple[float, float, float], radii_m: tuple[float, float, float], albedo: float
) -> Part:
    latitudes_rad = np.linspace(-np.pi / 2, np.pi / 2, 6)
    profile = np.zeros((len(latitudes_rad), 5))
    profile[:, 2], profile[:, 3:] = np.sin(latitudes_rad), np.cos(latitudes_rad)[:, None]
    points_m = create_rings(profile, get_ring_angles(8)) * radii_m + centre_m
    return create_loft(points_m, _HEAD_BONE, albedo)
