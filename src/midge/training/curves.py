"""A run's results.csv and curves.png."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lightning
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from midge.core.files import write_atomically

RESULTS_FILE, CURVES_FILE = "results.csv", "curves.png"

_AXIS_LABELS = {
    "fitness": "Fitness",
    "hit_rate": "Hit rate",
    "map50": "mAP50",
    "threshold": "Score threshold",
    "error_px": "End-point error (px)",
    "loss": "Loss",
    "box_loss": "Box (IoU) loss",
    "cls_loss": "Class loss",
    "dfl_loss": "Side-distance loss",
}
_TRAINING_STYLE: dict[str, Any] = {"label": "Training", "color": "#0072b2", "marker": "o"}
_VALIDATION_STYLE: dict[str, Any] = {"label": "Validation", "color": "#d55e00", "marker": "s"}
_BEST_EPOCH_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 0.8}
_MAX_COLUMN_COUNT, _MAX_MARKER_COUNT = 4, 20


def read_fitness_history(run_directory: Path) -> list[float]:
    """Return the validation fitness of each epoch, from results.csv in `run_directory`."""
    with (run_directory / RESULTS_FILE).open(newline="") as file:
        return [float(row["fitness"]) for row in csv.DictReader(file)]


def plot_curves(rows: Sequence[Mapping[str, float]]) -> Figure:
    """Return a figure with one panel for each metric in `rows`, which are those of results.csv."""
    names = [name for name in rows[-1] if name != "epoch"]
    names.sort(key=lambda name: name.endswith("loss"))
    epochs = [row["epoch"] for row in rows]
    best_epoch = max(rows, key=lambda row: row["fitness"])["epoch"]
    column_count = min(len(names), _MAX_COLUMN_COUNT)
    row_count = -(-len(names) // column_count)
    figure = Figure(figsize=(2.7 * column_count, 2.2 * row_count + 0.4), dpi=200)
    # Fixed margins: an automatic layout would draw the figure twice in every epoch.
    width_in, height_in = figure.get_size_inches()
    figure.subplots_adjust(
        0.85 / width_in, 0.55 / height_in, 0.99, 1 - 0.45 / height_in, wspace=0.48, hspace=0.38
    )
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.plot(
            epochs,
            [row[name] for row in rows],
            markersize=3,
            markevery=-(-len(rows) // _MAX_MARKER_COUNT),
            **(_TRAINING_STYLE if name.endswith("loss") else _VALIDATION_STYLE),
        )
        axes.axvline(best_epoch, **_BEST_EPOCH_STYLE)
        axes.set(xlabel="Epoch", ylabel=_AXIS_LABELS.get(name, name))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.locator_params("y", nbins=5)
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    handles = [
        Line2D([], [], markersize=3, **_TRAINING_STYLE),
        Line2D([], [], markersize=3, **_VALIDATION_STYLE),
        Line2D([], [], label=f"Best fitness (epoch {best_epoch:.0f})", **_BEST_EPOCH_STYLE),
    ]
    figure.legend(handles=handles, loc="upper center", ncols=len(handles), frameon=False)
    return figure


class Curves(lightning.Callback):
    """A callback that writes both files in `run_directory` after each epoch.

    The history is stored in the checkpoint, so a resumed run neither loses nor repeats a row. Its
    key there is this class's name, which therefore cannot change.
    """

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._rows: list[dict[str, float]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self._rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._rows = state_dict["rows"]

    def on_train_epoch_end(self, trainer: lightning.Trainer, _: lightning.LightningModule) -> None:
        metrics = {name: round(float(x), 5) for name, x in trainer.callback_metrics.items()}
        self._rows.append({"epoch": trainer.current_epoch + 1, **metrics})
        if not trainer.is_global_zero:
            return
        with (
            write_atomically(self._run_directory / RESULTS_FILE) as path,
            path.open("w", newline="") as file,
        ):
            writer = csv.DictWriter(file, list(self._rows[-1]))
            writer.writeheader()
            writer.writerows(self._rows)
        with write_atomically(self._run_directory / CURVES_FILE) as path:
            plot_curves(self._rows).savefig(path)
