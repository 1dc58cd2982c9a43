"""Arbitrate between the sources of setpoints by priority."""

from collections.abc import Callable
from enum import IntEnum

from midge.link.virtual.planner import Planner
from midge.link.virtual.setpoints import Setpoint


class Priority(IntEnum):
    """The firmware's setpoint priorities."""

    HIGH_LEVEL = 1
    CRTP = 2
    EXTERNAL = 3


class Commander:
    """The holder of the current setpoint and its priority.

    The priority persists, however old the setpoint is, until it is relaxed.
    """

    def __init__(self, clock: Callable[[], float], trajectory_memory: bytearray) -> None:
        self.planner = Planner(trajectory_memory)
        self.setpoint, self.priority, self.updated_s = Setpoint(), int(Priority.HIGH_LEVEL), clock()
        self._clock = clock

    def set_setpoint(self, setpoint: Setpoint, priority: int) -> None:
        """Accept `setpoint` if `priority` is at least the current priority."""
        if priority >= self.priority:
            self.setpoint, self.priority, self.updated_s = setpoint, priority, self._clock()
            if priority > Priority.HIGH_LEVEL:
                self.planner.stop()

    def relax_priority(self) -> None:
        """Return control to the planner, which stops the motors unless it is commanded at once."""
        self.priority = Priority.HIGH_LEVEL
