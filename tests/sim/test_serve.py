import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from cflib.cpx import CPXFunction, CPXPacket, CPXTarget
from cflib.cpx.transports import SocketTransport
from cflib.crazyflie.log import LogConfig
from cflib.crazyflie.syncLogger import SyncLogger

from decks import poll_in_background
from lockstep import WAIT_S, run_in_lockstep
from midge.link.address import parse_address
from midge.link.radio import connected
from midge.link.stream import Stream
from midge.sim.serve import ServedDrone
from midge.sim.simulation import MAX_LANDING_MPS

pytestmark = pytest.mark.slow


def test_serve_answers_cflib_and_streams_until_ctrl_c():
    options = "avoid", "--port", "0", "--stream-port", "0", "--json"
    command = [sys.executable, "-m", "midge", "sim", "serve", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            addresses = json.loads(server.stdout.readline())
            assert addresses["uri"].startswith("udp://127.0.0.1:")
            with closing(Stream(addresses["stream"], timeout_s=WAIT_S).frames()) as frames:
                assert next(frames).image.shape == (244, 324)
            block = LogConfig("battery", 10)
            block.add_variable("pm.vbat")
            with connected(addresses["uri"], WAIT_S) as cf, SyncLogger(cf, block) as logger:
                assert [values["pm.vbat"] > 4 for _, values, _ in islice(logger, 2)] == [True] * 2
        finally:
            server.send_signal(signal.SIGINT)
        assert json.loads(server.stdout.readlines()[-1]) == {"touched": None, "distance_m": 0}
    assert server.returncode == 0


def test_served_drone_follows_cflib_setpoints_in_its_start_frame(monkeypatch):
    served = ServedDrone("avoid", "stock", "open", seed=2)
    variables, body = served.drone.variables, served.simulation.vehicle.body

    def send_repeatedly(seconds, send, *values):
        for _ in range(round(20 * seconds)):
            send(*values)
            rig.sleep(0.05)
        return [variables[f"stateEstimate.{name}"] for name in ("x", "y", "z", "yaw")]

    with run_in_lockstep(served, monkeypatch) as rig, connected(served.radio.uri, WAIT_S) as cf:
        cf.high_level_commander.takeoff(1, 2)
        rig.sleep(4)
        *position_m, yaw_deg = send_repeatedly(4, cf.commander.send_position_setpoint, 1, 0, 1, 20)
        assert position_m == pytest.approx([1, 0, 1], abs=0.1) and yaw_deg == pytest.approx(
            20, abs=5
        )
        heading_rad = served.simulation.world.heading_rad
        ahead = [np.cos(heading_rad), np.sin(heading_rad)]
        assert body["position_m"][:2] == pytest.approx(ahead, abs=0.15)
        x_m, y_m, *_ = send_repeatedly(2, cf.commander.send_hover_setpoint, 0.5, 0, 0, 1)
        assert x_m > 1.6 and np.degrees(np.arctan2(y_m, x_m - 1)) == pytest.approx(20, abs=6)
        send_repeatedly(0.6, cf.commander.send_zdistance_setpoint, 5, 8, 0, 1)
        tilt_deg = [variables[f"stateEstimate.{name}"] for name in ("roll", "pitch")]
        assert tilt_deg == pytest.approx([5, 8], abs=2) and served.simulation.touched is None
        rig.sleep(3)
        assert served.state == {"motors": "off", "locked": True, "touched": "floor"}


def test_serve_names_occupied_port_and_unknown_scenario(midge):
    status, _, stderr = midge("sim", "serve", "avoid", "--scenario", "wander")
    assert status == 2 and "cluttered" in stderr
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        status, _, stderr = midge("sim", "serve", "avoid", "--port", 0, "--stream-port", port)
    assert status == 2 and str(port) in stderr


@pytest.mark.slow
def test_served_drone_survives_motion_commander_landing(monkeypatch):
    served = ServedDrone("avoid", scenario="open")
    with run_in_lockstep(served, monkeypatch) as rig, connected(served.radio.uri, WAIT_S) as cf:
        for height_m in [*np.arange(0, 0.5, 0.04), *[0.5] * 15, *np.arange(0.5, 0, -0.04)]:
            cf.commander.send_hover_setpoint(0, 0, 0, height_m)
            rig.sleep(0.2)
        variables = served.drone.variables
        assert variables["kalman.stateZ"] == variables["stateEstimate.z"] > 0.05
        cf.commander.send_stop_setpoint()
        cf.commander.send_notify_setpoint_stop()
        rig.sleep(3)
        assert served.simulation.vehicle.body["impact_mps"] > MAX_LANDING_MPS
        assert served.state == {"motors": "off", "locked": False, "touched": None}


@pytest.mark.slow
def test_stream_connection_carries_crtp_between_image_packets():
    with closing(ServedDrone()) as served:
        transport = SocketTransport(*parse_address(served.stream.address))
        transport.writePacket(CPXPacket(CPXFunction.CRTP, CPXTarget.STM32, data=b"\xfcping"))
        served.poll = served.tick
        with poll_in_background(served):
            packets = iter(transport.readPacket, None)
            assert next(x for x in packets if x.function is CPXFunction.CRTP).data == b"\xf0ping"
            assert next(packets).function is CPXFunction.APP
        transport.disconnect()
