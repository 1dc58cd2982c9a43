"""A pilot on an ideal drone, with boxes projected from known hand positions."""

import numpy as np

from midge.camera.lens import Lens
from midge.pilot.binding import Pilot, create_state
from midge.pilot.config import create_config
from midge.pilot.enums import Failure, Phase
from midge.pilot.loader import load_behaviour
from midge.scene.render import Pose
from midge.scene.rotations import from_euler
from midge.vision.percepts import BOX, MAX_BOXES, SUBPIXELS

LENS = Lens.create_pinhole(160, 120, 100)
VELOCITY_GAIN_PER_S = 4.8
HALF_HAND_M = np.array([0.075, 0.1])


class Harness:
    """A drone at (0, 0, 1.25), on a clock that is about to wrap. Setpoints move it only in z."""

    def __init__(
        self, law="midge", yaw_rad=0.0, turning=False, flying=True, diagonal_m=0.25, config=None
    ):
        """Fly `follow` under the preset `law`, or else `config`."""
        if config is None:
            parameters = {"turning": turning, "hand_diagonal_m": diagonal_m}
            config = create_config(load_behaviour("follow"), law, LENS, parameters)
        self._measures_size = law == "midge"
        self.pilot, self.now_ms = Pilot(config), 2**32 - 4000
        self.state = create_state(yaw_rad=yaw_rad, battery_v=4.0)
        self.run_steps(0.6)
        if flying:
            assert self.pilot.take_off() == Failure.NONE
            while self.run_steps(0.01) == Phase.TAKING_OFF:
                pass
            self.move_to(z_m=1.25)

    def project_box(self, hand_m, score=0.9, aspect=1.0, scale=1.0, class_index=0):
        """Return the clipped box of a palm. `scale` multiplies its size, `aspect` its height."""
        attitude = from_euler(self.state.roll_rad, self.state.pitch_rad, self.state.yaw_rad)
        centre_m = Pose(np.add(list(self.state.position_m), (0, 0, 0.02)), attitude).to_optical(
            np.array(hand_m)
        )
        half_m = scale * np.r_[HALF_HAND_M * (1, aspect), 0]
        corners_px = LENS.project(np.array([centre_m - half_m, centre_m + half_m]))
        return (
            SUBPIXELS * np.clip(corners_px, 0, (160, 120)).ravel(),
            round(255 * score),
            class_index,
        )

    def run_steps(self, seconds, *boxes, period_ms=20, age_ms=20, noise=1):
        """Step for `seconds` and return the phase. A box may be a function of the elapsed time."""
        for step in range(round(100 * seconds)):
            self.now_ms += 10
            if period_ms and self.now_ms // 10 % (period_ms // 10) == 0:
                percept = np.zeros(MAX_BOXES, BOX)
                for index, box in enumerate(boxes):
                    percept[index] = box(step / 100 - age_ms / 1000) if callable(box) else box
                percept["corners"][0, 2] += noise * (self.now_ms // period_ms % 2)
                self.pilot.see(percept, self.now_ms, self.now_ms - age_ms, self.now_ms)
            self.setpoint = self.pilot.step(self.state, self.now_ms)
            if self.pilot.phase in (Phase.TAKING_OFF, Phase.LANDING):
                self.state.position_m[2] += self.setpoint.velocity_mps[2] / 100
        return self.pilot.phase

    def fly_vertically(self, seconds, *objects):
        """Track the vertical setpoint while seeing `objects`, dicts of `project_box` arguments.

        Returns each step's phase and setpoint velocity.
        """
        phases, velocities_mps = [], []
        for _ in range(round(100 * seconds)):
            phases.append(
                self.run_steps(
                    0.01, *(self.project_box(**arguments) for arguments in objects), age_ms=10
                )
            )
            velocities_mps.append(self.velocity_mps)
            error_mps = self.setpoint.velocity_mps[2] - self.state.velocity_mps[2]
            self.state.velocity_mps[2] += VELOCITY_GAIN_PER_S * error_mps / 100
            self.state.position_m[2] += self.state.velocity_mps[2] / 100
        return np.array(phases), np.array(velocities_mps)

    def acquire_hand(self, hand_m, score=0.9):
        """Show a palm at `hand_m` until it has been measured; then return to the first height."""
        z_m = self.state.position_m[2]
        if self._measures_size:
            self.fly_vertically(4, {"hand_m": hand_m, "score": score})
            self.state.velocity_mps[2] = 0
            for height_m in np.linspace(self.state.position_m[2], z_m, 60):
                self.state.position_m[2] = height_m
                self.run_steps(0.01, self.project_box(hand_m, score))
        return self.run_steps(0.5, self.project_box(hand_m, score))

    def move_to(self, x_m=0.0, z_m=1.25):
        """Move the estimate to (`x_m`, 0, `z_m`) in steps too small to count as discontinuities."""
        start_m, end_m = np.array(list(self.state.position_m)), (x_m, 0, z_m)
        for position_m in np.linspace(start_m, end_m, int(np.abs(end_m - start_m).max() * 100) + 2):
            self.state.position_m = position_m.tolist()
            self.run_steps(0.01)

    @property
    def hand_m(self):
        return self._get_log_values("hand_estimate_m")

    @property
    def hand_diagonal_m(self):
        return self._get_log_values("hand_diagonal_m")[0]

    @property
    def velocity_mps(self):
        """The latest setpoint's velocity."""
        return list(self.setpoint.velocity_mps)

    def _get_log_values(self, name):
        status = self.pilot.status
        return list(status.controller.values)[self.pilot.config.behaviour.log_slices[name]]
