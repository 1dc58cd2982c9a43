"""`midge doctor` and `midge record --uri` against a served drone, through cflib."""

import json
from pathlib import Path

import numpy as np
import pytest

from midge.camera.images import read_image
from midge.camera.recording_index import is_centred_recording
from midge.camera.sources import estimate_frame_count
from midge.firmware.messages import DeckStatus
from midge.link.virtual.supervisor import State
from midge.sim.chips.deck import DECK_FAULTS

pytestmark = pytest.mark.slow
TEXTURE = np.random.default_rng(0).integers(60, 140, (122, 162), np.uint8)
BOOT_LOG = "SYS: Self test passed!\n"


def show_texture(rig):
    """Replace the renderer with a texture that moves in each frame. Return the list of frames."""

    def capture_frame():
        frames.append(np.roll(TEXTURE, len(frames), 1))
        return frames[-1]

    frames = []
    rig.served.simulation.capture = capture_frame
    return frames


def run_doctor(rig, midge, *options):
    status, stdout, _ = midge("doctor", "--uri", rig.served.radio.uri, "--json", *options)
    summary = json.loads(stdout)
    assert rig.served.took_off_s == np.inf and rig.served.drone.supervisor.state is not State.LOCKED
    assert (status, summary["passed"]) == ((1, False) if list_names(summary, "fail") else (0, True))
    return summary


def list_names(summary, result):
    return [name for name, check in summary["checks"].items() if check["result"] == result]


def test_doctor_passes_healthy_drone_and_saves_report(create_rig, midge):
    rig = create_rig("follow", "onboard", use_mock_radio=True)
    frames = show_texture(rig)
    rig.served.drone.print_console(f"{BOOT_LOG}CPX: ESP32: D (9) WIFI: KEY: hunter2")
    summary = run_doctor(rig, midge)
    assert list_names(summary, "warn") == ["lens"] and len(list_names(summary, "ok")) == 12
    assert summary["measured_cycles"] == pytest.approx(summary["emulated_cycles"], rel=0.05)
    assert f"{summary['emulated_cycles']:,} emulated" in summary["checks"]["cycles"]["detail"]
    rate_hz, _ = summary["checks"]["uart"]["detail"].split(" percepts a second")
    assert int(rate_hz) == pytest.approx(60, abs=2)
    report = json.loads(Path(summary["report"]).read_text())
    assert report["checks"] == summary["checks"] and report["console"] == [BOOT_LOG.strip()]
    assert report["deck_status"]["frame_period_us"] == pytest.approx(16_667, rel=0.02)
    saved = read_image(Path(summary["report"]).with_name("frame.png"))
    assert any(np.array_equal(saved, frame) for frame in frames)
    assert rig.served.drone.parameters["midge.echo"] == 0


@pytest.mark.parametrize("fault", DECK_FAULTS)
def test_doctor_names_deck_fault_and_remedy(fault, create_rig, midge):
    name, state, remedy = {
        "dead-sensor": ("camera", DeckStatus.NO_SENSOR, "ribbon cable"),
        "hung-capture": ("camera", DeckStatus.NO_FRAMES, "ribbon cable"),
        "failed-self-test": ("self_test", DeckStatus.SELF_TEST_FAILED, "midge flash"),
    }[fault]
    rig = create_rig("follow", "image", fault=fault)
    show_texture(rig)
    summary = run_doctor(rig, midge)
    check = summary["checks"][name]
    assert list_names(summary, "fail") == [name]
    assert f"midge.deck = {state.value}" in check["detail"] and remedy in check["remedy"]


def test_doctor_blames_esp32_firmware_for_silent_gap8(create_rig, midge):
    rig = create_rig("follow", "onboard", fault="dead-sensor", use_mock_radio=True)
    rig.served.stm32.receive_byte = lambda byte: None  # The GAP8 waits in its bootloader.
    rig.served.drone.print_console(BOOT_LOG)
    status, stdout, _ = midge("doctor", "--uri", rig.served.radio.uri)
    failed = [line.split()[1] for line in stdout.splitlines() if line.startswith("FAIL")]
    assert (status, failed) == (1, ["esp32", "gap8_app"])
    assert (
        f"bcAI:esp-fw -w {rig.served.radio.uri}" in stdout and "runs/doctor-1/report.json" in stdout
    )


def test_doctor_checks_stock_firmware_by_stream(create_rig, midge):
    rig = create_rig("follow", "stock")
    summary = run_doctor(rig, midge, "--stream", rig.served.stream.address)
    assert list_names(summary, "warn") == ["stm32_app", "lens"] and summary["passed"]
    assert summary["checks"]["camera"]["detail"].startswith("324x244")
    status, _, stderr = midge("record", "--uri", rig.served.radio.uri, "--out", "s", "--no-view")
    assert status == 2 and "lacks this midge's STM32 app" in stderr


def test_record_saves_exact_frames_despite_lost_packets_and_expired_hold(create_rig, midge):
    rig, rng = create_rig("follow", "onboard"), np.random.default_rng(0)
    frames, served = show_texture(rig), rig.served
    send_app, send_to_deck, requests = served.drone.send_app, served.stm32.send_to_deck, []

    def send_request(data):
        requests.append(data)
        if not 3 <= len(requests) <= 6:  # The GAP8 releases the frame meanwhile.
            send_to_deck(data)

    served.drone.send_app = lambda data: rng.random() < 0.01 or send_app(data)
    served.stm32.send_to_deck = send_request
    options = "--frames", 2, "--out", "scene", "--no-view", "--json"
    status, stdout, _ = midge("record", "--uri", served.radio.uri, *options)
    assert (status, json.loads(stdout)["frames"]) == (0, 2) and len(requests) > 25
    first, second = map(read_image, sorted(Path("scene").glob("*.png")))
    assert all(any(np.array_equal(image, frame) for frame in frames) for image in (first, second))
    assert not np.array_equal(first, second) and estimate_frame_count([Path("scene")]) == 2
    assert is_centred_recording(Path("scene"))


def test_ground_commands_refuse_flying_drone_and_dead_camera(create_rig, midge):
    rig = create_rig("follow", "onboard", fault="dead-sensor")
    record = "record", "--uri", rig.served.radio.uri, "--out", "scene", "--no-view"
    status, _, stderr = midge(*record)
    assert status == 2 and "does not answer on I2C" in stderr and not Path("scene").exists()
    rig = create_rig("follow", "onboard")
    show_texture(rig)
    rig.served.drone.parameters["midge.tethered"] = 0
    rig.run_without_client(1)
    rig.served.drone.parameters["midge.fly"] = 1
    rig.run_without_client(1)
    status, _, stderr = midge("doctor", "--uri", rig.served.radio.uri)
    assert status == 2 and "land it first" in stderr and rig.served.state["motors"] == "on"
