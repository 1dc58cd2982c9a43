"""A discrete-event clock in microseconds."""

import heapq
import itertools
from collections.abc import Callable


class EventClock:
    """Simulated time, with a queue of the callbacks that are scheduled on it."""

    def __init__(self) -> None:
        self.now_us = 0
        self._events: list[tuple[int, int, Callable[[], object]]] = []
        self._event_indices = itertools.count()

    def schedule_event(self, time_us: float, callback: Callable[[], object]) -> None:
        """Call `callback` at `time_us`, after the events that are already scheduled for then."""
        heapq.heappush(self._events, (round(time_us), next(self._event_indices), callback))

    def get_next_event_us(self, limit_us: int) -> int:
        """Return the time of the next event, or `limit_us` if that is earlier."""
        return min(self._events[0][0], limit_us) if self._events else limit_us

    def advance_to(self, time_us: float) -> None:
        """Run the events up to `time_us`. The clock never goes backwards."""
        while self._events and self._events[0][0] <= time_us:
            event_us, _, callback = heapq.heappop(self._events)
            self.now_us = max(self.now_us, event_us)
            callback()
        self.now_us = max(self.now_us, round(time_us))

    def advance_by(self, duration_us: float) -> None:
        """Run the events of the next `duration_us`."""
        self.advance_to(self.now_us + duration_us)
