"""The world of `sim serve follow`, where the drone may take off at any time, or never."""

import math
from dataclasses import replace

import numpy as np

from midge.pilot.limits import MAX_FLIGHT_S
from midge.sim.world import WorldState

from .scenarios import HandPath, Scenario
from .world import RAISED_FROM_S, FollowWorld

_START_DELAY_S = 3.0
_LOWERED_M = np.array([0, 0, 0.4])


class DelayedStartFollowWorld(FollowWorld):
    """A palm that is raised from the start, and moves only after the drone's take-off."""

    def __init__(
        self, scenario: Scenario, speed_mps: float, is_low: bool, rng: np.random.Generator
    ) -> None:
        """Hold the palm at waist height if `is_low`, for a drone with a height limit."""

        def create_path(speed_mps: float, rng: np.random.Generator) -> HandPath:
            hand_path = scenario.create_path(speed_mps, rng)
            return lambda time_s: hand_path(time_s) - is_low * _LOWERED_M

        self._take_off_s = math.inf
        super().__init__(replace(scenario, create_path=create_path), speed_mps, MAX_FLIGHT_S, rng)

    def handle_take_off(self, time_s: float) -> None:
        self._take_off_s = time_s

    def get_state(self, time_s: float) -> WorldState:
        return super().get_state(RAISED_FROM_S + max(time_s - self._take_off_s - _START_DELAY_S, 0))
