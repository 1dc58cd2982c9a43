"""The chart of `midge profile --plot`."""

from pathlib import Path
from typing import TYPE_CHECKING

from midge.compiler.profile import Profile
from midge.core.errors import escape_control_characters
from midge.gap8 import chip

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPERATOR_CLASSES = {
    "Convolution": ("#0072B2", ("Conv", "MatMul")),
    "Depthwise convolution": ("#56B4E9", ("Depthwise",)),
    "Elementwise": ("#E69F00", ("Add", "Sub", "Mul", "Unary", "ChannelActivation", "Softmax")),
    "Pooling and resizing": (
        "#009E73",
        ("MaxPool", "AveragePool", "GlobalMax", "GlobalMean", "Resize", "Halve", "Double"),
    ),
    "Copy": ("#F0E442", ("Gather", "Concat", "Constant", "JoinBytes")),
    "Cost volume": ("#D55E00", ("Match",)),
    "Flow solver": ("#CC79A7", ("Weigh", "Relax")),
    "Other": ("#777777", ()),
}
"""By legend entry: a colour of the colour-blind-safe Okabe-Ito palette, and its operators."""
_MAX_LABEL_LENGTH = 36
_ROW_HEIGHT_IN, _MAX_HEIGHT_IN = 0.15, 100


def plot_profile(profile: Profile, path: Path) -> None:
    """Save the chart of `profile` to `path`, in the format that its suffix names."""
    create_profile_figure(profile).savefig(path, dpi=200)


def create_profile_figure(profile: Profile) -> "Figure":
    """Return a figure with one row for each layer of `profile`, and one panel for each metric.

    In every panel, a bar's colour is the class of its layer's operator.
    """
    from matplotlib.figure import Figure  # Matplotlib is slow to import.
    from matplotlib.patches import Patch

    layers = profile.layers
    metrics = {
        "Time (ms)": [layer.ms for layer in layers],
        "Throughput\n(MAC/cycle)": [layer.mac_per_cycle for layer in layers],
        "Weights (kB)": [layer.weight_bytes / 1000 for layer in layers],
        "Output (kB)": [layer.output_bytes / 1000 for layer in layers],
        "L1 memory (kB)": [layer.l1_bytes / 1000 for layer in layers],
    }
    classes = [_classify_operator(layer.operator) for layer in layers]
    colors = {name: color for name, (color, _) in _OPERATOR_CLASSES.items() if name in classes}
    height_in = min(1.6 + _ROW_HEIGHT_IN * len(layers), _MAX_HEIGHT_IN)
    figure = Figure(figsize=(7.5, height_in), layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, width_ratios=[1.6, 1, 1, 1, 1])
    rows = range(len(layers))
    for axes, (label, values) in zip(panels, metrics.items(), strict=True):
        axes.barh(rows, values, 0.75, color=[colors[name] for name in classes], zorder=2)
        axes.set_xlabel(label, fontsize=8)
        axes.set_xlim(left=0)
        axes.tick_params(labelsize=7)
        axes.tick_params(axis="y", length=0)
        axes.tick_params(gridOn=True, grid_color="0.92", grid_linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
    labels = [_shorten_label(layer.label) for layer in layers]
    panels[0].set_yticks(rows, labels, parse_math=False)
    panels[0].set_ylim(len(layers) - 0.5, -0.5)
    panels[0].set_ylabel("Layer, in execution order", fontsize=8)
    figure.suptitle(
        f"Emulated GAP8 at {chip.CLUSTER_HZ / 1e6:g} MHz: {profile.cycles:,} cycles, "
        f"{profile.ms:.2f} ms, {profile.mac_per_cycle:.1f} MAC/cycle",
        fontsize=9,
    )
    handles = [Patch(color=color, label=name) for name, color in colors.items()]
    column_count = len(handles) if len(handles) <= 5 else 4
    figure.legend(
        handles=handles, loc="outside lower center", ncols=column_count, fontsize=8, frameon=False
    )
    return figure


def _classify_operator(operator: str) -> str:
    matches = (name for name, (_, kinds) in _OPERATOR_CLASSES.items() if operator in kinds)
    return next(matches, "Other")


def _shorten_label(label: str) -> str:
    text = escape_control_characters(label)
    return text if len(text) <= _MAX_LABEL_LENGTH else "..." + text[3 - _MAX_LABEL_LENGTH :]
