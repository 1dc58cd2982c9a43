"""A connection to a drone on the ground, which is never armed: for `doctor` and `record`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from midge.core.errors import MidgeError
from midge.firmware.messages import DeckStatus, Message
from midge.flying.app_channel import AppChannel, has_app
from midge.flying.deck_failures import STATE_VARIABLE
from midge.flying.session import POLL_PERIOD_S
from midge.flying.telemetry import Supervisor, Telemetry
from midge.link.radio import connected
from midge.pilot.binding import STEP_MS, State

TELEMETRY_LOSS_TIMEOUT_S = 5.0
_DECK_START_TIMEOUT_MS = 3000
_VARIABLE_NAMES = "deck stage stepMs lateSteps delayMs percepts damaged missed"


class TelemetryLostError(MidgeError):
    """The drone has sent no estimate for TELEMETRY_LOSS_TIMEOUT_S."""


class Bench:
    """The telemetry of `crazyflie`, with an estimate every `period_ms`, and its app channel."""

    def __init__(self, crazyflie: Any, period_ms: int = STEP_MS) -> None:
        self.crazyflie, self.channel = crazyflie, AppChannel(crazyflie)
        names = (f"midge.{name}" for name in _VARIABLE_NAMES.split())
        variables = list(filter(crazyflie.log.toc.get_element_by_complete_name, names))
        self.telemetry = Telemetry(crazyflie, variables, period_ms)
        self.on_estimate: Callable[[State], None] = lambda state: None

    def poll_messages(self) -> list[Message]:
        """Wait POLL_PERIOD_S, and return the app's new messages. Raises TelemetryLostError."""
        time.sleep(POLL_PERIOD_S)
        for state in self.telemetry.read_estimates():
            self.on_estimate(state)
        self.telemetry.renew_subscriptions()
        if self.telemetry.estimate_age_s > TELEMETRY_LOSS_TIMEOUT_S:
            raise TelemetryLostError(
                f"the drone sent no telemetry for {TELEMETRY_LOSS_TIMEOUT_S:g} s"
            )
        if has_app(self.crazyflie):
            self.channel.send_message(None)
        return list(self.channel.read_messages())

    def poll_for(self, duration_ms: int, is_done: Callable[[], object] = lambda: False) -> None:
        """Poll for `duration_ms` on the drone's clock, or until `is_done` returns true."""
        end_ms = self.telemetry.now_ms + duration_ms
        while self.telemetry.now_ms < end_ms and not is_done():
            self.poll_messages()

    def ensure_grounded(self) -> None:
        """Wait for the first estimate. Raise MidgeError if the drone is flying."""
        self.poll_for(1)
        if Supervisor.FLYING in self.telemetry.supervisor:
            raise MidgeError("the drone is flying: land it first")

    def wait_for_deck(self) -> None:
        """Poll while the GAP8 may still be starting. The drone must have midge's STM32 app."""
        starting = DeckStatus.SILENT, DeckStatus.STARTING
        self.poll_for(
            _DECK_START_TIMEOUT_MS, lambda: self.telemetry.health[STATE_VARIABLE] not in starting
        )


@contextmanager
def connect_to_bench(uri: str) -> Iterator[Any]:
    """Yield cflib's `Crazyflie` for `uri`. The error of a failed connection names the remedy."""
    is_connected = False
    try:
        with connected(uri) as crazyflie:
            is_connected = True
            yield crazyflie
    except MidgeError as error:
        if is_connected or not str(error).startswith(uri):
            raise
        raise MidgeError(
            f"{error}. Check that the drone is on, that the Crazyradio is plugged in and no other "
            "client uses it, and the channel and address in --uri"
        ) from None
