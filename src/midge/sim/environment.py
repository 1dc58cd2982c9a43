"""The simulator as a Gymnasium environment. It needs the gym extra; it registers ENVIRONMENT_ID."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from midge.camera.lens import HIMAX
from midge.core.arrays import Array, Floats, Gray
from midge.core.errors import MidgeError
from midge.pilot.behaviour import Behaviour
from midge.pilot.binding import STEP_MS, Pilot
from midge.pilot.config import create_config
from midge.pilot.enums import Failure, Phase
from midge.pilot.python_controller import Controller
from midge.scene.rotations import from_euler
from midge.sim.flight import TAKE_OFF_AT_S
from midge.sim.ground_truth import GroundTruth, GroundTruthCamera
from midge.sim.plan import create_plan
from midge.sim.scene import Scene
from midge.sim.simulation import Simulation
from midge.sim.world import World
from midge.vision.perception import NetworkOutputs

ENVIRONMENT_ID = "midge/Crazyflie-v0"
ACTION_SCALES = np.array([1.0, 1.0, 0.5, 1.5])
"""An action of 1 is this many m/s forward, left and up, and rad/s to the left."""
COLLISION_REWARD = -10.0
_ESTIMATE_BOUNDS = np.array([100] * 3 + [10] * 3 + [math.tau] * 3, np.float32)
_MAX_STEP_MS = 200

Observation = dict[str, Array]
Info = dict[str, Any]


class _ActionController(Controller):
    """Requests the velocity and the yaw rate that it gets as a percept."""

    def reset(self, context: Any) -> None:
        self._command = np.zeros(4)

    def observe(self, context: Any, percept: Any) -> None:
        self._command = percept.payload

    def update(self, context: Any, desired: Any) -> Phase:
        desired.velocity_mps = from_euler(0, 0, context.state.yaw_rad) @ self._command[:3]
        desired.by_velocity = True
        desired.yaw_rad += context.elapsed_s * self._command[3]
        return Phase.EXPLORING


class CrazyflieEnvironment(gymnasium.Env[Any, Array]):
    """A hovering drone, steered through the pilot's limits and failsafes. See docs/scenes.md."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        scene: str | Path | Callable[[Scene, np.random.Generator], object] = "avoid",
        scenario: str | None = None,
        reward: Callable[[Info], float] | None = None,
        seconds: float = 20,
        step_ms: int = 50,
        hover_height_m: float = 1.0,
        wind_mps: float = 0,
        ground_truth: bool = False,
        render_mode: str | None = None,
    ) -> None:
        """`scene` is a function that fills a Scene, or a behaviour whose `scenario` is used.

        `reward` takes a step's info. By default it is the forward distance in metres, or
        COLLISION_REWARD. With `ground_truth`, the info has depth_m, flow_px and boxes.
        """
        if step_ms % STEP_MS or not 0 < step_ms <= _MAX_STEP_MS:
            raise MidgeError(
                f"step_ms must be a multiple of {STEP_MS} up to {_MAX_STEP_MS}, not {step_ms}"
            )
        self._create_world = _get_world_factory(scene, scenario, seconds)
        self._reward, self._step_ms, self._wind_mps = reward, step_ms, wind_mps
        self._duration_ms, self._has_ground_truth = 1000 * seconds, ground_truth
        behaviour = Behaviour(
            name="agent",
            perception=NetworkOutputs(len(ACTION_SCALES)),
            controller=_ActionController,
            hover_height_m=hover_height_m,
            range_m=50,
        )
        self._config = create_config(behaviour)
        self.render_mode, self.metadata = (
            render_mode,
            self.metadata | {"render_fps": 1000 / step_ms},
        )
        self.action_space = spaces.Box(-1, 1, ACTION_SCALES.shape)
        self.observation_space = spaces.Dict(
            frame=spaces.Box(0, 255, (HIMAX.height, HIMAX.width), np.uint8),
            estimate=spaces.Box(-_ESTIMATE_BOUNDS, _ESTIMATE_BOUNDS),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Draw a new world, take off in it, and return the first observation."""
        super().reset(seed=seed)
        world_rng, drone_rng = np.random.default_rng(self.np_random.integers(2**63)).spawn(2)
        world = self._create_world(world_rng)
        self._simulation = simulation = Simulation(world, drone_rng, wind_mps=self._wind_mps)
        self._pilot, hover = Pilot(self._config), np.zeros(len(ACTION_SCALES))
        self._truth_camera = GroundTruthCamera(world, simulation.camera)
        self._truth: GroundTruth | None = None
        while simulation.now_ms < 1000 * TAKE_OFF_AT_S:
            self._advance_simulation(hover)
        self._pilot.take_off()
        while self._pilot.phase is Phase.TAKING_OFF and not simulation.touched:
            self._advance_simulation(hover)
        if cause := simulation.touched or self._get_failure():
            raise MidgeError(f"the drone could not take off in this scene: {cause}")
        self._start_ms = simulation.now_ms
        return self._capture_observation(), self._get_info()

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, Info]:
        """Fly `action` for one step. A contact or a failsafe's landing terminates the episode."""
        if np.shape(action) != ACTION_SCALES.shape or not np.isfinite(action).all():
            raise MidgeError(f"an action must be {len(ACTION_SCALES)} finite numbers, not {action}")
        before = self._simulation.pose
        self._advance_simulation(np.clip(action, -1, 1) * ACTION_SCALES)
        observation, info = self._capture_observation(), self._get_info()
        forward_m = (info["position_m"] - before.position_m) @ before.world_from_body[:, 0]
        default_reward = COLLISION_REWARD if info["touched"] else forward_m
        reward = float(self._reward(info) if self._reward else default_reward)
        is_truncated = self._simulation.now_ms - self._start_ms >= self._duration_ms
        return observation, reward, bool(info["touched"] or info["trouble"]), is_truncated, info

    def render(self) -> Any:
        """Return the last frame in RGB, if the render mode is rgb_array."""
        return np.dstack([self._frame] * 3) if self.render_mode else None

    def _advance_simulation(self, command: Floats) -> None:
        simulation, now_ms = self._simulation, self._simulation.now_ms
        # The time takes the place of the frame's checksum, so that no percept is a repeat.
        payload = np.append(command.astype("<f4").view("<u4"), np.uint32(now_ms + 1))
        self._pilot.see(payload, now_ms, now_ms, now_ms)
        for time_ms in range(now_ms, now_ms + self._step_ms, STEP_MS):
            simulation.set_setpoint(self._pilot.step(simulation.state, time_ms))
            simulation.advance_to(time_ms + STEP_MS)

    def _capture_observation(self) -> Observation:
        frame, state = self._simulation.capture(), self._simulation.state
        assert frame is not None
        self._frame: Gray = frame
        angles_rad = state.roll_rad, state.pitch_rad, state.yaw_rad
        estimate = np.array([*state.position_m, *state.velocity_mps, *angles_rad], np.float32)
        return {"frame": frame, "estimate": estimate.clip(-_ESTIMATE_BOUNDS, _ESTIMATE_BOUNDS)}

    def _get_failure(self) -> str | None:
        failure = Failure(self._pilot.status.trouble)
        return failure.name.lower() if failure else None

    def _get_info(self) -> Info:
        simulation, time_s = self._simulation, self._simulation.now_ms / 1000
        body = simulation.vehicle.body
        info: Info = {
            name: body[name].copy() for name in ("position_m", "velocity_mps", "angles_rad")
        }
        info |= {"time_s": time_s, "touched": simulation.touched, "trouble": self._get_failure()}
        info |= simulation.world.get_state(time_s).truth
        if self._has_ground_truth:
            truth = self._truth_camera.compute_truth(time_s, simulation.pose)
            flow_px = self._truth_camera.compute_flow(self._truth or truth, truth)
            info |= {"depth_m": truth.depth_m, "flow_px": flow_px, "boxes": truth.boxes}
            self._truth = truth
        return info


def _get_world_factory(
    scene: str | Path | Callable[[Scene, np.random.Generator], object],
    scenario: str | None,
    seconds: float,
) -> Callable[[np.random.Generator], World]:
    if not callable(scene):
        return create_plan(scene, scenario=scenario, seconds=seconds).create_world

    def create_world(rng: np.random.Generator) -> World:
        scene(builder := Scene(rng), rng)
        return builder.build_world()

    return create_world


gymnasium.register(ENVIRONMENT_ID, f"{__name__}:{CrazyflieEnvironment.__name__}")
