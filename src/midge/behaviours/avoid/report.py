"""The report of an `avoid` flight: its path, speed, free distance ahead and usable flow."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from midge.sim import colours
from midge.sim.log import Log
from midge.sim.report import Report, draw_map, draw_speed, get_drone_tracks
from midge.sim.world import Collider

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAP_MARGIN_M = 0.8
"""It includes the obstacles that the drone turned away from."""


def _draw_panels(axes: Mapping[str, "Axes"], log: Log, colliders: Sequence[Collider]) -> None:
    draw_map(axes["map"], get_drone_tracks(log), colliders, _MAP_MARGIN_M)
    draw_speed(axes["speed"], log)
    axes["ahead"].plot(log["time_s"], log["ahead_m"], color=colours.CONTROLLER)
    axes["ahead"].set(ylabel="free distance\nahead (m)", ylim=(0, None))
    axes["confidence"].plot(log["time_s"], log["confidence"], color=colours.CONTROLLER)
    axes["confidence"].set(ylabel="usable flow\n(fraction)", ylim=(0, 1.05))


AVOID_REPORT = Report(["speed", "ahead", "confidence"], _draw_panels)
