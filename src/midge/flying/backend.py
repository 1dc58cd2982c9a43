"""The interface to a drone's firmware: stock, or with midge's STM32 app."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from midge.firmware.messages import Message
from midge.flying.plan import FlightPlan
from midge.flying.telemetry import Telemetry
from midge.pilot.binding import Pilot, Setpoint, State
from midge.pilot.config import PilotConfig
from midge.pilot.enums import Phase


class Backend(ABC):
    """The firmware of `crazyflie`. The pilot on the PC either flies it, or mirrors its own."""

    variables: tuple[str, ...] = ()
    """The log variables to subscribe to, besides the battery and the supervisor."""
    link_timeout_s: ClassVar[float]
    """How long the drone may stay in the air after the link is lost."""
    link_loss_outcome: ClassVar[str]
    """What the drone does then, for the message."""

    def __init__(self, crazyflie: Any, plan: FlightPlan) -> None:
        self._crazyflie, self._plan = crazyflie, plan
        self.telemetry = Telemetry(crazyflie, self.variables)

    @property
    @abstractmethod
    def mode(self) -> str:
        """The name of the mode: "stock", "app" or "onboard"."""

    @abstractmethod
    def configure_pilot(self, config: PilotConfig) -> str:
        """Make the drone and `config` agree, and return a description of the mode."""

    @abstractmethod
    def exchange_percepts(self, percept: Message | None) -> Iterable[Message]:
        """Take the PC's new `percept`, if any, and return those for the PC's pilot."""

    @abstractmethod
    def send_setpoint(self, setpoint: Setpoint, state: State) -> None:
        """Send the pilot's newest `setpoint`, computed for `state`. Call it on the ground too."""

    @abstractmethod
    def handle_telemetry_timeout(self, failsafe_mps: Sequence[float]) -> None:
        """Replace `send_setpoint` while no estimate arrives; the uplink may still work.

        `failsafe_mps` is the pilot's world-frame x and y setpoint that cancels the wind and backs
        away from the user.
        """

    @abstractmethod
    def is_ready(self) -> bool:
        """Return whether the drone would take off."""

    @abstractmethod
    def set_flying(self, flying: bool) -> None:
        """Request a take-off if `flying`, or else a landing, along with the PC's pilot."""

    @abstractmethod
    def get_progress(self, pilot: Pilot) -> tuple[Phase, int]:
        """Return the phase and the failure code of `pilot`, or of the drone's if it has one."""
