from midge.training.curves import plot_curves


def test_plot_curves_labels_axes_and_colours_by_split():
    rows = [
        {"epoch": epoch, "box_loss": 1 / epoch, "error_px": 2.0, "fitness": fitness}
        for epoch, fitness in enumerate([0.2, 0.6, 0.5], 1)
    ]
    figure = plot_curves(rows)
    (legend,) = figure.legends
    meanings = {line.get_color(): line.get_label() for line in legend.legend_handles}
    assert {axes.get_ylabel(): meanings[axes.lines[0].get_color()] for axes in figure.axes} == {
        "End-point error (px)": "Validation",
        "Fitness": "Validation",
        "Box (IoU) loss": "Training",
    }
    assert {axes.get_xlabel() for axes in figure.axes} == {"Epoch"}
    assert "Best fitness (epoch 2)" in meanings.values()
