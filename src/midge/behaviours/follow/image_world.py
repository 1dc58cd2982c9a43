"""A room in which an image of the object to follow moves like a hand."""

from dataclasses import replace

import numpy as np

from midge.core.arrays import Gray
from midge.scene.mesh import Material, create_quad, merge_meshes
from midge.scene.room import generate_room
from midge.scene.textures import build_atlas, create_image_texture, generate_texture
from midge.sim.world import Collider, World, WorldState, create_enclosure

from .metrics import compute_following_distance_m
from .scenarios import HandPath
from .world import RAISED_FROM_S

_TEXTURE_COUNT = 12
_CENTRE_HEIGHT_M, _THICKNESS_M, _ALBEDO = 1.25, 0.02, 0.9


class ImageWorld(World):
    """A room with a floating panel, which faces the drone's start and is its target throughout."""

    def __init__(
        self,
        image: Gray,
        diagonal_m: float,
        path: HandPath,
        seconds: float,
        rng: np.random.Generator,
    ) -> None:
        """Show `image` with `diagonal_m`, and move it along `path` for `seconds`."""
        textures = [generate_texture(rng) for _ in range(_TEXTURE_COUNT)]
        room = generate_room(rng, _TEXTURE_COUNT)
        height_m, width_m = diagonal_m * np.divide(image.shape, np.hypot(*image.shape))
        self._path, self.raised_s = path, seconds
        self._distance_m = compute_following_distance_m(diagonal_m)
        self._centre_m = np.array([self._distance_m / 2 + 0.3, 0, _CENTRE_HEIGHT_M])
        across_m, up_m = np.array([0, -width_m, 0]), np.array([0, 0, height_m])
        corner_m = self._centre_m - (across_m + up_m) / 2
        panel = create_quad(corner_m, across_m, up_m, Material(_TEXTURE_COUNT, _ALBEDO, 1))
        panel = replace(panel, uv=panel.uv / (width_m, height_m))
        self._is_panel = np.arange(len(panel.vertices_m) + len(room.mesh.vertices_m)) < len(
            panel.uv
        )
        far_corner_m = corner_m + across_m + up_m + (_THICKNESS_M, 0, 0)
        colliders = [Collider.create_box("target", corner_m, far_corner_m)]
        colliders += [
            Collider.create_box("furniture", *corners_m) for corners_m in room.furniture_m
        ]
        start_offset_m = rng.uniform((0.2, -0.2, 0), (0.4, 0.2, 0)) + np.array(
            [self._distance_m, 0, 0]
        )
        super().__init__(
            merge_meshes([panel, room.mesh]),
            build_atlas([*textures, create_image_texture(image)]),
            room.lighting,
            colliders + create_enclosure(room.size_m),
            (self._centre_m + path(0) - start_offset_m) * (1, 1, 0),
        )

    def get_state(self, time_s: float) -> WorldState:
        elapsed_s = time_s - RAISED_FROM_S
        offset_m = self._path(min(elapsed_s, self.raised_s))
        vertices_m = self.mesh.vertices_m
        return WorldState(
            lambda: replace(self.mesh, vertices_m=vertices_m + np.outer(self._is_panel, offset_m)),
            np.column_stack([np.eye(3), offset_m])[None],
            {
                "palm_raised": 0 <= elapsed_s <= self.raised_s,
                "palm_m": self._centre_m + offset_m,
                "desired_offset_m": np.array([-self._distance_m, 0, 0]),
            },
        )
