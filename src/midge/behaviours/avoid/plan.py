"""Simulated flights of `avoid`: their options, worlds and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.firmware.timing import CAPTURE_MS, Timing
from midge.pilot.behaviour import Behaviour
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Phase
from midge.pilot.parameters import parameter
from midge.sim.flight import Flight, Mission
from midge.sim.intervals import compute_bootstrap_interval, format_estimate
from midge.sim.log import LOG_MS
from midge.sim.plan import Metrics, Plan
from midge.sim.report import Report
from midge.sim.world import World

from .arena import LAYOUTS, Arena
from .behaviour import MAX_CRUISE_MPS
from .report import AVOID_REPORT

_PAPER_PERIOD_MS = 1000 / 5.57


@dataclass(frozen=True, kw_only=True)
class AvoidPlan(Plan):
    """The drone explores a walled arena for `seconds`."""

    behaviour: str = "avoid"
    seconds: float = 120
    speed_mps: float | None = parameter(
        None,
        "The cruising speed in m/s. By default, the law's own.",
        limits=(0, MAX_CRUISE_MPS),
        option="speed",
    )

    start_s = 1.6
    # The paper's rate. It captures and infers in turn, and the hand thesis timed that capture.
    published_timing = Timing(
        _PAPER_PERIOD_MS, CAPTURE_MS | {"inference": _PAPER_PERIOD_MS - 54, "UART": 0.09}
    )

    @classmethod
    def list_scenarios(cls, behaviour: Behaviour) -> list[str]:
        return list(LAYOUTS)

    @classmethod
    def create_report(cls, behaviour: Behaviour) -> Report:
        return AVOID_REPORT

    def create_config(self) -> PilotConfig:
        config = super().create_config()
        if self.speed_mps is not None:
            config.parameters["cruise_mps"] = self.speed_mps
        return config

    def create_world(self, rng: np.random.Generator) -> World:
        return Arena(LAYOUTS[self.scenario], rng)

    def compute_metrics(self, mission: Mission, flight: Flight) -> Metrics:
        assert isinstance(mission.world, Arena)
        is_aloft = np.isin(flight.log["phase"], (Phase.EXPLORING, Phase.HOLDING))
        path_m = flight.log["drone_m"][is_aloft, :2]
        return {
            "distance_m": float(np.hypot(*np.diff(path_m, axis=0).T).sum()),
            "aloft_s": len(path_m) * LOG_MS / 1000,
            "coverage": mission.world.compute_coverage(path_m),
        }

    def summarize_flights(self, flights: Sequence[Metrics]) -> Metrics:
        distance_m, aloft_s, collision_count = (
            sum(flight[key] for flight in flights) for key in ("distance_m", "aloft_s", "collided")
        )
        coverages = [flight["coverage"] for flight in flights]
        speeds_mps = [x["distance_m"] / x["aloft_s"] for x in flights if x["aloft_s"]]
        return {
            "distance_m": distance_m,
            "distance_per_collision_m": distance_m / collision_count if collision_count else None,
            "mean_speed_mps": distance_m / aloft_s if aloft_s else 0.0,
            "mean_speed_ci_mps": compute_bootstrap_interval(speeds_mps),
            "coverage": float(np.mean(coverages)),
            "coverage_ci": compute_bootstrap_interval(coverages),
        }

    def format_summary(self, summary: Metrics) -> list[str]:
        speed = format_estimate(
            summary["mean_speed_mps"], summary["mean_speed_ci_mps"], "{:.2f} m/s"
        )
        return [
            f"Distance: {summary['distance_m']:.1f} m in all, at {speed}",
            f"Coverage: {format_estimate(summary['coverage'], summary['coverage_ci'], '{:.0%}')}",
        ]
