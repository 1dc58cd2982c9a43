"""Track the age of the percepts, for the status line."""

STALE_AFTER_MS = 600
"""Age of the newest exposure. A healthy stream's stays under 350 ms between WiFi stalls."""


class PerceptMonitor:
    """The age of the newest percept since `start_ms`. All times are on the drone's clock."""

    def __init__(self, start_ms: int) -> None:
        self._exposure_ms, self._delay_ms = start_ms, 0
        self._content: bytes | None = None

    def add_percept(self, content: bytes, exposure_ms: int, now_ms: int) -> None:
        """Register a percept, unless `content` (its frame or its payload) repeats the previous one.

        Sensor noise changes every real frame. A detector may give all zeros for different frames.
        """
        if content != self._content or not any(content):
            self._content, self._exposure_ms = content, exposure_ms
            self._delay_ms = now_ms - exposure_ms

    def get_age_ms(self, now_ms: int) -> int:
        """Return the time from the newest exposure to `now_ms`."""
        return now_ms - self._exposure_ms

    def is_stale(self, now_ms: int) -> bool:
        """Return whether there is no percept within STALE_AFTER_MS of `now_ms`."""
        return self._content is None or self.get_age_ms(now_ms) > STALE_AFTER_MS

    def format_status(self, now_ms: int, confidence: float) -> str:
        """Return the percepts' part of the status line at `now_ms`, with `confidence`."""
        if self._content is None:
            return "waiting for the first"
        if self.is_stale(now_ms):
            return f"STALE: no new frame for {self.get_age_ms(now_ms) / 1000:.1f} s"
        return f"the last {self._delay_ms} ms old, confidence {confidence:.2f}"
