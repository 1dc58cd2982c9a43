"""avoid.c, on grids that are filled directly or from projected flow."""

import math

import numpy as np
import pytest

from pilot.c_api import create_pointer, ffi, load_library, to_array
from pilot.flow_geometry import CAMERA, CameraPose, render_flow

CELL_CENTRES_M = 0.125 * (np.arange(96) - 47.5)
FREE_SCORE, OCCUPIED_SCORE = -40, 80
CRUISE_MPS = 0.6


class Planner:
    """An `avoid_state` on a drone that tracks its setpoints exactly."""

    def __init__(self, score=FREE_SCORE, position_m=(0.0625, 0.0625, 0.6), range_m=6):
        self.library, self.pointer = load_library(), create_pointer("avoid_state")
        self.config = create_pointer("pilot_config", camera=CAMERA, range_m=range_m)
        buffer = ffi.buffer(self.pointer.grid.occupancy)
        self.cells = np.frombuffer(buffer, np.int8).reshape(96, 96)
        self.cells[:] = score
        self.position_m, self.yaw_rad = np.array(position_m), 0.0

    def run_steps(self, seconds, is_moving=True, is_turning=True):
        """Return each step's position and velocity. The grid is kept from decaying."""
        positions_m, velocities_mps, cells = [], [], self.cells.copy()
        for step in range(round(100 * seconds)):
            if step % 100 == 99:
                self.cells[cells != 0] = cells[cells != 0]
            state = create_pointer("pilot_state", position_m=self.position_m, yaw_rad=self.yaw_rad)
            desired = create_pointer("pilot_setpoint", yaw_rad=self.yaw_rad)
            self.library.avoid_update(self.pointer, self.config, CRUISE_MPS, state, 0.01, desired)
            velocities_mps.append(to_array(desired.velocity_mps))
            self.position_m = self.position_m + is_moving * 0.01 * velocities_mps[-1]
            self.yaw_rad = desired.yaw_rad if is_turning else self.yaw_rad
            positions_m.append(self.position_m)
        return np.array(positions_m), np.array(velocities_mps)

    def observe_wall(self, wall_x_m, percept_count, **options):
        """Return whether each of `percept_count` percepts of a sidestep was accepted."""
        earlier, later = CameraPose((0, 0, 0.6)), CameraPose((0, 0.05, 0.6))
        percept, _ = render_flow(earlier, later, wall_x_m, **options)
        arguments = self.config, percept, earlier.create_state(), later.create_state(), 30
        results = []
        for _ in range(percept_count):
            percept.exposure_ms += 33
            results.append(self.library.avoid_observe(self.pointer, *arguments))
        return results


def test_planner_flow_of_wall_maps_it_at_its_distance():
    planner = Planner(score=0)
    assert all(planner.observe_wall(1.06, 10))
    rows, columns = np.nonzero(planner.cells >= 14)
    assert set(CELL_CENTRES_M[rows]) == {1.0625}
    assert np.ptp(CELL_CENTRES_M[columns]) == pytest.approx(2 * 0.78 * 1.06, abs=0.125)


def test_planner_inverted_flow_rejects_percepts_from_then_on():
    planner = Planner(score=0)
    results = planner.observe_wall(1.06, 90, flow_sign=-1)
    assert 30 < results.index(False) < 60
    assert not any(planner.observe_wall(1.06, 90))


@pytest.mark.parametrize("controller_index", [0, 1], ids=["midge", "paper"])
def test_controller_repeated_flow_or_invalid_gap_is_unusable(controller_index):
    is_usable = load_library().host_controllers[controller_index].is_usable
    poses = CameraPose((0, 0, 0.6)), CameraPose((0, 0.05, 0.6))
    previous, repeated, new = (render_flow(*poses, x_m)[0] for x_m in (1, 1, 2))
    repeated.payload.flow.gap_ms += 1
    assert is_usable(previous, new) and not is_usable(previous, repeated)
    for gap_ms in (0, 401):
        new.payload.flow.gap_ms = gap_ms
        assert not is_usable(previous, new)


def test_planner_free_space_accelerates_to_cruise_speed():
    _, velocities_mps = Planner().run_steps(2, is_moving=False, is_turning=False)
    assert velocities_mps[24, 0] == pytest.approx(0.8 * 0.25, abs=0.03)
    assert velocities_mps[-1, 0] == pytest.approx(CRUISE_MPS, rel=0.1)
    assert np.ptp(velocities_mps[:, 1]) >= 0.43  # The weave.


def test_planner_unknown_space_is_not_entered_and_times_out():
    planner = Planner(score=0)
    positions_m, _ = planner.run_steps(1.1)
    assert np.abs(positions_m[:, 0] - 0.0625).max() < 0.02 and planner.cells.max() == 0
    positions_m, _ = planner.run_steps(1)
    assert planner.cells[52, 48] >= 14 and abs(planner.yaw_rad) > 0.3


@pytest.mark.parametrize("side", [1, -1])
def test_planner_wall_ahead_turns_toward_opening(side):
    planner = Planner()
    planner.cells[56] = planner.cells[:, 48 - 6 * side] = planner.cells[40] = OCCUPIED_SCORE
    planner.run_steps(2.5, is_moving=False)
    assert planner.yaw_rad == pytest.approx(side * math.pi / 2, abs=0.35)


@pytest.mark.parametrize(("cell_count", "max_closing_mps"), [(3, 0.125 / 0.6), (2, 0), (1, -0.08)])
def test_planner_obstacle_beside_drone_limits_closing_speed(cell_count, max_closing_mps):
    planner = Planner()
    planner.cells[48, 48 + cell_count] = OCCUPIED_SCORE
    _, velocities_mps = planner.run_steps(2, is_moving=False, is_turning=False)
    assert velocities_mps[5:, 1].max() <= max_closing_mps + 1e-4


def test_planner_closed_room_is_explored_with_clearance():
    planner = Planner()
    planner.cells[[36, 59]] = planner.cells[:, [36, 59]] = OCCUPIED_SCORE
    positions_m, velocities_mps = planner.run_steps(20)
    assert np.abs(positions_m[:, :2]).max() < CELL_CENTRES_M[59] - 0.25
    assert np.linalg.norm(velocities_mps, axis=1).mean() > 0.3


def test_planner_open_floor_stays_inside_geofence():
    positions_m, _ = Planner(range_m=2).run_steps(20)
    assert 0.8 < np.hypot(*positions_m.T[:2]).max() < 2 - 0.5
