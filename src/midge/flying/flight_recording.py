"""Save a flight's frames and estimates on one clock, without delaying the pilot."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from midge.camera.live import LiveFrame
from midge.core.errors import MidgeError
from midge.core.outputs import OutputDirectory
from midge.link.recording import RecordingWriter
from midge.pilot.binding import State

STATE_NAME = "state.csv"
_STATE_HEADER = "time_s,x_m,y_m,z_m,vx_mps,vy_mps,vz_mps,roll_rad,pitch_rad,yaw_rad"
_MAX_PENDING_FRAMES = 120


class FlightRecorder:
    """A camera recording with STATE_NAME beside it, in `output`, written by another thread.

    Times are on the drone's clock, and are saved relative to `start_ms`. Frames are dropped while
    the disk lags. A write error ends the recording but not the flight, and goes to `log_message`.
    """

    def __init__(
        self, output: OutputDirectory, start_ms: int, log_message: Callable[[str], None]
    ) -> None:
        self._start_ms, self._log_message, self._has_failed = start_ms, log_message, False
        self._state_file = output.get_path(STATE_NAME).open("w", encoding="utf-8", buffering=1)
        self._writer = RecordingWriter(output, datetime.now(UTC), [STATE_NAME])
        self._executor = ThreadPoolExecutor(1)
        self._free_slots = threading.Semaphore(_MAX_PENDING_FRAMES)
        print(_STATE_HEADER, file=self._state_file)

    def add_state(self, state: State, now_ms: int) -> None:
        """Append the estimate `state` of the time `now_ms`."""
        angles_rad = state.roll_rad, state.pitch_rad, state.yaw_rad
        values = self._to_seconds(now_ms), *state.position_m, *state.velocity_mps, *angles_rad
        row = ",".join(f"{value:.5f}" for value in values)
        self._executor.submit(self._run_write, partial(self._state_file.write, f"{row}\n"))

    def add_frame(self, frame: LiveFrame, exposure_ms: int, arrival_ms: int) -> None:
        """Append `frame`, which was exposed at `exposure_ms` and arrived at `arrival_ms`."""
        if self._free_slots.acquire(blocking=False):
            exposed_s, arrived_s = self._to_seconds(exposure_ms), self._to_seconds(arrival_ms)
            frame = replace(frame, exposed_s=exposed_s, arrived_s=arrived_s)
            write = self._executor.submit(self._run_write, partial(self._writer.write_frame, frame))
            write.add_done_callback(lambda _: self._free_slots.release())

    def close(self) -> None:
        """Write what is pending, and close the files."""
        self._executor.shutdown()
        for close in (self._writer.close, self._state_file.close):
            with suppress(OSError):
                close()

    def _to_seconds(self, time_ms: int) -> float:
        return (time_ms - self._start_ms) / 1000

    def _run_write(self, write: Callable[[], object]) -> None:
        try:
            if not self._has_failed:
                write()
        except (OSError, MidgeError) as error:
            self._has_failed = True
            self._log_message(f"The recording of frames has stopped: {error}")
