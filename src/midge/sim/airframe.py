"""Translate between a Crazyflie firmware's setpoints and log variables, and the simulator."""

import math

import numpy as np

from midge.link.virtual.setpoints import Setpoint
from midge.pilot.binding import GRAVITY_MPS2, STEP_MS
from midge.scene.rotations import from_euler
from midge.sim.simulation import Simulation

_STEP_S = STEP_MS / 1000


class Airframe:
    """The vehicle of `simulation`, in a Flow deck's frame.

    Its origin is the position at the last reset, and its x axis is the heading there.
    """

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._body = simulation, simulation.vehicle.body
        self._tilt_deg = np.zeros(2)
        self._modes: tuple[str, ...] = ()
        self.reset_estimate()

    def reset_estimate(self) -> None:
        """Move the frame's origin and x axis to the current position and heading."""
        state = self._simulation.state
        self._origin_m, self._origin_rad = np.array([*state.position_m[0:2], 0]), state.yaw_rad
        self._world_from_estimate = from_euler(0, 0, state.yaw_rad)

    def compute_log_variables(self) -> dict[str, float]:
        """Return the firmware's log variables by name. Call it every STEP_MS."""
        state, body = self._simulation.state, self._body
        position_m = (list(state.position_m) - self._origin_m) @ self._world_from_estimate
        velocity_mps = list(state.velocity_mps) @ self._world_from_estimate
        yaw_rad = math.remainder(state.yaw_rad - self._origin_rad, math.tau)
        angles_deg = np.degrees([state.roll_rad, -state.pitch_rad, yaw_rad])
        roll_deg, pitch_deg, yaw_deg = self._simulation.vehicle.pid["desired_deg"]
        desired_yaw_deg = math.remainder(yaw_deg - math.degrees(self._origin_rad), 360)
        groups = {
            "controller": ("roll pitch yaw", [roll_deg, -pitch_deg, desired_yaw_deg]),
            "stateEstimate": (
                "x y z vx vy vz roll pitch yaw",
                [*position_m, *velocity_mps, *angles_deg],
            ),
            "acc": ("x y z", np.divide(list(state.specific_force_mps2), GRAVITY_MPS2)),
            "gyro": ("x y z", np.degrees(body["rates_rps"])),
            "range": ("zrange", [max(1000 * position_m[2], 0)]),
            "pm": ("vbat", [state.battery_v]),
        }
        return {
            f"{group}.{name}": float(value)
            for group, (names, values) in groups.items()
            for name, value in zip(names.split(), values, strict=True)
        }

    def apply_setpoint(self, setpoint: Setpoint | None) -> None:
        """Command `setpoint`, or stop the motors if it is None. Call it every STEP_MS."""
        vehicle = self._simulation.vehicle
        command = vehicle.command
        command["motors_on"] = setpoint is not None
        if setpoint is None:
            return
        modes = setpoint.xy_mode.removeprefix("body_"), setpoint.z_mode, setpoint.yaw_mode
        if modes != self._modes:
            vehicle.pid["integrals"], self._modes = 0, modes  # As the firmware does.
        command["by_tilt"] = setpoint.xy_mode.startswith("tilt")
        command["by_thrust"] = setpoint.z_mode == "thrust"
        command["by_velocity"] = [mode == "velocity_mps" for mode in (modes[0], *modes[:2])]
        command["target"] = *self._compute_horizontal_target(setpoint), setpoint.z
        command["by_yaw_rate"] = by_rate = setpoint.yaw_mode == "rate_dps"
        command["yaw_target"] = setpoint.yaw + (0 if by_rate else math.degrees(self._origin_rad))

    def _compute_horizontal_target(self, setpoint: Setpoint) -> list[float]:
        target = np.array([*setpoint.xy, 0])
        match setpoint.xy_mode:
            case "position_m":
                target = self._origin_m + self._world_from_estimate @ target
            case "velocity_mps":
                target = self._world_from_estimate @ target
            case "body_velocity_mps":
                target = from_euler(0, 0, self._simulation.state.yaw_rad) @ target
            case "tilt_deg":
                target = self._tilt_deg = target[:2] * (1, -1)
            case "tilt_rate_dps":
                target = self._tilt_deg = self._tilt_deg + _STEP_S * target[:2] * (1, -1)
        return target[:2].tolist()
