"""parallax.c, against flow that is projected from known points."""

import numpy as np
import pytest

from pilot.c_api import ffi, load_library, to_array
from pilot.flow_geometry import BAND_COUNT, CAMERA, COLUMN_COUNT, CameraPose, render_flow

START = CameraPose((0, 0, 0.6))
SIDESTEP = CameraPose((0, 0.05, 0.6))


def measure_depths(earlier, later, wall_x_m=1.5, age_ms=30, **options):
    """Return every vector's `depth_measurement`, and its true point."""
    library, camera = load_library(), ffi.new("pilot_camera *", CAMERA)
    percept, points_m = render_flow(earlier, later, wall_x_m, **options)
    motion = library.parallax_compute_motion(earlier.create_state(), later.create_state(), age_ms)
    arguments = ffi.addressof(motion), camera, ffi.addressof(percept.payload, "flow")
    indices = np.ndindex(BAND_COUNT, COLUMN_COUNT)
    return [library.parallax_measure_depth(*arguments, *x) for x in indices], points_m.reshape(
        -1, 3
    )


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (START, SIDESTEP),
        (START, CameraPose((0, 0, 0.7))),
        (
            CameraPose((0.2, -1, 0.6), (0.1, 0.05, 0.3)),
            CameraPose((0.25, -1.15, 0.62), (0.06, 0.08, 0.36)),
        ),
    ],
    ids=["sideways", "upward", "rotating"],
)
def test_parallax_exact_flow_recovers_world_points(earlier, later):
    measurements, expected_m = measure_depths(earlier, later)
    assert all(x.is_valid and x.is_confident and not x.is_outlier for x in measurements)
    offsets_m = np.array([to_array(x.ray) / x.inverse_depth_per_m for x in measurements])
    assert earlier.position_m + offsets_m == pytest.approx(expected_m, abs=0.03)


def test_parallax_pure_rotation_gives_no_depth_information():
    measurements, _ = measure_depths(START, CameraPose(START.position_m, (0, 0, 0.05)))
    assert all(x.sigma_per_m > 100 and not x.is_outlier for x in measurements)


def test_parallax_sigma_is_flow_error_over_baseline():
    measurements, _ = measure_depths(START, SIDESTEP, wall_x_m=50)
    assert measurements[20].sigma_per_m == pytest.approx(0.12 / 100 / 0.05, rel=0.01)


def test_parallax_forward_motion_has_max_sigma_at_focus_of_expansion():
    measurements, _ = measure_depths(START, CameraPose((0.06, 0, 0.6)))
    assert np.argmax([x.sigma_per_m for x in measurements]) in (19, 20)


@pytest.mark.parametrize("later", [SIDESTEP, CameraPose((0, 0, 0.7))])
def test_parallax_inverted_flow_is_outlier(later):
    measurements, _ = measure_depths(START, later, flow_sign=-1)
    assert all(x.is_outlier and not x.is_valid for x in measurements)


@pytest.mark.parametrize(
    ("confidence", "yaw_rad", "is_valid"), [(0, 0, False), (4, 0, True), (4, 0.12, False)]
)
def test_parallax_low_confidence_is_valid_only_in_slow_rotation(confidence, yaw_rad, is_valid):
    later = CameraPose(SIDESTEP.position_m, (0, 0, yaw_rad))
    measurements, _ = measure_depths(START, later, confidence=confidence)
    flags = {(x.is_valid, x.is_confident, x.is_outlier) for x in measurements}
    assert flags == {(is_valid, False, False)}


def test_parallax_late_percept_has_larger_sigma_in_rotation():
    later = CameraPose(SIDESTEP.position_m, (0, 0, 0.1))
    onboard, late = (measure_depths(START, later, age_ms=x)[0][20] for x in (30, 200))
    assert late.sigma_per_m > 3 * onboard.sigma_per_m
