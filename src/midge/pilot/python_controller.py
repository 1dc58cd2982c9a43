"""The base class of controllers in Python, which fly in the simulator and from the PC."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from midge.pilot.enums import Phase


class Controller(ABC):
    """The Python form of `pilot_controller`, in pilot_controller.h.

    Arguments have the C structs' fields, with vectors as NumPy arrays. `context.parameters` is the
    behaviour's dataclass, and `context.get_state_at(time_ms)` reads the history. `percept.payload`
    is a NumPy array. An exception lands the drone.
    """

    def reset(self, context: Any) -> None:  # noqa: B027
        """Initialise the state. Called at start-up, at take-off and while landing."""

    def observe(self, context: Any, percept: Any) -> bool | None:  # noqa: B027
        """Take a new `percept`, on the ground too. Return False to count it as none."""

    @abstractmethod
    def update(self, context: Any, desired: Any) -> Phase:
        """Change `desired`, which comes in as a hover, and return the phase. Called at 100 Hz."""

    def handle_timeout(self, context: Any, desired: Any) -> None:
        """Replace `update` once no percept has come for 0.5 s."""
        self.reset(context)

    def get_status(self, context: Any) -> Mapping[str, Any]:
        """Return values by name: the `log_columns`, and optionally confidence and has_target."""
        return {}
