"""The timeline of a flight, real or simulated: its phases, its data gaps, and why it ended."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from midge.flying.percept_monitor import STALE_AFTER_MS, PerceptMonitor
from midge.flying.telemetry import TELEMETRY_TIMEOUT_S
from midge.pilot.enums import Failure, Phase
from midge.sim.log import StepRecord
from midge.vision.perception import Perception


@dataclass(frozen=True)
class Interval:
    """A labelled span of time."""

    start_s: float
    end_s: float
    label: str


@dataclass(frozen=True)
class Timeline:
    """What a report draws on its time axis."""

    phases: list[Interval]
    """Each label is the name of a Phase, as `format_name` gives it."""
    gaps: list[Interval]
    events: list[tuple[float, str]]
    """Each event's time in seconds, and its label."""


def format_name(name: str) -> str:
    """Return the enumerator `name` as lowercase words."""
    return name.lower().replace("_", " ")


def build_timeline(
    steps: Sequence[StepRecord],
    perception: Perception,
    app_failure: str | None = None,
    touched: str | None = None,
) -> Timeline:
    """Return the timeline of `steps`, whose percepts are those of `perception`.

    `app_failure` replaces the pilot's reason for a landing. `touched` names what the drone hit.
    """
    times_s = [step.elapsed_ms / 1000 for step in steps]
    gaps = [
        Interval(start_s, end_s, "no telemetry")
        for start_s, end_s in itertools.pairwise(times_s)
        if end_s - start_s > TELEMETRY_TIMEOUT_S
    ]
    gaps = sorted([*gaps, *_find_percept_gaps(steps, perception)], key=lambda gap: gap.start_s)
    events = list(_find_landings(steps, app_failure))
    if label := f"collision: {touched}" if touched else _describe_early_end(steps, app_failure):
        events.append((times_s[-1], label))
    return Timeline(list(_find_phases(steps, times_s)), gaps, events)


def _find_phases(steps: Sequence[StepRecord], times_s: Sequence[float]) -> Iterator[Interval]:
    start = 0
    for phase, run in itertools.groupby(step.phase for step in steps):
        end = start + len(list(run))
        end_s = times_s[min(end, len(times_s) - 1)]
        yield Interval(times_s[start], end_s, format_name(Phase(phase).name))
        start = end


def _find_percept_gaps(steps: Sequence[StepRecord], perception: Perception) -> Iterator[Interval]:
    """Yield each interval from a percept's exposure to the next fresh one, if it went stale.

    A gap that begins with the landing is omitted, because the simulator then stops its camera.
    """
    monitor, start_ms, has_begun_landing = PerceptMonitor(0), None, False
    for step in steps:
        has_begun_landing |= step.phase == Phase.LANDING
        for payload, age_ms in step.percepts:
            content = perception.get_content(payload)
            monitor.add_percept(content, step.elapsed_ms - age_ms, step.elapsed_ms)
        age_ms = monitor.get_age_ms(step.elapsed_ms)
        if start_ms is None:
            if age_ms > STALE_AFTER_MS and not has_begun_landing:
                start_ms = step.elapsed_ms - age_ms
        elif age_ms <= STALE_AFTER_MS:
            yield Interval(start_ms / 1000, step.elapsed_ms / 1000, "no new percept")
            start_ms = None
    if start_ms is not None:
        yield Interval(start_ms / 1000, steps[-1].elapsed_ms / 1000, "no new percept")


def _find_landings(
    steps: Sequence[StepRecord], app_failure: str | None
) -> Iterator[tuple[float, str]]:
    for previous, step in itertools.pairwise(steps):
        if step.phase == Phase.LANDING and previous.phase != Phase.LANDING:
            is_link_lost = step.elapsed_ms - previous.elapsed_ms > 1000 * TELEMETRY_TIMEOUT_S
            default_reason = "link lost" if is_link_lost else "requested"
            reason = app_failure or _format_failure(step.failure) or default_reason
            yield step.elapsed_ms / 1000, f"landing: {reason}"


def _describe_early_end(steps: Sequence[StepRecord], app_failure: str | None) -> str | None:
    if steps[-1].phase not in (Phase.GROUNDED, Phase.LANDING):
        return "recording ends in flight" + (f": {app_failure}" if app_failure else "")
    if steps[-1].failure and all(step.phase == Phase.GROUNDED for step in steps):
        return f"take-off refused: {_format_failure(steps[-1].failure)}"
    return None


def _format_failure(failure: int) -> str | None:
    return format_name(Failure(failure).name) if failure else None
