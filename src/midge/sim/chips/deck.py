"""What the two simulations of the AI-deck's GAP8 share: its wiring, and its faults."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from midge.core.arrays import Gray
from midge.core.errors import validate_choice
from midge.sim.chips.clock import EventClock
from midge.sim.chips.himax import VirtualHimax

DECK_FAULTS = ("dead-sensor", "hung-capture", "failed-self-test")
BOOT_HZ = 50_000_000
FULL_SPEED_MV = 1200
LED_PIN = 2
_BITS_PER_BYTE = 10
_BOOTLOADER_TEXT = b"\nbootloader\n"


class VirtualDeck(ABC):
    """A GAP8 with its camera, LED and UART. It boots in the first `advance_to`.

    On `world_clock`, `capture_frame` is called at each exposure and `send_byte` with each byte
    of the UART. The app's own time is `deck_clock`.
    """

    def __init__(
        self,
        deck_clock: EventClock,
        world_clock: EventClock,
        capture_frame: Callable[[], Gray | None],
        send_byte: Callable[[int], None],
    ) -> None:
        self.deck_clock, self.world_clock, self._send_byte = deck_clock, world_clock, send_byte
        self.camera = VirtualHimax(deck_clock, world_clock, capture_frame)
        self.clocks_hz = [BOOT_HZ, BOOT_HZ]
        """The controller's, then the cluster's."""
        self.core_mv, self.baud, self.is_led_on = 0, 0, False
        self.max_core_mv = FULL_SPEED_MV
        """A fault: the regulator fails above this voltage."""
        self._is_booted = False

    @property
    def byte_us(self) -> float:
        """The time of one byte on the UART."""
        return 1e6 * _BITS_PER_BYTE / self.baud

    def inject_fault(self, fault: str) -> None:
        """Start `fault`, one of DECK_FAULTS. A failed self-test must precede the boot."""
        validate_choice(fault, DECK_FAULTS, "the fault")
        self.camera.is_bus_dead |= fault == "dead-sensor"
        self.camera.is_output_dead |= fault == "hung-capture"
        if fault == "failed-self-test":
            self._corrupt_network()

    def advance_to(self, time_us: int) -> None:
        """Run the app, and advance the world's clock, to `time_us`."""
        if not self._is_booted:
            self._is_booted = True
            for byte in _BOOTLOADER_TEXT:
                self._send_byte(byte)
        self._run_app(time_us)

    def transmit_bytes(self, data: bytes, on_sent: Callable[[], None]) -> None:
        """Put `data` on the UART at `baud`, and call `on_sent` after its last byte."""
        start_us, byte_us = self.deck_clock.now_us, self.byte_us
        for sent_count, byte in enumerate(data, 1):
            arrival_us = start_us + sent_count * byte_us
            self.world_clock.schedule_event(arrival_us, partial(self._send_byte, byte))
        self.deck_clock.schedule_event(start_us + len(data) * byte_us, on_sent)

    @abstractmethod
    def receive_bytes(self, data: bytes) -> None:
        """Put `data` from the STM32 on the UART."""

    @abstractmethod
    def _run_app(self, time_us: int) -> None: ...

    @abstractmethod
    def _corrupt_network(self) -> None: ...
