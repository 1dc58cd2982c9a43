"""Rooms with no hand in them, but with an object that the detector reports as a palm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midge.camera.lens import Lens
from midge.core.arrays import Floats
from midge.scene.mesh import PLAIN, Material, create_box, create_quad, merge_meshes
from midge.scene.person import Gesture, Person, Reach, get_hand_vertices
from midge.scene.render import Lighting, Pose, Renderer
from midge.scene.room import generate_room
from midge.scene.textures import SIZE, build_atlas, generate_texture
from midge.sim.world import Collider, World, WorldState, create_enclosure

from .actor import HAND_LENGTH_M

_TEXTURE_COUNT = 12
_PALM_FRACTION = 0.75
"""The hand's length over the image's side."""
_PARTITION_SIZE_M = np.array([0.1, 2, 2.4])


@dataclass(frozen=True)
class Decoy:
    """A square image of a palm that faces the drone's start."""

    centre_m: Floats
    palm_length_m: float
    albedo: float
    """Far over 1 for a lamp, which then saturates the sensor."""
    on_partition: bool


def sample_poster(rng: np.random.Generator) -> Decoy:
    """Return a photograph at about a third of life size, on a wall near the drone."""
    centre_m = rng.uniform((0.35, -0.08, 1.2), (0.42, 0.08, 1.35))
    return Decoy(centre_m, HAND_LENGTH_M * rng.uniform(0.33, 0.42), 0.45, on_partition=True)


def sample_lamp(rng: np.random.Generator) -> Decoy:
    """Return a distant ceiling lamp with the outline of a palm: the detector's worst case."""
    centre_m = rng.uniform((2.0, -0.6, 1.8), (2.3, 0.6, 2.0))
    return Decoy(centre_m, rng.uniform(0.5, 0.7), 1.6, on_partition=False)


DECOYS: dict[str, Callable[[np.random.Generator], Decoy]] = {
    "poster": sample_poster,
    "lamp": sample_lamp,
}


class DecoyWorld(World):
    """A room with `decoy` and no person. The drone starts at the origin and faces +x."""

    def __init__(self, decoy: Decoy, rng: np.random.Generator) -> None:
        textures = [generate_texture(rng) for _ in range(_TEXTURE_COUNT)]
        room = generate_room(rng, _TEXTURE_COUNT)
        side_m = decoy.palm_length_m / _PALM_FRACTION
        across_m, up_m = np.array([0, -side_m, 0]), np.array([0, 0, side_m])
        material = Material(_TEXTURE_COUNT, decoy.albedo, side_m)
        panel = create_quad(decoy.centre_m - (across_m + up_m) / 2, across_m, up_m, material)
        meshes = [room.mesh, panel]
        colliders = [Collider.create_box("furniture", *corners_m) for corners_m in room.furniture_m]
        if decoy.on_partition:
            low_m = np.array([decoy.centre_m[0] + 0.003, -_PARTITION_SIZE_M[1] / 2, 0])
            meshes.append(
                create_box(low_m, low_m + _PARTITION_SIZE_M, [Material(PLAIN, 0.6, 1)] * 6)
            )
            colliders.append(Collider.create_box("wall", low_m, low_m + _PARTITION_SIZE_M))
        else:
            half_m = np.array([0.02, side_m / 2, side_m / 2])
            colliders.append(
                Collider.create_box("lamp", decoy.centre_m - half_m, decoy.centre_m + half_m)
            )
        super().__init__(
            merge_meshes(meshes),
            build_atlas([*textures, _render_palm_texture(rng)]),
            room.lighting,
            colliders + create_enclosure(room.size_m),
            np.zeros(3),
        )

    def get_state(self, time_s: float) -> WorldState:
        return WorldState(
            lambda: self.mesh, truth={"palm_raised": False, "palm_m": np.full(3, np.nan)}
        )


def _render_palm_texture(rng: np.random.Generator) -> Floats:
    """Return a texture of a raised palm on a dark ground, with its bottom row first."""
    open_palm = Gesture((0.1,) * 5, 0.7)
    person = Person(rng, {"L": Gesture.sample_relaxed(rng), "R": open_palm}, 1, HAND_LENGTH_M)
    reach = Reach(np.array([0.65, 0.45, 1.5]), np.array([0.0, 0, 1]), np.array([-1.0, 0, 0]))
    body = person.create_posed_mesh(np.array([1.0, 0, 0]), np.pi, {"R": reach})
    hand_m, distance_m = body.vertices_m[get_hand_vertices("R")], 0.6
    camera = Pose((hand_m.min(axis=0) + hand_m.max(axis=0)) / 2 - (distance_m, 0, 0), np.eye(3))
    lens = Lens.create_pinhole(SIZE, SIZE, _PALM_FRACTION * SIZE * distance_m / HAND_LENGTH_M)
    lighting = Lighting(0.7, camera.position_m[None], np.array([0.4]))
    view = Renderer(lens).render(body, build_atlas([generate_texture(rng)]), lighting, camera)
    image = view.radiance[::-1] + 0.4 * view.radiance.max()
    return (image / image.mean()).astype(np.float32)
