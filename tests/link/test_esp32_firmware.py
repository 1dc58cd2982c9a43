"""A deck with NanoCockpit's ESP32 firmware, as `record`, `fly` and `flash` report it."""

import socket
from pathlib import Path

import pytest
from cflib.bootloader import Bootloader

from decks import create_panning_frames, encode_stream, poll_in_background, serve_scripted_deck
from lockstep import run_in_lockstep
from midge.firmware import flashing
from midge.flying import preflight
from midge.link.console import ConsoleMonitor
from midge.link.virtual.drone import VirtualCrazyflie
from midge.sim.serve import ServedDrone
from mock_radio import MockRadio

BOOT_LOG = "SYS: Crazyflie 2.1 is up and running!\nSYS: Self test passed!"
ESP32_LOG = "\nCPX: ESP32: I (438) SYS: Initialized"
REMEDY = "cfloader flash aideck_esp.bin deck-bcAI:esp-fw"
CERTAIN, SUSPECTED, EXCLUDED = "printed nothing", "likeliest cause", "has the right firmware"


@pytest.mark.parametrize(
    ("console_text", "expected"),
    [
        (BOOT_LOG, CERTAIN),
        (BOOT_LOG + ESP32_LOG, EXCLUDED),
        (BOOT_LOG + "<F>", SUSPECTED),
        ("", SUSPECTED),
    ],
)
def test_console_monitor_diagnoses_fragmented_text(console_text, expected):
    console = ConsoleMonitor()
    for character in console_text:
        console.feed_text(character)
    assert expected in console.diagnose_deck("another cause")


def test_record_names_esp32_only_if_deck_sent_nothing(midge):
    def get_stderr(address):
        return midge("record", "--stream", address, "--out", "s", "--no-view", "--timeout", 0.5)[2]

    with serve_scripted_deck(b"") as address:
        assert REMEDY in get_stderr(address)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert REMEDY in get_stderr(f"127.0.0.1:{unused.getsockname()[1]}")
    with serve_scripted_deck(encode_stream(*create_panning_frames(1))) as address:
        assert "ESP32" not in get_stderr(address)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("firmware", "console_text", "expected"),
    [
        ("onboard", BOOT_LOG, CERTAIN),
        ("onboard", BOOT_LOG + ESP32_LOG, "the GAP8 lacks midge's app"),
        ("stock", BOOT_LOG, CERTAIN),
    ],
)
def test_fly_names_cause_of_silent_gap8(firmware, console_text, expected, midge, monkeypatch):
    monkeypatch.setattr(preflight, "PREFLIGHT_TIMEOUT_S", 1.5)
    served = ServedDrone("follow", firmware)
    served.is_frozen = True
    if served.stm32:
        served.stm32.receive_byte = lambda data: None  # The GAP8 waits in its bootloader.
    served.drone.print_console(console_text)
    with run_in_lockstep(served, monkeypatch, use_mock_radio=True) as step:
        status, _, stderr = step.fly(midge, "follow")
    assert status == 2 and expected in stderr and (REMEDY in stderr) == (expected == CERTAIN)


@pytest.mark.slow
def test_fly_names_failure_that_gap8_reports(midge, monkeypatch):
    monkeypatch.setattr(preflight, "PREFLIGHT_TIMEOUT_S", 2)
    served = ServedDrone("follow", "onboard")
    served.is_frozen = True
    with run_in_lockstep(served, monkeypatch) as step:
        status, _, stderr = step.fly(midge, "follow")
    assert status == 2 and "never ends (midge.deck = 6)" in stderr and REMEDY not in stderr


@pytest.mark.parametrize(
    ("console_text", "expected", "expected_attempt_count"),
    [(BOOT_LOG, CERTAIN, 0), ("", SUSPECTED, 1), (BOOT_LOG + ESP32_LOG, "bootloader by JTAG", 1)],
)
def test_flash_names_cause_of_silent_bootloader(
    console_text, expected, expected_attempt_count, midge, monkeypatch
):
    def fail_transfer(bootloader, filename, targets, progress_cb):
        attempts.append(filename)
        progress_cb("Writing to bcAI:gap8 deck memory", 0)
        raise RuntimeError("Failed to update deck bcAI:gap8")

    attempts, drone = [], VirtualCrazyflie()
    monkeypatch.setattr(Bootloader, "flash_full", fail_transfer)
    monkeypatch.setattr(flashing, "_DECK_BOOT_TIMEOUT_S", 0.1)
    Path("app.img").write_bytes(bytes(400))
    drone.print_console(console_text)
    with poll_in_background(MockRadio(drone, monkeypatch)) as radio:
        status, _, stderr = midge("flash", "app.img", "--uri", radio.uri)
    assert (status, len(attempts)) == (2, expected_attempt_count) and expected in stderr
    assert (REMEDY in stderr) == (ESP32_LOG not in console_text)
