"""A Crazyflie 2.1 as a rigid body with lagging motors and drag, flown by the firmware's PID.

The constants are the crazyflow project's for `cf2x_P250`.
"""

import math
from typing import Any

import numpy as np

from midge.core.arrays import Floats
from midge.core.jit import jit_compile
from midge.pilot.binding import GRAVITY_MPS2
from midge.sim import controller

MASS_WITH_DECKS_KG = 0.0378
RADIUS_M = 0.07
"""To the propellers' tips."""
ARM_M = 0.03253
INERTIA_KGM2 = np.array([16.8e-6, 16.8e-6, 29.8e-6])
DRAG_N_PER_MPS = np.array([0.013515, 0.013515, 0.016775])
MAX_MOTOR_THRUST_N = 0.12
THRUST_N = (-3.62002e-7, 1.606092e-10)
TORQUE_NM = (-2.26653e-9, 1.114949e-12)
"""Per rpm and per rpm squared."""
SPIN_UP = (5.172597, 8.147742e-5)
SPIN_DOWN = (0.0, 2.095253e-4)
"""rpm a second, per difference in rpm and in rpm squared."""
_MIXING = np.array([[-1.0, -1, -1], [-1, 1, 1], [1, 1, -1], [1, -1, 1]])
"""The sign of each motor's torque about x, y and z."""
_TICK_S = 0.001

BODY = np.dtype(
    [
        ("now_ms", int),
        ("mass_kg", float),
        ("position_m", float, 3),
        ("velocity_mps", float, 3),
        ("angles_rad", float, 3),
        ("rates_rps", float, 3),
        ("rpm", float, 4),
        ("position_error_m", float, 3),
        ("velocity_error_mps", float, 3),
        ("angle_error_rad", float, 3),
        ("impact_mps", float),
        ("wind_mps", float, 3),
    ]
)
"""Angles are roll, pitch and yaw as in scene.rotations.from_euler; rates are about the body's
axes. The controller sees the state plus the errors. `impact_mps` is the fastest floor contact."""


class Vehicle:
    """The body, its PID state and its command. It starts at rest; the floor is at z = 0."""

    def __init__(
        self, position_m: Floats, mass_kg: float = MASS_WITH_DECKS_KG, yaw_rad: float = 0
    ) -> None:
        self._records = [
            np.zeros(1, dtype) for dtype in (BODY, controller.CONTROLLER, controller.COMMAND)
        ]
        self.body, self.pid, self.command = (records[0] for records in self._records)
        self.body["position_m"], self.body["mass_kg"] = position_m, mass_kg
        self.body["angles_rad"][2] = yaw_rad

    def advance_to(self, time_ms: int) -> None:
        """Simulate up to `time_ms` under the current `command`, in steps of 1 ms."""
        _advance_vehicle(*self._records, time_ms)


@jit_compile()
def _advance_vehicle(bodies: Any, controllers: Any, commands: Any, time_ms: int) -> None:
    body, state, command = bodies[0], controllers[0], commands[0]
    while body.now_ms < time_ms:
        if not command.motors_on:
            state.integrals[:] = 0
            state.desired_deg[2] = state.previous[controller.ANGLE + 2] = np.degrees(
                body.angles_rad[2]
            )
        elif body.now_ms % controller.ATTITUDE_PERIOD_MS == 0:
            angles_deg = np.degrees(body.angles_rad + body.angle_error_rad)
            if body.now_ms % controller.POSITION_PERIOD_MS == 0:
                position_m = body.position_m + body.position_error_m
                velocity_mps = body.velocity_mps + body.velocity_error_mps
                controller.update_position(state, command, position_m, velocity_mps, angles_deg[2])
            controller.update_attitude(state, command, angles_deg, np.degrees(body.rates_rps))
        thrust_n, torque_nm = _update_motors(body, state, command.motors_on)
        _integrate_body(body, thrust_n, torque_nm)
        body.now_ms += 1


@jit_compile()
def _update_motors(body: Any, state: Any, motors_on: bool) -> tuple[float, Floats]:
    levels = state.thrust + (_MIXING * state.torques * np.array([0.5, 0.5, 1])).sum(axis=1)
    levels -= max(levels.max() - controller.MAX_THRUST, 0)  # The firmware prioritizes torque.
    thrust_n, torque_nm = 0.0, np.zeros(3)
    for motor in range(4):
        desired_n = max(levels[motor], 0) / controller.MAX_THRUST * MAX_MOTOR_THRUST_N * motors_on
        linear, square = THRUST_N
        desired_rpm = (math.sqrt(linear**2 + 4 * square * desired_n) - linear) / (2 * square)
        rpm = body.rpm[motor]
        linear_gain, square_gain = SPIN_UP if desired_rpm > rpm else SPIN_DOWN
        body.rpm[motor] += _TICK_S * (
            linear_gain * (desired_rpm - rpm) + square_gain * (desired_rpm**2 - rpm**2)
        )
        force_n = max(linear * rpm + square * rpm**2, 0)
        thrust_n += force_n
        torque_nm[:2] += _MIXING[motor, :2] * ARM_M * force_n
        torque_nm[2] += _MIXING[motor, 2] * (TORQUE_NM[0] * rpm + TORQUE_NM[1] * rpm**2)
    return thrust_n, torque_nm


@jit_compile()
def _integrate_body(body: Any, thrust_n: float, torque_nm: Floats) -> None:
    (sr, sp, sy), (cr, cp, cy) = np.sin(body.angles_rad), np.cos(body.angles_rad)
    up = np.array([cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr])
    # Drag is the same along the body's x and y, so only its excess along z needs the attitude.
    airspeed_mps = body.velocity_mps - body.wind_mps
    axial_n = thrust_n - (DRAG_N_PER_MPS[2] - DRAG_N_PER_MPS[0]) * (airspeed_mps * up).sum()
    acceleration_mps2 = (axial_n * up - DRAG_N_PER_MPS[0] * airspeed_mps) / body.mass_kg
    acceleration_mps2[2] -= GRAVITY_MPS2
    body.velocity_mps[:] += _TICK_S * acceleration_mps2
    body.position_m[:] += _TICK_S * body.velocity_mps
    gyroscopic_nm = np.cross(body.rates_rps, INERTIA_KGM2 * body.rates_rps)
    body.rates_rps[:] += _TICK_S * (torque_nm - gyroscopic_nm) / INERTIA_KGM2
    p, q, r = body.rates_rps
    yaw_rate_rps = (q * sr + r * cr) / cp
    body.angles_rad[:] += _TICK_S * np.array([p + yaw_rate_rps * sp, q * cr - r * sr, yaw_rate_rps])
    if body.position_m[2] <= 0:
        body.impact_mps = max(body.impact_mps, -body.velocity_mps[2])
        body.position_m[:] -= _TICK_S * body.velocity_mps  # Friction holds it against the wind.
        body.position_m[2] = 0
        body.velocity_mps[:] = 0
        body.rates_rps[:] = 0
        body.angles_rad[:2] = 0
