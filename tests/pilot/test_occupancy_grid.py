"""occupancy_grid.c, against distances from plane geometry."""

import math

import numpy as np
import pytest

from pilot.c_api import create_pointer, ffi, load_library, to_array

CELL_M, OCCUPIED_SCORE, FREE_SCORE = 0.125, 14, -6
ORIGIN_M = (CELL_M / 2, CELL_M / 2, 0.6)
"""Above the centre of cell (48, 48)."""


class Grid:
    """An `occupancy_grid`, with its cells as a NumPy array."""

    def __init__(self):
        self.library, self.pointer = load_library(), create_pointer("occupancy_grid")
        self.cells = np.frombuffer(ffi.buffer(self.pointer.occupancy), np.int8).reshape(96, 96)

    def add_point(self, x_m, z_m=0.6, count=4, **fields):
        """Measure the point `x_m` ahead of ORIGIN_M at height `z_m`, `count` times."""
        ray = [1, 0, (z_m - ORIGIN_M[2]) / x_m]
        values = {"ray": ray, "inverse_depth_per_m": 1 / x_m, "sigma_per_m": 0.01}
        values |= {"is_valid": True, "is_confident": True} | fields
        measurements = ffi.new("depth_measurement[2]", [values, {"ray": ray}])
        for _ in range(count):
            self.library.grid_add_column(self.pointer, ORIGIN_M, measurements, 1)

    def decay_scores(self, seconds):
        for _ in range(round(seconds * 4 * 24)):
            self.library.grid_decay_row(self.pointer)

    def scan_obstacles(self):
        """Return the complete scan from ORIGIN_M, and the number of calls that it took."""
        scan, call_count = create_pointer("scan_progress"), 0
        self.library.grid_start_scan(scan, ORIGIN_M)
        while scan.next_row != scan.end_row:
            self.library.grid_continue_scan(self.pointer, scan)
            call_count += 1
        return scan, call_count


@pytest.fixture
def grid():
    return Grid()


def test_grid_obstacle_marks_its_cell_and_frees_those_before(grid):
    grid.add_point(1.5)
    assert np.argwhere(grid.cells >= OCCUPIED_SCORE).tolist() == [[60, 48]]
    assert np.argwhere(grid.cells <= FREE_SCORE).tolist() == [[x, 48] for x in range(49, 59)]


@pytest.mark.parametrize(
    "point",
    [{"x_m": 1.5, "z_m": 0}, {"x_m": 1.5, "z_m": 1.4}, {"x_m": 4}, {"x_m": 2, "sigma_per_m": 0.1}],
    ids=["floor", "overhead", "distant", "uncertain"],
)
def test_grid_point_that_is_no_obstacle_only_frees_cells(grid, point):
    grid.add_point(**point)
    assert grid.cells.max() == 0 and (grid.cells[49:57, 48] <= FREE_SCORE).all()


def test_grid_uncertain_depth_frees_only_to_nearest_plausible_distance(grid):
    grid.add_point(2, sigma_per_m=0.25)  # Two sigmas nearer is 1 m.
    assert np.flatnonzero(grid.cells[:, 48]).max() == 48 + 6


def test_grid_column_without_flow_marks_first_unknown_cell(grid):
    grid.cells[48:53, 48] = -40
    grid.add_point(1, count=20, is_valid=False, is_confident=False)
    assert np.argwhere(grid.cells >= OCCUPIED_SCORE).tolist() == [[53, 48]]


def test_grid_obstacle_in_long_free_cell_is_marked_after_three_hits(grid):
    grid.cells[:] = -40
    grid.add_point(1.5, count=3)
    assert grid.cells[60, 48] >= OCCUPIED_SCORE


def test_grid_scores_saturate_without_overflow(grid):
    grid.add_point(1.5, count=300)
    assert (grid.cells.min(), grid.cells.max()) == (-40, 80)


def test_grid_decay_expires_free_cells_before_obstacles(grid):
    grid.add_point(1.5, count=30)
    grid.decay_scores(10)
    assert grid.cells.min() == 0
    grid.decay_scores(50)
    assert grid.cells[60, 48] >= OCCUPIED_SCORE
    grid.decay_scores(20)
    assert not grid.cells.any()


@pytest.mark.parametrize(("offset", "sector"), [((8, 0), 0), ((0, 8), 9), ((0, -8), 27)])
def test_scan_obstacle_at_one_metre_limits_sectors_within_margin(grid, offset, sector):
    grid.cells[48 + offset[0], 48 + offset[1]] = OCCUPIED_SCORE
    scan, _ = grid.scan_obstacles()
    polar = scan.polar
    for ranges_m, margin_m in ((polar.clearance_m, 0.25), (polar.inflated_clearance_m, 0.42)):
        relative_m = np.roll(list(ranges_m), -sector)
        angles_rad = np.radians(10 * np.arange(36))
        is_blocked = (np.abs(np.sin(angles_rad)) < margin_m) & (np.cos(angles_rad) > 0)
        assert relative_m[0] == pytest.approx(1 - margin_m, abs=1e-3)
        assert (relative_m[is_blocked] < 1).all() and (relative_m[~is_blocked] == 2.5).all()


def test_scan_two_obstacles_on_one_side_keeps_nearest(grid):
    grid.cells[[36, 42], 47] = OCCUPIED_SCORE
    scan, _ = grid.scan_obstacles()
    (side,) = np.flatnonzero(list(scan.polar.has_obstacle))
    offset_m = to_array(scan.polar.nearest_m[side]) - ORIGIN_M
    assert offset_m == pytest.approx([-6 * CELL_M, -CELL_M, 0], abs=1e-5)


def test_scan_full_grid_is_spread_over_calls(grid):
    assert grid.scan_obstacles()[1] == 1
    grid.cells[:] = OCCUPIED_SCORE
    assert grid.scan_obstacles()[1] == math.ceil(41 / 3)  # Three rows of 41 cells exceed 96.


@pytest.mark.parametrize(("row_offset", "expected_m"), [(0, 0.94), (1, 0.94), (2, 2.5)])
def test_free_distance_ends_at_unknown_cell_within_corridor(grid, row_offset, expected_m):
    grid.cells[:] = -40
    grid.cells[56, 48 + row_offset] = 0
    distance_m = grid.library.grid_get_free_distance(grid.pointer, ORIGIN_M, 0)
    assert distance_m == pytest.approx(expected_m, abs=CELL_M / 2)


def test_unvisited_fraction_drops_along_visited_path(grid):
    for x_m in np.arange(0, 3, 0.25):
        grid.library.grid_mark_visited(grid.pointer, (x_m, 0.1, 0))
    forward, backward = (
        grid.library.grid_get_unvisited_fraction(grid.pointer, ORIGIN_M, (sign, 0, 0), 2.5)
        for sign in (1, -1)
    )
    assert (forward, backward) == pytest.approx((0, 0.9))


def test_exploration_potential_does_not_cross_wall(grid):
    np.frombuffer(ffi.buffer(grid.pointer.visit_recency), np.uint8).reshape(24, 24)[:12] = 255
    grid.cells[48:52, 48:] = 80  # Separates the visited half from the other where y > 0.
    grid.decay_scores(2)
    source, beside_opening, behind_wall = (
        grid.library.grid_get_exploration_potential(grid.pointer, (x_m, y_m, 0))
        for x_m, y_m in ((3, -3), (-0.25, -3), (-0.25, 3))
    )
    assert 1 > source > beside_opening > 10 * behind_wall >= 0
