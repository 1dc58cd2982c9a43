"""The traffic of a flight: estimates and percepts to the pilot, and its setpoints to the drone."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from midge.camera.live import Feed, LiveFrame
from midge.core.errors import MidgeError
from midge.firmware.messages import Message
from midge.flying.backend import Backend
from midge.flying.flight_log import LoggedPilot
from midge.flying.flight_recording import FlightRecorder
from midge.flying.interrupts import OperatorRequests
from midge.flying.live_view import ShowImage, draw_live_view
from midge.flying.offboard_perception import OffboardPerception
from midge.flying.percept_monitor import PerceptMonitor
from midge.flying.telemetry import TELEMETRY_TIMEOUT_S
from midge.pilot.enums import Phase

POLL_PERIOD_S = 0.005
_FAILSAFE_DELAY_S = 0.1
_STATUS_PERIOD_S = 1.0


class Session:
    """The connection to `crazyflie`. `perception` and `feed` are None without a stream."""

    pilot: LoggedPilot
    """Unset until the camera is known. Until then, call `poll_without_pilot`."""
    percept_monitor: PerceptMonitor

    def __init__(
        self,
        crazyflie: Any,
        backend: Backend,
        perception: OffboardPerception | None,
        feed: Feed | None,
        requests: OperatorRequests,
        log_message: Callable[[str], None],
    ) -> None:
        self.crazyflie, self.backend, self.telemetry = crazyflie, backend, backend.telemetry
        self.perception, self.feed, self.requests, self.log_message = (
            perception,
            feed,
            requests,
            log_message,
        )
        self.percept_count = 0
        self.recorder: FlightRecorder | None = None
        self.show_image: ShowImage = lambda draw: None
        self._status_line = ""
        self._reported_s, self._logged_health = 0.0, self.telemetry.health
        self._height_m, self._frame_bytes, self._was_stale = 0.0, b"", False

    def attach_pilot(self, pilot: LoggedPilot) -> None:
        """Make `pilot` the one that `poll_once` drives."""
        self.pilot, self.percept_monitor = pilot, PerceptMonitor(self.telemetry.now_ms)
        pilot.log_message = self.log_message

    def poll_without_pilot(self) -> None:
        """Wait POLL_PERIOD_S, discard what has arrived, and keep the link alive."""
        time.sleep(POLL_PERIOD_S)
        list(self.telemetry.read_estimates())
        self.telemetry.renew_subscriptions()
        list(self.backend.exchange_percepts(None))

    def poll_once(self) -> None:
        """Wait POLL_PERIOD_S, pass what has arrived to the pilot, and send its setpoint."""
        time.sleep(POLL_PERIOD_S)
        telemetry, pilot = self.telemetry, self.pilot
        steps = []
        for state in telemetry.read_estimates():
            steps.append((pilot.step(state, telemetry.now_ms), state))
            if self.recorder:
                self.recorder.add_state(state, telemetry.now_ms)
        if steps:
            self.backend.send_setpoint(*steps[-1])
            self._height_m = steps[-1][1].position_m[2]
        elif telemetry.estimate_age_s > _FAILSAFE_DELAY_S:
            self.backend.handle_telemetry_timeout(list(pilot.status.failsafe_mps)[:2])
        telemetry.renew_subscriptions()
        for message in self.backend.exchange_percepts(self._compute_percept_message()):
            now_ms, self.percept_count = telemetry.now_ms, self.percept_count + 1
            exposure_ms = now_ms - (now_ms - message.time_ms) % 2**16
            pilot.see(
                np.frombuffer(message.payload, np.uint8), message.sequence, exposure_ms, now_ms
            )
            self.percept_monitor.add_percept(
                self._frame_bytes or message.payload, exposure_ms, now_ms
            )
            frame = self.perception.network_input if self.perception else None
            self.show_image(
                partial(draw_live_view, pilot.config, frame, message.payload, self._status_line)
            )
        if telemetry.health is not self._logged_health:
            self._logged_health = telemetry.health
            pilot.log_telemetry(telemetry.now_ms, telemetry.health)
        self._report_status()

    def _compute_percept_message(self) -> Message | None:
        if not (self.perception and (frame := self._poll_frame())):
            return None
        exposure_ms = self.telemetry.to_drone_time_ms(frame.exposed_s)
        if self.recorder:
            arrival_ms = self.telemetry.to_drone_time_ms(frame.arrived_s)
            self.recorder.add_frame(frame, exposure_ms, arrival_ms)
        if (payload := self.perception.compute_percept(frame.gray, exposure_ms)) is None:
            return None
        self._frame_bytes = frame.gray.tobytes()
        return Message(self.perception.kind, frame.number, exposure_ms, payload.tobytes())

    def _poll_frame(self) -> LiveFrame | None:
        """Return the stream's new frame, if any. A stream error does not interrupt a landing."""
        try:
            return self.feed.newest(0) if self.feed else None
        except MidgeError as error:
            if self.pilot.phase is not Phase.LANDING:
                raise
            self.feed = None
            self.log_message(str(error))
            return None

    def _report_status(self) -> None:
        """Log a line every `_STATUS_PERIOD_S`, and whenever the data becomes stale or current."""
        telemetry = self.telemetry
        is_link_lost = telemetry.estimate_age_s > TELEMETRY_TIMEOUT_S
        is_stale = is_link_lost or self.percept_monitor.is_stale(telemetry.now_ms)
        if is_stale == self._was_stale and time.monotonic() - self._reported_s < _STATUS_PERIOD_S:
            return
        self._reported_s, self._was_stale = time.monotonic(), is_stale
        if is_link_lost:
            self.log_message(f"STALE: no telemetry for {telemetry.estimate_age_s:.1f} s")
            return
        phase, _ = self.backend.get_progress(self.pilot)
        percepts = self.percept_monitor.format_status(
            telemetry.now_ms, self.pilot.status.controller.confidence
        )
        self._status_line = (
            f"{phase.name.lower().replace('_', ' '):<10}  {self._height_m:5.2f} m up  "
            f"{telemetry.health['pm.vbat']:.2f} V  {self.percept_count} percepts, {percepts}"
        )
        self.log_message(self._status_line)
