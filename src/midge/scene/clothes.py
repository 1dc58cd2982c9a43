"""Garments: a top with sleeves and a collar, trousers and shoes."""

from dataclasses import dataclass

import numpy as np

from midge.core.arrays import Floats
from midge.scene.appearance import Appearance
from midge.scene.arm import ARM_ANGLES_RAD, Arm, measure_arm
from midge.scene.body import load_rig
from midge.scene.lofting import Part, create_loft, create_rings, get_ring_angles, mirror_part
from midge.scene.mesh import PLAIN
from midge.scene.person_textures import FABRICS

STANCE_SHEAR = 0.07
"""The rig's feet are far apart. Legs move inward by this much per metre below the hips."""
_TORSO_EXPONENT = 2.5
_NECKLINE_DROP_M = 0.028
_NECKLINE_WEIGHTS = np.array([0.55, 1])
"""The fraction of the drop that applies to each of the torso's top two sections."""
_ROOT_BONE = {"root": 1.0}


@dataclass(frozen=True)
class _Top:
    """An upper garment."""

    style: str
    albedo: float
    texture: int
    repeat_m: float
    profile_m: Floats
    """The torso's sections from the hem to the neckline, as `create_rings` takes them."""


def create_clothes(body: int, appearance: Appearance, rng: np.random.Generator) -> list[Part]:
    """Return random garments that fit the rig's `body` in the rest pose."""
    joints_m = dict(zip(load_rig().index, load_rig().joints_m[body], strict=True))
    styles = ("shirt", "sweater", "jacket") if appearance.sleeve_gap_m < 0.2 else ("shirt", "tee")
    style, girth = styles[rng.integers(len(styles))], rng.uniform(0.94, 1.14)
    fabrics = {"shirt": FABRICS[2:], "jacket": (PLAIN,)}.get(style, FABRICS[:2])
    texture = fabrics[rng.integers(len(fabrics))] if rng.random() < 0.6 else PLAIN
    profile_m = _compute_torso_profile(joints_m, appearance, girth)
    top = _Top(style, appearance.shirt, texture, rng.uniform(0.09, 0.14), profile_m)
    left_parts = [
        _create_sleeve(measure_arm(body), top, appearance.sleeve_gap_m, rng),
        _create_trouser_leg(joints_m, profile_m[1], appearance.trousers, rng),
        _create_shoe(joints_m, rng),
    ]
    parts = [_create_torso(top, rng), _create_collar(top)]
    if style == "shirt":
        parts += _create_placket(top)
        left_parts.append(_create_collar_point(top))
    if style == "jacket":
        parts.append(_create_undershirt(top))
        left_parts.append(_create_lapel(top))
    return [*parts, *left_parts, *map(mirror_part, left_parts)]


def _compute_torso_profile(
    joints_m: dict[str, Floats], appearance: Appearance, girth: float
) -> Floats:
    hip_x, hip_y, hip_z = joints_m["upperleg01.L"]
    shoulder_x, shoulder_y, shoulder_z = joints_m["upperarm01.L"]
    neck_x, _, neck_z = joints_m["neck01"] + (0.022, 0, 0)
    neck_m, length_m = appearance.neck_radius_m, shoulder_z - hip_z
    hip_x, chest_x = hip_x + 0.022, shoulder_x + 0.016
    depth_m, hip_width_m = (0.04 + 0.36 * shoulder_y) * girth, (0.5 * hip_y + 0.116) * girth**0.5
    waist_m = 0.85 * shoulder_y * girth
    chest_m = 0.88 * shoulder_y * girth**0.5
    hem_z, middle_x = hip_z - 0.015, (hip_x + chest_x) / 2
    sections_m = [
        (hip_x, hem_z, 0.8 * depth_m, 0.85 * hip_width_m),
        (hip_x, hem_z - 0.002, 1.05 * depth_m, hip_width_m),
        (hip_x, hem_z + 0.03, 1.05 * depth_m, hip_width_m - 0.002),
        (hip_x, hem_z + 0.036, 1.07 * depth_m, hip_width_m),
        (middle_x, hip_z + 0.2 * length_m, 1.03 * depth_m, (hip_width_m + waist_m) / 2),
        (middle_x, hip_z + 0.36 * length_m, depth_m * girth**0.5, waist_m),
        (chest_x, hip_z + 0.52 * length_m, 1.02 * depth_m, (waist_m + chest_m) / 2),
        (chest_x, hip_z + 0.7 * length_m, 1.06 * depth_m, chest_m),
        (chest_x - 0.004, hip_z + 0.87 * length_m, 0.97 * depth_m, 0.93 * shoulder_y),
        (chest_x - 0.01, shoulder_z + 0.005, 0.8 * depth_m, shoulder_y + 0.016),
        (neck_x - 0.004, shoulder_z + 0.038, 0.073, shoulder_y + 0.008),
        (neck_x - 0.002, (shoulder_z + neck_z) / 2 + 0.026, neck_m + 0.017, 0.64 * shoulder_y),
        (neck_x, neck_z + 0.004, neck_m + 0.008, neck_m + 0.01),
    ]
    return np.insert(sections_m, 1, 0, axis=1)


def _compute_fabric_uv(angles_rad: Floats, radius_m: float, lengths_m: Floats, top: _Top) -> Floats:
    """Return the uv of a tube of `radius_m`. It is mirrored about angle 0, so it has no seam."""
    uv_m = np.empty((len(lengths_m), len(angles_rad), 2))
    uv_m[..., 0], uv_m[..., 1] = abs(angles_rad) * radius_m, lengths_m.reshape(len(lengths_m), -1)
    return uv_m / top.repeat_m


def _compute_neckline_drop(angles_rad: Floats) -> Floats:
    """Return how far the neckline is below its height at the nape, in metres."""
    return _NECKLINE_DROP_M * ((1 + np.cos(angles_rad)) / 2) ** 2


def _create_torso(top: _Top, rng: np.random.Generator) -> Part:
    angles_rad = get_ring_angles(20)
    points_m = create_rings(top.profile_m, angles_rad, _TORSO_EXPONENT)
    points_m[-2:, :, 2] -= _NECKLINE_WEIGHTS[:, None] * _compute_neckline_drop(angles_rad)
    # Folds run down from the chest. The renderer casts no shadows, so they also darken.
    folds = rng.normal(0, 0.8, len(angles_rad)) + rng.normal(0, 0.6, points_m.shape[:2])
    folds *= np.array([0, 0.6, 0.6, 0.8, 1, 1, 0.8, 0.4, 0.3, 0.2, 0, 0, 0])[:, None]
    points_m[..., 1] += 0.003 * folds * np.sin(angles_rad)
    points_m[..., 0] += 0.002 * folds.clip(max=1) * np.cos(angles_rad)
    albedo = top.albedo * (1 + 0.045 * folds)
    albedo[:3] *= 0.78 if top.style == "sweater" else 0.95
    albedo[5:9] *= 1 - 0.22 * np.sin(angles_rad) ** 4
    uv = _compute_fabric_uv(angles_rad, 0.135, points_m[..., 2], top)
    return create_loft(points_m, _ROOT_BONE, albedo, top.texture, uv)


def _get_trim_albedo(top: _Top) -> float:
    """Return an albedo that stands out from the garment's."""
    return 0.72 * top.albedo if top.albedo > 0.3 else 1.3 * top.albedo + 0.03


def _create_collar(top: _Top) -> Part:
    height_m = {"tee": 0.006, "sweater": 0.016}.get(top.style, 0.026)
    offsets_m = np.array([(-0.014, 0.013), (height_m, 0.003), (height_m, -0.012)])
    angles_rad = get_ring_angles(20)
    profile_m = top.profile_m[-1] + offsets_m[:, [0, 0, 0, 1, 1]] * (0, 0, 1, 1, 1)
    points_m = create_rings(profile_m, angles_rad, 2.2)
    rim_gain = 1.5 if top.style in ("shirt", "jacket") else 1
    points_m[..., 2] -= np.outer([1, rim_gain, rim_gain], _compute_neckline_drop(angles_rad))
    return create_loft(points_m, _ROOT_BONE, _get_trim_albedo(top))


def _create_applique(top: _Top, rows_m: Floats, offset_m: float, albedo: float | Floats) -> Part:
    """Return a patch `offset_m` in front of the torso. `rows_m` lists z, lowest y and highest y."""
    x_m, _, _, depth_m, width_m = top.profile_m[1:].T
    heights_m = _get_front_heights(top)
    z_m, low_m, high_m = rows_m.T[..., None]
    y_m = low_m + (high_m - low_m) * np.array([0, 0.5, 1])
    x_m, depth_m, width_m = (np.interp(z_m, heights_m, m) for m in (x_m, depth_m, width_m))
    cosines = (1 - np.minimum(abs(y_m) / width_m, 1) ** _TORSO_EXPONENT) ** (1 / _TORSO_EXPONENT)
    points_m = np.stack(np.broadcast_arrays(x_m + depth_m * cosines + offset_m, y_m, z_m), axis=-1)
    return create_loft(points_m, _ROOT_BONE, albedo, is_closed=False)


def _get_front_heights(top: _Top) -> Floats:
    """Return the heights of the torso's sections, from the hem to the front of the neckline."""
    heights_m = top.profile_m[1:, 2].copy()
    heights_m[-2:] -= _NECKLINE_DROP_M * _NECKLINE_WEIGHTS
    return heights_m


def _create_placket(top: _Top) -> list[Part]:
    heights_m = _get_front_heights(top)
    rows_m = heights_m[:, None] * (1, 0, 0) + (0, -0.013, 0.013)
    parts = [_create_applique(top, rows_m, 0.003, _get_trim_albedo(top))]
    button_m = np.array([(-0.006, -0.005, 0.005), (0.006, -0.005, 0.005)])
    for height_m in np.linspace(heights_m[0] + 0.06, heights_m[-1] - 0.06, 5):
        rows_m = button_m + np.array([height_m, 0, 0])
        parts.append(_create_applique(top, rows_m, 0.006, 0.15 if top.albedo > 0.5 else 0.8))
    return parts


def _create_collar_point(top: _Top) -> Part:
    rows_m = np.array([(-0.075, 0.04, 0.042), (-0.048, 0.016, 0.052), (-0.02, 0.003, 0.05)])
    rows_m[:, 0] += top.profile_m[-1, 2]
    return _create_applique(top, rows_m, 0.013, _get_trim_albedo(top))


def _create_undershirt(top: _Top) -> Part:
    heights_m = _get_front_heights(top)
    half_widths_m = np.interp(heights_m, heights_m[[0, 4, -1]], [0.04, 0.022, 0.045])
    rows_m = np.column_stack([heights_m, -half_widths_m, half_widths_m])
    albedo = (0.85 if top.albedo < 0.5 else 0.15) * np.array([0.8, 1, 0.8])
    return _create_applique(top, rows_m, 0.004, albedo)


def _create_lapel(top: _Top) -> Part:
    heights_m = _get_front_heights(top)[4:]
    inner_m = np.interp(heights_m, heights_m[[0, -1]], [0.018, 0.038])
    widths_m = np.interp(heights_m, heights_m[[0, -4, -1]], [0.004, 0.055, 0.018])
    rows_m = np.column_stack([heights_m, inner_m, inner_m + widths_m])
    return _create_applique(top, rows_m, 0.009, _get_trim_albedo(top))


def _create_sleeve(arm: Arm, top: _Top, gap_m: float, rng: np.random.Generator) -> Part:
    end_m = arm.locate_sleeve_end(gap_m)
    cuff_m = end_m - (0.018 if top.style in ("tee", "jacket") else 0.04)
    stations_m = arm.stations_m[arm.stations_m < cuff_m - 0.02]
    distances_m = np.r_[stations_m, cuff_m - 0.006, cuff_m, end_m, end_m]
    ease_m = 0.004 + 0.008 * np.clip(distances_m / 0.11, 0, 1)
    ease_m[-3:] = (0.012, 0.012, -0.008) if top.style == "tee" else (0.008, 0.008, -0.008)
    folds = rng.normal(0, 1, (len(distances_m), len(ARM_ANGLES_RAD)))
    folds[:4] = folds[-3:] = 0
    points_m, bone_weights = arm.create_rings(distances_m, ease_m[:, None] + 0.0018 * folds)
    albedo = top.albedo * (1 + 0.04 * folds)
    albedo[-3:] = _get_trim_albedo(top)
    uv = _compute_fabric_uv(ARM_ANGLES_RAD, 0.05, distances_m, top)
    return create_loft(points_m, bone_weights, albedo, top.texture, uv)


def _create_trouser_leg(
    joints_m: dict[str, Floats], hem_m: Floats, albedo: float, rng: np.random.Generator
) -> Part:
    """Return the left leg, whose top is half of the pelvis under the top's section `hem_m`."""
    hip_z = joints_m["upperleg01.L"][2]
    (knee_x, knee_y, knee_z), (ankle_x, ankle_y, _) = (
        joints_m[bone] - (0, STANCE_SHEAR * (hip_z - joints_m[bone][2]), 0)
        for bone in ("lowerleg01.L", "foot.L")
    )
    hip_x, _, _, depth_m, width_m = hem_m - (0, 0, 0, 0.012, 0.008)
    cuff_m, knee_m = rng.uniform(0.046, 0.06), 0.37 * width_m
    key_sections_m = np.array(
        [
            (ankle_x + 0.012, ankle_y, 0.06, cuff_m + 0.006, cuff_m),
            (knee_x - 0.005, knee_y, knee_z, knee_m + 0.004, knee_m),
            (hip_x + 0.004, 0.53 * width_m, hip_z - 0.16, 0.88 * depth_m, 0.5 * width_m),
            (hip_x, 0.44 * width_m, hip_z - 0.07, 0.97 * depth_m, 0.57 * width_m),
            (hip_x, 0.3 * width_m, hip_z + 0.01, 0.95 * depth_m, 0.64 * width_m),
        ]
    )
    positions = [0, 0, 0.08, 0.2, 0.5, 0.85, 1, 1.2, 1.6, 2, 3, 4]
    profile_m = np.column_stack([np.interp(positions, range(5), m) for m in key_sections_m.T])
    profile_m[0, 3:] *= 0.5
    folds = rng.normal(0, 0.6, (len(positions), 1)) + rng.normal(0, 0.8, (len(positions), 12))
    folds[-2:] = 0
    points_m = create_rings(profile_m, get_ring_angles(12), 2.2)
    points_m[..., :2] += 0.035 * folds[..., None] * (points_m - profile_m[:, None, :3])[..., :2]
    shading = 1 + 0.05 * folds
    shading[-1] = 0.65  # The shadow of the top's hem.
    pelvis = np.interp(positions, [2, 4], [0, 1])[:, None]
    shin = np.interp(positions, [0.85, 1.2], [1, 0])[:, None]
    bone_weights = {"lowerleg01.L": shin, "upperleg01.L": 1 - shin - pelvis, "root": pelvis}
    return create_loft(points_m, bone_weights, albedo * shading)


def _create_shoe(joints_m: dict[str, Floats], rng: np.random.Generator) -> Part:
    ankle_x, ankle_y, ankle_z = joints_m["foot.L"]
    hip_z = joints_m["upperleg01.L"][2]
    # The centre's offset ahead of the ankle, the height, and the semi-axes, in mm.
    sections_mm = [(65, 0, 0, 0), (65, 0, 126, 47), (65, 20, 128, 48), (65, 22, 125, 46)]
    sections_mm += [(60, 46, 116, 42), (30, 66, 80, 38), (8, 100, 46, 34)]
    profile_m = np.insert(np.array(sections_mm) / 1000, 1, 0, axis=1)
    profile_m[:, [0, 3, 4]] *= (hip_z / 0.88) ** 0.5
    profile_m[:, :2] += ankle_x, ankle_y - STANCE_SHEAR * (hip_z - ankle_z)
    upper, sole = ((0.07, 0.05), (0.2, 0.8), (0.75, 0.85), (0.15, 0.08))[rng.integers(4)]
    albedo = np.array([sole] * 3 + [upper] * 4)[:, None]
    return create_loft(create_rings(profile_m, get_ring_angles(12), 2.5), {"foot.L": 1.0}, albedo)
