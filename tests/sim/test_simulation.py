from itertools import islice

import numpy as np
import pytest

from midge.firmware.timing import compute_onboard_timing
from midge.pilot.native import create_struct
from midge.scene.mesh import PLAIN, Material, create_box
from midge.scene.render import Lighting, Pose
from midge.scene.rotations import from_euler
from midge.sim.camera import Camera
from midge.sim.contact import Contacts
from midge.sim.intervals import compute_bootstrap_interval, compute_wilson_interval
from midge.sim.simulation import Simulation
from midge.sim.wifi import STREAM_TIMINGS
from midge.sim.world import Collider, World, create_enclosure

TABLE = Collider.create_box("table", np.array([1, -1, 0.0]), np.array([3, 1, 0.5]))
ZEROS = np.zeros(3)


def create_world(brightness=1.0):
    """Return a world that renders only a bright post in front of the start."""
    post = create_box(
        np.array([1, -0.1, -2.0]), np.array([1.1, 0.1, 2]), [Material(PLAIN, 0.9, 1)] * 6
    )
    lighting = Lighting(0.002, np.zeros((1, 3)), np.zeros(1))
    colliders = [TABLE, *create_enclosure(np.array([8, 8, 2.5]))]
    return World(post, np.zeros((1, 1), np.float32), lighting, colliders, ZEROS, 0, brightness)


@pytest.mark.parametrize(
    ("position_m", "pitch_rad", "touched", "ground_m"),
    [
        ((0.92, 0, 0.3), 0, None, 0),
        ((0.94, 0, 0.3), 0, "table", 0),
        ((2, 0, 0.54), 0, None, 0.5),
        ((2, 0, 0.54), 0.5, "table", 0.5),
        ((0, -3.95, 1), 0, "wall", 0),
        ((0, 0, 2.49), 0, "ceiling", 0),
    ],
)
def test_contacts_give_touched_collider_and_ground_height(position_m, pitch_rad, touched, ground_m):
    contacts = Contacts(create_world().colliders, 0)
    contacts.set_poses(Pose(np.array(position_m), from_euler(0, pitch_rad, 0)), np.empty((0, 3, 4)))
    assert (contacts.find_contact(), contacts.compute_ground_height_m()) == (
        touched,
        pytest.approx(ground_m, abs=1e-6),
    )


def test_moving_collider_is_hit_at_its_current_pose():
    contacts, drone = Contacts([TABLE], 1), Pose(np.array([0, 2, 1.2]), np.eye(3))
    for yaw_rad, touched in ((0, None), (np.pi / 2, "table")):
        contacts.set_poses(drone, np.column_stack([from_euler(0, 0, yaw_rad), (0, 0, 1)])[None])
        assert contacts.find_contact() == touched


def create_setpoint(x_m):
    return create_struct("pilot_setpoint", {"motors_on": True, "position_m": [x_m, 0, 0.8]})


def test_simulation_climbs_over_furniture_and_reports_fall_as_crash():
    simulation = Simulation(create_world(), np.random.default_rng(0))
    for x_m, until_ms in ((0, 4000), (2, 14_000)):
        simulation.set_setpoint(create_setpoint(x_m))
        simulation.advance_to(until_ms)
    assert simulation.state.position_m[2] == pytest.approx(0.8, abs=0.03)
    assert simulation.pose.position_m[2] == pytest.approx(1.3, abs=0.03) and not simulation.touched
    simulation.set_setpoint(create_setpoint(0))
    simulation.advance_to(18_000)
    simulation.set_setpoint(create_struct("pilot_setpoint"))
    simulation.advance_to(20_000)
    assert simulation.touched == "floor"


def measure_post(yaw_rate_rps, brightness):
    """Return the post's centre column in an upper and a lower row, and its pixel count in both."""
    camera, rates_rps = (
        Camera(create_world(brightness), np.random.default_rng(0)),
        (0, 0, yaw_rate_rps),
    )
    frame = camera.capture(0, Pose(ZEROS, np.eye(3)), ZEROS, np.array(rates_rps, float))
    rows = np.where(frame[[10, 111]] > 10, frame[[10, 111]], 0)
    return rows @ np.arange(162) / rows.sum(axis=1), (rows > 0).sum()


def test_camera_while_turning_skews_post_and_blurs_with_exposure():
    (still_px, sharp), (turning_px, blurred) = measure_post(0.0, 1), measure_post(6.0, 1)
    skew_px = 6 * 91 * 101 / 122 / 218
    assert np.diff(turning_px - still_px)[0] == pytest.approx(skew_px, rel=0.25)
    assert blurred >= sharp + 6 and measure_post(6.0, 4)[1] <= blurred - 4


def test_onboard_timing_with_slow_network_or_long_percept_skips_frames():
    fast, slow = compute_onboard_timing(1_400_000, 40), compute_onboard_timing(13_000_000, 40)
    long_percept = compute_onboard_timing(1_400_000, 280)
    assert (fast.rate_hz, slow.rate_hz, long_percept.rate_hz) == (60, 12, 30)
    assert slow.latency_ms - fast.latency_ms == pytest.approx(11.6e6 / 175e3, abs=0.02)


def test_onboard_timing_beyond_camera_divider_runs_at_network_rate():
    assert compute_onboard_timing(17_500_000, 40).rate_hz == 10


def simulate_stream(rate, seed, frame_count):
    """Return the frames' timestamp errors, their delays, and the gaps between them, in ms."""
    frames = islice(STREAM_TIMINGS[rate].iter_frames(np.random.default_rng(seed)), frame_count)
    exposure_ms, timestamp_ms, arrival_ms = np.array(list(frames)).T
    assert (timestamp_ms < arrival_ms).all() and (np.diff(arrival_ms) >= 0).all()
    return timestamp_ms - exposure_ms, arrival_ms - exposure_ms, np.diff(arrival_ms)


def test_wifi_timing_has_stalls_and_timestamp_errors_in_typical_frames():
    errors_ms, delays_ms, gaps_ms = simulate_stream("wifi", 0, 2000)
    assert np.median(gaps_ms) == pytest.approx(STREAM_TIMINGS["wifi"].period_ms, rel=0.1)
    assert np.median(delays_ms) == pytest.approx(STREAM_TIMINGS["wifi"].latency_ms, rel=0.1)
    assert 800 < gaps_ms.max() < 1600 and np.abs(errors_ms).max() > 100
    assert np.ptp(np.percentile(errors_ms, [25, 75])) >= 3
    biases_ms = [np.median(simulate_stream("wifi", seed, 50)[0]) for seed in range(8)]
    assert np.ptp(biases_ms) > 5


def test_nanocockpit_timing_has_accurate_timestamps_through_stalls():
    errors_ms, delays_ms, gaps_ms = simulate_stream("nanocockpit", 0, 4000)
    assert np.median(gaps_ms) == pytest.approx(1000 / 60, abs=1) and gaps_ms.max() > 300
    assert np.median(delays_ms) == pytest.approx(STREAM_TIMINGS["nanocockpit"].latency_ms, abs=3)
    assert np.abs(errors_ms[10:]).max() <= 3


def test_confidence_intervals_match_known_values():
    assert compute_wilson_interval(0, 100) == pytest.approx((0, 0.037), abs=0.001)
    assert compute_wilson_interval(50, 100) == pytest.approx((0.404, 0.596), abs=0.001)
    assert compute_bootstrap_interval([0, 2] * 200) == pytest.approx((0.902, 1.098), abs=0.015)
    assert compute_bootstrap_interval([1]) is None
