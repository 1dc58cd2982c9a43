"""Gusty horizontal wind."""

import math

import numpy as np

from midge.core.arrays import Floats

MAX_WIND_MPS = 10
GUST_INTENSITY = 0.2
"""The standard deviation of each horizontal component, as a fraction of the mean speed."""
GUST_CORRELATION_S = 2.0


class Wind:
    """A mean velocity in a direction drawn from `rng`, plus first-order Gauss-Markov gusts."""

    def __init__(self, mean_speed_mps: float, rng: np.random.Generator) -> None:
        self._rng, self._sigma_mps = rng, GUST_INTENSITY * mean_speed_mps
        angle_rad = rng.uniform(0, math.tau)
        self._mean_mps = mean_speed_mps * np.array([math.cos(angle_rad), math.sin(angle_rad)])
        self._gust_mps = rng.normal(0, self._sigma_mps, 2)

    def advance(self, elapsed_s: float) -> Floats:
        """Return the air's x and y velocity in the world frame, in m/s, `elapsed_s` later."""
        decay = math.exp(-elapsed_s / GUST_CORRELATION_S)
        noise_mps = self._rng.normal(0, self._sigma_mps * math.sqrt(1 - decay**2), 2)
        self._gust_mps = decay * self._gust_mps + noise_mps
        return self._mean_mps + self._gust_mps
