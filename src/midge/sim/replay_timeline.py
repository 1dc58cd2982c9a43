"""The timeline of a recorded flight, with the failure that the drone's own app logged."""

import csv
import itertools
from collections.abc import Sequence
from pathlib import Path

from midge.core.errors import MidgeError
from midge.core.files import read_text
from midge.flying.app_backend import APP_FAILURES
from midge.flying.flight_log import HEALTH, RECORDING
from midge.pilot.enums import Failure, Phase
from midge.pilot.recording import Step
from midge.sim.log import StepRecord
from midge.sim.timeline import Timeline, build_timeline, format_name


def build_replay_timeline(steps: Sequence[Step], recording_path: Path) -> Timeline:
    """Return the timeline of `steps`, which were replayed from `recording_path`."""
    records = [
        StepRecord(step.elapsed_ms, step.status.phase, step.status.trouble, step.percepts)
        for step in steps
    ]
    names = {member.value: member.name for member in Failure} | APP_FAILURES
    code = _read_app_failure(recording_path)
    app_failure = format_name(names.get(code, f"trouble {code}")) if code else None
    return build_timeline(records, steps[0].config.behaviour.perception, app_failure)


def _read_app_failure(recording_path: Path) -> int:
    """Return the first failure code that midge's STM32 app logged after take-off, or 0.

    With the app, the drone's own pilot decides on the landing, and the recorded one only follows.
    """
    path = recording_path.with_name(HEALTH)
    if recording_path.name != RECORDING or not path.exists():
        return 0
    complete_lines = read_text(path).split("\n")[:-1]
    rows = (row for row in csv.DictReader(complete_lines) if "midge.trouble" in row)
    try:
        airborne = itertools.dropwhile(lambda row: int(row["midge.phase"]) == Phase.GROUNDED, rows)
        return next(filter(None, (int(row["midge.trouble"]) for row in airborne)), 0)
    except (ValueError, TypeError, KeyError, csv.Error) as error:
        raise MidgeError(f"{path}: not a flight's health log ({error})") from None
