"""A drone in a world, without its pilot: setpoints in, estimates and frames out."""

import math

import numpy as np

from midge.camera.lens import HIMAX, Lens
from midge.core.arrays import Gray
from midge.pilot.binding import STEP_MS, Setpoint, State
from midge.scene.render import Pose
from midge.scene.rotations import from_euler
from midge.sim.camera import Camera
from midge.sim.contact import Contacts
from midge.sim.estimator import Estimator
from midge.sim.faults import Fault
from midge.sim.setpoints import get_targets
from midge.sim.vehicle import Vehicle
from midge.sim.wind import Wind
from midge.sim.world import World

CONTACT_PERIOD_MS = 20
MAX_LANDING_MPS = 1.0


class Simulation:
    """A drone in `world`, with errors and noise from `rng`, and `fault` from `fault_s` on."""

    state: State
    """The drone's state estimate."""
    max_landing_mps = MAX_LANDING_MPS
    """A faster floor contact is a collision."""

    def __init__(
        self,
        world: World,
        rng: np.random.Generator,
        fault: str | None = None,
        fault_s: float = 0,
        lens: Lens = HIMAX,
        wind_mps: float = 0,
    ) -> None:
        camera_rng, estimate_rng, fault_rng, wind_rng = rng.spawn(4)
        self._wind = Wind(wind_mps, wind_rng)
        self.world, self.world_state = world, world.get_state(0)
        self.vehicle = Vehicle(world.start_m, yaw_rad=world.heading_rad)
        self.camera = Camera(world, camera_rng, lens)
        self._estimator = Estimator(self.vehicle, estimate_rng)
        self._fault = Fault(fault, fault_s, fault_rng)
        self._contacts = Contacts(world.colliders, len(self.world_state.motions))
        self.touched: str | None = None
        """The name of the first collider that the drone hit."""
        self.now_ms, self._ground_m = 0, 0.0
        self._update_sensors()

    @property
    def pose(self) -> Pose:
        """The drone's true pose."""
        body = self.vehicle.body
        return Pose(body["position_m"].copy(), from_euler(*body["angles_rad"]))

    def set_setpoint(self, setpoint: Setpoint) -> None:
        """Give the vehicle's PID `setpoint`, which holds until the next call."""
        command = self.vehicle.command
        command["motors_on"] = setpoint.motors_on
        command["by_velocity"] = list(setpoint.by_velocity)
        command["target"] = get_targets(setpoint)
        command["yaw_target"] = math.degrees(setpoint.yaw_rad)

    def advance_to(self, time_ms: int) -> None:
        """Simulate up to `time_ms`. `state` is updated at each multiple of STEP_MS."""
        while self.now_ms < time_ms:
            self.now_ms = min(time_ms, (self.now_ms // STEP_MS + 1) * STEP_MS)
            self.vehicle.advance_to(self.now_ms)
            if self.now_ms % STEP_MS == 0:
                self._update_sensors()

    def capture(self) -> Gray | None:
        """Return the frame that is exposed now, or None if the camera has stopped."""
        body = self.vehicle.body
        frame = self.camera.capture(
            self.now_ms / 1000, self.pose, body["velocity_mps"], body["rates_rps"]
        )
        return self._fault.corrupt_frame(frame, self.now_ms)

    def _update_sensors(self) -> None:
        self.vehicle.body["wind_mps"][:2] = self._wind.advance(STEP_MS / 1000)
        if self.now_ms % CONTACT_PERIOD_MS == 0:
            self.world_state = self.world.get_state(self.now_ms / 1000)
            self._contacts.set_poses(self.pose, self.world_state.motions)
            self._ground_m = self._contacts.compute_ground_height_m()
            has_crashed = self.vehicle.body["impact_mps"] > self.max_landing_mps
            self.touched = self.touched or (
                "floor" if has_crashed else self._contacts.find_contact()
            )
        self.state = self._fault.step_estimator(self._estimator, self._ground_m, self.now_ms)
