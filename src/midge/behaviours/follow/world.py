"""A room, and in it a person who faces the drone, raises a palm, moves it and lowers it."""

from dataclasses import replace

import numpy as np

from midge.core.arrays import Floats, Ints
from midge.scene.mesh import Mesh, merge_meshes
from midge.scene.person import get_hand_vertices, get_limbs
from midge.scene.room import generate_room
from midge.scene.textures import build_atlas, generate_texture
from midge.sim.randomization import (
    BLANK_PROBABILITY,
    BYSTANDER_PROBABILITY,
    DIM_PROBABILITY,
    sample_brightness,
    sample_bystander,
)
from midge.sim.world import Collider, World, WorldState, create_enclosure

from .actor import RAISING_S, Actor
from .scenarios import Scenario

RAISED_FROM_S = 4.5
"""The drone has taken off by then."""
_TEXTURE_COUNT = 12
_SHOWN_S, _HIDDEN_S = 5.0, 2.6
_DISTRACTOR_DELAY_S = 2.0
_DISTRACTOR_OFFSET_M = 0.85


class FollowWorld(World):
    """A furnished room with the user. The drone starts facing +x, toward the palm."""

    def __init__(
        self,
        scenario: Scenario,
        speed_mps: float,
        seconds: float,
        rng: np.random.Generator,
        hand_length_m: float | None = None,
    ) -> None:
        """Script `scenario` for `seconds`. `hand_length_m` is from wrist to fingertips."""
        room_rng, people_rng, path_rng = rng.spawn(3)
        is_dim, is_blank, has_bystander = rng.random(3) < (
            DIM_PROBABILITY,
            BLANK_PROBABILITY,
            BYSTANDER_PROBABILITY,
        )
        textures = build_atlas([generate_texture(room_rng) for _ in range(_TEXTURE_COUNT)])
        room = generate_room(room_rng, _TEXTURE_COUNT, is_blank)
        end_s = RAISED_FROM_S + seconds
        hand_path = scenario.create_path(speed_mps, path_rng)

        def compute_offset_m(time_s: float) -> Floats:
            return hand_path(min(time_s, end_s) - RAISED_FROM_S)

        spans_s = [(RAISED_FROM_S, end_s)]
        if scenario.vanishes:
            starts_s = np.arange(RAISED_FROM_S, end_s, _SHOWN_S + _HIDDEN_S).tolist()
            spans_s = [(start_s, min(start_s + _SHOWN_S, end_s)) for start_s in starts_s]
        self.raised_s = sum(stop_s - start_s for start_s, stop_s in spans_s)
        feet_m = rng.uniform((0.7, -0.3, 0), (1.3, 0.3, 0))
        self.user = Actor(
            feet_m, compute_offset_m, spans_s, _TEXTURE_COUNT, people_rng, hand_length_m
        )
        self._actors, (_, first_m) = [self.user], self.user.compute_posture(RAISED_FROM_S)
        if scenario.has_distractor:
            side = np.sign(first_m[1] - feet_m[1] - compute_offset_m(0)[1])
            spans_s = [(RAISED_FROM_S + _DISTRACTOR_DELAY_S, end_s - RAISING_S)]
            # The distractor repeats the user's path 0.3 s later, so both palms stay in view.
            beside_m = feet_m + np.array([0.2, side * _DISTRACTOR_OFFSET_M, 0])
            distractor = Actor(
                beside_m, lambda t: compute_offset_m(t - 0.3), spans_s, _TEXTURE_COUNT, people_rng
            )
            self._actors.append(distractor)
        colliders = [
            Collider("person", actor.person.rest_mesh.vertices_m[vertices])
            for actor in self._actors
            for vertices in get_limbs().values()
        ]
        meshes = [room.mesh]
        if has_bystander:
            bystander = sample_bystander(people_rng, _TEXTURE_COUNT)
            position_m = rng.uniform((2.0, 0.8, 0), (2.2, 1.8, 0)) * (1, rng.choice([-1, 1]), 1)
            meshes.append(
                bystander.create_posed_mesh(position_m, rng.uniform(0.5, 1.5) * np.pi, {})
            )
            colliders += [
                Collider("person", meshes[-1].vertices_m[part]) for part in get_limbs().values()
            ]
        colliders += [
            Collider.create_box("furniture", *corners_m) for corners_m in room.furniture_m
        ]
        super().__init__(
            merge_meshes(meshes),
            textures,
            room.lighting,
            colliders + create_enclosure(room.size_m),
            (first_m - rng.uniform((0.7, -0.2, 0), (1.0, 0.2, 0))) * (1, 1, 0),
            brightness=sample_brightness(is_dim, rng),
        )
        self._combined_mesh = merge_meshes(
            [*(actor.person.rest_mesh for actor in self._actors), self.mesh]
        )

    def list_object_faces(self) -> list[tuple[str, Ints]]:
        objects: list[tuple[str, Ints]] = []
        first_face = 0
        for actor in self._actors:
            faces = actor.person.rest_mesh.faces
            is_hand = np.isin(faces, get_hand_vertices(actor.side)).all(axis=1)
            objects.append(("hand", first_face + np.flatnonzero(is_hand)))
            first_face += len(faces)
        return objects

    def get_state(self, time_s: float) -> WorldState:
        postures, palms_m = zip(
            *(actor.compute_posture(time_s) for actor in self._actors), strict=True
        )

        def build_mesh() -> Mesh:
            posed = zip(self._actors, postures, strict=True)
            bodies = (
                posture.skin_vertices(actor.person.rest_mesh.vertices_m) for actor, posture in posed
            )
            return replace(
                self._combined_mesh, vertices_m=np.vstack([*bodies, self.mesh.vertices_m])
            )

        return WorldState(
            build_mesh,
            np.concatenate([posture.motions[list(get_limbs())] for posture in postures]),
            {"palm_raised": self.user.compute_raised_fraction(time_s) == 1, "palm_m": palms_m[0]},
        )
