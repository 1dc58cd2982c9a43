"""Stock firmware: the pilot runs on the PC, and its setpoints go by radio."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from midge.core.errors import MidgeError
from midge.firmware.messages import Message
from midge.flying.backend import Backend
from midge.flying.plan import FlightPlan
from midge.flying.telemetry import TELEMETRY_TIMEOUT_S
from midge.pilot.binding import STEP_MS, Pilot, Setpoint, State
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Phase

MAX_HEIGHT_M, HOVER_HEIGHT_M, MAX_SPEED_MPS = 1.0, 0.8, 1.0
HEIGHT_LIMIT_REASON = (
    "with stock firmware a lost link cuts the motors after 2 s, so the drone is sent no higher "
    f"than {MAX_HEIGHT_M:g} m"
)
_HEIGHT_GAIN_PER_S = 2.0
"""The gain of the firmware's height loop."""
_HEADING_GAIN_PER_S, _MAX_YAW_RATE_RPS = 1.0, 2.0
_RECOVERY_MS = 1200
"""Levelling out clears the firmware's height integrator, which carries the decks' weight. A descent
before it has recovered hits the floor at over 1 m/s."""
_OPEN_LOOP_DELAY_S, _OPEN_LOOP_DESCENT_MPS = 2.0, 0.4
_OPEN_LOOP_TOUCHDOWN_M = -0.4
"""The height setpoint at which the drone, which lags behind it, is certainly on the floor."""


class StockBackend(Backend):
    """A drone with stock firmware, which follows hover setpoints from the PC."""

    link_timeout_s = 6.0
    link_loss_outcome = "stock firmware has cut the motors"
    mode = "stock"

    def __init__(self, crazyflie: Any, plan: FlightPlan) -> None:
        super().__init__(crazyflie, plan)
        self._last_time_and_yaw: tuple[int, float] | None = None
        self._height_m = self._yaw_rad = 0.0
        self._has_lost_telemetry = False
        self._recovered_ms: int | None = None
        self._failsafe_mps: Sequence[float] = (0, 0)

    def configure_pilot(self, config: PilotConfig) -> str:
        if self._plan.stream is None:
            raise MidgeError("the drone does not have midge's apps: give --stream HOST:PORT")
        if (self._plan.height_m or 0) > MAX_HEIGHT_M:
            raise MidgeError(f"--height {self._plan.height_m:g}: {HEIGHT_LIMIT_REASON}")
        config.settings.hover_height_m = self._plan.height_m or min(
            config.settings.hover_height_m, HOVER_HEIGHT_M
        )
        config.settings.max_height_m, config.settings.max_speed_mps = MAX_HEIGHT_M, MAX_SPEED_MPS
        return f"The pilot runs on this PC; {HEIGHT_LIMIT_REASON}"

    def exchange_percepts(self, percept: Message | None) -> Iterable[Message]:
        return [percept] if percept else []

    def send_setpoint(self, setpoint: Setpoint, state: State) -> None:
        """Send `setpoint` as a hover setpoint, relative to `state`.

        Its height bounds a climb during a lost link. No other kind is used, because the firmware
        clears its integrators when the kind changes.
        """
        now_ms = self.telemetry.now_ms
        if not setpoint.motors_on:
            self._stop_motors()
            return
        last_ms, last_yaw_rad = self._last_time_and_yaw or (now_ms - STEP_MS, setpoint.yaw_rad)
        self._last_time_and_yaw, elapsed_s = (
            (now_ms, setpoint.yaw_rad),
            max(now_ms - last_ms, STEP_MS) / 1000,
        )
        x_mps, y_mps, z_mps = setpoint.velocity_mps
        if self._has_lost_telemetry:
            # The pilot has missed the motion during the gap, so its corrections are invalid.
            x_mps, y_mps = self._failsafe_mps
            self._recovered_ms = self._recovered_ms or now_ms + _RECOVERY_MS
            if now_ms < self._recovered_ms:
                self._send_hover(x_mps, y_mps, 0, self._height_m)
                return
        if math.isfinite(state.position_m[2] + state.yaw_rad):
            self._height_m = state.position_m[2] + z_mps / _HEIGHT_GAIN_PER_S
            self._yaw_rad = state.yaw_rad
        else:
            self._height_m += z_mps * elapsed_s
        yaw_rate_rps = math.remainder(setpoint.yaw_rad - last_yaw_rad, math.tau) / elapsed_s
        yaw_rate_rps += _HEADING_GAIN_PER_S * math.remainder(
            setpoint.yaw_rad - self._yaw_rad, math.tau
        )
        yaw_rate_rps = min(max(yaw_rate_rps, -_MAX_YAW_RATE_RPS), _MAX_YAW_RATE_RPS)
        self._send_hover(x_mps, y_mps, yaw_rate_rps, self._height_m)

    def _send_hover(self, x_mps: float, y_mps: float, yaw_rate_rps: float, height_m: float) -> None:
        """Send a hover setpoint for the world-frame velocity `x_mps`, `y_mps`."""
        cos, sin = math.cos(self._yaw_rad), math.sin(self._yaw_rad)
        self._crazyflie.commander.send_hover_setpoint(
            cos * x_mps + sin * y_mps,
            cos * y_mps - sin * x_mps,
            math.degrees(yaw_rate_rps),
            height_m,
        )

    def handle_telemetry_timeout(self, failsafe_mps: Sequence[float]) -> None:
        """Command `failsafe_mps`, and descend after `_OPEN_LOOP_DELAY_S`.

        The firmware would keep the last velocity for 0.5 s, and then coast until it locks.
        """
        if not self._last_time_and_yaw:
            return
        if not self._has_lost_telemetry:
            self._failsafe_mps = failsafe_mps
        if self.telemetry.estimate_age_s > TELEMETRY_TIMEOUT_S:
            self._has_lost_telemetry, self._recovered_ms = True, None
        descent_s = max(self.telemetry.estimate_age_s - _OPEN_LOOP_DELAY_S, 0)
        height_m = self._height_m - _OPEN_LOOP_DESCENT_MPS * descent_s
        if descent_s and height_m < _OPEN_LOOP_TOUCHDOWN_M:
            self._stop_motors()
        else:
            x_mps, y_mps = self._failsafe_mps
            self._send_hover(x_mps, y_mps, 0, height_m)

    def _stop_motors(self) -> None:
        if self._last_time_and_yaw:
            self._crazyflie.commander.send_stop_setpoint()
            # The idle planner then feeds the watchdog, which would otherwise lock the drone.
            self._crazyflie.commander.send_notify_setpoint_stop()
        self._last_time_and_yaw = None

    def is_ready(self) -> bool:
        return True

    def set_flying(self, flying: bool) -> None:
        """Do nothing: the pilot's setpoints take off and land."""

    def get_progress(self, pilot: Pilot) -> tuple[Phase, int]:
        return pilot.phase, pilot.status.trouble
