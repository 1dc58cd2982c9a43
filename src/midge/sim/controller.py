"""The Crazyflie firmware's cascaded PID, with its default gains and in its units (degrees)."""

import math
from typing import Any

import numpy as np

from midge.core.arrays import Floats
from midge.core.jit import jit_compile

POSITION, VELOCITY, ANGLE, RATE = 0, 3, 6, 9
"""The index in GAINS of the first of each stage's three loops."""
# P, I, D, the limit on the integral, the limit on the output.
GAINS = np.array(
    [
        *[(2, 0, 0, 5000, 1.1)] * 2,
        (2, 0.5, 0, 5000, 1.1),
        *[(25, 1, 0, 5000, 20)] * 2,
        (25, 15, 0, 5000, 32.767),
        *[(6, 3, 0, 20, 1e9)] * 2,
        (6, 1, 0.35, 360, 1e9),
        *[(250, 500, 2.5, 33.3, 32767)] * 2,
        (120, 16.7, 0, 166.7, 32767),
    ]
)
POSITION_PERIOD_MS, ATTITUDE_PERIOD_MS = 10, 2
BASE_THRUST, MIN_THRUST, MAX_THRUST = 36000, 20000, 65535

CONTROLLER = np.dtype(
    [
        ("integrals", float, 12),
        ("previous", float, 12),
        ("thrust", float),
        ("desired_deg", float, 3),
        ("torques", float, 3),
    ]
)
COMMAND = np.dtype(
    [
        ("motors_on", bool),
        ("by_velocity", np.uint8, 3),
        ("target", float, 3),
        ("by_tilt", bool),
        ("by_thrust", bool),
        ("by_yaw_rate", bool),
        ("yaw_target", float),
    ]
)
"""Targets are in the world frame: metres, or m/s along an axis that is `by_velocity`; degrees, or
degrees a second. `by_tilt` makes x and y a roll and a pitch, and `by_thrust` makes z a thrust."""


@jit_compile()
def update_position(
    state: Any, command: Any, position_m: Floats, velocity_mps: Floats, yaw_deg: float
) -> None:
    """Set the desired roll and pitch, and the thrust, in `state` from `command`."""
    target = _rotate_to_heading(command.target, yaw_deg)
    position, velocity = (
        _rotate_to_heading(position_m, yaw_deg),
        _rotate_to_heading(velocity_mps, yaw_deg),
    )
    outputs = np.empty(3)
    for axis in range(3):
        desired_mps = target[axis]
        if not command.by_velocity[axis]:
            desired_mps = _update_pid(
                state, POSITION + axis, target[axis], position[axis], POSITION_PERIOD_MS
            )
        outputs[axis] = _update_pid(
            state, VELOCITY + axis, desired_mps, velocity[axis], POSITION_PERIOD_MS
        )
    state.desired_deg[0], state.desired_deg[1] = -outputs[1], outputs[0]
    state.thrust = min(max(BASE_THRUST + 1000 * outputs[2], MIN_THRUST), MAX_THRUST)
    if command.by_tilt:
        state.desired_deg[:2] = command.target[:2]
    if command.by_thrust:
        state.thrust = command.target[2]


@jit_compile()
def update_attitude(state: Any, command: Any, angles_deg: Floats, rates_dps: Floats) -> None:
    """Set the torques in `state`, in thrust units, from the measured angles and rates."""
    if command.by_yaw_rate:
        state.desired_deg[2] += command.yaw_target * ATTITUDE_PERIOD_MS / 1000
    else:
        state.desired_deg[2] = command.yaw_target
    for axis in range(3):
        # Unwrapping avoids a discontinuity at 180 degrees.
        angle_deg = _unwrap_angle(angles_deg[axis], state.previous[ANGLE + axis])
        desired_deg = _unwrap_angle(state.desired_deg[axis], angle_deg)
        desired_dps = _update_pid(state, ANGLE + axis, desired_deg, angle_deg, ATTITUDE_PERIOD_MS)
        state.torques[axis] = _update_pid(
            state, RATE + axis, desired_dps, rates_dps[axis], ATTITUDE_PERIOD_MS
        )


@jit_compile()
def _rotate_to_heading(vector: Floats, yaw_deg: float) -> tuple[float, float, float]:
    """Return the forward, left and up components of the world-frame `vector`."""
    cos, sin = math.cos(math.radians(yaw_deg)), math.sin(math.radians(yaw_deg))
    return cos * vector[0] + sin * vector[1], cos * vector[1] - sin * vector[0], vector[2]


@jit_compile()
def _unwrap_angle(angle_deg: float, reference_deg: float) -> float:
    return reference_deg + (angle_deg - reference_deg + 180) % 360 - 180


@jit_compile()
def _update_pid(
    state: Any, loop_index: int, desired: float, measured: float, period_ms: int
) -> float:
    """Return the loop's output. It differentiates `measured`, which avoids derivative kick."""
    p, i, d, max_integral, max_output = GAINS[loop_index]
    error, period_s = desired - measured, period_ms / 1000
    state.integrals[loop_index] = min(
        max(state.integrals[loop_index] + error * period_s, -max_integral), max_integral
    )
    derivative = (measured - state.previous[loop_index]) / period_s
    state.previous[loop_index] = measured
    return min(
        max(p * error + i * state.integrals[loop_index] - d * derivative, -max_output), max_output
    )
