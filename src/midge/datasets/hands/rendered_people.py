"""Rendered people for training: in rendered rooms, or transparent for compositing over images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import joblib
import numpy as np

from midge.camera.lens import HIMAX, Lens
from midge.core.arrays import Floats, Gray
from midge.core.cache import compute_digest
from midge.core.progress import track_progress
from midge.datasets.augment import sample_log_uniform
from midge.datasets.image_cache import Entries, ImageCache
from midge.scene.mesh import PLAIN, Mesh, merge_meshes
from midge.scene.person import (
    LEFTWARD,
    SIDES,
    Gesture,
    Person,
    Reach,
    Side,
    get_hand_vertices,
    orient_thumb,
)
from midge.scene.person_textures import FABRICS
from midge.scene.render import Lighting, Pose, Renderer
from midge.scene.room import generate_room
from midge.scene.rotations import from_euler
from midge.scene.textures import build_atlas, generate_texture

VERSION = "8"
"""Part of the cache key. Increment it whenever the rendered images change."""
TEXTURE_COUNT, ROOM_COUNT, PEOPLE_PER_JOB = 300, 100, 2000
"""Each job generates its own textures and rooms."""
HAND_LENGTH_M = 0.2
HAND_LENGTH_RANGE_M = (0.11, 0.24)
BOX_MARGIN = 0.03
"""The margin on each side of a box, as a fraction of its size, as is typical in public labels."""
_POSE_PROBABILITIES = {
    "palm": 0.46,
    "no_gesture": 0.12,
    "fist": 0.1,
    "like": 0.08,
    "dislike": 0.08,
    "peace": 0.06,
    "one": 0.06,
    "rock": 0.02,
    "three": 0.02,
}
POSES = tuple(_POSE_PROBABILITIES)
_EXTENDED_DIGITS = {
    "like": (1, 0, 0, 0, 0),
    "dislike": (1, 0, 0, 0, 0),
    "peace": (0, 1, 1, 0, 0),
    "one": (0, 1, 0, 0, 0),
    "rock": (0, 1, 0, 0, 1),
    "three": (0, 1, 1, 1, 0),
}


def render_people(count: int, seed: int = 0) -> ImageCache:
    """Return `count` frames from `seed`, each stacked above its alpha channel.

    An entry's metadata is the box of the gesturing hand in pixels, then its index in POSES.
    """
    return ImageCache(
        compute_digest("people", VERSION, f"{count} {seed}"),
        lambda: _render_in_parallel(count, seed),
    )


def _render_in_parallel(count: int, seed: int) -> Entries:
    jobs = [
        joblib.delayed(_render_entries)(min(PEOPLE_PER_JOB, count - first), [seed, first, 0x9E0])
        for first in range(0, count, PEOPLE_PER_JOB)
    ]
    # Run one job per core at a time, so that results do not accumulate in memory.
    core_count = joblib.cpu_count()
    groups = (jobs[first : first + core_count] for first in range(0, len(jobs), core_count))
    results = (
        part for group in groups for part in joblib.Parallel(min(len(jobs), core_count))(group)
    )
    return track_progress(chain.from_iterable(results), "Rendering people", count)


def _render_entries(count: int, seed: Sequence[int]) -> list[tuple[Gray, Sequence[float]]]:
    rng, people = np.random.default_rng(seed), list[tuple[Gray, Sequence[float]]]()
    textures = build_atlas([generate_texture(rng) for _ in range(TEXTURE_COUNT)])
    rooms = [generate_room(rng, TEXTURE_COUNT) for _ in range(min(count, ROOM_COUNT))]
    himax = Renderer(HIMAX)
    webcams = [
        Renderer(Lens.create_pinhole(HIMAX.width, HIMAX.height, f)) for f in (95, 120, 150, 200)
    ]
    for _ in range(count):
        room = rooms[rng.integers(len(rooms))] if rng.random() < 0.35 else None
        renderer = himax if room else webcams[rng.integers(len(webcams))]
        heading_rad = rng.uniform(-np.pi, np.pi)
        side, pose = SIDES[rng.integers(2)], rng.choice(POSES, p=[*_POSE_PROBABILITIES.values()])
        body = _generate_person(rng, heading_rad, side, pose)
        if rng.random() < 0.25:
            body = _match_body_to_skin(body, side, rng)
        hand_m = body.vertices_m[get_hand_vertices(side)]
        camera = _sample_camera_pose(
            rng, renderer.lens, hand_m.mean(axis=0), heading_rad, 2.2 if room else 5
        )
        if room and rng.random() < 0.1:
            camera, pose = Pose(camera.position_m, from_euler(0, 0, heading_rad)), "no_gesture"
        lamps_m = camera.position_m + rng.normal((0, 0, 0.8), 2.0, (2, 3))
        lighting = Lighting(rng.uniform(0.15, 0.9), lamps_m, rng.uniform(0, 0.7, 2))
        mesh = merge_meshes([body, room.mesh]) if room else body
        view = renderer.render(mesh, textures, room.lighting if room else lighting, camera)
        white = max(float(view.radiance.max()), 0.1) * rng.uniform(0.8, 1.6)
        planes = np.vstack([np.minimum(view.radiance / white, view.coverage), view.coverage])
        box = _project_hand_box(renderer.lens, camera.to_optical(hand_m))
        people.append(((planes * 255 + 0.5).astype(np.uint8), [*box, POSES.index(pose)]))
    return people


def _sample_gesture(rng: np.random.Generator, pose: str) -> Gesture:
    if pose in _EXTENDED_DIGITS:
        return Gesture.sample_fingers(rng, _EXTENDED_DIGITS[pose])
    if pose != "palm":
        return Gesture.sample_fist(rng) if pose == "fist" else Gesture.sample_relaxed(rng)
    gesture = Gesture.sample_open_palm(rng)
    if rng.random() < 0.25:  # Thumb folded in, fingers together.
        return Gesture((rng.uniform(0.5, 1), *gesture.curls[1:]), gesture.spread**2)
    return gesture


def _generate_person(rng: np.random.Generator, heading_rad: float, side: Side, pose: str) -> Mesh:
    other, gesture = SIDES[side == "L"], _sample_gesture(rng, pose)
    # Hand size is independent of the body, or the detector would size its boxes by the body.
    hand_length_m = rng.uniform(*HAND_LENGTH_RANGE_M) if rng.random() < 0.6 else None
    person = Person(
        rng, {side: gesture, other: Gesture.sample_relaxed(rng)}, TEXTURE_COUNT, hand_length_m
    )
    world_from_person = from_euler(0, 0, heading_rad)
    reaches = {}
    for arm in SIDES:
        outward, elbow_out = (1, LEFTWARD[arm], 1), rng.uniform(0.1, 1)
        if arm == side and pose != "no_gesture":
            offset_m = rng.uniform((0.17, -0.25, -0.28), (0.5, 0.3, 0.3))
            rotation = from_euler(*rng.normal(0, (0.25, 0.3, 0.35)))
            if pose in ("like", "dislike"):
                rotation = rotation @ orient_thumb(arm, pose == "like", rng.uniform(0, 1.6))
                elbow_out *= 1 if pose == "like" else 4
            elif pose != "palm" and rng.random() < 0.2:  # The side or the back of the hand.
                rotation = rotation @ from_euler(0, 0, -LEFTWARD[arm] * rng.uniform(0, np.pi))
        elif rng.random() < 0.6:
            offset_m = rng.uniform((0.05, -0.1, -0.7), (0.35, 0.25, -0.42))
            rotation = from_euler(*rng.normal((np.pi, -0.3, 0), (0.4, 0.4, 1.5)))
        else:
            continue
        centre_m = world_from_person @ (person.get_shoulder_m(arm) + offset_m * outward)
        palm, _, fingers = (world_from_person @ rotation).T
        reaches[arm] = Reach(centre_m, fingers, palm, elbow_out)
    return person.create_posed_mesh(np.zeros(3), heading_rad, reaches)


def _match_body_to_skin(body: Mesh, side: Side, rng: np.random.Generator) -> Mesh:
    """Return `body` with clothes of about the albedo of the hand on `side`."""
    hand_albedo = body.albedo[get_hand_vertices(side)].mean()
    albedo = body.albedo + rng.uniform(0.7, 1) * (hand_albedo * rng.normal(1, 0.08) - body.albedo)
    albedo[get_hand_vertices(side)] = body.albedo[get_hand_vertices(side)]
    is_plain = (rng.random() < 0.6) & np.isin(body.texture, FABRICS)
    return replace(body, albedo=albedo, texture=np.where(is_plain, PLAIN, body.texture))


def _sample_camera_pose(
    rng: np.random.Generator, lens: Lens, hand_m: Floats, heading_rad: float, max_distance_m: float
) -> Pose:
    """Return a camera pose in front of the person, with the hand in view at 8 to 130 px tall."""
    size_at_1m_px = HAND_LENGTH_M * lens.focal_px[0]
    max_height_px = 130 if rng.random() < 0.65 else 20
    distance_m = sample_log_uniform(
        rng, size_at_1m_px / max_height_px, min(size_at_1m_px / 7.5, max_distance_m)
    )
    roll, pitch, yaw = rng.normal(0, (0.08, 0.12, 0.2))
    attitude = from_euler(roll, pitch, heading_rad + np.pi + yaw)
    spread = np.array([lens.width, lens.height * 0.85]) / 2 / lens.focal_px[0]
    spread = np.maximum(spread - 0.05 / distance_m, 0.05)
    position_m = hand_m - attitude @ np.array([1, *rng.uniform(-spread, spread)]) * distance_m
    position_m[2] = np.clip(position_m[2], hand_m[2] - 0.9, 2.2)
    return Pose(position_m, attitude)


def _project_hand_box(lens: Lens, hand_optical_m: Floats) -> Sequence[float]:
    """Return the box, in pixels of `lens`, around the vertices `hand_optical_m`."""
    # Far outside the view the distortion polynomial folds back.
    rays = np.clip(hand_optical_m / np.maximum(hand_optical_m[:, 2:], 0.01), -1.4, 1.4)
    pixels = lens.project(rays)
    low, high = pixels.min(axis=0), pixels.max(axis=0)
    margin = BOX_MARGIN * (high - low)
    return [*(low - margin), *(high + margin)]
