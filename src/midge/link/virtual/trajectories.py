"""Piecewise polynomials of degree seven, planned or uploaded, and their two stored formats.

A kinematic state has the rows pose, rates, acceleration and jerk. Its columns are x, y and z in
metres, and yaw in radians.
"""

import math
import struct
from dataclasses import dataclass, replace

import numpy as np

from midge.core.arrays import Floats

_TERM_COUNT = 8
_FACTORS = np.array([[math.perm(power, order) for power in range(8)] for order in range(4)])
_POWERS = np.maximum(np.arange(8) - np.arange(4)[:, None], 0)
_REVERSAL = np.array(
    [[(-1) ** row * math.comb(power, row) for power in range(8)] for row in range(8)]
)
"""Maps the coefficients of p(u) to those of p(1 - u)."""
_PIECE = struct.Struct("<33f")
_COMPRESSED_UNITS = np.array([0.001, 0.001, 0.001, math.radians(0.1)])
_CONTROL_POINT_COUNTS = (0, 1, 3, 7)


def create_kinematic_state(pose: Floats, rates: Floats | float = 0) -> Floats:
    """Return the kinematic state of `pose` and `rates`, which are per second."""
    rows = np.zeros((4, 4))
    rows[0], rows[1] = pose, rates
    return rows


@dataclass(frozen=True)
class Trajectory:
    """Consecutive polynomial pieces. Each is a function of the fraction of its own duration."""

    durations_s: Floats
    coefficients: Floats
    """Indexed by piece, power and pose component."""

    def __post_init__(self) -> None:
        is_finite = np.isfinite(self.coefficients).all() and np.isfinite(self.durations_s).all()
        if not (is_finite and len(self.durations_s) and (self.durations_s >= 0).all()):
            raise ValueError("a trajectory needs finite pieces with durations of at least 0 s")

    @property
    def duration_s(self) -> float:
        return float(self.durations_s.sum())

    def evaluate_state(self, elapsed_s: float) -> Floats:
        """Return the kinematic state `elapsed_s` after the start. After the end it is at rest."""
        for duration_s, coefficients in zip(self.durations_s, self.coefficients, strict=True):
            if elapsed_s < duration_s:
                scale = duration_s ** np.arange(4)[:, None]
                return _compute_basis(elapsed_s / duration_s) @ coefficients / scale
            elapsed_s -= duration_s
        return create_kinematic_state(self.coefficients[-1].sum(axis=0))

    def scale_time(self, time_scale: float, is_reversed: bool) -> "Trajectory":
        """Return the same path taking `time_scale` times as long, backwards if `is_reversed`."""
        if is_reversed:
            return Trajectory(
                time_scale * self.durations_s[::-1], _REVERSAL @ self.coefficients[::-1]
            )
        return replace(self, durations_s=time_scale * self.durations_s)

    def move_start(self, pose: Floats, aligns_yaw: bool) -> "Trajectory":
        """Return the trajectory moved to `pose`, and turned to its yaw if `aligns_yaw`.

        As in the firmware, the turn is about the trajectory's origin, not its first point.
        """
        offset = pose - self.coefficients[0, 0]
        offset[3] = math.remainder(offset[3], math.tau) * aligns_yaw
        cos, sin, rotation = math.cos(offset[3]), math.sin(offset[3]), np.eye(4)
        rotation[:2, :2] = [[cos, sin], [-sin, cos]]
        coefficients = self.coefficients @ rotation
        coefficients[:, 0] += offset
        return replace(self, coefficients=coefficients)


def plan_trajectory(start: Floats, end: Floats, duration_s: float) -> Trajectory:
    """Return the single piece from the kinematic state `start` to `end` in `duration_s`."""
    duration_s = max(duration_s, 0)
    scale = duration_s ** np.arange(4)[:, None]
    coefficients = np.linalg.solve(
        np.vstack([_compute_basis(0), _compute_basis(1)]), np.vstack([start * scale, end * scale])
    )
    return Trajectory(np.array([duration_s]), coefficients[None])


def decode_pieces(data: bytes, piece_count: int) -> Trajectory:
    """Decode `piece_count` pieces of `data`: 8 coefficients per axis, then the duration."""
    pieces = np.array([_PIECE.unpack_from(data, i * _PIECE.size) for i in range(piece_count)])
    durations_s = pieces[:, -1]
    by_power = pieces[:, :-1].reshape(-1, 4, _TERM_COUNT).transpose(0, 2, 1)
    with np.errstate(all="ignore"):
        scale = durations_s[:, None, None] ** np.arange(_TERM_COUNT)[:, None]
        return Trajectory(durations_s, by_power * scale)


def decode_compressed_pieces(data: bytes) -> Trajectory:
    """Decode `data`: a start pose, then Bézier curves up to one with a duration of 0."""
    pose, offset = np.array(struct.unpack_from("<4h", data)) * _COMPRESSED_UNITS, 8
    durations_s, pieces = [], []
    while duration_ms := struct.unpack_from("<xH", data, offset)[0]:
        degree_codes, offset = data[offset], offset + 3
        coefficients = np.zeros((_TERM_COUNT, 4))
        for axis in range(4):
            degree = _CONTROL_POINT_COUNTS[degree_codes >> 2 * axis & 3]
            stored = np.array(struct.unpack_from(f"<{degree}h", data, offset))
            points, offset = [pose[axis], *stored * _COMPRESSED_UNITS[axis]], offset + 2 * degree
            for power in range(degree + 1):
                coefficients[power, axis] = math.comb(degree, power) * np.diff(points, power)[0]
        pose = coefficients.sum(axis=0)
        durations_s.append(duration_ms / 1000)
        pieces.append(coefficients)
    return Trajectory(np.array(durations_s), np.array(pieces))


def _compute_basis(fraction: float) -> Floats:
    """Return the monomials and their first three derivatives at `fraction` of the duration."""
    return _FACTORS * float(fraction) ** _POWERS
