"""What the STM32 app accepts from the GAP8, and what it relays between the GAP8 and the PC."""

import struct
from dataclasses import replace
from functools import cache

import pytest

from midge.firmware.apps import Apps, compute_behaviour_id
from midge.firmware.messages import (
    PROTOCOL_VERSION,
    DeckOptics,
    DeckStage,
    DeckStatus,
    FrameRequest,
    FrameRow,
    Message,
    MessageDecoder,
    SelfTest,
    StatusMessage,
)
from midge.link.crtp import Port, decode_packet
from midge.pilot.enums import Failure, Phase
from midge.sim.chips.stm32 import VirtualStm32
from midge.vision.perception import Boxes, FlowVectors

pytestmark = pytest.mark.slow
OPTICS = DeckOptics(88.0, 75.5, 66.25, -0.0625, 0.0, 0.375)
REQUEST, ROW = FrameRequest(7, 0, 1).to_message(), FrameRow(7, 1, 0, bytes(162)).to_message()


@cache
def load_stm32_app():
    apps = Apps.of("follow")
    return apps.generate_stm32_files(), compute_behaviour_id(apps.config.behaviour)


class ScriptedBench:
    """The STM32 app at rest, with a GAP8 that sends a percept at every step."""

    def __init__(self):
        files, self.behaviour_id = load_stm32_app()
        self.step_count, self.perception, self.uart_bytes = 0, Boxes(), bytearray()
        self.stm32 = VirtualStm32(files, lambda: self.step_count / 100)
        self.stm32.send_to_deck, self.drone = self.uart_bytes.extend, self.stm32.drone

    def __getitem__(self, name):
        return self.drone.variables[f"midge.{name}"]

    def send_uart(self, message):
        for byte in message.encode_bytes():
            self.stm32.receive_byte(byte)

    def send_status(self, **changes):
        state = DeckStatus.RUNNING, PROTOCOL_VERSION, DeckStage.RUNNING, SelfTest.PASSED
        status = StatusMessage(*state, self.behaviour_id, self.perception.kind, *[0] * 6, OPTICS)
        self.send_uart(replace(status, **changes).to_message())

    def send_percept(self):
        # The pilot ignores a flow percept without a gap in ms, or one that repeats the last.
        content = bytes([133, 0]).ljust(self.perception.payload_bytes, bytes([self.step_count % 2]))
        payload = content + struct.pack("<I", self.behaviour_id)
        self.send_uart(Message(self.perception.kind, self.step_count, 10, payload))

    def run_steps(self, step_count):
        for _ in range(step_count):
            self.step_count += 1
            self.send_percept()
            self.stm32.step()
            self.drone.step()

    def read_relayed_messages(self):
        packets = map(decode_packet, self.drone.transmit_queue)
        data = b"".join(data for port, _, data in packets if port == Port.PLATFORM)
        self.drone.transmit_queue.clear()
        return list(MessageDecoder().decode_bytes(data))


@pytest.fixture
def bench():
    return ScriptedBench()


@pytest.mark.parametrize("perception", [Boxes(), FlowVectors()])
def test_status_selects_behaviour_and_optics(perception, bench):
    bench.perception = perception
    bench.run_steps(40)
    assert (bench["deck"], bench["percepts"], bench["stage"]) == (DeckStatus.STARTING, 0, 255)
    bench.send_status()
    bench.run_steps(100)
    names = "kind", "focal", "centreX", "centreY", "k1", "k2", "threshold"
    actual = [bench.drone.parameters[f"midgeDeck.{name}"] for name in names]
    assert actual == [perception.kind, *OPTICS]
    assert (bench["ready"], bench["damaged"], bench["stage"]) == (1, 0, DeckStage.RUNNING)
    bench.drone.parameters["midge.fly"] = 1
    bench.run_steps(5)
    assert bench["phase"] == Phase.TAKING_OFF


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (None, DeckStatus.WRONG_VERSION),
        ({"protocol_version": PROTOCOL_VERSION + 1}, DeckStatus.WRONG_VERSION),
        ({"behaviour_id": 1}, DeckStatus.WRONG_BEHAVIOUR),
        ({"percept_kind": FlowVectors.kind}, DeckStatus.WRONG_BEHAVIOUR),
    ],
)
def test_app_refuses_take_off_with_mismatched_gap8(changes, expected, bench):
    if changes:
        bench.send_status(**changes)
    bench.run_steps(160)
    bench.drone.parameters["midge.fly"] = 1
    bench.run_steps(5)
    assert (bench["deck"], bench["percepts"], bench["fly"]) == (expected, 0, 0)
    assert (bench["phase"], bench["trouble"]) == (Phase.GROUNDED, Failure.NO_PERCEPTS)


def test_frame_transfer_blocks_take_off_and_flight_blocks_transfer(bench):
    def request_frame():
        bench.drone.app_receive_queue.append(REQUEST.encode_bytes())
        bench.send_uart(ROW)
        bench.run_steps(1)
        sent, bench.uart_bytes[:] = bytes(bench.uart_bytes), b""
        return sent, bench.read_relayed_messages()

    bench.send_status()
    bench.run_steps(100)
    assert request_frame() == (REQUEST.encode_bytes(), [ROW])
    bench.drone.parameters["midge.fly"] = 1
    bench.run_steps(300)
    assert (bench["phase"], bench["fly"], bench["ready"]) == (Phase.GROUNDED, 0, 1)
    bench.drone.parameters["midge.fly"] = 1
    bench.run_steps(5)
    assert bench["phase"] == Phase.TAKING_OFF and request_frame() == (b"", [])


def test_relay_drops_whole_messages_and_leaves_room_in_radio_queue(bench):
    for _ in range(40):
        bench.send_uart(ROW)
        bench.run_steps(1)
    assert len(bench.drone.transmit_queue) == 168 and bench.read_relayed_messages() == [ROW] * 28


def test_backlog_of_flow_percepts_is_mapped_one_per_step(bench):
    bench.perception = FlowVectors()
    bench.send_status()
    bench.stm32.step()
    for _ in range(3):
        bench.send_percept()
    for expected_count in (1, 2, 3, 3):
        bench.stm32.step()
        assert bench["percepts"] == expected_count
