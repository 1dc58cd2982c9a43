"""The virtual Crazyflie with the unmodified cflib, over UDP."""

import itertools
import queue
import socket
import sys
import time
from types import SimpleNamespace

import pytest
from cflib.crazyflie.log import LogConfig
from cflib.crazyflie.mem import MemoryElement
from cflib.crazyflie.syncLogger import SyncLogger
from cflib.positioning.motion_commander import MotionCommander

from decks import poll_in_background
from midge.core.errors import MidgeError
from midge.link.radio import connected
from midge.link.virtual.crtp_server import CrtpServer
from midge.link.virtual.drone import VirtualCrazyflie
from midge.link.virtual.table import Entry

TIMEOUT_S = 60


@pytest.fixture(scope="module")
def link():
    """The drone's clock advances 0.1 ms per poll, so CPU load cannot trigger its watchdogs."""
    now_s, setpoints = [0.0], []
    variables = {f"app.v{index}": Entry("int16", -index) for index in range(12)}
    drone = VirtualCrazyflie(lambda: now_s[0], variables, {"app.gain": Entry(initial=0.5)})

    def step_drone():
        now_s[0] += 0.0001
        setpoints.append(drone.step())

    with poll_in_background(CrtpServer(drone, ("127.0.0.1", 0)), step_drone) as server:  # noqa: SIM117
        with connected(server.uri, TIMEOUT_S) as cf:
            yield SimpleNamespace(cf=cf, drone=drone, server=server, setpoints=setpoints)


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def test_parameters_update_in_both_directions(link):
    parameters, writes, defaults = link.cf.param, queue.Queue(), queue.Queue()
    link.drone.parameters.on_write = lambda *write: writes.put(write)
    assert [parameters.get_value(name) for name in ("deck.bcFlow2", "app.gain")] == ["1", "0.5"]
    parameters.set_value("app.gain", 2.25)
    assert writes.get(timeout=TIMEOUT_S) == ("app.gain", 2.25)
    parameters.set_value_raw("app.gain", 6, 3.0)
    assert writes.get(timeout=TIMEOUT_S) == ("app.gain", 3)
    link.drone.parameters["app.gain"] = -1
    wait_until(lambda: parameters.get_value("app.gain") == "-1.0")
    parameters.get_default_value("app.gain", lambda _, value: defaults.put(value))
    assert defaults.get(timeout=TIMEOUT_S) == 0.5
    with pytest.raises(AttributeError, match="read-only"):
        parameters.set_value("deck.bcAI", 0)


def test_sync_logger_receives_block_created_in_two_packets(link):
    link.drone.variables["stateEstimate.yaw"] = 12.5
    block, expected = LogConfig("many", 10), {f"app.v{index}": -index for index in range(12)}
    for name in expected:
        block.add_variable(name, "int16_t")
    block.add_variable("stabilizer.yaw", "FP16")
    with SyncLogger(link.cf, block) as logger:
        (first_ms, values, _), (second_ms, _, _) = itertools.islice(logger, 2)
    assert values == expected | {"stabilizer.yaw": 12.5} and second_ms - first_ms in (9, 10, 11)


def test_app_channel_console_and_supervisor_respond(link):
    received, console = queue.Queue(), []
    link.cf.appchannel.packet_received.add_callback(received.put)
    link.cf.console.receivedChar.add_callback(console.append)
    link.cf.appchannel.send_packet(bytes(range(30)))
    wait_until(lambda: link.drone.app_receive_queue)
    link.drone.send_app(link.drone.app_receive_queue.popleft()[::-1])
    assert received.get(timeout=TIMEOUT_S) == bytes(range(30))[::-1]
    link.cf.high_level_commander.spiral(1, 1, 1, 0, 1)
    wait_until(lambda: "".join(console) == "high-level command 11 is not supported\n")
    wait_until(lambda: link.cf.supervisor.can_fly and link.cf.supervisor.is_auto_armed)


@pytest.mark.slow
def test_motion_commander_takes_off_moves_and_lands(link):
    def match_setpoint(xy, yaw_dps):
        return lambda: (
            (setpoint := link.setpoints[-1]) and (setpoint.xy, setpoint.yaw) == (xy, yaw_dps)
        )

    commander = MotionCommander(link.cf)
    commander.take_off(0.3, velocity=1)
    try:
        commander.start_forward(0.5)
        wait_until(match_setpoint((0.5, 0), 0))
        commander.start_turn_left(90)
        wait_until(match_setpoint((0, 0), 90))
        assert link.setpoints[-1].z >= 0.2
    finally:
        commander.land(velocity=1)
    wait_until(lambda: link.setpoints[-1] is None and link.drone.commander.priority == 1)


def test_crtp_server_keeps_client_after_scan_and_drops_packets_out_of_range():
    server = CrtpServer(VirtualCrazyflie(), ("127.0.0.1", 0))
    with socket.socket(type=socket.SOCK_DGRAM) as client, socket.socket(type=client.type) as scan:
        for connection in (client, scan):
            connection.settimeout(TIMEOUT_S)
            connection.connect(("127.0.0.1", int(server.uri.rpartition(":")[2])))
        server.in_range = False
        client.send(b"\xfclost")
        server.poll()
        server.in_range = True
        with poll_in_background(server):
            client.send(b"\xfcping")
            assert client.recv(99) == b"\xf0ping"
            scan.send(b"\xff")
            assert scan.recv(99) == b"\xf3"
            server.drone.send_app(b"hi")
            assert client.recv(99) == b"\xd2hi"


def test_connect_reports_timeout_and_malformed_uri():
    with socket.socket(type=socket.SOCK_DGRAM) as silent_socket:
        silent_socket.bind(("127.0.0.1", 0))
        uris = {
            f"udp://127.0.0.1:{silent_socket.getsockname()[1]}": "no response",
            "nonsense": "malformed",
        }
        for uri, message in uris.items():
            with pytest.raises(MidgeError, match=message), connected(uri, 0.1):
                pass


def test_connect_without_cflib_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cflib", None)
    with (
        pytest.raises(MidgeError, match=r"pip install '\.\[fly\]'"),
        connected("udp://127.0.0.1:1"),
    ):
        pass


def test_cflib_reads_decks_and_radio_configuration_from_memories(link):
    decks, updates = link.cf.mem.get_mems(MemoryElement.TYPE_1W), queue.Queue()
    assert [deck.elements["Board name"] for deck in decks if deck.valid] == ["bcFlow2", "bcAI"]
    link.cf.mem.get_mems(MemoryElement.TYPE_I2C)[0].update(updates.put)
    eeprom = updates.get(timeout=TIMEOUT_S)
    assert eeprom.valid and eeprom.elements["radio_address"] == 0xE7E7E7E7E7


def test_cflib_stores_and_clears_persistent_parameter(link):
    def call_and_wait(function):
        results = queue.Queue()
        function("ring.effect", lambda _, result: results.put(result))
        return results.get(timeout=TIMEOUT_S)

    parameters = link.cf.param
    parameters.set_value("ring.effect", 10)
    assert call_and_wait(parameters.persistent_store)
    assert call_and_wait(parameters.persistent_get_state) == (True, 6, 10)
    assert call_and_wait(parameters.persistent_clear)
    assert call_and_wait(parameters.persistent_get_state) == (False, 6, None)
