"""The GAP8 app's camera start-up and failures, as the STM32 app and the deck's LED show them."""

import itertools
from functools import cache

import numpy as np
import pytest

from midge.firmware.apps import Apps
from midge.firmware.messages import DeckStatus
from midge.sim.chips import himax_registers as himax
from midge.sim.chips.clock import EventClock
from midge.sim.chips.gap8 import VirtualGap8
from midge.sim.chips.stm32 import VirtualStm32

FRAME = np.full((122, 162), 100, np.uint8)
STEP_US = 10_000
load_apps = cache(Apps.of)


class DeckBench:
    """Both apps, joined by the UART, with a camera that sees `frame`."""

    def __init__(self):
        apps, self.clock, self.frame = load_apps("follow"), EventClock(), FRAME
        self.stm32 = VirtualStm32(apps.generate_stm32_files(), lambda: self.clock.now_us / 1e6)
        self.gap8 = VirtualGap8(apps, self.clock, lambda: self.frame, self.stm32.receive_byte)
        self.camera, self.registers = self.gap8.camera, self.gap8.camera.registers

    def run_for(self, duration_s):
        """Return the LED's state at each step."""
        led_states = []
        for _ in range(round(1e6 * duration_s / STEP_US)):
            self.gap8.advance_to(self.clock.now_us + STEP_US)
            self.stm32.step()
            led_states.append(self.gap8.is_led_on)
        return led_states

    def get_variable(self, name):
        return self.stm32.drone.variables[f"midge.{name}"]


@pytest.fixture
def bench():
    return DeckBench()


@pytest.mark.slow
@pytest.mark.parametrize("semantics", himax.HoldSemantics, ids=lambda semantics: semantics.name)
def test_settings_take_effect_under_either_hold_semantics(semantics, bench):
    bench.registers.semantics = semantics
    bench.run_for(0.6)
    percept_count = bench.get_variable("percepts")
    assert all(bench.run_for(0.5))
    assert bench.get_variable("percepts") - percept_count == 30
    registers = bench.registers
    assert registers.active[himax.ORIENTATION] == registers.active[himax.BINNING] == 3
    words = himax.FRAME_LINES, himax.LINE_CLOCKS, himax.MAX_EXPOSURE_LINES
    assert [registers.get_word(address) for address in words] == [400, 250, 240]
    assert (bench.camera.start_count, bench.get_variable("deck")) == (1, DeckStatus.RUNNING)


@pytest.mark.parametrize(
    ("semantics", "values", "is_applied"),
    [
        (himax.HoldSemantics.HOLD, [1], False),
        (himax.HoldSemantics.HOLD, [0], True),
        (himax.HoldSemantics.COMMIT, [1], True),
        (himax.HoldSemantics.COMMIT, [0], False),
        (himax.HoldSemantics.COMMIT, [1, 0], False),
    ],
)
def test_virtual_registers_apply_write_by_semantics(semantics, values, is_applied):
    registers = himax.HimaxRegisters()
    registers.semantics, registers.clock_hz = semantics, 6e6
    registers.reset()
    registers.next_frame_us = 0
    registers.write_byte(himax.ORIENTATION, 3)
    for value in values:
        registers.write_byte(himax.GROUP_HOLD, value)
    registers.advance_to(100_000)
    assert registers.read_byte(himax.ORIENTATION) == 3
    assert (registers.active.get(himax.ORIENTATION) == 3) == is_applied


def test_bootloader_text_damages_no_message(bench):
    bench.run_for(0.25)
    assert bench.get_variable("deck") == DeckStatus.STARTING
    bench.run_for(0.4)
    assert bench.get_variable("percepts") > 5
    assert bench.get_variable("damaged") == bench.get_variable("missed") == 0


def test_unreadable_registers_do_not_prevent_start(bench):
    addresses = himax.FRAME_COUNT, 0x342, 0x343, 0x2100, 0x2101, 0x3067
    bench.registers.read_overrides = dict.fromkeys(addresses, 0x55)
    bench.run_for(1)
    assert (bench.camera.start_count, bench.get_variable("deck")) == (1, DeckStatus.RUNNING)


@pytest.mark.parametrize(
    ("fault", "value", "expected"),
    [
        ("read_overrides", {himax.ORIENTATION: 0}, DeckStatus.SETTINGS_REJECTED),
        ("ignored_addresses", {0x342, 0x343}, DeckStatus.WRONG_FRAME_PERIOD),
    ],
)
def test_configuration_failure_stops_after_ten_attempts(fault, value, expected, bench):
    setattr(bench.registers, fault, value)
    bench.run_for(6)
    assert (bench.camera.start_count, bench.get_variable("percepts")) == (10, 0)
    assert bench.get_variable("deck") == expected


@pytest.mark.parametrize(
    ("device", "fault", "value", "expected"),
    [
        ("gap8", "max_core_mv", 1000, DeckStatus.CLOCK_FAILED),
        ("gap8", "free_l2_bytes", 30_000, DeckStatus.NETWORK_FAILED),
        ("camera", "is_bus_dead", True, DeckStatus.NO_SENSOR),
    ],
)
def test_start_failure_is_reported_and_flashed(device, fault, value, expected, bench):
    setattr(getattr(bench, device), fault, value)
    bench.run_for(0.25)
    led_states = bench.run_for(0.4 * (expected + 3))
    assert sum(now and not before for before, now in itertools.pairwise(led_states)) == expected
    assert (bench.get_variable("deck"), bench.get_variable("percepts")) == (expected, 0)


def test_recovery_survives_dead_bus(bench):
    bench.run_for(0.5)
    bench.frame = None
    bench.run_for(2)
    assert bench.camera.start_count > 4 and bench.get_variable("deck") == DeckStatus.NO_FRAMES
    bench.camera.is_bus_dead = True
    bench.run_for(1.5)
    assert bench.get_variable("deck") == DeckStatus.NO_SENSOR
    bench.frame, bench.camera.is_bus_dead = FRAME, False
    bench.run_for(0.6)
    assert bench.get_variable("deck") == DeckStatus.RUNNING


def test_status_becomes_silent_without_messages(bench):
    bench.run_for(0.6)
    bench.gap8.advance_to = bench.clock.advance_to
    bench.run_for(1.6)
    assert bench.get_variable("deck") == DeckStatus.SILENT
