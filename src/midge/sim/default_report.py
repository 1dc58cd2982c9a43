"""The report of a behaviour that declares none: its path, height, speed and logged values."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from midge.pilot.behaviour import Behaviour
from midge.sim import colours
from midge.sim.log import Log
from midge.sim.report import (
    LINE_STYLES,
    Report,
    Track,
    draw_coordinate,
    draw_map,
    draw_speed,
    get_drone_tracks,
)
from midge.sim.world import Collider

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRONE_COLUMNS = ("drone_m", "own_estimate_m", "setpoint_m")
_UNITS = {"mps": "m/s", "mps2": "m/s²", "rps": "rad/s", "dps": "deg/s", "hz": "Hz", "v": "V"} | {
    unit: unit for unit in ("m", "s", "ms", "rad", "deg", "px")
}
_MAX_LABEL_LENGTH = 14


def create_default_report(behaviour: Behaviour) -> Report:
    """Return a report with a panel for each of the `log_columns` of `behaviour`."""
    panel_names = {column: f"column {column}" for column in behaviour.log_columns}

    def draw_panels(axes: Mapping[str, "Axes"], log: Log, colliders: Sequence[Collider]) -> None:
        tracks = get_drone_tracks(log) + _get_object_tracks(log, behaviour)
        draw_map(axes["map"], tracks, colliders)
        draw_coordinate(axes["z"], log, tracks, "z")
        draw_speed(axes["speed"], log)
        for column, panel_name in panel_names.items():
            _draw_column(axes[panel_name], log, column)

    return Report(["z", "speed", *panel_names.values()], draw_panels)


def _get_object_tracks(log: Log, behaviour: Behaviour) -> list[Track]:
    """Return the paths of the scene's named objects, which are the log's other NAME_m columns."""
    names = [
        name
        for name, values in log.items()
        if name.endswith("_m")
        and values.shape[1:] == (3,)
        and name not in (*_DRONE_COLUMNS, *behaviour.log_columns)
    ]
    return [
        Track(name.removesuffix("_m"), log[name], colours.TARGET, line_style)
        for name, line_style in zip(names, cycle(LINE_STYLES))
    ]


def _draw_column(axes: "Axes", log: Log, column: str) -> None:
    values = log[column].reshape(len(log[column]), -1).T
    for series, line_style, axis_name in zip(values, LINE_STYLES, "xyz", strict=False):
        label = axis_name if len(values) > 1 else None
        axes.plot(log["time_s"], series, line_style, color=colours.CONTROLLER, label=label)
    stem, _, suffix = column.rpartition("_")
    label = f"{stem} ({_UNITS[suffix]})" if stem and suffix in _UNITS else column
    axes.set(ylabel=textwrap.fill(label.replace("_", " "), _MAX_LABEL_LENGTH))
