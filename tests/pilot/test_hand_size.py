import numpy as np
import pytest

from midge.pilot.enums import Phase
from pilot.harness import Harness

POSTER = {"hand_m": (0.35, 0, 1.27), "scale": 0.25}
LAMP = {"hand_m": (2.5, 0.3, 1.9), "scale": 3}


@pytest.mark.parametrize("scale", [0.6, 1, 1.2])
def test_pilot_measures_hand_of_unknown_size(scale):
    harness = Harness(diagonal_m=0)
    phases, velocities_mps = harness.fly_vertically(6, {"hand_m": (0.7, 0, 1.27), "scale": scale})
    assert harness.hand_diagonal_m == pytest.approx(0.25 * scale, rel=0.04)
    assert harness.hand_m == pytest.approx((0.7, 0, 1.27), abs=0.03)
    assert (phases[120:] == Phase.FOLLOWING).all()
    assert velocities_mps[phases == Phase.HOLDING, 0].max() <= 0
    assert np.ptp(velocities_mps[-50:, 2]) < 0.05  # The probing motion has ended.


def test_pilot_never_overestimates_size_while_measuring():
    harness, diagonals_m = Harness(diagonal_m=0), []
    for _ in range(30):
        harness.fly_vertically(0.1, {"hand_m": (0.7, 0, 1.27), "scale": 0.62})
        diagonals_m.append(harness.hand_diagonal_m)
    assert 0.15 < np.nanmax(diagonals_m) < 0.165


@pytest.mark.parametrize("diagonal_m", [0, 0.25])
@pytest.mark.parametrize("decoy", [POSTER, LAMP], ids=["poster", "lamp"])
def test_pilot_never_follows_object_of_wrong_size(decoy, diagonal_m):
    harness = Harness(diagonal_m=diagonal_m)
    phases, velocities_mps = harness.fly_vertically(12, decoy)
    assert (phases == Phase.HOLDING).all() and velocities_mps[:, 0].max() <= 0
    assert (np.abs(velocities_mps[:, 2]) > 0.05).mean() < 0.7  # It is ignored between checks.


def test_pilot_follows_hand_beside_rejected_lamp():
    harness = Harness(diagonal_m=0)
    harness.fly_vertically(2, LAMP)
    phases, _ = harness.fly_vertically(5, LAMP, {"hand_m": (0.7, -0.2, 1.27)})
    assert phases[-1] == Phase.FOLLOWING
    assert harness.hand_m == pytest.approx((0.7, -0.2, 1.27), abs=0.04)


def test_pilot_measures_again_when_other_hand_is_raised():
    harness = Harness(diagonal_m=0)
    harness.fly_vertically(5, {"hand_m": (0.5, 0, 1.27), "scale": 1.2})
    harness.fly_vertically(2.5)
    phases, _ = harness.fly_vertically(5, {"hand_m": (0.5, 0, 1.27), "scale": 0.6})
    assert phases[30] == Phase.HOLDING
    assert harness.hand_diagonal_m == pytest.approx(0.15, rel=0.05)


@pytest.mark.parametrize(("scale", "expected_m"), [(0.9, 0.25), (0.6, 0.195)])
def test_given_size_holds_unless_hand_is_much_smaller(scale, expected_m):
    harness = Harness(diagonal_m=0.25)
    harness.fly_vertically(4, {"hand_m": (0.7, 0, 1.27), "scale": scale})
    assert harness.hand_diagonal_m == pytest.approx(expected_m, rel=0.04)


def test_pilot_retreats_from_near_hand_before_measuring_it():
    harness = Harness(diagonal_m=0)
    assert harness.run_steps(0.2, harness.project_box((0.3, 0, 1.27), scale=0.62)) == Phase.HOLDING
    assert harness.velocity_mps[0] < -0.2


def test_grounded_pilot_reports_unmeasured_hand():
    harness = Harness(diagonal_m=0, flying=False)
    harness.run_steps(0.5, harness.project_box((0.5, 0, 0.02)))
    assert np.isfinite(harness.hand_m).all()


def test_pilot_measures_hand_above_its_height_limit():
    harness = Harness(diagonal_m=0)
    harness.move_to(0, 2)
    phases, _ = harness.fly_vertically(7, {"hand_m": (1, 0, 2.15)})
    assert (phases[150:] == Phase.FOLLOWING).all()
    assert harness.hand_diagonal_m == pytest.approx(0.25, rel=0.06)
    assert harness.state.position_m[2] == pytest.approx(2, abs=0.05)
