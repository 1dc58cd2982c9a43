"""The checks before take-off. One that fails raises MidgeError."""

import time
from collections.abc import Callable
from typing import Any

from midge.core.errors import MidgeError
from midge.flying.app_backend import AppBackend
from midge.flying.deck_failures import explain_deck_failure
from midge.flying.session import Session
from midge.flying.stream_window import detect_window
from midge.flying.telemetry import STOPPED, TELEMETRY_TIMEOUT_S, Supervisor
from midge.pilot.config import PilotConfig, create_camera
from midge.pilot.enums import Failure

PREFLIGHT_TIMEOUT_S = 12.0
_WINDOW_DETECTION_FRAME_COUNT = 8
_DECKS = {"the Flow deck": ("bcFlow2", "bcFlow"), "the AI-deck": ("bcAI",)}
_FAILURE_MESSAGES = {
    Failure.NO_ESTIMATE: "the drone has no valid estimate of its state",
    Failure.RUNAWAY: "its estimate moves while it stands; it needs a lit floor with some texture",
    Failure.CONTROLLER_FAILED: "the behaviour's controller has failed",
    Failure.LOW_BATTERY: "the battery is low",
}


def wait_for_telemetry(session: Session) -> None:
    """Poll `session` until its first estimate arrives, for at most PREFLIGHT_TIMEOUT_S."""
    deadline_s = time.monotonic() + PREFLIGHT_TIMEOUT_S
    while not session.telemetry.now_ms:
        session.poll_without_pilot()
        if time.monotonic() > deadline_s:
            raise MidgeError(f"the drone sent no telemetry in {PREFLIGHT_TIMEOUT_S:g} s")


def list_missing_decks(crazyflie: Any) -> list[str]:
    """Return the names of the required decks that `crazyflie` has not detected."""
    decks = crazyflie.param.values.get("deck", {})
    return [deck for deck, names in _DECKS.items() if not any(int(decks.get(n, 0)) for n in names)]


def inspect_hardware(session: Session, config: PilotConfig) -> bool:
    """Check the decks, and put the stream's lens in `config`. `session` has no pilot yet.

    Return False if a landing is requested.
    """
    if missing_decks := list_missing_decks(session.crazyflie):
        raise MidgeError(f"not taking off: the drone does not find {missing_decks[0]}")
    if isinstance(session.backend, AppBackend) and not session.feed:
        _wait_for_deck_status(session, session.backend)
    while session.feed and session.perception and not session.requests.land:
        session.poll_without_pilot()
        if (frame := session.feed.newest(0)) and frame.number >= _WINDOW_DETECTION_FRAME_COUNT:
            has_legacy_streamer = session.crazyflie.console_monitor.has_legacy_streamer
            window = detect_window(has_legacy_streamer, frame.is_pipelined)
            config.settings.camera = create_camera(
                session.perception.configure_window(frame.gray, window)
            )
            config.settings.score_threshold = session.perception.threshold
            break
    return not session.requests.land


def _wait_for_deck_status(session: Session, backend: AppBackend) -> None:
    """Wait for the status message that gives the GAP8's behaviour, lens and threshold."""
    deadline_s = time.monotonic() + PREFLIGHT_TIMEOUT_S
    while not (backend.deck_status or session.requests.land):
        session.poll_without_pilot()
        if time.monotonic() > deadline_s:
            raise MidgeError(f"not taking off: {_explain_missing_percepts(session)}")


def wait_until_ready(session: Session, get_failure: Callable[[Session], str | None]) -> bool:
    """Poll `session` until `get_failure` returns None. Return False if a landing is requested."""
    deadline_s = time.monotonic() + PREFLIGHT_TIMEOUT_S
    while not session.requests.land:
        session.poll_once()
        if not (reason := get_failure(session)):
            return True
        if time.monotonic() > deadline_s:
            raise MidgeError(f"not taking off: {reason}")
    return False


def get_preflight_failure(session: Session) -> str | None:
    """Return why the drone of `session` cannot take off yet, or None. Raise if it never can."""
    supervisor = session.telemetry.supervisor
    if session.pilot.failure:
        raise session.pilot.failure
    if session.telemetry.estimate_age_s > TELEMETRY_TIMEOUT_S:
        return "the link is lost"
    if supervisor & STOPPED:
        raise MidgeError("not taking off: the drone has locked itself or crashed; restart it")
    if Supervisor.TUMBLED in supervisor:
        return "the drone is not upright"
    if (failure := session.pilot.check()) is Failure.NO_PERCEPTS:
        return _explain_missing_percepts(session)
    if failure:
        return _FAILURE_MESSAGES.get(failure, failure.name.lower())
    return None if session.backend.is_ready() else "the drone's own pilot is not ready"


def _explain_missing_percepts(session: Session) -> str:
    symptom = "no percepts come from the camera"
    if session.feed:
        return symptom
    failure = explain_deck_failure(session.telemetry.health, session.crazyflie.console_monitor)
    return f"{symptom}, since {failure[0]}. Remedy: {failure[1]}" if failure else symptom


def request_arming(session: Session) -> str | None:
    """Ask the drone of `session` to arm. Return why it cannot fly yet, or None."""
    if (
        reason := get_preflight_failure(session)
    ) or Supervisor.CAN_FLY in session.telemetry.supervisor:
        return reason
    if Supervisor.CAN_ARM in session.telemetry.supervisor:
        session.crazyflie.supervisor.send_arming_request(True)
    return "the drone does not arm"
