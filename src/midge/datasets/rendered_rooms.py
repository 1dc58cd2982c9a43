"""Rendered empty rooms, as backgrounds for a dataset that shows few rooms of its own."""

import numpy as np

from midge.camera.lens import HIMAX
from midge.core.cache import compute_digest
from midge.core.progress import track_progress
from midge.datasets.image_cache import Entries, ImageCache
from midge.scene.render import Pose, Renderer
from midge.scene.room import generate_room
from midge.scene.rotations import from_euler
from midge.scene.textures import build_atlas, generate_texture

VERSION = "1"
"""Part of the cache key. Increment it whenever the rendered images change."""
VIEWS_PER_ROOM, TEXTURES_PER_ROOM = 8, 6


def render_rooms(view_count: int) -> ImageCache:
    """Return `view_count` camera frames of random rooms, each with a random contrast."""

    def build_entries() -> Entries:
        rng, renderer = np.random.default_rng(0), Renderer(HIMAX)
        for index in track_progress(range(view_count), "Rendering rooms"):
            if index % VIEWS_PER_ROOM == 0:
                atlas = build_atlas([generate_texture(rng) for _ in range(TEXTURES_PER_ROOM)])
                room = generate_room(rng, TEXTURES_PER_ROOM)
            position_m = rng.uniform((-0.35, -0.35, 0.1), (0.35, 0.35, 0.7)) * room.size_m
            roll_rad, pitch_rad = rng.normal(0, (0.5, 0.3))
            attitude = from_euler(roll_rad, pitch_rad, rng.uniform(-np.pi, np.pi))
            view = renderer.render(room.mesh, atlas, room.lighting, Pose(position_m, attitude))
            black, white = np.percentile(view.radiance, rng.uniform((0, 70), (25, 100)))
            levels = (view.radiance - black) / max(white - black, 1e-3)
            yield (255 * levels.clip(0, 1)).astype(np.uint8), ()

    return ImageCache(compute_digest("rooms", VERSION, str(view_count)), build_entries)
