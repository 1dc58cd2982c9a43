"""One flight through cflib: check, arm, fly and land before the link closes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from midge.camera.live import Feed
from midge.core.errors import MidgeError
from midge.flying import preflight
from midge.flying.app_backend import APP_FAILURES, AppBackend
from midge.flying.app_channel import has_app
from midge.flying.flight_log import LoggedPilot, open_log_directory
from midge.flying.flight_recording import FlightRecorder
from midge.flying.interrupts import OperatorRequests, handle_signals
from midge.flying.live_view import ShowImage
from midge.flying.offboard_perception import OffboardPerception
from midge.flying.plan import FlightPlan
from midge.flying.session import Session
from midge.flying.stock_backend import StockBackend
from midge.flying.telemetry import STOPPED, TELEMETRY_TIMEOUT_S, Supervisor
from midge.link.radio import connected, load_drivers
from midge.link.stream import Stream
from midge.pilot.binding import Pilot
from midge.pilot.config import PilotConfig, create_config
from midge.pilot.enums import Failure, Phase

_CHECK_PERCEPT_TIMEOUT_MS = 2000
"""Longer than the gaps of a healthy stream."""


@dataclass(frozen=True)
class Summary:
    """The outcome of a flight. Its fields are the keys of `midge fly --json`."""

    mode: str
    took_off: bool
    landed: bool
    trouble: str | None
    """The failure that ended the flight. None if the time or the first Ctrl-C did."""
    flight_s: float
    percepts: int
    fit_to_fly: bool = False
    """Whether the checks before take-off passed."""


def fly(
    plan: FlightPlan,
    out: Path,
    overwrite: bool = False,
    on_message: Callable[[str], None] = lambda line: None,
    requests: OperatorRequests | None = None,
    show_image: ShowImage = lambda draw: None,
    saves_frames: bool = True,
) -> Summary:
    """Fly `plan`, and write its logs to the directory `out`.

    `on_message` receives each status line. Another thread can land or stop the drone through
    `requests`. Raises MidgeError if a preflight check fails. An exception in the air is raised
    after a landing.

    `show_image` gets the live view at each percept. With a stream and `saves_frames`, `out` also
    becomes a flight recording.
    """
    config, requests = _create_config(plan), requests or OperatorRequests()
    with ExitStack() as stack:
        output = stack.enter_context(open_log_directory(out, overwrite, [plan.lens, plan.model]))
        load_drivers()
        perception = OffboardPerception(plan) if plan.stream else None
        # A paused or closed terminal must not delay the setpoints.
        printer = stack.enter_context(ThreadPoolExecutor(1))

        def log_message(line: str) -> None:
            printer.submit(on_message, line)

        crazyflie = stack.enter_context(connected(plan.uri))
        stack.enter_context(handle_signals(requests))
        feed = None
        if plan.stream:
            diagnose = crazyflie.console_monitor.diagnose_deck
            stream = Stream(
                plan.stream, plan.bayer, plan.upside_down, warn=log_message, diagnose=diagnose
            )
            feed = stack.enter_context(Feed(stream.sound_frames))
        backend = (AppBackend if has_app(crazyflie) else StockBackend)(crazyflie, plan)
        session = Session(crazyflie, backend, perception, feed, requests, log_message)
        flight = _Flight(session)
        preflight.wait_for_telemetry(session)
        flight.ensure_grounded()
        if not preflight.inspect_hardware(session, config):
            return flight.summary
        log_message(backend.configure_pilot(config))
        session.attach_pilot(stack.enter_context(closing(LoggedPilot(config, output))))
        session.show_image = show_image
        if feed and saves_frames:
            recorder = FlightRecorder(output, session.telemetry.now_ms, log_message)
            session.recorder = stack.enter_context(closing(recorder))
        flight.run_flight(plan)
        return flight.summary


def _create_config(plan: FlightPlan) -> PilotConfig:
    """Return the pilot's configuration. Raises MidgeError if its controller does not start."""
    config = create_config(
        plan.behaviour, parameters=plan.parameters, is_streamed=bool(plan.stream), model=plan.model
    )
    settings = config.settings
    if plan.height_m is not None:
        if not settings.min_height_m <= np.float32(plan.height_m) <= settings.max_height_m:
            limits = f"{settings.min_height_m:.1f} to {settings.max_height_m:.1f} m"
            raise MidgeError(f"--height must be from {limits}, not {plan.height_m}")
        settings.hover_height_m = plan.height_m
    Pilot(config)
    return config


class _Flight:
    """The sequence of one flight, and its outcome so far."""

    def __init__(self, session: Session) -> None:
        self._session, self._crazyflie, self._log_message = (
            session,
            session.crazyflie,
            session.log_message,
        )
        self._backend, self._telemetry = session.backend, session.telemetry
        self._requests = session.requests
        self._failure: str | None = None
        self._took_off_ms = self._flight_ms = 0
        self._is_landing = self._has_landed = self._is_fit_to_fly = False

    @property
    def summary(self) -> Summary:
        flight_s = self._flight_ms / 1000
        outcome = flight_s > 0, self._has_landed, self._failure
        percept_count = self._session.percept_count
        return Summary(self._backend.mode, *outcome, flight_s, percept_count, self._is_fit_to_fly)

    def ensure_grounded(self) -> None:
        """Raise MidgeError, after requesting a landing, if the drone is flying already."""
        if Supervisor.FLYING in self._telemetry.supervisor:
            self._backend.set_flying(False)
            self._disarm_when_landed()
            raise MidgeError(
                "the drone was flying already; midge's app, if it has it, was told to land"
            )

    def run_flight(self, plan: FlightPlan) -> None:
        """Wait for the preflight checks, then fly `plan` or only monitor the drone."""
        if not preflight.wait_until_ready(self._session, preflight.get_preflight_failure):
            return
        self._is_fit_to_fly = True
        if plan.stays_grounded:
            self._monitor_on_ground(plan.seconds)
            return
        try:
            if preflight.wait_until_ready(self._session, preflight.request_arming):
                self._take_off_and_fly(plan.seconds)
        finally:
            self._disarm_when_landed()
        if failure := self._session.pilot.failure:
            raise failure

    def _monitor_on_ground(self, duration_s: float | None) -> None:
        """Run without arming. The check fails if the link or the camera is down at the end."""
        self._log_message("Fit to fly. Watching, without arming; Ctrl-C ends")
        session, until_s = self._session, time.monotonic() + (duration_s or float("inf"))
        while not self._requests.land and time.monotonic() < until_s:
            session.poll_once()
        if self._telemetry.estimate_age_s > TELEMETRY_TIMEOUT_S:
            self._failure = "link_lost"
        elif session.percept_monitor.get_age_ms(self._telemetry.now_ms) > _CHECK_PERCEPT_TIMEOUT_MS:
            self._failure = "no_percepts"
        self._is_fit_to_fly = self._failure is None

    def _take_off_and_fly(self, seconds: float | None) -> None:
        self._log_message("Taking off. Ctrl-C lands; a second Ctrl-C stops the motors")
        self._took_off_ms = self._telemetry.now_ms
        try:
            self._session.pilot.take_off()
            self._backend.set_flying(True)
            self._monitor_flight(seconds)
        except BaseException:
            self._session.feed = None
            self._request_landing()
            self._monitor_flight(None)
            raise

    def _monitor_flight(self, seconds: float | None) -> None:
        telemetry, backend = self._telemetry, self._backend
        while True:
            self._session.poll_once()
            if telemetry.has_restarted:
                self._failure = "link_lost"
                return self._log_message("The drone has restarted")
            phase, failure_code = backend.get_progress(self._session.pilot)
            if Supervisor.FLYING in telemetry.supervisor:
                self._flight_ms = telemetry.now_ms - self._took_off_ms
            if failure_code and not self._failure:
                self._failure = APP_FAILURES.get(failure_code) or Failure(failure_code).name.lower()
            if self._requests.stop:
                return self._stop_motors_now()
            if telemetry.supervisor & STOPPED:
                self._failure = "link_lost" if self._failure == "link_lost" else "supervisor"
                return None
            if phase is Phase.GROUNDED:
                self._has_landed = self._flight_ms > 0 and self._failure != "overruled"
                return None
            if telemetry.estimate_age_s > TELEMETRY_TIMEOUT_S:
                self._failure = self._failure or "link_lost"
            if telemetry.estimate_age_s > backend.link_timeout_s:
                return self._log_message(f"The link is lost: {backend.link_loss_outcome}")
            is_time_up = seconds and telemetry.now_ms - self._took_off_ms >= 1000 * seconds
            if is_time_up or self._requests.land or self._failure or self._session.pilot.failure:
                self._request_landing()

    def _request_landing(self) -> None:
        if not self._is_landing:
            self._is_landing = True
            self._session.pilot.land()
            self._backend.set_flying(False)
            self._log_message(
                f"Landing: {self._failure.replace('_', ' ')}" if self._failure else "Landing"
            )

    def _stop_motors_now(self) -> None:
        self._failure = "stopped"
        self._crazyflie.supervisor.send_emergency_stop()
        self._crazyflie.commander.send_stop_setpoint()
        self._log_message("Motors stopped. Restart the drone before it flies again")

    def _disarm_when_landed(self) -> None:
        """Keep serving stop requests until the drone no longer flies, and then disarm it."""
        telemetry, deadline_s = self._telemetry, time.monotonic() + self._backend.link_timeout_s
        while Supervisor.FLYING in telemetry.supervisor and time.monotonic() < deadline_s:
            if telemetry.estimate_age_s > self._backend.link_timeout_s:
                return
            if self._requests.stop and self._failure != "stopped":
                self._stop_motors_now()
            self._session.poll_without_pilot()
        if (
            Supervisor.FLYING not in telemetry.supervisor
            and telemetry.estimate_age_s < TELEMETRY_TIMEOUT_S
        ):
            self._crazyflie.supervisor.send_arming_request(False)
            self._session.poll_without_pilot()
