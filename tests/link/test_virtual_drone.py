"""The virtual Crazyflie, driven by cflib's encoders on a simulated clock."""

import math
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from cflib.crazyflie.commander import Commander
from cflib.crazyflie.high_level_commander import HighLevelCommander
from cflib.crazyflie.mem import CompressedSegment, CompressedStart, Poly4D
from cflib.crazyflie.supervisor import Supervisor

from midge.link.virtual.commander import Priority
from midge.link.virtual.drone import VirtualCrazyflie
from midge.link.virtual.setpoints import Setpoint
from midge.link.virtual.supervisor import State

ENOENT, EIO, E2BIG, ENOEXEC, ENOMEM, EBUSY, EEXIST = 2, 5, 7, 8, 12, 16, 17
"""The firmware's error numbers."""
HOVER = Setpoint("body_velocity_mps", (0.5, 0), "position_m", 1, "rate_dps", 30)


class DroneHarness:
    def __init__(self, protocol=12, **options):
        self.now_s, self.response = 1000.0, None
        self.drone = VirtualCrazyflie(lambda: self.now_s, **options)
        self.platform = SimpleNamespace(get_protocol_version=lambda: protocol)
        self.add_port_callback = lambda *_: None
        self.commander, self.high_level = Commander(self), HighLevelCommander(self)
        self.supervisor = Supervisor(self)

    def send_packet(self, packet):
        self.response = self.drone.receive_packet(bytes([packet.header]) + packet.data)

    def run_steps(self, seconds, before_step=lambda: None):
        for _ in range(round(100 * seconds)):
            self.now_s += 0.01
            before_step()
            setpoint = self.drone.step()
        return setpoint

    def send_hover(self, seconds=0.2):
        return self.run_steps(seconds, lambda: self.commander.send_hover_setpoint(0.5, 0, 30, 1))

    @property
    def state(self):
        return self.drone.supervisor.state


@pytest.fixture
def harness():
    return DroneHarness()


@pytest.mark.filterwarnings("ignore:Using legacy")
@pytest.mark.parametrize("protocol", [8, 12])
@pytest.mark.parametrize(
    ("setpoint_type", "expected"),
    [
        ("hover", Setpoint("body_velocity_mps", (1, 2), "position_m", 4, "rate_dps", 3)),
        ("velocity_world", Setpoint("velocity_mps", (1, 2), "velocity_mps", 3, "rate_dps", 4)),
        ("zdistance", Setpoint("tilt_deg", (1, 2), "position_m", 4, "rate_dps", 3)),
        ("position", Setpoint("position_m", (1, 2), "position_m", 3, "angle_deg", 4)),
    ],
)
def test_setpoint_decodes_equally_from_legacy_and_current_packets(
    protocol, setpoint_type, expected
):
    harness = DroneHarness(protocol)
    getattr(harness.commander, f"send_{setpoint_type}_setpoint")(1, 2, 3, 4)
    assert harness.run_steps(0.01) == expected


@pytest.mark.parametrize("yaw_deg", [-150, -40, 100])
def test_full_state_setpoint_decodes_position_and_yaw(harness, yaw_deg):
    half_angle_rad = math.radians(yaw_deg) / 2
    quaternion = 0, 0, math.sin(half_angle_rad), math.cos(half_angle_rad)
    harness.commander.send_full_state_setpoint(
        (1, -2, 0.5), (1, 1, 1), (2, 2, 2), quaternion, 3, 3, 3
    )
    actual = harness.run_steps(0.01)
    assert (*actual.xy, actual.z, actual.yaw) == pytest.approx((1, -2, 0.5, yaw_deg), abs=0.2)


def test_attitude_thrust_is_locked_until_zero_is_sent(harness):
    harness.commander.send_setpoint(1, 2, 3, 65000)
    assert harness.run_steps(0.01) is None
    harness.commander.send_setpoint(0, 0, 0, 0)
    harness.commander.send_setpoint(1, 2, 3, 65000)
    assert harness.run_steps(0.01) == Setpoint("tilt_deg", (1, -2), "thrust", 60000, "rate_dps", -3)
    harness.commander.send_setpoint_manual(1, 2, 3, 100, True)
    assert harness.run_steps(0.01) == Setpoint(
        "tilt_rate_dps", (1, -2), "thrust", 60000, "rate_dps", 3
    )


def test_setpoint_timeout_levels_out_then_locks(harness):
    assert harness.send_hover() == harness.run_steps(0.45) == HOVER
    assert harness.run_steps(0.15) == harness.run_steps(1.3) == Setpoint(z_mode="position_m", z=1)
    assert harness.send_hover() == HOVER
    assert harness.run_steps(2.1) is None and harness.send_hover() is None
    harness.supervisor.send_arming_request(True)
    assert harness.response == b"\x91\x81\0\0" and harness.drone.variables["supervisor.info"] & 0x40


@pytest.mark.parametrize("relaxes", [False, True])
def test_stop_setpoint_then_timeout_locks_unless_priority_is_relaxed(harness, relaxes):
    harness.send_hover()
    harness.commander.send_stop_setpoint()
    if relaxes:
        harness.commander.send_notify_setpoint_stop()
    assert harness.run_steps(1.9) is None and harness.drone.supervisor.is_flying
    harness.run_steps(0.3)
    assert harness.state is (State.LANDED if relaxes else State.LOCKED)
    harness.run_steps(4)
    assert harness.send_hover() == (HOVER if relaxes else None)


def test_commander_priority_holds_until_relaxed(harness):
    harness.send_hover()
    harness.high_level.go_to(0, 0, 2, 0, 1)
    assert harness.run_steps(0.1) == HOVER
    app_setpoint = Setpoint.from_position(0, 0, 1, 0)
    harness.drone.commander.set_setpoint(app_setpoint, Priority.EXTERNAL)
    harness.commander.send_stop_setpoint()
    assert harness.run_steps(0.1) == app_setpoint
    harness.commander.send_notify_setpoint_stop()
    assert harness.run_steps(0.01) is None


def test_manual_arming_gates_flight_and_expires_when_idle():
    harness = DroneHarness(auto_arms=False)
    harness.high_level.takeoff(1, 1)
    assert harness.response[-1] == EBUSY and harness.run_steps(0.2) is None
    harness.supervisor.send_arming_request(True)
    harness.run_steps(29)
    assert harness.state is State.READY
    harness.run_steps(2)
    assert harness.send_hover() is None
    harness.supervisor.send_arming_request(True)
    assert harness.send_hover() == HOVER
    harness.supervisor.send_arming_request(False)
    assert harness.send_hover() is None


@pytest.mark.filterwarnings("ignore:The supervisor subsystem")
@pytest.mark.parametrize("protocol", [10, 12])
def test_emergency_stop_and_keep_alive_timeout_lock_drone(protocol):
    stopped_harness, watched_harness = DroneHarness(protocol), DroneHarness(protocol)
    stopped_harness.send_hover()
    stopped_harness.supervisor.send_emergency_stop()
    assert stopped_harness.send_hover(0.05) is None
    watched_harness.supervisor.send_emergency_stop_watchdog()
    assert watched_harness.send_hover(0.9) == HOVER and watched_harness.send_hover(0.2) is None
    assert stopped_harness.state is watched_harness.state is State.LOCKED


@pytest.mark.parametrize(("up_g", "after_s"), [(-1, 0.1), (0.3, 1)])
def test_tumble_blocks_flight_until_upright_and_recovered(harness, up_g, after_s):
    harness.send_hover()
    harness.drone.variables["acc.z"] = up_g
    assert harness.send_hover(after_s) == HOVER and harness.send_hover(0.1) is None
    harness.supervisor.send_crash_recovery_request()
    harness.drone.variables["acc.z"] = 1
    assert harness.send_hover(0.5) is None and harness.state is State.CRASHED
    harness.supervisor.send_crash_recovery_request()
    assert harness.send_hover(0.5) == HOVER


def test_high_level_commander_follows_planned_trajectories(harness):
    def get_pose_after(seconds):
        setpoint = harness.run_steps(seconds)
        return pytest.approx((*setpoint.xy, setpoint.z, setpoint.yaw), abs=1e-3)

    harness.drone.variables.update({"stateEstimate.x": 2, "stateEstimate.yaw": 170})
    harness.high_level.takeoff(1, 2, group_mask=2)
    assert harness.run_steps(0.1) is None
    harness.high_level.takeoff(1, 2, yaw=None)
    rest_to_rest = np.polyval([-20, 70, -84, 35, 0, 0, 0, 0], 0.25)
    assert get_pose_after(0.5) == (2, 0, rest_to_rest, 170) and get_pose_after(4) == (2, 0, 1, 170)
    harness.high_level.go_to(0, 1, 0, math.radians(20), 1, relative=True, linear=True)
    assert get_pose_after(0.25) == (2, 0.25, 1, 175)
    harness.high_level.go_to(0, 0, 1, math.radians(-170), 2)
    assert harness.run_steps(0.02).xy[1] == pytest.approx(0.27, abs=1e-3), (
        "velocity must be continuous"
    )
    assert get_pose_after(2) == (0, 0, 1, 190)
    harness.high_level.land(0, 1, yaw=None)
    assert get_pose_after(0.5) == (0, 0, 0.5, 190)
    assert harness.run_steps(3) is None and harness.state is State.LANDED


def test_log_blocks_keep_periods_and_enforce_limits(harness):
    def send_control(*data):
        return harness.drone.receive_packet(bytes([0x5D, *data]))[-1]

    x = 7, harness.drone.variables.names.index("stateEstimate.x"), 0
    harness.drone.variables["stateEstimate.x"] = 1.5
    assert [
        send_control(6, 1, *x),
        send_control(6, 1),
        send_control(3, 2, 1),
        send_control(3, 1, 10),
    ] == [0, EEXIST, ENOENT, 0]
    harness.run_steps(0.55)
    samples = [struct.unpack("<BBHxf", packet) for packet in harness.drone.transmit_queue]
    assert [sample[2] for sample in samples] == pytest.approx([100, 200, 300, 400, 500], abs=10)
    assert {(*sample[:2], sample[3]) for sample in samples} == {(0x52, 1, 1.5)}
    statuses = [send_control(7, 1, *x * 5), send_control(7, 1, *x), send_control(7, 1, 1, 255, 0)]
    assert statuses == [0, E2BIG, ENOENT]
    assert [send_control(6, number) for number in range(2, 18)] == [0] * 15 + [ENOMEM]


def test_fuzzed_packets_raise_nothing_and_keep_setpoints_finite():
    rng, setpoint_count = np.random.default_rng(0), 0
    for _ in range(20):
        harness = DroneHarness()
        for _ in range(300):
            header = rng.choice([2, 3, 4, 5, 6, 7, 7, 8, 8, 9, 13, 15]) << 4 | rng.integers(4)
            size = rng.choice([rng.integers(34), 15, 16, 18, 25])
            datagram = bytes([header, rng.integers(14), rng.integers(2)]) + rng.bytes(31)
            response = harness.drone.receive_packet(datagram[:size])
            assert response is None or len(response) <= 31
            if setpoint := harness.run_steps(0.01):
                setpoint_count += 1
                assert np.isfinite([*setpoint.xy, setpoint.z, setpoint.yaw]).all()
    assert setpoint_count > 100


def upload_trajectory(harness, pieces, **definition):
    """Write cflib's `pieces` to the trajectory memory at offset 8, as trajectory 3."""
    data = b"".join(piece.pack() for piece in pieces)
    for offset in range(0, len(data), 24):
        request = struct.pack("<BBI", 0x42, 1, 8 + offset) + data[offset : offset + 24]
        assert harness.drone.receive_packet(request) == request[:6] + b"\0"
    harness.high_level.define_trajectory(3, 8, len(pieces), **definition)


def get_pose(setpoint):
    return (*setpoint.xy, setpoint.z, setpoint.yaw)


@pytest.mark.parametrize(
    ("options", "expected_at_half_second", "expected_end"),
    [
        ({}, (0.5, 0, 1, 0), (1, 4, 1, 0)),
        ({"time_scale": 0.25}, (1, 1, 1, 0), (1, 4, 1, 0)),
        ({"reversed": True}, (1, 2.25, 1, 0), (0, 0, 1, 0)),
        ({"relative_position": True}, (0.5, 0, 2, 0), (1, 4, 2, 0)),
        ({"relative_position": True, "relative_yaw": True}, (0, 0.5, 2, 90), (-4, 1, 2, 90)),
    ],
)
def test_planner_flies_uploaded_trajectory(options, expected_at_half_second, expected_end, harness):
    def create_piece(duration_s, *axes):
        return Poly4D(duration_s, *(Poly4D.Poly([*axis, *[0] * 8][:8]) for axis in axes))

    upload_trajectory(
        harness, [create_piece(1, [0, 1], [], [1]), create_piece(2, [1], [0, 0, 1], [1])]
    )
    harness.high_level.takeoff(2, 0.1, yaw=math.pi / 2)
    harness.run_steps(0.2)
    harness.high_level.start_trajectory(3, **options)
    assert get_pose(harness.run_steps(0.5)) == pytest.approx(expected_at_half_second, abs=1e-4)
    assert get_pose(harness.run_steps(2.6)) == pytest.approx(expected_end, abs=1e-4)
    assert harness.drone.variables["ctrltarget.z"] == pytest.approx(expected_end[2])


def test_planner_flies_compressed_trajectory_only_at_its_own_speed(harness):
    pieces = [
        CompressedStart(0, 0, 1, 0),
        CompressedSegment(1, [2], [0, 1, 0], [], [math.pi / 2]),
        CompressedSegment(1, [], [], [1] * 6 + [2], []),
    ]
    upload_trajectory(harness, pieces, type=HighLevelCommander.TRAJECTORY_TYPE_POLY4D_COMPRESSED)
    harness.high_level.start_trajectory(3, time_scale=2)
    assert harness.response[-1] == ENOEXEC and harness.run_steps(0.1) is None
    harness.high_level.start_trajectory(3)
    assert get_pose(harness.run_steps(0.5)) == pytest.approx((1, 3 / 8, 1, 45))
    assert get_pose(harness.run_steps(1)) == pytest.approx((2, 0, 1 + 0.5**7, 90))


@pytest.mark.parametrize(
    ("pieces", "time_scale"), [([], 1), ([Poly4D(math.nan)], 1), ([Poly4D(1)], -1)]
)
def test_planner_ignores_invalid_trajectory(pieces, time_scale, harness):
    upload_trajectory(harness, pieces)
    harness.high_level.start_trajectory(3, time_scale)
    assert harness.response is None and harness.run_steps(0.1) is None


def test_memory_rejects_access_past_its_end(harness):
    for request in (struct.pack("<BBIB", 0x41, 1, 4095, 2), struct.pack("<BBIH", 0x42, 1, 4095, 0)):
        assert harness.drone.receive_packet(request) == request[:6] + bytes([EIO])
