"""A person who raises a palm, moves it along a path and lowers it."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from midge.core.arrays import Floats
from midge.scene.body import Posture, load_rig
from midge.scene.person import LEFTWARD, SIDES, Gesture, Person, Reach, get_hand_vertices

from .scenarios import HandPath

RAISING_S = 0.8
HAND_LENGTH_M = 0.194
HAND_SPREAD = 0.15
_BODY_MOTION_FRACTIONS = np.array([0.8, 0.75, 0])
"""The fraction of the hand's motion that the person makes by stepping."""
_KEYFRAMES_PER_S = 20
"""Inverse kinematics is slow, so postures are interpolated, with an error of 2 mm at the hand."""


class Actor:
    """A person who faces -x, with a palm raised during each of `raised_spans_s`."""

    def __init__(
        self,
        feet_m: Floats,
        path: HandPath,
        raised_spans_s: Sequence[tuple[float, float]],
        texture_count: int,
        rng: np.random.Generator,
        hand_length_m: float | None = None,
    ) -> None:
        self._feet_m, self._path, self._raised_spans_s = feet_m, path, raised_spans_s
        self.side = SIDES[rng.integers(2)]
        gestures = {side: Gesture.sample_relaxed(rng) for side in SIDES}
        gestures[self.side] = Gesture.sample_open_palm(rng)
        sampled_length_m = HAND_LENGTH_M * rng.uniform(1 - HAND_SPREAD, 1 + HAND_SPREAD)
        self.person = Person(rng, gestures, texture_count, hand_length_m or sampled_length_m)
        self._hand_m = self.person.rest_mesh.vertices_m[get_hand_vertices(self.side)].T.copy()
        outward = np.array([-1, -LEFTWARD[self.side], 1])
        shoulder_m = self.person.get_shoulder_m(self.side) * (-1, -1, 1)
        self._raised_m = shoulder_m + outward * rng.uniform((0.3, 0.05, -0.08), (0.38, 0.15, 0.08))
        self._lowered_m = shoulder_m + outward * (0.1, 0.1, -0.6)
        self._fingers = np.array([0, 0, 1]) + rng.normal(0, 0.1, 3)
        self._palm = np.array([-1, 0, 0]) + rng.normal(0, 0.12, 3)
        self._keyframes: dict[int, tuple[Posture, Floats]] = {}

    def compute_raised_fraction(self, time_s: float) -> float:
        """Return the arm's lift at `time_s`, from 0 when lowered to 1 with the palm raised."""
        inside_s = max(
            (min(time_s - a, b - time_s) for a, b in self._raised_spans_s), default=-np.inf
        )
        return (1 + np.cos(np.pi * min(max(-inside_s / RAISING_S, 0), 1))) / 2

    def compute_posture(self, time_s: float) -> tuple[Posture, Floats]:
        """Return the posture at `time_s`, and the hand's centre in the world frame."""
        index = math.floor(time_s * _KEYFRAMES_PER_S)
        self._keyframes = {
            k: self._keyframes.get(k) or self._solve_posture(k / _KEYFRAMES_PER_S)
            for k in (index, index + 1)
        }
        (first, first_m), (second, second_m) = self._keyframes.values()
        posture, weight = copy.copy(first), time_s * _KEYFRAMES_PER_S - index
        posture.motions = first.motions + weight * (second.motions - first.motions)
        return posture, first_m + weight * (second_m - first_m)

    def _solve_posture(self, time_s: float) -> tuple[Posture, Floats]:
        offset_m, lift = self._path(time_s), self.compute_raised_fraction(time_s)
        feet_m = self._feet_m + _BODY_MOTION_FRACTIONS * offset_m
        raised_m = self._feet_m + self._raised_m + offset_m
        centre_m = lift * raised_m + (1 - lift) * (feet_m + self._lowered_m)
        # The hand swings forward as it comes up, so its palm turns from the back to the front.
        swing = np.sin(np.pi * lift)
        fingers = (2 * lift - 1) * self._fingers - (swing, 0, 0)
        palm = (2 * lift - 1) * self._palm - (0, 0, swing)
        posture = self.person.compute_posture(
            feet_m, np.pi, {self.side: Reach(centre_m, fingers, palm)}
        )
        motion = posture.motions[load_rig().index[f"wrist.{self.side}"]]
        hand_m = motion[:, :3] @ self._hand_m
        return posture, (hand_m.min(axis=1) + hand_m.max(axis=1)) / 2 + motion[:, 3]
