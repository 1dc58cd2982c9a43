"""Precision-recall curves and confusion matrices."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from midge.evaluation.detection import DetectionMetrics

PLOT_FILE = "detection.png"
_PANEL_SIDE_IN, _MAX_LABELLED_CLASS_COUNT = 4.6, 20


def write_detection_plots(results: Mapping[str, DetectionMetrics], path: Path) -> None:
    """Write an image to `path`, with curves and a matrix for each of the sets in `results`."""
    figure = Figure(
        (2.2 * _PANEL_SIDE_IN, _PANEL_SIDE_IN * len(results)), 120, layout="constrained"
    )
    rows = figure.subplots(len(results), 2, squeeze=False)
    for (curve_axes, matrix_axes), (name, metrics) in zip(rows, results.items(), strict=True):
        assert metrics.classes and metrics.confusion
        _draw_curves(curve_axes, metrics.classes)
        _draw_confusion(matrix_axes, metrics.confusion, list(metrics.classes))
        curve_axes.set_title(_escape_text(f"{name}: precision and recall at IoU 0.5"))
        matrix_axes.set_title(_escape_text(f"{name}: boxes at the threshold"))
    figure.savefig(path)


def _draw_curves(axes: Axes, classes: Mapping[str, DetectionMetrics]) -> None:
    curves = {name: x for name, x in classes.items() if x.precision_curve}
    for index, metrics in enumerate(curves.values()):
        colour, line_style = colormaps["tab10"](index % 10), ("-", "--")[index // 10 % 2]
        axes.plot(np.linspace(0, 1, 101), metrics.precision_curve or [], line_style, color=colour)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(color="0.92")
    if 0 < len(curves) <= _MAX_LABELLED_CLASS_COUNT:
        labels = [_escape_text(f"{name}: AP {x.map50:.1%}") for name, x in curves.items()]
        axes.legend(axes.get_lines(), labels, loc="lower left")


def _draw_confusion(axes: Axes, confusion: Sequence[Sequence[int]], names: Sequence[str]) -> None:
    counts = np.array(confusion)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, "Blues", vmin=0, vmax=1)
    axes.set(xlabel="Detected class", ylabel="True class")
    if len(names) > _MAX_LABELLED_CLASS_COUNT:
        return
    labels = [*map(_escape_text, names), "none"]
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    for row, column in np.argwhere(counts):
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)


def _escape_text(text: str) -> str:
    """Return `text` without matplotlib's math delimiters."""
    return text.replace("$", r"\$")
