"""Replay a recorded flight, real or simulated, through the pilot."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from midge.camera.listing import scan_directory
from midge.compiler.file_api import validate_plot_suffix
from midge.core.errors import MidgeError
from midge.core.outputs import lock_output_files
from midge.pilot.binding import Setpoint
from midge.pilot.recording import Step, is_recording, replay_steps
from midge.sim.log import LOG_MS, get_pilot_columns, stack_rows
from midge.sim.plan import load_plan_type
from midge.sim.replay_timeline import build_replay_timeline
from midge.sim.setpoints import get_targets

TOLERANCE = 1e-3
"""In metres, m/s and radians: another processor's sines may differ in their last bit."""
MAX_LISTED_CHOICES = 50


@dataclass(frozen=True)
class Replay:
    """How many replayed setpoints differ from the recorded ones by more than TOLERANCE."""

    steps: int
    differing: int
    largest_difference: float
    first_differing_s: float | None
    """Measured from the first step."""


def find_recording(path: Path) -> Path:
    """Return `path`, or the only flight recording in that directory or else below it.

    Raises MidgeError if there is none, or there are several.
    """
    if not path.is_dir():
        return path
    files = scan_directory(path, frozenset([".jsonl"])).files
    top_level = [file for file in files if file.parent == path]
    # A lone file that is no recording is returned too, so that reading it names the cause.
    choices = (
        list(filter(is_recording, top_level)) or list(filter(is_recording, files)) or top_level[:1]
    )
    if not choices:
        raise MidgeError(f"{path} holds no flight recording, such as flight.jsonl or seed-0.jsonl")
    if len(choices) > 1:
        choices.sort(key=lambda file: (len(str(file)), file))  # seed-9 precedes seed-10.
        names = shlex.join(map(str, choices[:MAX_LISTED_CHOICES]))
        remainder = " ..." if len(choices) > MAX_LISTED_CHOICES else ""
        raise MidgeError(f"{path} holds {len(choices)} recordings; name one: {names}{remainder}")
    return choices[0]


def replay(
    path: Path,
    report: Path | None = None,
    overwrite: bool = False,
    behaviour: str | Path | None = None,
) -> Replay:
    """Replay the recording at `path`, a file or its directory, and compare the setpoints.

    `report` is a plot to write, and `overwrite` allows replacing it. `behaviour` is the directory
    of the behaviour that flew, unless that comes with midge.
    """
    path = find_recording(path)
    if report is None:
        return _compare_setpoints(replay_steps(path, behaviour), path)
    with lock_output_files([report], overwrite, [path]):
        validate_plot_suffix(report)
        steps = list(replay_steps(path, behaviour))
        result = _compare_setpoints(steps, path)
        _write_report(steps, result, path, report)
    return result


def _compare_setpoints(steps: Iterable[Step], path: Path) -> Replay:
    differences, times_ms = [], []
    for step in steps:
        times_ms.append(step.elapsed_ms)
        errors = np.subtract(_flatten_setpoint(step.setpoint), _flatten_setpoint(step.recorded))
        differences.append(np.nan_to_num(np.abs(errors).max(), nan=1, posinf=1))
    if not times_ms:
        raise MidgeError(f"{path}: the recording holds no steps")
    differing = np.flatnonzero(np.array(differences) > TOLERANCE)
    first_s = times_ms[differing[0]] / 1000 if len(differing) else None
    return Replay(len(times_ms), len(differing), float(max(differences)), first_s)


def _flatten_setpoint(setpoint: Setpoint) -> list[float]:
    """Return the numbers in `setpoint` that steer the drone."""
    return [setpoint.motors_on, *setpoint.by_velocity, *get_targets(setpoint), setpoint.yaw_rad]


def _write_report(steps: Sequence[Step], result: Replay, path: Path, report_path: Path) -> None:
    behaviour = steps[0].config.behaviour
    rows: list[dict[str, Any]] = []
    for step in steps:
        if step.elapsed_ms >= LOG_MS * len(rows):
            rows.append(
                get_pilot_columns(
                    step.elapsed_ms, step.state, step.status, step.setpoint, behaviour
                )
            )
    title = f"Replay of {path.name}, from the drone's own estimates"
    if result.differing:
        title = (
            f"Replay of {path.name} through the current pilot, whose setpoints differ from the "
            f"recorded ones from {result.first_differing_s:.2f} s on"
        )
    report = load_plan_type(behaviour).create_report(behaviour)
    report.write(stack_rows(rows), report_path, title, build_replay_timeline(steps, path))
