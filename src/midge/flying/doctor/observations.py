"""Collect what `midge doctor` judges. It never arms the drone."""

import queue
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from midge.camera.live import Feed, LiveFrame
from midge.core.errors import MidgeError
from midge.firmware.messages import DeckStatus, StatusMessage
from midge.flying.app_channel import get_behaviour_id, has_app
from midge.flying.bench import Bench, TelemetryLostError
from midge.flying.deck_failures import STATE_VARIABLE
from midge.flying.frame_transfer import fetch_frame
from midge.flying.preflight import list_missing_decks
from midge.link.console import ConsoleMonitor
from midge.link.crtp import Port
from midge.link.stream import Stream
from midge.pilot.binding import Pilot, State
from midge.pilot.enums import Failure

WINDOW_MS = 2000
_SETTLING_MS = 300
_STREAM_FRAME_COUNT = 8
_VERSION_CHANNEL, _GET_FIRMWARE_VERSION, _GET_DEVICE_TYPE = 1, 1, 2
_REPLY_TIMEOUT_S = 2.0
_COUNTERS = ("lateSteps", "percepts", "damaged", "missed")


@dataclass
class Window:
    """The traffic of about WINDOW_MS."""

    duration_ms: int
    """On the drone's clock."""
    estimate_count: int
    max_gap_ms: int
    """The longest wait for an estimate, on the PC's clock."""
    counts: dict[str, int]
    """The increase of each of the STM32 app's counters."""
    counted_ms: int
    """The time between the two readings of `counts`, which come less often than estimates."""


@dataclass
class Observations:
    """The facts about one drone. A field keeps its default if it could not be observed."""

    device_type: str
    firmware_version: str
    crtp_version: int
    has_passed_boot_test: bool
    missing_decks: list[str]
    has_app: bool
    behaviour_id: int | None
    console: ConsoleMonitor
    is_streamed: bool
    firmware_error: str | None = None
    link_error: str | None = None
    frame_error: str | None = None
    health: dict[str, float] = field(default_factory=dict)
    """The newest log variables."""
    pilot_failure: Failure = Failure.NONE
    """Why a pilot with this drone's estimate, and no percepts, would not take off."""
    window: Window | None = None
    deck_status: StatusMessage | None = None
    frame: LiveFrame | None = None
    stream_rate_hz: float | None = None

    @property
    def deck_state(self) -> DeckStatus | None:
        """The state of the GAP8's app, or None if that app is not examined."""
        is_known = STATE_VARIABLE in self.health and not self.is_streamed
        return DeckStatus(int(self.health[STATE_VARIABLE])) if is_known else None


def observe_drone(crazyflie: Any, pilot: Pilot, stream: Stream | None) -> Observations:
    """Return the observations of `crazyflie`, whose estimates are passed to `pilot`.

    The camera is examined through `stream` if there is one, or else through midge's apps.
    """
    boot_test = crazyflie.param.values.get("system", {}).get("selftestPassed", 1)
    observations = Observations(
        _request_version_text(crazyflie, _GET_DEVICE_TYPE),
        _request_version_text(crazyflie, _GET_FIRMWARE_VERSION),
        crazyflie.platform.get_protocol_version(),
        bool(int(boot_test)),
        list_missing_decks(crazyflie),
        has_app(crazyflie),
        get_behaviour_id(crazyflie),
        crazyflie.console_monitor,
        stream is not None,
    )
    try:
        bench = Bench(crazyflie)
    except MidgeError as error:
        observations.firmware_error = str(error)
        return observations
    try:
        _observe_traffic(bench, pilot, observations)
        _observe_camera(bench, stream, observations)
    except TelemetryLostError as error:
        observations.link_error = str(error)
    return observations


def _request_version_text(crazyflie: Any, command: int) -> str:
    """Return the platform service's reply to `command`, which cflib has no call for."""
    from cflib.crtp.crtpstack import CRTPPacket

    def handle_packet(packet: Any) -> None:
        if packet.channel == _VERSION_CHANNEL and packet.data[0] == command:
            replies.put(bytes(packet.data[1:]))

    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    request = CRTPPacket(data=[command])
    request.set_header(Port.PLATFORM, _VERSION_CHANNEL)
    crazyflie.add_port_callback(Port.PLATFORM, handle_packet)
    crazyflie.send_packet(request)
    with suppress(queue.Empty):
        return replies.get(timeout=_REPLY_TIMEOUT_S).split(b"\0")[0].decode("ascii", "replace")
    return "unknown"


def _observe_traffic(bench: Bench, pilot: Pilot, observations: Observations) -> None:
    bench.ensure_grounded()
    observations.health = bench.telemetry.health
    with ExitStack() as stack:
        if observations.deck_state is not None:
            # The echo carries the GAP8's status, and loads the radio as a flight does.
            bench.crazyflie.param.set_value("midge.echo", 1)
            stack.callback(bench.crazyflie.param.set_value, "midge.echo", 0)
            bench.wait_for_deck()
        bench.poll_for(_SETTLING_MS)
        observations.window = _measure_window(bench, pilot)
        observations.health, observations.pilot_failure = bench.telemetry.health, pilot.check()
        observations.deck_status = bench.channel.deck_status


def _measure_window(bench: Bench, pilot: Pilot) -> Window:
    telemetry, estimate_count, max_gap_s = bench.telemetry, 0, 0.0
    start_ms, first_health, received_s = telemetry.now_ms, telemetry.health, time.monotonic()
    first_health_ms = telemetry.health_ms

    def add_estimate(state: State) -> None:
        nonlocal estimate_count, max_gap_s, received_s
        pilot.step(state, telemetry.now_ms)
        estimate_count, max_gap_s = (
            estimate_count + 1,
            max(max_gap_s, time.monotonic() - received_s),
        )
        received_s = time.monotonic()

    bench.on_estimate = add_estimate
    bench.poll_for(WINDOW_MS)
    bench.on_estimate = lambda state: None
    counts = {
        name: int(telemetry.health[key] - first_health[key]) % 2**16
        for name in _COUNTERS
        if (key := f"midge.{name}") in first_health
    }
    duration_ms, counted_ms = telemetry.now_ms - start_ms, telemetry.health_ms - first_health_ms
    return Window(duration_ms, estimate_count, round(1000 * max_gap_s), counts, counted_ms)


def _observe_camera(bench: Bench, stream: Stream | None, observations: Observations) -> None:
    try:
        if stream:
            first, last = _read_stream(bench, stream)
            interval_s = max(last.arrived_s - first.arrived_s, 1e-3)
            observations.frame = last
            observations.stream_rate_hz = (last.number - first.number) / interval_s
        elif observations.deck_state is DeckStatus.RUNNING:
            observations.frame = fetch_frame(bench, 0)
    except TelemetryLostError:
        raise
    except MidgeError as error:
        observations.frame_error = str(error)


def _read_stream(bench: Bench, stream: Stream) -> tuple[LiveFrame, LiveFrame]:
    """Return the first and the last of `_STREAM_FRAME_COUNT` frames of `stream`."""
    frames: list[LiveFrame] = []
    with Feed(stream.sound_frames) as feed:
        while len(frames) < _STREAM_FRAME_COUNT:
            bench.poll_messages()
            if frame := feed.newest(0):
                frames.append(frame)
    return frames[0], frames[-1]
