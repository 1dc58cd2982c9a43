"""The report of a `follow` flight: the paths of the drone and the palm, errors and confidence."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from midge.sim import colours
from midge.sim.log import Log
from midge.sim.report import Report, Track, draw_coordinate, draw_map, get_drone_tracks
from midge.sim.world import Collider

from . import metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _draw_panels(axes: Mapping[str, "Axes"], log: Log, colliders: Sequence[Collider]) -> None:
    tracks = get_drone_tracks(log)
    if "palm_m" in log:
        palm_m = np.where(log["palm_raised"][:, None], log["palm_m"], np.nan)
        tracks.append(Track("palm", palm_m, colours.TARGET))
    tracks.append(Track("palm estimate", log["hand_estimate_m"], colours.TARGET_ESTIMATE))
    # People step with their hands, so their outlines at the start would mislead.
    draw_map(axes["map"], tracks, [x for x in colliders if x.name != "person"])
    for axis_name in "xyz":
        draw_coordinate(axes[axis_name], log, tracks, axis_name)
    (_draw_errors if "palm_m" in log else _draw_distance)(axes["error"], log)
    panel, time_s = axes["confidence"], log["time_s"]
    panel.plot(time_s, log["score"], ".", color=colours.NEUTRAL, markersize=2, label="detector")
    panel.plot(time_s, log["confidence"], color=colours.CONTROLLER, label="filtered")
    panel.set(ylabel="confidence", ylim=(0, 1.05))


def _draw_errors(axes: "Axes", log: Log) -> None:
    for label, colour, errors_m in (
        ("drone", colours.DRONE, metrics.compute_tracking_errors_m(log)),
        ("palm estimate", colours.TARGET_ESTIMATE, metrics.compute_estimate_errors_m(log)),
    ):
        errors_m = np.where(log["palm_raised"], errors_m, np.nan)
        axes.plot(log["time_s"], errors_m, color=colour, label=label)
    axes.axhline(metrics.LOCK_RADIUS_M, color=colours.NEUTRAL, linestyle=":", label="lock radius")
    axes.set(ylabel="error (m)", ylim=(0, None))


def _draw_distance(axes: "Axes", log: Log) -> None:
    distances_m = np.linalg.norm(log["hand_estimate_m"] - log["own_estimate_m"], axis=1)
    label = "drone estimate to palm estimate"
    axes.plot(log["time_s"], distances_m, color=colours.TARGET_ESTIMATE, label=label)
    axes.set(ylabel="distance (m)", ylim=(0, None))


FOLLOW_REPORT = Report(["x", "y", "z", "error", "confidence"], _draw_panels)
