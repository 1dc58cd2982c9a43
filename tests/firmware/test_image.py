"""The flash image: its layout, and the very bytes booted on the emulator."""

import json
import shutil
import struct
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from compiler.models import ModelBuilder
from midge.behaviours.scaffold import create_behaviour
from midge.firmware import flashing
from midge.firmware.apps import Apps
from midge.firmware.image import build_gap8_image
from midge.firmware.messages import (
    DeckStage,
    DeckStatus,
    FrameRequest,
    FrameRow,
    MessageDecoder,
    SelfTest,
    StatusMessage,
)
from midge.gap8.flash_image import APP_FLASH_ADDRESS
from midge.pilot.enums import Phase
from midge.sim.chips.clock import EventClock
from midge.sim.chips.emulated_gap8 import EmulatedGap8
from midge.sim.chips.soc.events import SocEvent
from midge.sim.serve import TICK_MS, ServedDrone

pytestmark = pytest.mark.slow
RADIO = "radio://0/80/2M/E7E7E7E7E7"
TEXTURE = np.random.default_rng(0).integers(0, 256, (122, 162), np.uint8)


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    """The behaviour of `midge new`, whose network is small enough to emulate for seconds."""
    directory = tmp_path_factory.mktemp("image") / "lamp"
    create_behaviour(directory)
    return directory


@pytest.fixture(scope="module")
def lamp_apps(lamp):
    return Apps.of(lamp)


class ImageBench:
    """An emulated deck whose camera sees a moving texture."""

    def __init__(self, apps, flash_address=APP_FLASH_ADDRESS):
        self.clock, self.frames, self.uart_bytes = EventClock(), [], bytearray()
        self.gap8 = EmulatedGap8(
            apps, self.clock, self.capture_frame, self.uart_bytes.append, flash_address
        )
        self.kind = apps.config.behaviour.perception.kind

    def capture_frame(self):
        self.frames.append(np.roll(TEXTURE, len(self.frames), 1))
        return self.frames[-1]

    def run_for(self, duration_s):
        """Return the statuses, the percepts and the frame rows that are sent meanwhile."""
        self.uart_bytes.clear()
        self.gap8.advance_to(self.clock.now_us + round(1e6 * duration_s))
        messages = list(MessageDecoder().decode_bytes(self.uart_bytes))
        statuses, rows = (
            list(filter(None, map(message_type.from_message, messages)))
            for message_type in (StatusMessage, FrameRow)
        )
        return statuses, [message for message in messages if message.kind == self.kind], rows


@pytest.mark.parametrize("behaviour", ["follow", "avoid"])
def test_build_writes_images_clear_of_bootloader_without_tools(behaviour, midge, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, stdout, _ = midge("build", behaviour, "--out", "apps", "--json")
    summary, image = json.loads(stdout), Path("apps/gap8.img").read_bytes()
    assert status == 0 and summary["cycles"] < 175e6 / summary["camera_hz"]
    assert image == build_gap8_image(Apps.of(behaviour)).encode_bytes() and len(image) % 4 == 0
    _, segment_count, entry, _ = struct.unpack_from("<4I", image)
    assert entry == 0x1C000080 and image[272:276] == struct.pack("<I", zlib.crc32(image[:272]))
    segments = list(struct.iter_unpack("<4I", image[16 : 16 + 16 * segment_count]))
    assert segments[0][1] == 0x1C000000 and segments[0][2] > 0x94
    for offset, address, size, block_count in segments:
        assert address % 4 == 0 and 0x1C000000 <= address <= address + size <= 0x1C060000
        assert size <= 1024 * block_count <= len(image) - offset
    assert sum(size for _, _, size, _ in segments) + 2 * 162 * 161 < summary["l2_bytes"] <= 2**19
    assert len(Path("apps/gap8-jtag.img").read_bytes()) == len(image)
    assert Path("apps/stm32/src/midge.c").exists()
    assert "--overwrite" in midge("build", behaviour, "--out", "apps")[2]


def test_flash_builds_behaviour_or_refuses_options_for_file(lamp, lamp_apps, midge, monkeypatch):
    images = []
    monkeypatch.setattr(
        flashing, "flash_gap8", lambda path, *_: images.append(path.read_bytes()) or 4
    )
    assert midge("flash", lamp, "--uri", RADIO)[0] == 0
    assert images == [build_gap8_image(lamp_apps).encode_bytes()]
    for arguments, expected in (
        ((lamp, "--uri", "udp://127.0.0.1:1"), "radio:// address"),
        (("app.img", "--uri", RADIO, "--model", "hand"), "already built"),
        (("folow", "--uri", RADIO), "follow"),
    ):
        status, _, stderr = midge("flash", *arguments)
        assert status == 2 and expected in stderr and len(images) == 1


def test_image_reports_each_stage_and_its_measurements(lamp_apps):
    bench = ImageBench(lamp_apps)
    statuses, _, _ = bench.run_for(0.7)
    assert [status.stage for status in statuses] == list(DeckStage)[DeckStage.CLUSTER :]
    status = statuses[-1]
    assert (status.state, status.self_test) == (DeckStatus.RUNNING, SelfTest.PASSED)
    assert (status.frame_period_us, status.exposure_us) == pytest.approx((16_667, 10_000), abs=20)
    assert status.measured_cycles == pytest.approx(status.emulated_cycles, rel=0.1)
    assert bench.gap8.is_led_on and bench.gap8.baud == pytest.approx(115_200, rel=1e-3)


def test_image_holds_frame_for_requests_and_then_resumes(lamp_apps):
    bench = ImageBench(lamp_apps)
    bench.run_for(0.7)
    rows = []
    for first_row in (0, 121, 118):  # The second request ends outside the frame.
        request = FrameRequest(7, first_row, 4).to_message().encode_bytes()
        bench.gap8.receive_bytes(b"noise\0" + request)
        _, percepts, new_rows = bench.run_for(0.12)
        rows += new_rows
    assert not percepts and [row.row for row in rows] == [0, 1, 2, 3, 118, 119, 120, 121]
    assert any(all(row.pixels == f[row.row].tobytes() for row in rows) for f in bench.frames)
    _, percepts, _ = bench.run_for(0.6)
    assert len(percepts) > 5 and max(percept.time_ms for percept in percepts) < 12


@pytest.mark.parametrize(
    ("lost_event", "state", "stage"),
    [
        (SocEvent.POWER_STATE_CHANGED, DeckStatus.CLOCK_FAILED, DeckStage.POWER),
        (SocEvent.CLUSTER_GATED, DeckStatus.NETWORK_FAILED, DeckStage.CLUSTER),
        (SocEvent.CLUSTER_POWERED, DeckStatus.NETWORK_FAILED, DeckStage.CLUSTER),
        (SocEvent.I2C_SENT, DeckStatus.NO_SENSOR, DeckStage.SENSOR),
        (SocEvent.I2C_RECEIVED, DeckStatus.NO_SENSOR, DeckStage.SENSOR),
        (SocEvent.CAPTURED, DeckStatus.NO_FRAMES, DeckStage.CAPTURE),
    ],
    ids=lambda value: value.name,
)
def test_image_times_out_on_lost_event_and_reports_stage(lost_event, state, stage, lamp_apps):
    bench = ImageBench(lamp_apps)
    bench.gap8.events.lost_events.add(lost_event)
    statuses, percepts, _ = bench.run_for(0.8)
    failure = next(status for status in statuses if status.state != DeckStatus.STARTING)
    assert (failure.state, failure.stage) == (state, stage) and not percepts
    assert bench.gap8.baud == pytest.approx(115_200, rel=0.01)


def test_image_flashes_led_after_uart_timeout(lamp_apps):
    bench, led_states = ImageBench(lamp_apps), []
    bench.gap8.events.lost_events.add(SocEvent.UART_SENT)
    bench.run_for(0.4)
    for _ in range(4 * (DeckStatus.UART_FAILED + 2)):
        bench.run_for(0.1)
        led_states.append(int(bench.gap8.is_led_on))
    assert (np.diff(led_states) == 1).sum() == DeckStatus.UART_FAILED


def test_image_recovers_camera_but_stops_on_hung_cluster(lamp_apps):
    bench = ImageBench(lamp_apps)
    bench.gap8.inject_fault("hung-capture")
    bench.run_for(0.7)
    bench.gap8.camera.is_output_dead = False
    statuses, percepts, _ = bench.run_for(0.3)
    assert percepts and statuses[-1].camera_restart_count == 1
    bench.gap8.events.is_cluster_hung = True
    assert bench.run_for(0.2)[0][-1].state == DeckStatus.NETWORK_FAILED


def test_image_streams_weights_from_either_flash_address(lamp, tmp_path):
    directory, m = shutil.copytree(lamp, tmp_path / "lamp"), ModelBuilder()
    x = m.Flatten(m.add_input(1, 1, 8, 36))
    x = m.Relu(m.Gemm(x, m.generate_weights(1500, 288), transB=1))
    onnx.save(
        m.build_model(m.Gemm(x, m.generate_weights(9, 1500), transB=1)), directory / "l3.onnx"
    )
    (directory / "frames").mkdir()
    Image.fromarray(TEXTURE).save(directory / "frames/0.png")
    declaration = directory / "behaviour.py"
    text = declaration.read_text().replace('"model.onnx",', '"l3.onnx",')
    declaration.write_text(text.replace("output_count=9,", 'output_count=9, calibration="frames",'))
    apps = Apps.of(directory)
    assert build_gap8_image(apps).streamed_weights
    for flash_address in (APP_FLASH_ADDRESS, 0):
        bench = ImageBench(apps, flash_address)
        statuses, percepts, _ = bench.run_for(0.6)
        expected = apps.network.run_quantized([bench.frames[2]]).outputs[0].tobytes()
        assert statuses[-1].self_test == SelfTest.PASSED and percepts[0].payload[:-4] == expected
    bench.gap8.events.is_cluster_hung = True
    assert bench.run_for(0.2)[0][-1].state == DeckStatus.NETWORK_FAILED


def test_image_flies_simulator_through_stm32_app(lamp):
    with closing(ServedDrone(lamp, "image", seed=1)) as served:
        drone, body = served.drone, served.simulation.vehicle.body
        drone.parameters["midge.tethered"] = 0
        for tick in range(5500 // TICK_MS):
            if tick == 1000 // TICK_MS:
                drone.parameters["midge.fly"] = 1
            served.tick()
        variables, lamp_m = drone.variables, served.simulation.world_state.truth["lamp_m"]
        assert variables["midge.phase"] == Phase.FOLLOWING and body["position_m"][2] > 0.8
        assert abs(lamp_m[1] - body["position_m"][1]) < 0.25 and served.distance_m > 0.3
        assert variables["midge.percepts"] > 59 * (5.5 - 0.55)
        assert variables["midge.damaged"] == variables["midge.missed"] == 0
