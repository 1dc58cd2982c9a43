"""Draw a flight's phases, data gaps and events on the time axis of its report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from midge.sim import colours
from midge.sim.timeline import Timeline, format_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PHASE_ROW, _GAP_ROW, _EVENT_ROW = range(3)


def draw_timeline(axes: "Axes", timeline: Timeline, time_axes: Sequence["Axes"]) -> None:
    """Draw `timeline` on `axes`, and mark its gaps and events on each of `time_axes` too."""
    for label in dict.fromkeys(interval.label for interval in timeline.phases):
        [colour] = (x for phase, x in colours.PHASES.items() if format_name(phase.name) == label)
        spans_s = [(x.start_s, x.end_s - x.start_s) for x in timeline.phases if x.label == label]
        axes.broken_barh(spans_s, (_PHASE_ROW - 0.4, 0.8), facecolor=colour, label=label)
    for gap in timeline.gaps:
        for panel in time_axes:
            panel.axvspan(gap.start_s, gap.end_s, color=colours.GAP, alpha=0.1, linewidth=0)
        span_s = (gap.start_s, gap.end_s - gap.start_s)
        axes.broken_barh([span_s], (_GAP_ROW - 0.4, 0.8), facecolor=colours.GAP, edgecolor="white")
    # Only the longest has a label, as those of many short gaps would overlap.
    if timeline.gaps:
        gap = max(timeline.gaps, key=lambda gap: gap.end_s - gap.start_s)
        label = f"{gap.label} for {gap.end_s - gap.start_s:.1f} s"
        if len(timeline.gaps) > 1:
            label += f", the longest of {len(timeline.gaps)} gaps"
        _draw_label(axes, label, gap.start_s, gap.end_s, _GAP_ROW)
    else:
        _draw_label(axes, "none", 0, 0, _GAP_ROW)
    for row, (time_s, label) in enumerate(timeline.events, _EVENT_ROW):
        for panel in (axes, *time_axes):
            panel.axvline(time_s, color=colours.NEUTRAL, linestyle="--")
        _draw_label(axes, label, time_s, time_s, row)
    row_names = ["phase", "gaps"] + ["event"] * len(timeline.events)
    axes.set_yticks(range(len(row_names)), row_names)
    axes.set_ylim(len(row_names) - 0.5, -0.5)


def _draw_label(axes: "Axes", label: str, start_s: float, end_s: float, row: int) -> None:
    """Draw `label` on the side of an interval that has more space, or inside a long interval."""
    duration_s = axes.get_xlim()[1]
    is_inside = end_s - start_s > duration_s / 2
    is_left = not is_inside and start_s > duration_s - end_s
    axes.annotate(
        label,
        (start_s if is_left or is_inside else end_s, row),
        xytext=(-4 if is_left else 4, 0),
        textcoords="offset points",
        horizontalalignment="right" if is_left else "left",
        verticalalignment="center",
        bbox={"color": "white", "alpha": 0.85, "pad": 0},
        in_layout=False,
    )
