"""The supervisor, which gates the motors on arming, watchdogs, tumbles and the emergency stop."""

import math
from dataclasses import replace
from enum import Enum, auto

from midge.link.virtual.setpoints import Setpoint

PERIOD_S = 0.04
LEVELLING_TIMEOUT_S, SHUTDOWN_TIMEOUT_S = 0.5, 2.0
FLYING_HOLD_S = 2.0
KEEP_ALIVE_TIMEOUT_S = 1.0
PREFLIGHT_TIMEOUT_S, LANDED_TIMEOUT_S = 30.0, 3.0


class State(Enum):
    """The states of the firmware's supervisor."""

    CHECKING = auto()
    CAN_ARM = auto()
    ARMING = auto()
    READY = auto()
    FLYING = auto()
    LEVELLING = auto()
    LANDED = auto()
    RESETTING = auto()
    CRASHED = auto()
    LOCKED = auto()


_AIRBORNE_STATES = (State.FLYING, State.LEVELLING)
_CAN_FLY_STATES = (State.READY, *_AIRBORNE_STATES, State.LANDED)


class Supervisor:
    """The state machine. Like the firmware's, it makes at most one transition per `PERIOD_S`.

    With `auto_arms` it re-arms itself, which therefore takes several periods.
    """

    def __init__(self, auto_arms: bool) -> None:
        self.state = State.READY if auto_arms else State.CAN_ARM
        self.auto_arms = self.is_armed = auto_arms
        self.is_tumbled = self.is_crashed = self.stop_requested = False
        self.last_keep_alive_s = math.inf
        """The first keep-alive starts a watchdog that cannot be turned off."""
        self._entered_s = self._next_update_s = 0.0
        self._last_thrust_s, self._tilt_start_s = -math.inf, math.inf

    @property
    def can_fly(self) -> bool:
        return self.state in _CAN_FLY_STATES

    @property
    def is_flying(self) -> bool:
        return self.state in _AIRBORNE_STATES

    @property
    def flags(self) -> list[bool]:
        """The low bits of `supervisor.info`."""
        arming = [self.state is State.CAN_ARM, self.is_armed, self.auto_arms]
        faults = [self.is_tumbled, self.state is State.LOCKED, self.is_crashed]
        return [*arming, self.can_fly, self.is_flying, *faults]

    def request_arming(self, arm: bool) -> bool:
        """Arm if `arm` is true and the state allows it, or disarm. Return whether it succeeded."""
        if not arm or self.state is State.CAN_ARM:
            self.is_armed = arm
        return self.is_armed == arm

    def request_recovery(self) -> bool:
        """Clear the crash flag unless the drone is tumbled. Return whether the flag is clear."""
        self.is_crashed &= self.is_tumbled
        return not self.is_crashed

    def filter_setpoint(
        self, desired: Setpoint, age_s: float, acceleration_g: list[float], now_s: float
    ) -> Setpoint:
        """Update the state at `now_s`, and return the part of `desired` that the state permits.

        `age_s` is the age of `desired`, and `acceleration_g` is the accelerometer's x, y and z.
        """
        if now_s >= self._next_update_s:
            self._next_update_s = (now_s // PERIOD_S + 1) * PERIOD_S
            self._check_tumble(acceleration_g, now_s)
            if (state := self._get_next_state(age_s, now_s)) is not self.state:
                self._enter_state(state, now_s)
        if not (self.can_fly and desired.motors_on):
            return Setpoint()
        self._last_thrust_s = now_s
        if self.state is State.LEVELLING:
            return replace(Setpoint(), z_mode=desired.z_mode, z=desired.z)
        return desired

    def _check_tumble(self, acceleration_g: list[float], now_s: float) -> None:
        up_g, is_falling = acceleration_g[2], max(map(abs, acceleration_g)) < 0.1
        self._tilt_start_s = (
            math.inf if up_g >= 0.5 or is_falling else min(self._tilt_start_s, now_s)
        )
        self.is_tumbled = now_s - self._tilt_start_s > (0.1 if up_g < -0.2 else 1.0)

    def _get_next_state(self, age_s: float, now_s: float) -> State:
        state, elapsed_s = self.state, now_s - self._entered_s
        has_thrust = now_s - self._last_thrust_s < FLYING_HOLD_S
        must_stop = self.stop_requested or now_s - self.last_keep_alive_s >= KEEP_ALIVE_TIMEOUT_S
        # The firmware ignores a stop between landing and its reset.
        if must_stop and state not in (State.LANDED, State.RESETTING):
            return State.LOCKED
        match state:
            case State.FLYING | State.LEVELLING if age_s > SHUTDOWN_TIMEOUT_S:
                return State.LOCKED
            case State.FLYING | State.LEVELLING if self.is_tumbled:
                return State.CRASHED if state is State.FLYING else State.LOCKED
            case State.FLYING | State.LANDED if not self.is_armed:
                return State.RESETTING
            case State.FLYING | State.LEVELLING if age_s > LEVELLING_TIMEOUT_S:
                return State.LEVELLING
            case State.LEVELLING:
                return State.FLYING
            case State.FLYING if not has_thrust:
                return State.LANDED
            case State.LANDED if elapsed_s > LANDED_TIMEOUT_S:
                return State.RESETTING
            case State.CHECKING | State.CAN_ARM | State.ARMING | State.READY if self.is_tumbled:
                return State.CHECKING
            case State.ARMING | State.READY if not self.is_armed or elapsed_s > PREFLIGHT_TIMEOUT_S:
                return State.CHECKING
            case State.READY | State.LANDED if has_thrust:
                return State.FLYING
            case State.CHECKING:
                return State.CAN_ARM
            case State.CAN_ARM if self.is_armed:
                return State.ARMING
            case State.ARMING:
                return State.READY
            case State.RESETTING:
                return State.CHECKING
            case State.CRASHED if not (self.is_crashed or self.is_tumbled):
                return State.CHECKING
        return state

    def _enter_state(self, state: State, now_s: float) -> None:
        self.state, self._entered_s = state, now_s
        self.is_crashed |= state is State.CRASHED
        if state not in (State.ARMING, *_CAN_FLY_STATES):
            self.is_armed = self.auto_arms and state is State.CAN_ARM
