"""Both apps' own C, joined byte for byte, flying the simulator."""

import struct
from contextlib import ExitStack, closing

import numpy as np
import pytest

from midge.behaviours.follow.metrics import TARGET_OFFSET_M
from midge.firmware.apps import Apps, compute_behaviour_id
from midge.firmware.messages import DeckStatus, MessageDecoder
from midge.link.crtp import Port, encode_packet
from midge.link.virtual.supervisor import State
from midge.pilot.enums import Failure, Phase
from midge.sim.chips import himax_registers
from midge.sim.chips.clock import EventClock
from midge.sim.chips.emulated_gap8 import EmulatedGap8
from midge.sim.chips.gap8 import VirtualGap8
from midge.sim.serve import TICK_MS, ServedDrone
from midge.vision.flow import FlowPerceiver
from midge.vision.perception import PerceptKind

pytestmark = pytest.mark.slow


class StandaloneDrone:
    """A drone without a radio link."""

    def __init__(self, served):
        self.served, self.drone = served, served.drone
        self.body = served.simulation.vehicle.body
        self.drone.parameters["midge.tethered"] = 0

    def __getitem__(self, name):
        return self.drone.variables[f"midge.{name}"]

    def run_for(self, duration_s):
        for _ in range(round(1000 * duration_s / TICK_MS)):
            self.served.tick()

    def take_off(self):
        self.run_for(1)
        self.drone.parameters["midge.fly"] = 1
        self.run_for(3.5)
        assert self.body["position_m"][2] > 0.4

    def assert_landed(self):
        assert self["phase"] == Phase.GROUNDED and self.body["position_m"][2] == 0
        assert self.served.state["touched"] is None
        assert self.drone.supervisor.state is not State.LOCKED


@pytest.fixture
def create_drone():
    with ExitStack() as stack:
        yield lambda behaviour, scenario=None: StandaloneDrone(
            stack.enter_context(closing(ServedDrone(behaviour, "onboard", scenario, seed=1)))
        )


def test_apps_follow_despite_corrupted_and_lost_bytes(create_drone):
    drone, rng = create_drone("follow"), np.random.default_rng(0)
    receive = drone.served.stm32.receive_byte

    def receive_with_errors(byte):
        sample = rng.random()
        if sample > 0.002:
            receive(byte ^ (sample < 0.004) << int(rng.integers(8)))

    drone.served.stm32.receive_byte = receive_with_errors
    drone.take_off()
    errors_m, led_states = [], set()
    for _ in range(100):
        drone.run_for(0.05)
        palm_m = drone.served.simulation.world_state.truth["palm_m"]
        errors_m.append(np.linalg.norm(palm_m + TARGET_OFFSET_M - drone.body["position_m"]))
        led_states.add(tuple(drone.served.stm32.leds.values()))
    # The first 2 s are for measuring the hand.
    assert np.mean(errors_m[40:]) < 0.12 and led_states == {(True, True), (False, False)}
    assert drone["damaged"] > 50 and drone["missed"] > 50
    assert (drone["percepts"] + drone["missed"]) / (drone.served.get_time_s() - 0.45) > 59
    drone.drone.parameters["midge.fly"] = 0
    drone.run_for(6)
    drone.assert_landed()


def test_app_takes_off_only_on_request_and_clears_refused_request(create_drone):
    drone = create_drone("follow")
    drone.drone.supervisor.auto_arms = drone.drone.supervisor.is_armed = False
    drone.drone.parameters["midge.fly"] = 1
    drone.run_for(1.5)
    assert (drone["trouble"], drone["ready"], drone["fly"]) == (Failure.NO_ESTIMATE, 1, 0)
    assert drone.served.took_off_s == np.inf and not drone.drone.supervisor.is_armed
    drone.take_off()
    drone.drone.receive_packet(encode_packet(Port.SETPOINT, 0, b"\0"))
    drone.run_for(0.02)
    assert drone.served.state["motors"] == "off" and (drone["fly"], drone["trouble"]) == (0, 102)


def test_only_setpoint_update_outranks_radio_task(create_drone):
    drone, priorities = create_drone("follow"), set()
    stm32, commander = drone.served.stm32, drone.drone.commander
    set_setpoint = commander.set_setpoint
    commander.set_setpoint = lambda *values: (
        priorities.add(stm32.task_priority) or set_setpoint(*values)
    )
    drone.run_for(1)
    priorities.clear()
    drone.drone.parameters["midge.fly"] = 1
    drone.run_for(0.3)
    assert max(priorities) == 3 and stm32.task_priority == 0


def test_apps_recover_from_lost_capture_and_land_without_camera(create_drone):
    drone = create_drone("follow")
    drone.take_off()
    drone.served.is_frozen = True
    drone.run_for(0.05)
    drone.served.is_frozen, before = False, drone["percepts"]
    drone.run_for(1)
    assert drone["percepts"] - before > 34 and drone["phase"] == Phase.FOLLOWING
    drone.served.is_frozen = True
    drone.run_for(7)
    assert drone["trouble"] == Failure.NO_PERCEPTS and not any(drone.served.stm32.leds.values())
    assert drone["deck"] == DeckStatus.NO_FRAMES
    drone.assert_landed()


@pytest.mark.parametrize("level", [0, 254])
def test_avoid_with_blank_image_stays_near_start(level, create_drone):
    drone, rng = create_drone("avoid", "open"), np.random.default_rng(0)
    drone.served.simulation.capture = lambda: rng.integers(level, level + 2, (122, 162), np.uint8)
    drone.run_for(1)
    drone.drone.parameters["midge.fly"] = 1
    drone.run_for(7)
    assert drone["percepts"] > 200 and np.hypot(*drone.body["position_m"][:2]) < 0.5


def test_stm32_timestamps_exposures_within_two_milliseconds(create_drone):
    drone, exposures_ms, decoder = create_drone("follow"), [], MessageDecoder()
    simulation, capture = drone.served.simulation, drone.served.simulation.capture
    simulation.capture = lambda: exposures_ms.append(simulation.now_ms) or capture()
    timestamps_ms = []
    drone.drone.send_app = lambda data: timestamps_ms.extend(
        message.time_ms
        for message in decoder.decode_bytes(data)
        if message.kind == PerceptKind.BOXES
    )
    drone.drone.parameters["midge.echo"], drone.served.stm32.is_connected = 1, lambda: True
    drone.run_for(1)
    assert len(timestamps_ms) > 30 and drone.served.stm32.baud == drone.served.gap8.baud == 115200
    assert np.abs(np.subtract(timestamps_ms, exposures_ms[2:][: len(timestamps_ms)])).max() <= 2
    assert drone["deckMs"] < drone["delayMs"] <= 35


@pytest.mark.parametrize(("deck_type", "count"), [(VirtualGap8, 11), (EmulatedGap8, 3)])
@pytest.mark.parametrize(("behaviour", "rate_hz"), [("follow", 60), ("avoid", 30)])
def test_gap8_sends_same_percepts_as_pc(behaviour, rate_hz, deck_type, count, palm_frame):
    """Equality shows that frames are upright and unwrapped, and that both pair the same ones."""
    apps, clock, exposures, decoder = Apps.of(behaviour), EventClock(), [], MessageDecoder()

    def capture_frame():
        exposures.append((np.roll(palm_frame[0], len(exposures), 1), clock.now_us / 1000))
        return exposures[-1][0]

    kind, messages, arrivals_ms = apps.config.behaviour.perception.kind, [], []

    def receive_byte(byte):
        for message in decoder.decode_bytes(bytes([byte])):
            if message.kind == kind:
                messages.append(message), arrivals_ms.append(clock.now_us / 1000)

    gap8 = deck_type(apps, clock, capture_frame, receive_byte)
    while len(messages) < count and clock.now_us < 2_000_000:
        gap8.advance_to(clock.now_us + 2000)
    assert np.diff(arrivals_ms) == pytest.approx(1000 / rate_hz, abs=0.5)
    assert np.diff([time_ms for _, time_ms in exposures]) == pytest.approx(1000 / rate_hz, abs=0.01)
    if behaviour == "avoid":
        perceiver = FlowPerceiver(apps.network)
        percepts = [
            perceiver.compute_percept(frame, int(ms - exposures[2][1]))
            for frame, ms in exposures[2:]
        ]
    else:
        percepts = [apps.network.run_quantized([frame]).outputs[0] for frame, _ in exposures[2:]]
    behaviour_id = struct.pack("<I", compute_behaviour_id(apps.config.behaviour))
    expected = [percept.tobytes() + behaviour_id for percept in percepts if percept is not None]
    start = 2 * (behaviour == "avoid")
    assert len(messages) == count and [message.sequence for message in messages[:3]] == [1, 2, 3]
    assert [message.payload[start:] for message in messages] == [
        payload[start:] for payload in expected[: len(messages)]
    ]
    assert not start or {struct.unpack_from("<H", message.payload) for message in messages} == {
        (133,)
    }
    registers = gap8.camera.registers
    assert gap8.camera.start_count == 1 and registers.active[himax_registers.AUTOMATIC] == 1
    max_exposure_lines = registers.get_word(himax_registers.MAX_EXPOSURE_LINES)
    assert registers.get_duration_us(max_exposure_lines) == pytest.approx(10_000, abs=1)
    assert gap8.clocks_hz == pytest.approx([246e6, 175e6], rel=2e-4)
