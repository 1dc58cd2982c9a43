"""What the report of a simulated flight shows, read from its figure."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from midge import create_behaviour, create_plan
from midge.sim import colours
from midge.sim.campaign import fly_seed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def figure(tmp_path_factory):
    """The report of `midge new`'s behaviour, whose camera stops."""
    directory, saved = tmp_path_factory.mktemp("report"), []
    create_behaviour(directory / "lamp")
    plan = create_plan(directory / "lamp", seconds=7, rate="wifi", fault="silence")
    save_figure = Figure.savefig

    def record_figure(figure, *arguments, **options):
        saved.append(figure)
        save_figure(figure, *arguments, **options)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Figure, "savefig", record_figure)
        fly_seed(plan, 0, directory / "out")
    return saved[0]


def get_panel(figure, name):
    [panel] = (axes for axes in figure.axes if axes.get_label() == name)
    return panel


def test_timeline_shows_gap_and_landing_reason(figure):
    gap_label, event_label = (text.get_text() for text in get_panel(figure, "timeline").texts)
    assert gap_label.startswith("no new percept for") and event_label == "landing: no percepts"


def test_map_shows_named_object_and_its_collider_where_it_starts(figure):
    panel = get_panel(figure, "map")
    line_colours = {line.get_label(): line.get_color() for line in panel.lines}
    assert (line_colours["drone"], line_colours["lamp"]) == (colours.DRONE, colours.TARGET)
    markers_m = [line.get_xydata()[0] for line in panel.lines if len(line.get_xydata()) == 1]
    assert np.array(markers_m) == pytest.approx(np.array([[0, 0], [0, 0], [1.5, 0]]), abs=0.01)
    assert panel.patches[0].get_xy().mean(axis=0) == pytest.approx([1.5, 0], abs=0.03)


def test_map_is_cropped_to_flight(figure):
    panel = get_panel(figure, "map")
    assert panel.get_xlim() == pytest.approx((-0.3, 1.7), abs=0.25)
