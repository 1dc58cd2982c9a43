"""Rendered frame pairs with exact flow, from a drone that moves through a cluttered room."""

from dataclasses import replace

import numpy as np

from midge.camera.lens import BODY_FROM_OPTICAL, HIMAX
from midge.camera.sensor import Sensor
from midge.core.arrays import Array
from midge.core.flow_fields import (
    apply_motion_blur,
    find_out_of_view,
    get_pixel_centres,
    warp_image,
)
from midge.datasets.augment import sample_log_uniform
from midge.datasets.flow_sets import FlowPair
from midge.scene.mesh import Mesh, merge_meshes
from midge.scene.obstacles import KINDS, generate_obstacle, transform_mesh
from midge.scene.render import Pose, Renderer
from midge.scene.room import Room, generate_room
from midge.scene.rotations import from_euler
from midge.scene.textures import build_atlas, generate_texture

_TEXTURE_COUNT, _ROOM_COUNT, _OBSTACLE_COUNT = 100, 80, 14
_BLANK_ROOM_FRACTION = 0.3
_MIN_DEPTH_M = 0.2


class FlightPairs:
    """A source of pairs of `size` (width, height), in rooms generated from `seed`.

    A frame is a centre crop of the Himax's view, which is upscaled if `size` exceeds it.
    """

    def __init__(self, size: tuple[int, int], seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        zoom = max(1, size[0] / HIMAX.width, size[1] / HIMAX.height)
        full_lens = HIMAX.resized(round(zoom * HIMAX.width), round(zoom * HIMAX.height))
        margin_px = np.subtract((full_lens.width, full_lens.height), size) / 2
        lens = replace(
            full_lens,
            width=size[0],
            height=size[1],
            centre_px=tuple(full_lens.centre_px - margin_px),
        )
        self._renderer = Renderer(lens)
        self._atlas = build_atlas([generate_texture(rng) for _ in range(_TEXTURE_COUNT)])
        obstacles = [generate_obstacle(kind, rng, _TEXTURE_COUNT) for kind in KINDS * 25]
        self._rooms = [_generate_cluttered_room(rng, obstacles) for _ in range(_ROOM_COUNT)]

    def sample_pair_with_occlusion(self, rng: np.random.Generator) -> tuple[FlowPair, Array]:
        """Return a random pair, and the mask of the first frame's pixels occluded in the second."""
        room, lens = self._rooms[rng.integers(_ROOM_COUNT)], self._renderer.lens
        while True:
            position_m = rng.uniform((-0.45, -0.45, 0.1), (0.45, 0.45, 0.4)) * room.size_m
            start = Pose(position_m, from_euler(*np.r_[rng.normal(0, 0.08, 2), rng.uniform(0, 7)]))
            first = self._renderer.render(room.mesh, self._atlas, room.lighting, start)
            if first.depth_m.min() > _MIN_DEPTH_M and first.depth_m.max() < np.inf:
                break
        interval_s = (
            sample_log_uniform(rng, 1 / 60, 0.2) if rng.random() < 0.6 else rng.uniform(0.1, 0.2)
        )
        step_m = start.world_from_body @ rng.normal((0.4, 0, 0), (0.3, 0.2, 0.15)) * interval_s
        rotation = from_euler(*rng.normal(0, (0.2, 0.15, 0.5)) * interval_s)
        end = Pose(position_m + step_m, start.world_from_body @ rotation)
        second = self._renderer.render(room.mesh, self._atlas, room.lighting, end)

        first_optical_m = (
            np.dstack([lens.rays, np.ones_like(first.depth_m)]) * first.depth_m[..., None]
        )
        world_m = (
            first_optical_m.reshape(-1, 3) @ (start.world_from_body @ BODY_FROM_OPTICAL).T
            + position_m
        )
        second_optical_m = end.to_optical(world_m)
        second_optical_m[:, 2] = np.maximum(second_optical_m[:, 2], _MIN_DEPTH_M / 2)
        flow = (
            lens.project(second_optical_m).reshape(lens.rays.shape)
            - get_pixel_centres(lens.rays.shape)
        ).astype(np.float32)
        occluded = warp_image(second.depth_m, flow, nearest=True) < 0.9 * second_optical_m[
            :, 2
        ].reshape(flow.shape[:2])
        sensor = Sensor(lens, rng, sample_log_uniform(rng, 0.35, 3))
        blur_px = flow * np.float32(sensor.exposure_ms / 1000 / interval_s)
        exposures = [apply_motion_blur(view.radiance, blur_px) for view in (first, second)]
        exposures[1] *= np.float32(rng.normal(1, 0.02))
        pair = FlowPair(sensor.capture(exposures[0]), sensor.capture(exposures[1]), flow)
        return pair, occluded | find_out_of_view(flow)


def _generate_cluttered_room(rng: np.random.Generator, obstacles: list[Mesh]) -> Room:
    room = generate_room(rng, _TEXTURE_COUNT, rng.random() < _BLANK_ROOM_FRACTION)
    placed_obstacles = [
        transform_mesh(obstacles[index], rng.uniform(-2.7, 2.7, 2), rng.uniform(0, 7))
        for index in rng.integers(len(obstacles), size=_OBSTACLE_COUNT)
    ]
    return replace(room, mesh=merge_meshes([*placed_obstacles, room.mesh]))
