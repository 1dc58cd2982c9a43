"""How the hand moves: offsets from where it was raised, in the world frame. The drone is at -x."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midge.core.arrays import Floats

EASE_IN_S = 1.5
_REST_S = 1.5
_MOVE_COUNT = 64

HandPath = Callable[[float], Floats]
"""The offset in metres at a time since the palm was raised, which may be negative."""


def _create_sine_path(
    amplitudes_m: Floats, frequencies: Floats, phases_rad: Floats, speed_mps: float
) -> HandPath:
    """Return a sum of sines that starts from rest and peaks at `speed_mps`.

    Each array has a row for each sine and a column for each axis. `frequencies` are relative.
    """
    angles = np.linspace(0, 20, 4000)[:, None, None] * frequencies + phases_rad
    slopes = (amplitudes_m * frequencies * np.cos(angles)).sum(axis=1)
    time_scale = speed_mps / np.linalg.norm(slopes, axis=1).max()

    def compute_offset_m(time_s: float) -> Floats:
        time_s = max(time_s, 0)
        eased_s = time_s - EASE_IN_S / 2 if time_s > EASE_IN_S else time_s**2 / EASE_IN_S / 2
        return (amplitudes_m * np.sin(time_scale * eased_s * frequencies + phases_rad)).sum(axis=0)

    return compute_offset_m


def _create_waypoint_path(targets_m: Floats, speed_mps: float) -> HandPath:
    """Return a loop from the origin to each of `targets_m` and back, with a rest before a move."""
    waypoints_m = np.zeros((2 * len(targets_m) + 1, 3))
    waypoints_m[1::2] = targets_m
    durations_s = (
        np.pi / 2 * np.linalg.norm(np.diff(waypoints_m, axis=0), axis=1) / max(speed_mps, 1e-9)
    )
    ends_s = np.cumsum(durations_s + _REST_S)

    def compute_offset_m(time_s: float) -> Floats:
        time_s = max(time_s, 0) % ends_s[-1]
        index = int(np.searchsorted(ends_s, time_s))
        remaining = min((ends_s[index] - time_s) / durations_s[index], 1)
        weight = (1 + np.cos(np.pi * remaining)) / 2
        return waypoints_m[index] + weight * (waypoints_m[index + 1] - waypoints_m[index])

    return compute_offset_m


def _create_wander_path(speed_mps: float, rng: np.random.Generator) -> HandPath:
    amplitudes_m = np.array([[0.25, 0.4, 0.1], [0.08, 0.12, 0.05]]) * rng.uniform(0.8, 1.2, (2, 3))
    frequencies = np.array([[1, 0.8, 1.5], [2.3, 2.0, 2.9]]) * rng.uniform(0.8, 1.2, (2, 3))
    return _create_sine_path(
        amplitudes_m, frequencies, rng.uniform(0, 2 * np.pi, (2, 3)), speed_mps
    )


def _create_sweep_path(speed_mps: float, rng: np.random.Generator) -> HandPath:
    amplitudes_m = np.array([[0, rng.choice([-0.6, 0.6]), 0]])
    return _create_sine_path(amplitudes_m, np.ones((1, 3)), np.zeros((1, 3)), speed_mps)


def _create_circle_path(speed_mps: float, rng: np.random.Generator) -> HandPath:
    phases_rad = np.array([[0, 0, rng.choice([-1, 1]) * np.pi / 2]])
    return _create_sine_path(np.array([[0, 0.18, 0.18]]), np.ones((1, 3)), phases_rad, speed_mps)


def _create_step_path(speed_mps: float, rng: np.random.Generator) -> HandPath:
    steps_m = np.diag([0.4, 0.4, 0.15])[rng.integers(3, size=_MOVE_COUNT)]
    return _create_waypoint_path(steps_m * rng.choice([-1, 1], (_MOVE_COUNT, 1)), speed_mps)


def _create_push_path(speed_mps: float, rng: np.random.Generator) -> HandPath:
    return _create_waypoint_path(
        rng.uniform((-1.0, -0.1, 0), (-0.7, 0.1, 0), (_MOVE_COUNT, 3)), speed_mps
    )


@dataclass(frozen=True)
class Scenario:
    """The script of the people in a FollowWorld."""

    create_path: Callable[[float, np.random.Generator], HandPath]
    """Takes the hand's peak speed in m/s."""
    vanishes: bool = False
    """Whether the palm is lowered periodically."""
    has_distractor: bool = False
    """Whether a second person raises a palm too."""


SCENARIOS = {
    "wander": Scenario(_create_wander_path),
    "step": Scenario(_create_step_path),
    "sweep": Scenario(_create_sweep_path),
    "circle": Scenario(_create_circle_path),
    "push": Scenario(_create_push_path),
    "vanish": Scenario(_create_wander_path, vanishes=True),
    "two-people": Scenario(_create_wander_path, has_distractor=True),
}
