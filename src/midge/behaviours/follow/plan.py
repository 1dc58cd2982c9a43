"""Simulated flights of `follow`: their options, worlds and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from midge.camera.images import read_image
from midge.camera.lens import HIMAX
from midge.core.errors import MidgeError
from midge.firmware.timing import CAPTURE_MS, Timing
from midge.pilot.behaviour import Behaviour
from midge.pilot.enums import Phase
from midge.pilot.parameters import parameter
from midge.scene.render import Pose
from midge.sim.camera import MOUNT_HEIGHT_M, Camera
from midge.sim.flight import Flight, Mission
from midge.sim.intervals import compute_bootstrap_interval, format_estimate
from midge.sim.log import LOG_MS
from midge.sim.plan import Metrics, Plan
from midge.sim.report import Report
from midge.sim.world import World
from midge.vision.hands import HandDetector

from . import metrics
from .actor import RAISING_S
from .decoy_worlds import DECOYS, DecoyWorld
from .hand_size import measure_hand
from .image_world import ImageWorld
from .report import FOLLOW_REPORT
from .scenarios import SCENARIOS
from .server_world import DelayedStartFollowWorld
from .world import RAISED_FROM_S, FollowWorld

_HOVER_S = 1.0
"""From the lowering of the palm to the landing."""
_IMAGE_SCENARIOS = [name for name, x in SCENARIOS.items() if not (x.vanishes or x.has_distractor)]
_CALIBRATION_FRAME_COUNT = 20
_CALIBRATION_DISTANCE_M, _CALIBRATION_SIGMA_M = 0.5, 0.01


@dataclass(frozen=True, kw_only=True)
class FollowPlan(Plan):
    """A person raises a palm, moves it for `seconds`, and lowers it."""

    behaviour: str = "follow"
    speed_mps: float = parameter(
        0.4, "The hand's peak speed in m/s.", limits=(0, 5), option="speed"
    )
    calibrate: bool = parameter(False, "Give the pilot the hand's size, as hand-size measures it.")
    hand_length_m: float | None = parameter(
        None,
        "The hand's true length in metres, which the pilot is not told. By default it is random.",
        limits=(0.08, 0.3),
        option="hand-length",
    )
    image: str | None = parameter(
        None, "A tight image of an object, which moves in place of the person. Needs --object-size."
    )

    start_s, end_margin_s = RAISED_FROM_S, RAISING_S + _HOVER_S
    # The thesis's times. Of its 54 ms of capture, only what must follow the exposure is delay.
    published_timing = Timing(139.2, CAPTURE_MS | {"inference": 85.63, "UART": 0.07})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parameters.get("turning") and self.law == "paper":
            raise MidgeError("the paper's law never turns: drop --turn, or add --law midge")
        if self.image and not self.parameters.get("object_diagonal_m"):
            raise MidgeError("--image needs --object-size, which is the image's real diagonal")
        if self.image and (self.scenario not in _IMAGE_SCENARIOS or self.calibrate):
            raise MidgeError(
                f"--image excludes --calibrate, and takes only {', '.join(_IMAGE_SCENARIOS)}"
            )

    @classmethod
    def list_scenarios(cls, behaviour: Behaviour) -> list[str]:
        return [*SCENARIOS, *DECOYS]

    @classmethod
    def create_report(cls, behaviour: Behaviour) -> Report:
        return FOLLOW_REPORT

    def create_world(self, rng: np.random.Generator) -> World:
        if self.scenario in DECOYS:
            return DecoyWorld(DECOYS[self.scenario](rng), rng)
        if self.image:
            path = SCENARIOS[self.scenario].create_path(self.speed_mps, rng)
            diagonal_m = self.parameters["object_diagonal_m"]
            return ImageWorld(read_image(Path(self.image)), diagonal_m, path, self.seconds, rng)
        return self._create_follow_world(self.scenario, rng)

    def create_served_world(self, rng: np.random.Generator, is_height_limited: bool) -> World:
        if self.scenario in DECOYS or self.image:
            return self.create_world(rng)
        scenario = SCENARIOS[self.scenario]
        return DelayedStartFollowWorld(scenario, self.speed_mps, is_height_limited, rng)

    def create_mission(self, rng: np.random.Generator) -> Mission:
        mission = super().create_mission(rng)
        if self.calibrate and (diagonal_m := self._measure_hand(mission.world, rng)):
            mission.config.parameters["hand_diagonal_m"] = diagonal_m
        return mission

    def compute_metrics(self, mission: Mission, flight: Flight) -> Metrics:
        log, world = flight.log, mission.world
        raised_s = world.raised_s if isinstance(world, FollowWorld | ImageWorld) else None
        return {
            "locked_fraction": raised_s and metrics.compute_locked_fraction(log, raised_s),
            "rms_error_m": metrics.compute_rms_error_m(log),
            "min_distance_m": metrics.compute_min_distance_m(log),
            "following_s": int((log["phase"] == Phase.FOLLOWING).sum()) * LOG_MS / 1000,
        }

    def summarize_flights(self, flights: Sequence[Metrics]) -> Metrics:
        errors_m, fractions, distances_m = (
            [flight[key] for flight in flights if flight[key] is not None]
            for key in ("rms_error_m", "locked_fraction", "min_distance_m")
        )
        return {
            "rms_error_m": metrics.compute_rms(np.array(errors_m)) if errors_m else None,
            "rms_error_ci_m": compute_bootstrap_interval(errors_m, metrics.compute_rms),
            "locked_fraction": float(np.mean(fractions)) if fractions else None,
            "locked_fraction_ci": compute_bootstrap_interval(fractions),
            "min_distance_m": min(distances_m, default=None),
            "following_s": sum(flight["following_s"] for flight in flights),
        }

    def format_summary(self, summary: Metrics) -> list[str]:
        locked = format_estimate(
            summary["locked_fraction"], summary["locked_fraction_ci"], "{:.1%}"
        )
        error = format_estimate(summary["rms_error_m"], summary["rms_error_ci_m"], "{:.3f} m")
        return [
            f"Locked: {locked}",
            f"RMS error: {error}",
            f"Nearest to the palm: {format_estimate(summary['min_distance_m'], None, '{:.2f} m')}",
            f"Following: {summary['following_s']:.1f} s in all",
        ]

    def _create_follow_world(self, scenario: str, rng: np.random.Generator) -> FollowWorld:
        return FollowWorld(
            SCENARIOS[scenario], self.speed_mps, self.seconds, rng, self.hand_length_m
        )

    def _measure_hand(self, world: World, rng: np.random.Generator) -> float | None:
        """Return the hand's diagonal, as the user would measure it with a ruler and the drone."""
        world = (
            world if isinstance(world, FollowWorld) else self._create_follow_world("wander", rng)
        )
        camera, at_rest = Camera(world, rng), np.zeros(3)
        offset_m = np.array(
            [rng.normal(0, _CALIBRATION_SIGMA_M) - _CALIBRATION_DISTANCE_M, 0, -MOUNT_HEIGHT_M]
        )
        drone = Pose(world.user.compute_posture(RAISED_FROM_S)[1] + offset_m, np.eye(3))
        frames = (
            camera.capture(RAISED_FROM_S, drone, at_rest, at_rest)
            for _ in range(_CALIBRATION_FRAME_COUNT)
        )
        try:
            detector = HandDetector(self.model or self.declaration.model)
            return measure_hand(frames, detector, HIMAX, _CALIBRATION_DISTANCE_M)
        except MidgeError:
            return None
