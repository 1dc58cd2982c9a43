"""Every call to a pilot, as JSON lines, from which a flight can be replayed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from midge.core.arrays import Array
from midge.core.errors import MidgeError
from midge.core.files import read_text
from midge.core.versioned import PARSE_ERRORS, validate_format_version
from midge.pilot.binding import Pilot, Setpoint, State, Status
from midge.pilot.config import PilotConfig, create_config
from midge.pilot.enums import Failure
from midge.pilot.loader import list_builtin_names, load_behaviour
from midge.pilot.native import CData, create_struct, ffi, to_lists

FORMAT, VERSION = "midge flight", 3
_SETTING_NAMES = [
    name
    for name, _ in ffi.typeof("pilot_config").fields
    if name not in ("controller", "parameters")
]


class RecordingPilot(Pilot):
    """A pilot that writes each call to `path` at once, so that a kill loses none."""

    def __init__(self, config: PilotConfig, path: Path) -> None:
        super().__init__(config)
        self._file = path.open("w", encoding="utf-8", buffering=1)
        header = {
            "format": FORMAT,
            "version": VERSION,
            "behaviour": config.behaviour.name,
            "builtin": config.behaviour.is_builtin,
            "law": config.law,
            "settings": {name: to_lists(getattr(config.settings, name)) for name in _SETTING_NAMES},
            "parameters": config.parameters,
        }
        self._write_record(header)

    def step(self, state: State, now_ms: int) -> Setpoint:
        setpoint = super().step(state, now_ms)
        self._write_record(["step", now_ms, to_lists(state), to_lists(setpoint)])
        return setpoint

    def see(self, payload: Array, sequence: int, exposure_ms: int, now_ms: int) -> None:
        super().see(payload, sequence, exposure_ms, now_ms)
        self._write_record(["see", now_ms, sequence, exposure_ms, payload.tobytes().hex()])

    def take_off(self) -> Failure:
        self._write_record(["take_off"])
        return super().take_off()

    def land(self) -> None:
        self._write_record(["land"])
        super().land()

    def close(self) -> None:
        """Close the recording's file."""
        self._file.close()

    def _write_record(self, record: object) -> None:
        print(json.dumps(record, separators=(",", ":")), file=self._file)


@dataclass(frozen=True)
class Step:
    """One replayed call of `Pilot.step`."""

    elapsed_ms: int
    """Since the first step."""
    config: PilotConfig
    state: State
    status: Status
    setpoint: Setpoint
    recorded: Setpoint
    percepts: list[tuple[bytes, int]]
    """The payload and the age in ms of each percept that arrived since the previous step."""


def replay_steps(path: Path, behaviour: str | Path | None = None) -> Iterator[Step]:
    """Make the calls recorded in `path` to a new pilot. A last line that was cut short is dropped.

    `behaviour` is required for a behaviour that is not midge's own: a file never names code to run.
    """
    arrivals: list[tuple[bytes, int]] = []
    lines = read_text(path).split("\n")
    config, version = _parse_header(lines[0], path, behaviour)
    pilot, first_ms = Pilot(config), None
    for line_number, line in enumerate(lines[1:], 2):
        try:
            match json.loads(line) if line.strip() else None:
                case ["step", int(now_ms), list(numbers), list(recorded)]:
                    first_ms = now_ms if first_ms is None else first_ms
                    # Version 1 has no accelerometer reading, which zeros stand for.
                    numbers = [*numbers, [0, 0, 0]] if version == 1 else numbers
                    state = _parse_struct("pilot_state", numbers)
                    setpoint, elapsed_ms = pilot.step(state, now_ms), (now_ms - first_ms) % 2**32
                    outcome = pilot.status, setpoint, _parse_struct("pilot_setpoint", recorded)
                    percepts = [(content, (now_ms - ms) % 2**32) for content, ms in arrivals]
                    arrivals.clear()
                    yield Step(elapsed_ms, config, state, *outcome, percepts)
                case ["see", int(now_ms), int(sequence), int(exposure_ms), str(payload)]:
                    data = np.frombuffer(bytes.fromhex(payload), np.uint8)
                    pilot.see(data, sequence, exposure_ms, now_ms)
                    if (now_ms - exposure_ms) % 2**32 < 2**31:  # The pilot ignores a future time.
                        arrivals.append((data.tobytes(), exposure_ms))
                case ["take_off"]:
                    pilot.take_off()
                case ["land"]:
                    pilot.land()
                case None:
                    pass
                case _:
                    raise ValueError
        except PARSE_ERRORS:
            if line_number < len(lines):
                raise MidgeError(f"{path}, line {line_number}: not a call to the pilot") from None


def is_recording(path: Path) -> bool:
    """Return whether the file `path` names the format of flight recordings in its header."""
    with path.open("rb") as file:
        return json.dumps(FORMAT).encode() in file.readline(4096)


def _parse_header(line: str, path: Path, source: str | Path | None) -> tuple[PilotConfig, int]:
    """Return the pilot's configuration and the format's version."""
    behaviour = load_behaviour(source) if source else None
    try:
        header = json.loads(line)
        if header["format"] != FORMAT:
            raise ValueError
        validate_format_version(version := header["version"], VERSION, path)
        header = header if version >= 3 else _migrate_positional_config(header["config"])
        name = header["behaviour"]
        if not behaviour and not (header["builtin"] and name in list_builtin_names()):
            raise MidgeError(
                f"{path} is a flight of the behaviour {name!r}: give its directory as --behaviour"
            )
        behaviour = behaviour or load_behaviour(name)
        if behaviour.name != name:
            raise MidgeError(
                f"{path} is a flight of the behaviour {name!r}, not {behaviour.name!r}"
            )
        config = create_config(behaviour, header["law"])
        for setting in _SETTING_NAMES:
            setattr(config.settings, setting, header["settings"][setting])
        for entry in behaviour.parameter_list:  # One that was added since keeps its default.
            value = header["parameters"].get(entry.name, config.parameters[entry.name])
            config.parameters[entry.name] = entry.type(value)
        return config, version
    except PARSE_ERRORS:
        raise MidgeError(f"{path}: not a flight's recording, such as seed-0.jsonl") from None


def _migrate_positional_config(config: list[Any]) -> dict[str, Any]:
    """Return the header of version 3 for the `config` of versions 1 and 2."""
    index, camera, hover_m, min_m, max_m, range_m, max_speed_mps, follow, cruise_mps = config
    name = {0: "follow", 1: "follow", 2: "avoid", 3: "avoid"}[index]
    return {
        "behaviour": name,
        "builtin": True,
        "law": "paper" if index % 2 else "midge",
        "settings": {
            "camera": camera,
            "score_threshold": follow[0],
            "hover_height_m": hover_m,
            "min_height_m": min_m,
            "max_height_m": max_m,
            "range_m": range_m,
            "max_speed_mps": max_speed_mps,
            "faces_person": name == "follow",
        },
        "parameters": {
            "hand_diagonal_m": follow[1],
            "turning": follow[3],
            "cruise_mps": cruise_mps,
        },
    }


def _parse_struct(type_name: str, values: list[Any]) -> CData:
    """Return the struct of `values`. Raises ValueError if one is missing, as cffi does not."""
    struct = create_struct(type_name, values)
    if list(map(np.size, values)) != list(map(np.size, to_lists(struct))):
        raise ValueError
    return struct
