"""Fabric, hair and face textures. Every atlas ends with them, so their indices are negative."""

from collections.abc import Iterator

import numpy as np

from midge.core.arrays import Floats
from midge.scene.mesh import PLAIN

FABRICS = tuple(range(PLAIN - 1, PLAIN - 6, -1))
"""Wide stripes, narrow stripes, pinstripes, gingham and plaid."""
HAIR = FABRICS[-1] - 1
FACE_SIZE_M = 0.2
FACE_ORIGIN_M = (-0.1, -0.125)
"""The y and z of a face texture's corner, relative to the point between the eyes."""
FACE_VARIANT_COUNT = 3
FACE_STYLES = ("feminine", "masculine", "bearded")
_SKIN_ALBEDOS = np.array([0.3, 0.45, 0.68])
"""A texture multiplies the skin's albedo, so eyes need one version per skin tone."""
_EYE_GAINS = (2.5, 1.95, 1.45)


def get_face_texture(style: str, variant: int, skin_albedo: float) -> int:
    """Return the texture index of a face: one of FACE_STYLES, `variant` < FACE_VARIANT_COUNT."""
    face_index = FACE_STYLES.index(style) * FACE_VARIANT_COUNT + variant
    tone_index = int(abs(_SKIN_ALBEDOS - skin_albedo).argmin())
    return HAIR - 1 - (face_index * len(_SKIN_ALBEDOS) + tone_index)


def draw_person_textures(size: int) -> list[Floats]:
    """Return the `size` by `size` textures in the order in which an atlas ends with them."""
    v, u = (np.indices((size, size)) + 0.5) / size
    rng = np.random.default_rng(0)
    strands = 1 + 0.2 * rng.normal(size=size // 2).repeat(2) + 0.15 * np.sin(14 * np.pi * u)
    textures = [*_draw_fabrics(u, v), strands.clip(0.4)]
    y_mm, z_mm = (1000 * (t * FACE_SIZE_M + m) for t, m in zip((u, v), FACE_ORIGIN_M, strict=True))
    for style in FACE_STYLES:
        for variant in range(FACE_VARIANT_COUNT):
            shading, eye_albedo = _draw_face(abs(y_mm[:1]), z_mm[:, :1], style, variant)
            textures += [shading + eye_albedo * gain for gain in _EYE_GAINS]
    # The last texture has index -1, which is PLAIN.
    return [texture.astype(np.float32) for texture in [*textures[::-1], np.ones((size, size))]]


def _draw_fabrics(u: Floats, v: Floats) -> Iterator[Floats]:
    def draw_bands(coordinate: Floats, count: int, duty_cycle: float) -> Floats:
        return 1.0 * (abs((coordinate * count) % 1 - 0.5) < duty_cycle / 2)

    def draw_sett(coordinate: Floats) -> Floats:
        return 0.3 * draw_bands(coordinate, 1, 0.45) - 0.2 * draw_bands(coordinate + 0.5, 1, 0.08)

    for pattern in (
        1 - 0.5 * draw_bands(v, 1, 0.45),
        1 - 0.6 * draw_bands(v, 4, 0.3),
        1 - 0.4 * draw_bands(u, 6, 0.3),
        1 - 0.25 * (draw_bands(u, 4, 0.5) + draw_bands(v, 4, 0.5)),
        1 - draw_sett(u) - draw_sett(v),
    ):
        yield pattern / pattern.mean()


def _draw_face(y_mm: Floats, z_mm: Floats, style: str, variant: int) -> tuple[Floats, Floats]:
    """Return the factor on the skin's albedo, and the eyes' absolute albedo.

    `y_mm` is the distance from the midline, and `z_mm` the height above the eyes.
    """

    def draw_ellipse(
        centre_y: float, centre_z: float | Floats, width: float, height: float, blur: float = 1.5
    ) -> Floats:
        """Return the mask of an ellipse with semi-axes `width` and `height`. All is in mm."""
        radii = np.hypot((y_mm - centre_y) / width, (z_mm - centre_z) / height)
        return np.clip(0.5 + (1 - radii) * min(width, height) / blur, 0, 1)

    is_feminine = style == "feminine"
    smile = (0.004, 0.007, 0.0055)[variant]
    mouth_z = -66 + smile * np.minimum(y_mm, 32) ** 2
    brow_z = (20 if is_feminine else 17.5) + variant % 2 - 0.013 * (y_mm - 36) ** 2
    lip_mm = (4.2 if is_feminine else 3.2) + 0.4 * variant
    eye_mm = (5.6, 5.0, 5.3)[variant] + 0.4 * is_feminine
    layers = [
        (0.13, draw_ellipse(29, 5, 21, 11, blur=10)),  # Eye socket.
        (0.1, draw_ellipse(16, -28, 5, 16, blur=8)),  # Side of the nose.
        (0.2, draw_ellipse(0, -44, 17, 4, blur=4)),  # Shadow of the nose.
        (0.45, draw_ellipse(9, -42, 4.5, 2)),  # Nostril.
        (0.12, draw_ellipse(0, -80, 15, 3.5, blur=5)),  # Shadow of the lower lip.
        (0.4 if is_feminine else 0.27, draw_ellipse(0, mouth_z + 1, 24, lip_mm + 1.5)),
        (0.28 if is_feminine else 0.14, draw_ellipse(0, mouth_z - 4, 19, lip_mm + 0.5)),
        (0.55, draw_ellipse(0, mouth_z, 26, 1.2)),
        (0.55 + 0.1 * variant, draw_ellipse(33, brow_z, 21, 2.5 if is_feminine else 3.8)),
        (0.85 if is_feminine else 0.7, draw_ellipse(32, 1.8, 15.5, eye_mm + 0.3)),  # Lashes.
    ]
    if style == "bearded":
        beard = np.clip((-47 + 0.008 * (y_mm - 15).clip(0) ** 2 * 1.6 - z_mm) / 9, 0, 1)
        layers.append((0.3 + 0.17 * variant, beard * (1 - draw_ellipse(0, mouth_z - 3, 24, 7, 4))))
    eye = draw_ellipse(31, -0.3, 13.5, eye_mm - 0.4)
    shading = 1 - eye
    for opacity, mask in layers:
        shading *= 1 - opacity * mask
    iris, pupil = draw_ellipse(31, 0.8, 6.2, 6.2), draw_ellipse(31, 0.8, 2.6, 2.6)
    eye_albedo = 0.8 * (1 - iris) + (0.07, 0.12, 0.2)[variant] * (iris - 0.8 * pupil)
    return shading, eye * eye_albedo
