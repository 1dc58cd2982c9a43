"""Frame pairs with exact flow, from textured layers that move over one another.

A layer is undistorted in the second frame. The first frame samples it through the layer's flow, so
any smooth motion is possible and none needs inverting.
"""

import math

import cv2
import numpy as np
from numba import njit

from midge.core.arrays import Array, Floats, Gray
from midge.core.flow_fields import find_out_of_view, warp_image
from midge.core.jit import jit_compile
from midge.datasets.flow_sets import FlowPair
from midge.datasets.image_cache import ImageCache
from midge.scene.textures import generate_texture

SPEED_RANGE_PX = (0.4, 16.0)
MAX_LAYER_COUNT = 10
BLURRED_FRACTION = 0.25
_SHAPE_SIDE, _GRID_SPACING_PX = 64, 8


class LayeredPairs:
    """A source of pairs of `size` (width, height) with `channels` channels.

    The layers are textured with `images`, or with procedural textures if that is empty.
    """

    def __init__(self, images: ImageCache, size: tuple[int, int], channels: int = 1) -> None:
        rng = np.random.default_rng(0)
        self._size, self._channels = size, channels
        self._images: ImageCache | list[Gray] = images or [
            cv2.convertScaleAbs(
                np.dstack([generate_texture(rng) for _ in range(channels)]), alpha=110
            )
            for _ in range(300)
        ]
        self._shapes = np.array([_generate_shape(rng) for _ in range(1000)])

    def sample_pair(self, rng: np.random.Generator) -> FlowPair:
        """Return a random pair, drawn from `rng`."""
        return self._render_pair(rng)[0]

    def sample_pair_with_occlusion(self, rng: np.random.Generator) -> tuple[FlowPair, Array]:
        """Return a random pair, and the mask of the first frame's pixels occluded in the second."""
        pair, layer_indices = self._render_pair(rng)
        warped_indices = warp_image(layer_indices[1], pair.flow, nearest=True)
        return pair, find_out_of_view(pair.flow) | (warped_indices != layer_indices[0])

    def _render_pair(self, rng: np.random.Generator) -> tuple[FlowPair, Array]:
        """Return a random pair, and the index of the visible layer at each pixel of both frames."""
        width, height = self._size
        frames = np.zeros((2, height, width, self._channels), np.float32)
        transmittance = np.ones((2, height, width), np.float32)
        layer_indices = np.full((2, height, width), 255, np.uint8)
        flow = np.zeros((height, width, 2), np.float32)
        motions, placements, exposure = _sample_layers(rng, width, height)
        image_indices = rng.integers(len(self._images), size=len(motions))
        for layer in reversed(range(len(motions))):
            image = self._images[image_indices[layer]]
            image = image.reshape(len(image), -1, self._channels)
            if 1 in image.shape[:2]:  # Bilinear sampling needs two pixels on each axis.
                image = image.repeat(2, 0).repeat(2, 1)
            _draw_layer(
                (frames, transmittance, layer_indices, flow),
                layer,
                image,
                self._shapes,
                motions[layer],
                placements[layer],
                exposure,
            )
        first, second = (cv2.convertScaleAbs(frame) for frame in frames)
        return FlowPair(first, second, flow), layer_indices


@jit_compile()
def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


@jit_compile()
def _sample_layers(
    rng: np.random.Generator, width: int, height: int
) -> tuple[Floats, Floats, float]:
    """Return each layer's coarse flow grid and placement, back to front, and the exposure.

    The exposure is a fraction of the interval between the frames.
    """
    layer_count, speed_px = (
        rng.integers(2, MAX_LAYER_COUNT + 1),
        _sample_log_uniform(rng, *SPEED_RANGE_PX),
    )
    motions = np.zeros(
        (layer_count, height // _GRID_SPACING_PX + 2, width // _GRID_SPACING_PX + 2, 2), np.float32
    )
    placements = np.empty((layer_count, 12), np.float32)
    _add_random_motion(
        rng, motions[0], width / 2, height / 2, speed_px * _sample_log_uniform(rng, 0.3, 1), width
    )
    for layer in range(layer_count):
        x, y, side_px = (
            rng.uniform(0, width),
            rng.uniform(0, height),
            _sample_log_uniform(rng, 24, 200),
        )
        if layer:
            motions[layer] = motions[layer - 1 if rng.random() < 0.2 else 0]
            _add_random_motion(
                rng,
                motions[layer],
                x,
                y,
                speed_px * _sample_log_uniform(rng, 0.2, 1.4),
                1.5 * side_px,
            )
        contrast = _sample_log_uniform(rng, 0.25, 1.2) if rng.random() < 0.4 else 1.0
        gain = _sample_log_uniform(rng, 0.45, 1.25)
        placements[layer] = np.array(
            (
                *(
                    x,
                    y,
                    side_px,
                    side_px * _sample_log_uniform(rng, 0.5, 1.5),
                    rng.uniform(0, 7),
                    rng.random(),
                ),
                *(
                    rng.random(),
                    rng.random(),
                    _sample_log_uniform(rng, 0.7, 2.2),
                    rng.normal(0, 0.6),
                ),
                *(gain * contrast, gain * max(1 - contrast, 0) * rng.uniform(10, 220)),
            )
        )
    return motions, placements, rng.uniform(0, 0.6) if rng.random() < BLURRED_FRACTION else 0.0


@jit_compile()
def _add_random_motion(
    rng: np.random.Generator, motion: Floats, x: float, y: float, speed_px: float, extent_px: float
) -> None:
    """Add a random smooth motion of about `speed_px` to the grid `motion`.

    It combines translation, zoom, rotation, shear, perspective and a ripple, for an object of
    `extent_px` at (`x`, `y`).
    """
    rate = min(speed_px / extent_px, 0.12)
    u, v = speed_px * rng.normal(0, 1), speed_px * rng.normal(0, 0.7)
    zoom, rotation = rng.normal(0, 1.2 * rate), rng.normal(0, 0.7 * rate)
    stretch, shear = rng.normal(0, 0.4 * rate), rng.normal(0, 0.6 * rate)
    tilt_x, tilt_y = rng.normal(0, 0.6 * rate / extent_px, 2)
    wave_x, wave_y = rng.normal(0, 5 / extent_px, 2)
    ripple_u, ripple_v = rng.normal(0, 0.15 * rate * extent_px, 2) * (rng.random() < 0.5)
    phase = rng.uniform(0, 7)
    for row, column in np.ndindex(motion.shape[:2]):
        dx = min(max(column * _GRID_SPACING_PX - x, -extent_px), extent_px)
        dy = min(max(row * _GRID_SPACING_PX - y, -extent_px), extent_px)
        expansion, ripple = (
            zoom + tilt_x * dx + tilt_y * dy,
            math.sin(wave_x * dx + wave_y * dy + phase),
        )
        motion[row, column, 0] += (
            u + (expansion + stretch) * dx + (shear - rotation) * dy + ripple_u * ripple
        )
        motion[row, column, 1] += v + (expansion - stretch) * dy + rotation * dx + ripple_v * ripple


@njit(inline="always", fastmath=True)
def _interpolate_bilinear(grid: Array, x: float, y: float, channel: int) -> float:
    """Return `channel` of `grid` at (`x`, `y`), which must be inside it."""
    row, column = np.uint32(y), np.uint32(x)
    below, right = np.uint32(row + 1), np.uint32(column + 1)
    a, b = np.float32(grid[row, column, channel]), np.float32(grid[row, right, channel])
    c, d = np.float32(grid[below, column, channel]), np.float32(grid[below, right, channel])
    across, down = np.float32(x) - np.float32(column), np.float32(y) - np.float32(row)
    top = a + (b - a) * across
    return float(top + (c + (d - c) * across - top) * down)


@njit(inline="always", fastmath=True)
def _reflect_coordinate(position: float, max_position: float) -> float:
    position = abs(position)
    while position > max_position:
        position = abs(2 * max_position - position)
    return position


@jit_compile(fastmath=True)
def _draw_layer(
    canvas: tuple[Floats, Floats, Gray, Floats],
    layer: int,
    image: Gray,
    shapes: Gray,
    motion: Floats,
    placement: Floats,
    exposure: float,
) -> None:
    """Draw `layer` behind the layers in `canvas`, and update their transmittance."""
    frames, transmittance, layer_indices, flow = canvas
    x0, y0, length_px, breadth_px, shape_angle_rad, shape_selector = placement[:6]
    texture_x, texture_y, texture_scale, texture_angle_rad, gain, level_offset = placement[6:]
    shape, max_shape_coordinate = (
        shapes[int(shape_selector * (len(shapes) - 1))],
        _SHAPE_SIDE - 1.01,
    )
    along = _SHAPE_SIDE / length_px * np.exp(1j * shape_angle_rad)
    across = _SHAPE_SIDE / breadth_px * np.exp(1j * shape_angle_rad) * 1j
    last_x, last_y = image.shape[1] - 1.01, image.shape[0] - 1.01
    cos, sin = (
        texture_scale * math.cos(texture_angle_rad),
        texture_scale * math.sin(texture_angle_rad),
    )
    texture_x, texture_y = (0.2 + 0.6 * texture_x) * last_x, (0.2 + 0.6 * texture_y) * last_y
    radius_px = 0.55 * max(length_px, breadth_px) + 1.3 * np.abs(motion).max() if layer else 1e4
    tap_count = 3 if exposure else 1
    rows = range(max(int(y0 - radius_px), 0), min(int(y0 + radius_px) + 1, flow.shape[0]))
    columns = range(max(int(x0 - radius_px), 0), min(int(x0 + radius_px) + 1, flow.shape[1]))
    line = np.empty((motion.shape[1], 2), np.float32)
    for y in rows:
        row, down = divmod(y, _GRID_SPACING_PX)
        for grid_column, axis in np.ndindex(line.shape):
            above = motion[row, grid_column, axis]
            line[grid_column, axis] = (
                above + (motion[row + 1, grid_column, axis] - above) * down / _GRID_SPACING_PX
            )
        for x in columns:
            grid_column, fraction = (
                np.uint32(x) // _GRID_SPACING_PX,
                np.uint32(x) % _GRID_SPACING_PX / _GRID_SPACING_PX,
            )
            u = line[grid_column, 0] + (line[grid_column + 1, 0] - line[grid_column, 0]) * fraction
            v = line[grid_column, 1] + (line[grid_column + 1, 1] - line[grid_column, 1]) * fraction
            for frame in range(2):
                if transmittance[frame, y, x] < 0.004:
                    continue
                coverage = 0.0
                for tap in range(tap_count):
                    time = 1 - frame + exposure * (tap - tap_count // 2) / 3
                    dx, dy, alpha = x + time * u - x0, y + time * v - y0, 1.0
                    if layer:
                        sx = along.real * dx + along.imag * dy + _SHAPE_SIDE / 2
                        sy = across.real * dx + across.imag * dy + _SHAPE_SIDE / 2
                        if not (0 < sx < max_shape_coordinate and 0 < sy < max_shape_coordinate):
                            continue
                        # A signed distance field keeps the edge one pixel wide.
                        inside_px = (
                            (_interpolate_bilinear(shape, sx, sy, 0) - 128)
                            * length_px
                            / (16 * _SHAPE_SIDE)
                        )
                        alpha = min(inside_px + 0.5, 1.0)
                        if alpha <= 0:
                            continue
                    px = _reflect_coordinate(texture_x + cos * dx - sin * dy, last_x)
                    py = _reflect_coordinate(texture_y + sin * dx + cos * dy, last_y)
                    weight = transmittance[frame, y, x] * alpha / tap_count
                    for channel in range(frames.shape[3]):
                        level = _interpolate_bilinear(image, px, py, channel)
                        frames[frame, y, x, channel] += weight * (gain * level + level_offset)
                    coverage += alpha / tap_count
                transmittance[frame, y, x] *= 1 - coverage
                if transmittance[frame, y, x] < 0.5 and layer_indices[frame, y, x] == 255:
                    layer_indices[frame, y, x] = layer
                    if not frame:
                        flow[y, x, 0], flow[y, x, 1] = u, v


def _generate_shape(rng: np.random.Generator) -> Gray:
    """Return the signed distance field of a random shape: 128 at the edge, +16 per pixel inside."""
    side = 4 * _SHAPE_SIDE
    canvas = np.zeros((side, side), np.uint8)
    corners = rng.integers(side // 6, side * 5 // 6, (rng.integers(3, 9), 2)).astype(np.int32)
    cv2.fillPoly(canvas, [corners if rng.random() < 0.4 else cv2.convexHull(corners)], (255,))
    for _ in range(rng.integers(5)):
        start, end = rng.integers(side // 6, side * 5 // 6, (2, 2)).tolist()
        cv2.line(canvas, start, end, (255 if rng.random() < 0.8 else 0,), int(rng.integers(6, 36)))
    inside, outside = (cv2.distanceTransform(mask, cv2.DIST_L2, 3) for mask in (canvas, ~canvas))
    distances = cv2.resize(inside - outside, (_SHAPE_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return np.clip(128 + 4 * distances, 0, 255).astype(np.uint8)[..., None]
