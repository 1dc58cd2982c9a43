"""The Himax's registers and frame clock, under either known meaning of its group-hold register."""

from enum import Enum

MODEL_ID, FRAME_COUNT, ORIENTATION, GROUP_HOLD, EXPOSURE_LINES = 0x0, 0x5, 0x101, 0x104, 0x202
MODE, RESET, FRAME_LINES, LINE_CLOCKS, BINNING = 0x100, 0x103, 0x340, 0x342, 0x390
AUTOMATIC, MAX_EXPOSURE_LINES = 0x2100, 0x2105
_RESET_WORDS = {MODEL_ID: 0x1B0, FRAME_LINES: 534, LINE_CLOCKS: 376, MAX_EXPOSURE_LINES: 340}


class HoldSemantics(Enum):
    """The two published meanings of GROUP_HOLD."""

    HOLD = "A 1 holds later writes until a 0, as Bitcraze's streamer assumes."
    COMMIT = "A 1 commits earlier writes, as NanoCockpit assumes. A 0 cancels a pending commit."


class HimaxRegisters:
    """The sensor's registers and frame clock.

    A write reads back at once, but takes effect only at a frame boundary. In standby the
    orientation is lost. Changing the binning and the timing at one boundary stalls the sensor.
    """

    def __init__(self) -> None:
        self.semantics, self.clock_hz = HoldSemantics.HOLD, 0.0
        self.read_overrides: dict[int, int] = {}
        """A fault: these addresses read as these values, whatever was written."""
        self.ignored_addresses: set[int] = set()
        """A fault: writes to these addresses read back, but have no effect."""
        self.start_count, self._now_us = 0, 0.0
        self.reset()

    def reset(self) -> None:
        """Enter standby, with no setting written."""
        self.active = {
            address + offset: byte
            for address, word in _RESET_WORDS.items()
            for offset, byte in enumerate(word.to_bytes(2, "big"))
        }
        self._written = dict(self.active)
        self._hold_value = 0
        self.next_frame_us: float | None = None
        """None while the sensor sends no frames."""

    def get_word(self, address: int) -> int:
        """Return the big-endian 16-bit value in effect at `address`."""
        return self.active.get(address, 0) << 8 | self.active.get(address + 1, 0)

    def get_duration_us(self, line_count: float) -> float:
        """Return the readout time of `line_count` lines."""
        return 1e6 * line_count * self.get_word(LINE_CLOCKS) / self.clock_hz

    def read_byte(self, address: int) -> int:
        """Return the value that an I2C read of `address` gives."""
        return self.read_overrides.get(address, self._written.get(address, 0))

    def write_byte(self, address: int, value: int) -> None:
        """Write `value` to `address`."""
        is_in_standby = self.next_frame_us is None
        if address == RESET:
            self.reset()
        elif address == MODE:
            self._written[MODE], self.start_count = value, self.start_count + value
            self.next_frame_us = self._now_us if value and self.clock_hz else None
        elif address == GROUP_HOLD and is_in_standby:
            self._apply_writes()
            self._hold_value = value if self.semantics is HoldSemantics.HOLD else 0
        elif address == GROUP_HOLD:
            self._hold_value = value
        elif address != ORIENTATION or not is_in_standby:
            self._written[address] = value

    def advance_to(self, time_us: float) -> None:
        """Process the frame boundaries before `time_us`."""
        self._now_us = time_us
        while self.next_frame_us is not None and self.next_frame_us < time_us:
            binning, timing = self.active.get(BINNING), self._get_timing()
            self._start_frame()
            self.next_frame_us += self.get_duration_us(self.get_word(FRAME_LINES))
            if binning != self.active.get(BINNING) and timing != self._get_timing():
                self.next_frame_us = None

    def _get_timing(self) -> tuple[int, int]:
        return self.get_word(FRAME_LINES), self.get_word(LINE_CLOCKS)

    def _apply_writes(self) -> None:
        for address in self._written.keys() - self.ignored_addresses:
            self.active[address] = self._written[address]

    def _start_frame(self) -> None:
        commits = self.semantics is HoldSemantics.COMMIT
        if bool(self._hold_value) == commits:
            self._hold_value = 0
            self._apply_writes()
        self._written[FRAME_COUNT] = (self._written.get(FRAME_COUNT, 0) + 1) % 256
        # Indoors the automatic exposure runs to its limit.
        for offset in (0, 1):
            limit = self.active[MAX_EXPOSURE_LINES + offset]
            self.active[EXPOSURE_LINES + offset] = self._written[EXPOSURE_LINES + offset] = limit
