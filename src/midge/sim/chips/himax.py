"""The camera as the GAP8's peripherals see it, with the faults that its users have reported."""

from collections.abc import Callable
from functools import partial

import numpy as np

from midge.camera.lens import HIMAX, HIMAX_FIRST_ROW
from midge.core.arrays import Gray
from midge.sim.chips.clock import EventClock
from midge.sim.chips.himax_registers import BINNING, EXPOSURE_LINES, ORIENTATION, HimaxRegisters

I2C_ADDRESS = 0x48
NO_ANSWER = 0xFF


class VirtualHimax:
    """The sensor, on `deck_clock`. It is mounted upside down, and scrambles its first capture.

    `capture_frame` returns the view at the time of `world_clock`, or None to hang the capture.
    """

    def __init__(
        self,
        deck_clock: EventClock,
        world_clock: EventClock,
        capture_frame: Callable[[], Gray | None],
    ) -> None:
        self.registers = HimaxRegisters()
        self.is_bus_dead = self.is_output_dead = False
        self._deck_clock, self._world_clock = deck_clock, world_clock
        self._capture_frame = capture_frame
        self._capture_id = self._captured_start_count = 0

    @property
    def start_count(self) -> int:
        return self.registers.start_count

    def write_register(self, address: int, value: int) -> None:
        """Write `value` to `address` over I2C."""
        self.registers.advance_to(self._deck_clock.now_us)
        if not self.is_bus_dead:
            self.registers.write_byte(address, value)

    def read_register(self, address: int) -> int:
        """Return the value at `address` over I2C."""
        self.registers.advance_to(self._deck_clock.now_us)
        return NO_ANSWER if self.is_bus_dead else self.registers.read_byte(address)

    def start_capture(
        self, byte_count: int, is_wrapped: bool, on_filled: Callable[[bytes], None]
    ) -> None:
        """Pass the first `byte_count` pixels of the next frame to `on_filled`, once they are sent.

        `is_wrapped` starts mid-frame, as an interface does that was left running.
        """
        registers = self.registers
        registers.advance_to(self._deck_clock.now_us)
        self.cancel_capture()
        if (start_us := registers.next_frame_us) is None:
            return
        capture_id = self._capture_id
        middle_lines = HIMAX.width / 2 - registers.get_word(EXPOSURE_LINES) / 2
        end_us = start_us + registers.get_duration_us(byte_count / HIMAX.width)

        def end_capture(pixels: bytes) -> None:
            if capture_id == self._capture_id:
                on_filled(pixels[:byte_count])

        def expose_frame() -> None:
            if capture_id == self._capture_id and (pixels := self._read_pixels(is_wrapped)):
                self._deck_clock.schedule_event(end_us, partial(end_capture, pixels))

        exposure_us = start_us + registers.get_duration_us(middle_lines)
        self._world_clock.schedule_event(exposure_us, expose_frame)

    def cancel_capture(self) -> None:
        """Discard the capture in progress."""
        self._capture_id += 1

    def _read_pixels(self, is_wrapped: bool) -> bytes | None:
        if self.is_output_dead or (frame := self._capture_frame()) is None:
            return None
        pixels = np.pad(frame, ((HIMAX_FIRST_ROW,) * 2, (0, 0)), "edge")
        if self.registers.active.get(ORIENTATION) != 3:
            pixels = pixels[::-1, ::-1]
        is_first = self._captured_start_count != self.start_count
        if is_first or is_wrapped or not self.registers.active.get(BINNING):
            pixels = np.roll(pixels, pixels.size * 2 // 7)
        self._captured_start_count = self.start_count
        return pixels.tobytes()
