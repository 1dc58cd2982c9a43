"""A clothed person with hand gestures and arm inverse kinematics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from midge.core.arrays import Floats, Ints
from midge.scene.appearance import sample_appearance
from midge.scene.body import Posture, compute_subtree_weights, load_rig
from midge.scene.figure import create_figure
from midge.scene.mesh import Mesh
from midge.scene.rotations import (
    compute_cross_product,
    create_axis_rotation,
    create_basis,
    from_euler,
    normalize_vector,
)

Side = Literal["L", "R"]
SIDES: tuple[Side, Side] = ("L", "R")
LEFTWARD = {"L": 1.0, "R": -1.0}
_FIST_BENDS_RAD = (1.45, 1.7, 1.0)
_MIN_CLENCHED_CURL = 0.8
"""A clenched finger does not spread."""


@dataclass(frozen=True)
class Gesture:
    """A hand's finger pose."""

    curls: tuple[float, ...]
    """Thumb to little finger: 0 is straight and 1 is clenched."""
    spread: float
    """0 has the fingers together and 1 fully apart."""
    thumb_angle_rad: float | None = None
    """From the fingers' direction to a straight thumb. By default it follows `spread`."""

    @classmethod
    def sample_open_palm(cls, rng: np.random.Generator) -> "Gesture":
        """Sample an open palm."""
        curls = (rng.uniform(0, 0.45), *(rng.uniform(-0.03, 0.1) + rng.uniform(0, 0.04, 4)))
        return cls(curls, rng.uniform(0, 1))

    @classmethod
    def sample_fist(cls, rng: np.random.Generator) -> "Gesture":
        """Sample a fist."""
        return cls((rng.uniform(0.4, 1), *rng.uniform(0.85, 1, 4)), 0)

    @classmethod
    def sample_fingers(cls, rng: np.random.Generator, is_extended: Sequence[int]) -> "Gesture":
        """Sample a fist with straight digits where `is_extended`, from thumb to little finger."""
        curls = np.where(
            is_extended, rng.uniform(-0.03, 0.08, 5), rng.uniform(_MIN_CLENCHED_CURL, 1, 5)
        )
        spread = rng.uniform(0.8, 1.6) if sum(is_extended[1:]) == 2 else rng.uniform(0, 0.5)
        return cls(tuple(curls), spread, rng.uniform(1.05, 1.55))

    @classmethod
    def sample_relaxed(cls, rng: np.random.Generator) -> "Gesture":
        """Sample a hand with slightly curled fingers."""
        return cls(tuple(rng.uniform(0.05, 0.5) + rng.uniform(0, 0.1, 5)), rng.uniform(0, 0.5))


@dataclass(frozen=True)
class Reach:
    """A hand's target pose, in the world frame."""

    centre_m: Floats
    fingers: Floats
    """The direction from the wrist to the knuckles."""
    palm: Floats
    """The direction that the palm faces."""
    elbow_out: float = 0.4
    """0 lets the elbow hang; 1 lifts it halfway to the side."""


def orient_thumb(side: Side, is_up: bool, inward_rad: float) -> Floats:
    """Return the rotation from a raised palm that points the thumb of `side` up, or else down.

    The knuckles point forward, turned by `inward_rad` toward the other side. As for any rotation of
    a hand in the body frame, the first column is the palm's direction and the last the fingers'.
    """
    fingers = np.array([np.cos(inward_rad), -LEFTWARD[side] * np.sin(inward_rad), 0])
    lateral = np.array([0, 0, (-1 if is_up else 1) * LEFTWARD[side]])
    return np.column_stack([np.cross(lateral, fingers), lateral, fingers])


class Person:
    """A random clothed person with fixed hand gestures and posable arms."""

    def __init__(
        self,
        rng: np.random.Generator,
        gestures: Mapping[Side, Gesture],
        texture_count: int,
        hand_length_m: float | None = None,
    ) -> None:
        """Sample a person from `rng`, with `gestures` for the hands.

        `hand_length_m` is from the wrist to the fingertips; None keeps the body's length.
        `texture_count` is the number of textures in the scene; it affects only how `rng` advances.
        """
        body = int(rng.integers(len(load_rig().vertices_m)))
        self._joints_m = load_rig().joints_m[body]
        figure = create_figure(body, sample_appearance(body, rng, texture_count))
        mesh = figure.mesh
        posture = Posture(self._joints_m, figure.skin_weights)
        posture.set_rotation("head", from_euler(*rng.normal(0, (0.08, 0.12, 0.25))))
        self._hand_frames = {side: self._compute_hand_frame(side) for side in SIDES}
        for side in SIDES:
            self._apply_gesture(posture, side, gestures[side])
        vertices_m = posture.skin_vertices(mesh.vertices_m)
        for side in SIDES if hand_length_m else ():
            wrist_m = self._get_rest_joint_m(f"wrist.{side}")
            rest_length_m = np.linalg.norm(
                mesh.vertices_m[get_hand_vertices(side)] - wrist_m, axis=1
            ).max()
            growth = (hand_length_m / rest_length_m - 1) * compute_subtree_weights(f"wrist.{side}")
            rig_vertices_m = vertices_m[: len(growth)]
            rig_vertices_m += growth[:, None] * (rig_vertices_m - wrist_m)
        self.rest_mesh = replace(mesh, vertices_m=vertices_m)
        self._standing = Posture(self._joints_m, figure.skin_weights)
        for side in SIDES:
            hanging_m = self.get_shoulder_m(side) + np.array([0.1, 0.1 * LEFTWARD[side], -0.6])
            reach = Reach(hanging_m, np.array([0.2, 0, -1]), np.array([0, -LEFTWARD[side], 0]))
            self._solve_arm_ik(self._standing, side, reach)

    def get_shoulder_m(self, side: Side) -> Floats:
        """Return `side`'s shoulder in the body frame: x forward, y left, z up from the floor."""
        return self._get_rest_joint_m(f"upperarm01.{side}")

    def compute_posture(
        self, feet_m: Floats, heading_rad: float, reaches: Mapping[Side, Reach]
    ) -> Posture:
        """Return the posture at `feet_m` and `heading_rad`, with the hands at `reaches`.

        An arm without a target hangs. An arm whose target is out of range extends toward it.
        """
        posture = self._standing.transform_root(from_euler(0, 0, heading_rad), feet_m)
        for side, reach in reaches.items():
            self._solve_arm_ik(posture, side, reach)
        return posture

    def create_posed_mesh(
        self, feet_m: Floats, heading_rad: float, reaches: Mapping[Side, Reach]
    ) -> Mesh:
        """Return the mesh at `feet_m` and `heading_rad`, with the hands at `reaches`."""
        posture = self.compute_posture(feet_m, heading_rad, reaches)
        return replace(self.rest_mesh, vertices_m=posture.skin_vertices(self.rest_mesh.vertices_m))

    def _get_rest_joint_m(self, bone: str) -> Floats:
        return self._joints_m[load_rig().index[bone]]

    def _compute_hand_frame(self, side: Side) -> Floats:
        """Return the rest-pose basis whose first columns are the fingers' and the palm's axes."""
        along = self._get_rest_joint_m(f"finger3-1.{side}") - self._get_rest_joint_m(
            f"wrist.{side}"
        )
        thumbward = self._get_rest_joint_m(f"finger2-1.{side}") - self._get_rest_joint_m(
            f"finger5-1.{side}"
        )
        return create_basis(along, compute_cross_product(along, thumbward) * LEFTWARD[side])

    def _apply_gesture(self, posture: Posture, side: Side, gesture: Gesture) -> None:
        along, palm, hinge = self._hand_frames[side].T
        thumbward = -hinge * LEFTWARD[side]
        spreads = gesture.spread * np.less(gesture.curls[1:], _MIN_CLENCHED_CURL)
        fan_rad = np.array([-0.06, 0, 0.05, 0.1]) + spreads * (0.3, 0, -0.27, -0.65)
        for finger, (curl, angle_rad) in enumerate(zip(gesture.curls[1:], fan_rad, strict=True), 2):
            bones = [f"finger{finger}-{joint}.{side}" for joint in (1, 2, 3)]
            straight = along * np.cos(angle_rad) + thumbward * np.sin(angle_rad)
            for joint, bone in enumerate(bones):
                start, end = bones[min(joint, 1)], bones[min(joint, 1) + 1]
                rest = create_basis(
                    self._get_rest_joint_m(end) - self._get_rest_joint_m(start), palm
                )
                bend = create_axis_rotation(hinge, curl * sum(_FIST_BENDS_RAD[: joint + 1]))
                posture.set_rotation(bone, bend @ create_basis(straight, palm) @ rest.T)
        curl = gesture.curls[0]
        angle_rad = (gesture.thumb_angle_rad or 0.55 + 0.6 * gesture.spread) * (1 - curl)
        for joint in (1, 2):
            bone, tip = f"finger1-{joint}.{side}", f"finger1-{joint + 1}.{side}"
            angle_rad += (0.5 if joint == 1 else -1.3) * curl
            aim = (
                along * np.cos(angle_rad)
                + thumbward * np.sin(angle_rad)
                + palm * (0.2 + 0.5 * curl)
            )
            rest = create_basis(self._get_rest_joint_m(tip) - self._get_rest_joint_m(bone), palm)
            posture.set_rotation(bone, create_basis(aim, palm) @ rest.T)

    def _solve_arm_ik(self, posture: Posture, side: Side, reach: Reach) -> None:
        """Set `side`'s arm in `posture` by two-bone inverse kinematics."""
        pole_vector = posture.get_rotation("root") @ (-0.3, reach.elbow_out * LEFTWARD[side], -1)
        shoulder, elbow, wrist, knuckle = (
            self._get_rest_joint_m(f"{bone}.{side}")
            for bone in ("upperarm01", "lowerarm01", "wrist", "finger3-1")
        )
        upper_m, lower_m, palm_m = np.linalg.norm(
            [elbow - shoulder, wrist - elbow, knuckle - wrist], axis=1
        )
        span = (
            reach.centre_m
            - normalize_vector(reach.fingers) * palm_m
            - posture.get_joint_m(f"upperarm01.{side}")
        )
        span_m = min(max(float(np.linalg.norm(span)), 0.12), 0.99 * (upper_m + lower_m))
        toward, bulge, hinge = create_basis(span, pole_vector).T
        along_m = (span_m**2 + upper_m**2 - lower_m**2) / (2 * span_m)
        upper = toward * along_m + bulge * np.sqrt(max(upper_m**2 - along_m**2, 0))
        lower = toward * span_m - upper
        rest_hinge = compute_cross_product(wrist - elbow, elbow - shoulder)
        hand = create_basis(reach.fingers, reach.palm) @ self._hand_frames[side].T
        posture.set_rotation(
            f"upperarm01.{side}",
            create_basis(upper, hinge) @ create_basis(elbow - shoulder, rest_hinge).T,
        )
        posture.set_rotation(
            f"lowerarm01.{side}",
            create_basis(lower, hinge) @ create_basis(wrist - elbow, rest_hinge).T,
        )
        # The distal forearm twists with the hand; otherwise skinning collapses the wrist.
        sideways = self._hand_frames[side][:, 2]
        posture.set_rotation(
            f"lowerarm02.{side}",
            create_basis(lower, hand @ sideways) @ create_basis(wrist - elbow, sideways).T,
        )
        posture.set_rotation(f"wrist.{side}", hand)


@cache
def get_hand_vertices(side: Side) -> Ints:
    """Return the vertex indices of the hand on `side`, from the wrist outward."""
    return np.flatnonzero(compute_subtree_weights(f"wrist.{side}") > 0.5)


@cache
def get_limbs() -> dict[int, Ints]:
    """Return the vertex indices of each rigid body part, keyed by its bone index."""
    paired = ("upperleg01", "lowerleg01", "upperarm01", "lowerarm01", "wrist")
    bones = ["root", "neck01", *(f"{bone}.{side}" for bone in paired for side in SIDES)]
    limb_bones = np.zeros(load_rig().vertices_m.shape[1], int)
    for bone in bones:
        limb_bones[compute_subtree_weights(bone) > 0.5] = load_rig().index[bone]
    # Each part includes its boundary triangles, so adjacent hulls overlap.
    faces = load_rig().faces
    return {
        int(bone): np.unique(faces[(limb_bones[faces] == bone).any(1)])
        for bone in np.unique(limb_bones)
    }
