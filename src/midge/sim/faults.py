"""Camera, estimator and battery faults to inject into a simulated flight."""

import math

import numpy as np

from midge.core.arrays import Gray
from midge.core.errors import validate_choice
from midge.pilot.binding import STEP_MS, State
from midge.sim.estimator import Estimator

FAULTS = (
    *("silence", "repeated", "torn", "scrambled", "half", "flipped", "black", "white"),
    *("battery", "nan", "runaway", "reset", "table", "dark-floor"),
)
_FAULTS_AT_POWER_ON = ("scrambled", "dark-floor")
_TABLE_DURATION_MS = 3000


def validate_fault(name: str | None) -> None:
    """Raise MidgeError unless `name` is None or one of FAULTS."""
    if name is not None:
        validate_choice(name, FAULTS, "the fault")


class Fault:
    """The fault `name`, active from `start_s` on. With `name` None, it changes nothing."""

    def __init__(self, name: str | None, start_s: float, rng: np.random.Generator) -> None:
        validate_fault(name)
        self._name, self._rng = name, rng
        self._start_ms = (
            0 if name in _FAULTS_AT_POWER_ON else STEP_MS * round(start_s * 1000 / STEP_MS)
        )
        angle_rad, self._table_height_m = rng.uniform((0, 0.3), (math.tau, 0.7))
        self._direction = np.array([math.cos(angle_rad), math.sin(angle_rad), 0])
        self._frame_count = 0
        self._frozen_frame: Gray | None = None

    def step_estimator(self, estimator: Estimator, ground_m: float, now_ms: int) -> State:
        """Step `estimator` over a surface at `ground_m`, and return its state with the fault."""
        name, elapsed_ms = self._name if now_ms >= self._start_ms else None, now_ms - self._start_ms
        match name:
            case "battery":
                estimator.charge_v = min(estimator.charge_v, 3.3)
            case "runaway":
                estimator.bias_mps = self._direction * elapsed_ms / 1000
            case "dark-floor":
                estimator.bias_mps = 0.3 * self._direction
            case "reset" if elapsed_ms == 0:
                estimator.offset_m += self._direction
            case "table" if elapsed_ms < _TABLE_DURATION_MS:
                ground_m = max(ground_m, self._table_height_m)
        state = estimator.step(ground_m)
        if name == "nan":
            state.position_m = state.velocity_mps = [math.nan] * 3
        return state

    def corrupt_frame(self, frame: Gray, now_ms: int) -> Gray | None:
        """Return `frame` as the faulty camera delivers it at `now_ms`, or None if it does not."""
        if self._name is None or now_ms < self._start_ms:
            return frame
        index, self._frame_count = self._frame_count, self._frame_count + 1
        match self._name:
            case "silence":
                return None
            case "repeated":
                self._frozen_frame = frame if self._frozen_frame is None else self._frozen_frame
                return self._frozen_frame
            case "torn" if index % 3 == 0:
                return np.roll(frame, self._rng.integers(frame.size))
            case "half":
                return frame * (np.arange(len(frame)) < len(frame) // 2)[:, None]
            case "black" | "white":
                return np.full_like(frame, 255 * (self._name == "white"))
            case "flipped":
                return frame[::-1, ::-1].copy()
            case "scrambled" if index % 20 == 0:
                for axis in (0, 1):
                    strips = np.array_split(frame, 4, axis)
                    frame = np.concatenate([strips[i] for i in self._rng.permutation(4)], axis)
        return frame
