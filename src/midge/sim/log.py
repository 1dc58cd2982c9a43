"""A flight's log: named columns, with a row every LOG_MS."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from midge.core.arrays import Array
from midge.core.files import write_atomically
from midge.pilot.behaviour import Behaviour
from midge.pilot.binding import Setpoint, State, Status
from midge.pilot.enums import Phase

LOG_MS = 20
Log: TypeAlias = dict[str, Array]


class StepRecord(NamedTuple):
    """What a timeline needs from one step of the pilot."""

    elapsed_ms: int
    phase: int
    failure: int
    percepts: list[tuple[bytes, int]]
    """The payload and the age in ms of each percept that arrived since the previous step."""


def get_pilot_columns(
    now_ms: int, state: State, status: Status, setpoint: Setpoint, behaviour: Behaviour
) -> dict[str, Any]:
    """Return the log row of the pilot's step at `now_ms`. The simulator adds the true state."""
    values = list(status.controller.values)
    return {
        "time_s": now_ms / 1000,
        "phase": status.phase,
        "own_estimate_m": list(state.position_m),
        "setpoint_m": list(setpoint.position_m),
        "setpoint_mps": list(setpoint.velocity_mps),
        "delay_ms": status.delay_ms,
    } | {
        name: values[indices] if behaviour.log_columns[name] > 1 else values[indices.start]
        for name, indices in behaviour.log_slices.items()
    }


def stack_rows(rows: Sequence[Mapping[str, Any]]) -> Log:
    """Return `rows`, which all have the same keys, as one array for each key."""
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def write_log(log: Log, path: Path) -> None:
    """Write `log` to `path` as CSV, with one column for each component of a vector."""
    columns: dict[str, list[str]] = {}
    for name, values in log.items():
        stem, _, unit = name.rpartition("_") if "_" in name else (name, "", "")
        parts = ("roll", "pitch", "yaw") if stem == "angles" else [f"{stem}_{a}" for a in "xyz"]
        names = [f"{part}_{unit}".rstrip("_") for part in parts] if values.ndim > 1 else [name]
        texts = np.char.mod("%.7g", values.astype(float).round(4)).reshape(len(values), -1)
        columns.update(zip(names, texts.T.tolist(), strict=True))
    columns["phase"] = [Phase(phase).name.lower() for phase in log["phase"]]
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
