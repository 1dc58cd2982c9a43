"""The drone's state estimate: the true state, delayed, with errors like a Flow deck's.

The sizes are our assumptions, apart from the range finder's; Bitcraze publishes no drift rate.
"""

import math
from collections import deque

import numpy as np

from midge.core.arrays import Floats
from midge.pilot.binding import GRAVITY_MPS2, STEP_MS, State, create_state
from midge.scene.rotations import from_euler
from midge.sim.vehicle import Vehicle

DELAY_MS = 20
"""The delay of position and velocity. The attitude comes from the gyroscopes, undelayed."""
FLOW_SCALE_SIGMA = 0.02
ACCELEROMETER_BIAS_SIGMA_MPS2, ACCELEROMETER_NOISE_SIGMA_MPS2 = 0.1, 0.5
"""The noise is the motors' vibration, in each reading."""
# For position x, y, z, velocity x, y, z, roll, pitch and yaw: first-order Gauss-Markov errors.
# No sensor measures x, y or yaw, so their correlation times exceed any flight.
_SIGMAS = np.array([0.08, 0.08, 0.004, 0.015, 0.015, 0.01, 0.005, 0.005, 0.04])
_CORRELATION_TIMES_S = np.array([600, 600, 0.3, 0.3, 0.3, 0.2, 1, 1, 600])
_GROUND_FILTER_GAIN = 0.2
_GROUND_VELOCITY_GAIN_PER_S = 0.1 * 1000 / STEP_MS
"""A tenth of a step in the measured range appears as vertical velocity."""
FULL_V, SAG_V, DRAIN_V_PER_S = 4.15, 0.45, 0.7 / 420
"""Under load the battery reaches 3 V after the seven minutes that Bitcraze states."""


class Estimator:
    """The estimate of `vehicle`, whose errors are drawn from `rng`."""

    def __init__(self, vehicle: Vehicle, rng: np.random.Generator) -> None:
        self._vehicle, self._rng = vehicle, rng
        self._origin = np.r_[vehicle.body["position_m"], 0, 0, 0]
        self._scale = np.tile(np.r_[1 + rng.normal(0, FLOW_SCALE_SIGMA, 2), 1], 2)
        self._history: deque[Floats] = deque(maxlen=DELAY_MS // STEP_MS + 1)
        self._noise, self._decay = np.zeros(9), np.exp(-STEP_MS / 1000 / _CORRELATION_TIMES_S)
        self._process_sigmas = _SIGMAS * np.sqrt(1 - self._decay**2)
        self._ground_m = 0.0
        self._accelerometer_rng = rng.spawn(1)[0]
        self._bias_mps2 = self._accelerometer_rng.normal(0, ACCELEROMETER_BIAS_SIGMA_MPS2, 3)
        self.offset_m, self.bias_mps, self.charge_v = np.zeros(3), np.zeros(3), FULL_V
        """Faults change these. `bias_mps` is integrated into `offset_m`."""

    def step(self, ground_m: float) -> State:
        """Return the next estimate, and give the vehicle's PID its errors. Call it every STEP_MS.

        The height is measured from `ground_m`, the height of the surface under the drone.
        """
        body, is_flying = self._vehicle.body, self._vehicle.command["motors_on"]
        truth = np.concatenate([body["position_m"], body["velocity_mps"]])
        change_mps = truth[3:] - self._history[-1][3:] if self._history else np.zeros(3)
        force_mps2 = change_mps * (1000 / STEP_MS) + (0, 0, GRAVITY_MPS2)
        force_mps2 = force_mps2 @ from_euler(*body["angles_rad"]) + self._accelerometer_rng.normal(
            self._bias_mps2, ACCELEROMETER_NOISE_SIGMA_MPS2 * is_flying
        )
        self._history.append(truth)
        self._noise = self._decay * self._noise + self._process_sigmas * self._rng.standard_normal(
            9
        )
        self.offset_m += self.bias_mps * (STEP_MS / 1000)
        rise_m = _GROUND_FILTER_GAIN * (ground_m - self._ground_m)
        self._ground_m += rise_m
        estimated = self._origin + self._scale * (self._history[0] - self._origin) + self._noise[:6]
        estimated[:3] += self.offset_m - (0, 0, self._ground_m)
        estimated[3:] += self.bias_mps - (0, 0, _GROUND_VELOCITY_GAIN_PER_S * rise_m)
        body["position_error_m"], body["velocity_error_mps"] = (estimated - truth).reshape(2, 3)
        body["angle_error_rad"] = self._noise[6:]
        roll, pitch, yaw = (body["angles_rad"] + self._noise[6:]).tolist()
        self.charge_v -= DRAIN_V_PER_S * STEP_MS / 1000 if is_flying else 0
        motion = estimated.tolist()
        return create_state(
            position_m=motion[:3],
            velocity_mps=motion[3:],
            roll_rad=roll,
            pitch_rad=pitch,
            yaw_rad=math.remainder(yaw, math.tau),
            battery_v=self.charge_v - (SAG_V if is_flying else 0),
            specific_force_mps2=force_mps2.tolist(),
        )
