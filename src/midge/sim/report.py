"""The layout of every flight report: a map, the delays, and panels on one time axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from midge.core.arrays import Floats
from midge.core.files import write_atomically
from midge.pilot.binding import STEP_MS
from midge.sim import colours
from midge.sim.log import LOG_MS, Log
from midge.sim.timeline import Timeline
from midge.sim.timeline_plot import draw_timeline
from midge.sim.world import Collider

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LINE_STYLES = ("-", "--", ":", "-.")
"""They distinguish lines that have the same colour."""
_DOTS_PER_INCH = 250
_WIDTH_IN, _MIN_HEIGHT_IN, _PANEL_HEIGHT_IN = 10, 6.4, 1.1
_SPEED_WINDOW_ROW_COUNT = 200 // LOG_MS
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "lines.linewidth": 1.1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Track:
    """A labelled path, with one row of x, y and z for each row of a log."""

    label: str
    points_m: Floats
    colour: str
    line_style: str = "-"


@dataclass(frozen=True)
class Report:
    """The panels of a behaviour's report. `write` adds the timeline, the delays and legends."""

    panel_names: Sequence[str]
    """The panels on the time axis, from top to bottom."""
    draw_panels: Callable[[Mapping[str, "Axes"], Log, Sequence[Collider]], None]
    """Fills those panels and "map". A replay's log has no true state, and no colliders."""

    def write(
        self,
        log: Log,
        path: Path,
        title: str,
        timeline: Timeline,
        delays_ms: Mapping[str, float] | None = None,
        colliders: Sequence[Collider] = (),
    ) -> None:
        """Draw `log` and `timeline` to `path`. `colliders` are in the world frame.

        `delays_ms` is the delay budget. Without it, a histogram shows the logged delays.
        """
        import matplotlib

        with matplotlib.rc_context(_STYLE):
            figure, axes = self._create_figure(max(timeline.phases[-1].end_s, 0.1))
            self.draw_panels(axes, log, colliders)
            draw_timeline(axes["timeline"], timeline, [axes[name] for name in self.panel_names])
            _draw_delays(axes["delay"], log, delays_ms)
            for name, panel in axes.items():
                _draw_legend(panel, 3 if name == "map" else 6)
            figure.align_ylabels([axes[name] for name in self.panel_names])
            figure.suptitle(title, wrap=True)
            with write_atomically(path) as temporary_path:
                figure.savefig(temporary_path, dpi=_DOTS_PER_INCH)

    def _create_figure(self, duration_s: float) -> tuple["Figure", dict[str, "Axes"]]:
        from matplotlib.figure import Figure

        names = ["timeline", *self.panel_names]
        height_in = max(_PANEL_HEIGHT_IN * len(names), _MIN_HEIGHT_IN)
        figure = Figure(figsize=(_WIDTH_IN, height_in), layout="constrained")
        grid = figure.add_gridspec(1, 2, width_ratios=(3, 4))
        left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        axes = left.subplot_mosaic([["map"], ["delay"]], height_ratios=(height_in - 2.2, 1))
        axes |= right.subplot_mosaic(
            [[name] for name in names], sharex=True, height_ratios=[0.6] + [1] * (len(names) - 1)
        )
        # The margin keeps an event at the last step visible.
        axes[names[-1]].set(xlabel="time (s)", xlim=(0, 1.005 * duration_s))
        return figure, axes


def get_drone_tracks(log: Log) -> list[Track]:
    """Return the drone's true path, if `log` has it, and its estimated path."""
    estimate = Track("drone estimate", log["own_estimate_m"], colours.DRONE_ESTIMATE)
    if "drone_m" not in log:
        return [estimate]
    return [Track("drone", log["drone_m"], colours.DRONE), estimate]


def draw_map(
    axes: "Axes", tracks: Sequence[Track], colliders: Sequence[Collider], margin_m: float = 0.2
) -> None:
    """Draw `tracks`, the first on top, and `colliders` from above. Crop to tracks + `margin_m`."""
    from matplotlib.patches import Polygon

    for collider in colliders:
        if collider.name != "ceiling":
            # Unlike add_patch, add_artist leaves the limits alone.
            axes.add_artist(Polygon(collider.outline_m, color=colours.OBSTACLE, linewidth=0.5))
    for index, track in enumerate(tracks):
        path_m = track.points_m[:, :2]
        if not len(valid_m := path_m[np.isfinite(path_m).all(axis=1)]):
            continue
        style: dict[str, Any] = {"color": track.colour, "zorder": 2 + 1 / (1 + index)}
        axes.plot(*path_m.T, track.line_style, label=track.label, **style)
        axes.plot(*valid_m[0], "o", markersize=7, markeredgecolor="white", **style)
        axes.update_datalim([valid_m.min(0) - margin_m, valid_m.max(0) + margin_m])
    axes.plot([], [], "o", color=colours.NEUTRAL, label="start")
    if any(axes.dataLim.overlaps(patch.get_path().get_extents()) for patch in axes.patches):
        axes.plot([], [], "s", color=colours.OBSTACLE, label="obstacle")
    axes.set(xlabel="x (m)", ylabel="y (m)", xmargin=0, ymargin=0)
    axes.locator_params(nbins=6)
    axes.set_aspect("equal", "datalim")


def draw_coordinate(axes: "Axes", log: Log, tracks: Sequence[Track], axis_name: str) -> None:
    """Draw the coordinate `axis_name`, "x", "y" or "z", of `tracks` over the time of `log`."""
    for track in reversed(tracks):
        values_m = track.points_m[:, "xyz".index(axis_name)]
        axes.plot(log["time_s"], values_m, track.line_style, color=track.colour)
    axes.set(ylabel=f"{axis_name} (m)")


def draw_speed(axes: "Axes", log: Log) -> None:
    """Draw the horizontal speed in `log`: the drone's, as a mean over 0.2 s, and the setpoint."""
    track, stride = get_drone_tracks(log)[0], _SPEED_WINDOW_ROW_COUNT
    time_s = log["time_s"]
    distances_m = np.hypot(*(track.points_m[stride:, :2] - track.points_m[:-stride, :2]).T)
    durations_s = time_s[stride:] - time_s[:-stride]
    setpoints_mps = np.hypot(*log["setpoint_mps"][:, :2].T)
    axes.plot(time_s, setpoints_mps, color=colours.CONTROLLER, linewidth=0.6, label="setpoint")
    midpoints_s = time_s[stride:] - durations_s / 2
    axes.plot(midpoints_s, distances_m / durations_s, color=track.colour, label=track.label)
    axes.set(ylabel="speed (m/s)", ylim=(0, None))


def _draw_delays(axes: "Axes", log: Log, delays_ms: Mapping[str, float] | None) -> None:
    if delays_ms is None:
        axes.hist(log["delay_ms"][log["delay_ms"] > 0], 30, color=colours.NEUTRAL)
        axes.set(xlabel="delay from exposure to pilot (ms)", ylabel="log rows")
        return
    terms_ms = {**delays_ms, "next step (mean)": STEP_MS / 2}
    spans_ms = np.array(list(terms_ms.values()))
    starts_ms, total_ms = spans_ms.cumsum() - spans_ms, spans_ms.sum()
    bars = axes.barh(range(len(spans_ms)), spans_ms, left=starts_ms, color=colours.NEUTRAL)
    # Tick labels would take their width from the map, so each name is beside its bar.
    axes.bar_label(bars, [f"{name} {ms:.1f}" for name, ms in terms_ms.items()], padding=3)
    axes.set(xlabel="delay from exposure to setpoint (ms)", xlim=(0, 1.7 * total_ms), yticks=[])
    axes.invert_yaxis()


def _draw_legend(axes: "Axes", column_count: int) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=column_count,
            frameon=False,
            borderaxespad=0,
            borderpad=0.2,
            columnspacing=1,
            handlelength=1.4,
            handletextpad=0.5,
        )
