"""Tileable procedural textures, image textures and their mipmap atlas."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from midge.core.arrays import Array, Floats, Gray
from midge.core.errors import MidgeError
from midge.scene.person_textures import draw_person_textures

SIZE = 128
LEVEL_COUNT = 8


def generate_texture(rng: np.random.Generator) -> Floats:
    """Return a random SIZE by SIZE texture with a mean of 1, such as plaster, wood or tiles."""
    generators = (
        _generate_noise,
        _generate_grain,
        _generate_tiles,
        _generate_stripes,
        _generate_blotches,
        _generate_patches,
    )
    pattern = generators[rng.integers(6)](rng)
    pattern = pattern / max(float(pattern.std()), 1e-6) + rng.uniform(0.1, 0.6) * _generate_noise(
        rng
    )
    image = np.exp(rng.uniform(0.08, 0.4) * np.clip(pattern - pattern.mean(), -3, 3))
    return (image / image.mean()).astype(np.float32)


def create_image_texture(image: Gray) -> Floats:
    """Return a gray uint8 `image` of any size as a SIZE by SIZE texture for `build_atlas`.

    Level 255 maps to 1, so white has the material's albedo. The bottom row is at v = 0.
    """
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 2 or not image.size:
        raise MidgeError(
            "image must be a non-empty gray uint8 array of shape (height, width), "
            f"got {image.dtype} of shape {image.shape}"
        )
    texture: Array = image[::-1].astype(np.float32) / 255
    # One axis at a time: OpenCV averages areas only if neither axis is enlarged.
    for _ in range(2):
        height, width = texture.shape
        interpolation = cv2.INTER_AREA if width > SIZE else cv2.INTER_LINEAR
        texture = cv2.resize(texture, (SIZE, height), interpolation=interpolation).T.copy()
    return texture


def build_mipmaps(texture: Floats) -> Floats:
    """Return the LEVEL_COUNT mipmap levels of `texture`, flattened and concatenated."""
    levels: list[Array] = [texture]
    for _ in range(LEVEL_COUNT - 1):
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([level.ravel() for level in levels])


def build_atlas(textures: Sequence[Floats]) -> Floats:
    """Return the mipmaps of `textures`, one per row, followed by those that people use."""
    return np.array([*map(build_mipmaps, textures), *_build_person_mipmaps()], np.float32)


@cache
def _build_person_mipmaps() -> list[Floats]:
    return [build_mipmaps(texture) for texture in draw_person_textures(SIZE)]


def _generate_noise(
    rng: np.random.Generator, stretch: float = 1.0, slope: float | None = None
) -> Floats:
    radius = np.hypot(np.fft.fftfreq(SIZE)[:, None] * stretch, np.fft.rfftfreq(SIZE))
    radius[0, 0] = np.inf
    spectrum = radius ** -(slope or rng.uniform(0.8, 1.6))
    noise = np.fft.irfft2(spectrum * np.exp(2j * np.pi * rng.random(radius.shape)))
    return noise / noise.std()


def _generate_grain(rng: np.random.Generator) -> Floats:
    return np.rot90(_generate_noise(rng, stretch=rng.uniform(5, 20)), int(rng.integers(2)))


def _generate_tiles(rng: np.random.Generator) -> Floats:
    row_count, column_count = 2 ** rng.integers(1, 4, 2)
    tones = rng.normal(0, 0.5, (row_count, column_count))
    image = np.kron(tones, np.ones((SIZE // row_count, SIZE // column_count)))
    image[:: SIZE // row_count] = image[:, :: SIZE // column_count] = rng.choice([-3, 2])
    return image


def _generate_stripes(rng: np.random.Generator) -> Floats:
    phase = 2 * np.pi * np.arange(SIZE) / SIZE
    across, down = (np.tanh(4 * np.sin(phase * rng.integers(1, 12))) for _ in range(2))
    return np.rot90(across[None] + down[:, None] * rng.integers(2), int(rng.integers(2)))


def _generate_blotches(rng: np.random.Generator) -> Floats:
    return np.tanh(8 * (_generate_noise(rng, slope=rng.uniform(1.4, 2.2)) - rng.uniform(0, 0.8)))


def _generate_patches(rng: np.random.Generator) -> Floats:
    image = np.zeros((SIZE, SIZE))
    for x, y, width, height in rng.integers(0, SIZE, (25, 4)):
        image[y : y + height // 3 + 2, x : x + width // 3 + 2] = rng.normal()
    return image
