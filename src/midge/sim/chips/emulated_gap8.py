"""The very image that is flashed, on the emulator with the chip's peripherals."""

from collections.abc import Callable
from functools import partial

from midge.core.arrays import Gray
from midge.firmware.apps import Apps
from midge.firmware.image import build_gap8_image
from midge.gap8.flash_image import APP_FLASH_ADDRESS, BOOTLOADER_RAM_BASE
from midge.gap8.processor import CYCLES_PER_US, Processor
from midge.sim.chips.clock import EventClock
from midge.sim.chips.deck import VirtualDeck
from midge.sim.chips.soc import udma
from midge.sim.chips.soc.bus import RegisterBus
from midge.sim.chips.soc.events import EventUnits, SocEvent
from midge.sim.chips.soc.power import PowerAndPins

_LATE_SPI_US, _SPI_PACKET_BYTES = 400_000, 1024


class EmulatedGap8(VirtualDeck):
    """The image of `apps`, stored at `flash_address` and booted from there.

    At APP_FLASH_ADDRESS it starts as Bitcraze's bootloader leaves the chip, and at 0 as the boot
    ROM does. A violation of the chip's rules raises EmulationError.
    """

    def __init__(
        self,
        apps: Apps,
        world_clock: EventClock,
        capture_frame: Callable[[], Gray | None],
        send_byte: Callable[[int], None],
        flash_address: int = APP_FLASH_ADDRESS,
    ) -> None:
        super().__init__(world_clock, world_clock, capture_frame, send_byte)
        self._image, self._boot_us = build_gap8_image(apps), world_clock.now_us
        image_bytes = self._image.encode_bytes(flash_address)
        self._processor = Processor(image_bytes)
        self._bus = RegisterBus(self._processor)
        self.events = EventUnits(self._bus, lambda: self.clocks_hz[0])
        PowerAndPins(self._bus, self.events, self)
        self._udma = udma.Udma(self._bus, self.events, self, bytes(flash_address) + image_bytes)
        if flash_address:
            self._enter_hand_over_state()

    def receive_bytes(self, data: bytes) -> None:
        for byte in data:
            self._udma.receive_byte(byte)

    def _enter_hand_over_state(self) -> None:
        """Leave the bootloader's peripherals live: stale events, and a packet yet to arrive."""
        self._bus.values[udma.CLOCKS] = 1 << udma.SPI1 | 1 << udma.HYPERBUS | 1 << udma.UART
        self.events.raise_event(SocEvent.UART_SENT)
        self.events.raise_event(SocEvent.POWER_STATE_CHANGED)
        spi = self._udma.spi_receiver
        spi.address, spi.byte_count, spi.is_active = BOOTLOADER_RAM_BASE, _SPI_PACKET_BYTES, True
        end_packet = partial(spi.end_transfer, bytes(_SPI_PACKET_BYTES))
        self.deck_clock.schedule_event(self._boot_us + _LATE_SPI_US, end_packet)

    def _run_app(self, time_us: int) -> None:
        clock, processor, boot_us = self.deck_clock, self._processor, self._boot_us
        while clock.now_us < time_us:
            last_cycle = (clock.get_next_event_us(time_us) - boot_us) * CYCLES_PER_US
            accesses = processor.run_until(last_cycle)
            clock.advance_to(boot_us + processor.cycle // CYCLES_PER_US)
            for access in accesses:
                self._bus.complete_access(access)

    def _corrupt_network(self) -> None:
        """Flip a bit of a checksum. The constants also hold addresses, which crash the cluster."""
        address = self._image.program.find_symbol("expected_checksums")
        self._processor.write_l2(address, bytes([self._processor.read_l2(address, 1)[0] ^ 1]))
