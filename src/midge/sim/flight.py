"""One flight of any behaviour, through rendered pixels, a compiled network and the C pilot."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midge.core.arrays import Array, Gray
from midge.core.progress import track_progress
from midge.firmware.timing import Timing
from midge.pilot.binding import STEP_MS, Pilot
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Failure, Phase
from midge.sim.log import LOG_MS, Log, StepRecord, get_pilot_columns, stack_rows
from midge.sim.simulation import Simulation
from midge.sim.world import World

TAKE_OFF_AT_S = 0.6
"""The pilot's preflight check needs this long to confirm that the estimate is at rest."""
_TAKE_OFF_TIMEOUT_S = 2
_LANDING_TIMEOUT_S = 10


@dataclass(frozen=True)
class Mission:
    """The inputs of one flight. Times are in seconds from the start of the simulation."""

    world: World
    config: PilotConfig
    perceive: Callable[[Gray, int], Array | None]
    """From a frame and its exposure time in ms to a percept's payload, if there is one yet."""
    timing: Timing
    land_at_s: float
    fault: str | None = None
    fault_s: float = 0
    wind_mps: float = 0


@dataclass(frozen=True)
class Outcome:
    """How a flight ended."""

    touched: str | None
    """What the drone hit, which ended the flight."""
    took_off: bool
    landed: bool
    trouble: str | None
    """Why the pilot refused to take off, or landed without a request."""
    flight_s: float


@dataclass(frozen=True)
class Flight:
    """The results of one flight."""

    log: Log
    outcome: Outcome
    steps: list[StepRecord]


@dataclass(frozen=True)
class FrameSnapshot:
    """A camera frame and its percept, with the simulation at the instant of its exposure."""

    simulation: Simulation
    frame: Gray | None
    """None while the camera delivers no frames."""
    payload: Array | None
    phase: Phase


def fly(
    mission: Mission,
    rng: np.random.Generator,
    pilot: Pilot | None = None,
    on_frame: Callable[[FrameSnapshot], None] | None = None,
    progress: bool = False,
) -> Flight:
    """Fly `mission` until the drone has landed or collided. `rng` draws its errors and noise.

    `pilot` replaces the one of `mission.config`; it never gets the true state. `on_frame` is called
    at each exposure. `progress` shows a progress bar.
    """
    simulation_rng, timing_rng = rng.spawn(2)
    simulation = Simulation(
        mission.world, simulation_rng, mission.fault, mission.fault_s, wind_mps=mission.wind_mps
    )
    pilot, body = pilot or Pilot(mission.config), simulation.vehicle.body
    frames = enumerate(mission.timing.iter_frames(timing_rng), 1)
    sequence, (exposure_ms, timestamp_ms, arrival_ms) = next(frames)
    in_transit: deque[tuple[int, Array, int, int]] = deque()
    rows, steps, has_taken_off, phase = [], [], False, Phase.GROUNDED
    steps_ms = range(0, round(1000 * (mission.land_at_s + _LANDING_TIMEOUT_S)), STEP_MS)
    for now_ms in track_progress(steps_ms, "Flying") if progress else steps_ms:
        while exposure_ms <= now_ms:
            simulation.advance_to(exposure_ms)
            # Percepts do not affect a landing, so its frames are rendered only for `on_frame`.
            if on_frame or phase != Phase.LANDING:
                frame = simulation.capture()
                payload = None if frame is None else mission.perceive(frame, timestamp_ms)
                if payload is not None:
                    in_transit.append((arrival_ms, payload, sequence, timestamp_ms))
                if on_frame:
                    on_frame(FrameSnapshot(simulation, frame, payload, phase))
            sequence, (exposure_ms, timestamp_ms, arrival_ms) = next(frames)
        simulation.advance_to(now_ms)
        percepts = []
        while in_transit and in_transit[0][0] <= now_ms:
            _, arrived_payload, arrived_sequence, arrived_timestamp_ms = in_transit.popleft()
            pilot.see(arrived_payload, arrived_sequence, arrived_timestamp_ms, now_ms)
            percepts.append((arrived_payload.tobytes(), now_ms - arrived_timestamp_ms))
        time_s = now_ms / 1000
        if not has_taken_off and time_s >= TAKE_OFF_AT_S:
            has_taken_off = pilot.take_off() == Failure.NONE
        if time_s >= mission.land_at_s and phase != Phase.LANDING:
            pilot.land()
        setpoint, status = pilot.step(simulation.state, now_ms), pilot.status
        simulation.set_setpoint(setpoint)
        phase = Phase(status.phase)
        steps.append(StepRecord(now_ms, phase, status.trouble, percepts))
        if now_ms % LOG_MS:
            continue
        truth = {"drone_m": body["position_m"].copy(), "angles_rad": body["angles_rad"].copy()}
        rows.append(
            get_pilot_columns(now_ms, simulation.state, status, setpoint, mission.config.behaviour)
            | truth
            | dict(simulation.world_state.truth)
        )
        is_down = has_taken_off and phase == Phase.GROUNDED and bool(body["position_m"][2] == 0)
        is_refused = not has_taken_off and time_s > TAKE_OFF_AT_S + _TAKE_OFF_TIMEOUT_S
        if simulation.touched or is_down or is_refused:
            break
    failure = Failure(status.trouble).name.lower() if status.trouble else None
    landed = is_down and not simulation.touched
    outcome = Outcome(simulation.touched, has_taken_off, landed, failure, time_s)
    return Flight(stack_rows(rows), outcome, steps)
