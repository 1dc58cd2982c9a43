"""The uDMA, which moves bytes between L2 and the UART, I2C, camera interface and HyperBus."""

from collections import deque
from collections.abc import Callable
from functools import partial

from midge.gap8 import chip
from midge.gap8.emulator import EmulationError
from midge.gap8.state import CONTROLLER
from midge.sim.chips.deck import VirtualDeck
from midge.sim.chips.himax import I2C_ADDRESS, NO_ANSWER
from midge.sim.chips.soc.bus import RegisterBus
from midge.sim.chips.soc.events import EventUnits, SocEvent

CLOCKS = 0x1A102780
SPI1, HYPERBUS, UART, I2C, CPI = 2, 3, 4, 5, 9
_BASE, _ENABLE, _CLEAR = 0x1A102000, 0x10, 0x40
_UART_8N1_BOTH_WAYS = 0x306
_CPI_BYPASS_ENABLED, _CPI_ENABLE = 0x8000_0500, 1 << 31
_I2C_START, _I2C_STOP, _I2C_READ, _I2C_WRITE = 0x00, 0x20, 0x60, 0x80
_I2C_WAIT, _I2C_REPEAT, _I2C_CONFIGURE = 0xA0, 0xC0, 0xE0
_I2C_CLOCKS_PER_BYTE = 4 * 9
_FLASH_BASE_REGISTER = 6


class Channel:
    """One direction of `peripheral`. `on_start` is called when the app enables a transfer."""

    def __init__(
        self, udma: "Udma", peripheral: int, is_transmitter: bool, on_start: Callable[[], object]
    ) -> None:
        self.address = self.byte_count = 0
        self.is_active = False
        self._udma, self._peripheral, self._on_start = udma, peripheral, on_start
        self._index = 2 * peripheral + is_transmitter
        self._base = _BASE + 0x80 * peripheral + 0x10 * is_transmitter
        udma.bus.add_register(self._base)
        udma.bus.add_register(self._base + 4)
        udma.bus.add_register(self._base + 8, self._write_config, lambda: _ENABLE * self.is_active)

    def read_buffer(self) -> bytes:
        return self._udma.bus.processor.read_l2(self.address, self.byte_count)

    def end_transfer(self, received: bytes = b"") -> None:
        """Store `received` and raise the channel's event, unless the transfer was cleared."""
        if self.is_active:
            self.is_active = False
            self._udma.bus.processor.write_l2(self.address, received[: self.byte_count])
            if self._peripheral != HYPERBUS:
                self._udma.events.raise_event(SocEvent(self._index))

    def _write_config(self, config: int) -> None:
        values = self._udma.bus.values
        if not values[CLOCKS] >> self._peripheral & 1 or (self.is_active and config & _ENABLE):
            raise EmulationError(f"uDMA channel {self._index} was started while gated or busy")
        self.is_active = config & (_ENABLE | _CLEAR) == _ENABLE
        if self.is_active:
            self.address, self.byte_count = values[self._base], values[self._base + 4]
            self._on_start()


class Udma:
    """The peripherals of `deck`, whose HyperFlash holds `flash`. A write to it raises."""

    def __init__(
        self, bus: RegisterBus, events: EventUnits, deck: VirtualDeck, flash: bytes
    ) -> None:
        self.bus, self.events, self._deck, self._clock = bus, events, deck, deck.deck_clock
        self._flash, self._ram = flash, bytearray(b"\xa5" * chip.L3_BYTES)
        self._uart_bytes: deque[int] = deque()
        self._sensor_address, self._is_capture_wrapped = 0, False
        bus.add_register(CLOCKS)
        self.spi_receiver, _ = self._add_peripheral(SPI1)
        self._uart_receiver, self._uart_transmitter = self._add_peripheral(
            UART, on_transmit=self._send_uart
        )
        self._i2c_receiver, self._i2c_transmitter = self._add_peripheral(
            I2C, on_transmit=self._run_i2c
        )
        self._cpi_receiver, _ = self._add_peripheral(CPI, on_receive=self._queue_capture)
        self._hyper_receiver, self._hyper_transmitter = self._add_peripheral(
            HYPERBUS, self._read_hyperbus, self._write_hyperbus
        )
        bus.add_register(_get_register(UART, 1), self._set_up_uart)
        bus.add_register(_get_register(CPI, 0), self._configure_cpi)

    def receive_byte(self, byte: int) -> None:
        """Put `byte` on the UART's line behind earlier ones. It is lost if no transfer waits."""
        self._uart_bytes.append(byte)
        if len(self._uart_bytes) == 1:
            self._schedule_uart_byte()

    def _add_peripheral(
        self,
        peripheral: int,
        on_receive: Callable[[], object] = lambda: None,
        on_transmit: Callable[[], object] = lambda: None,
    ) -> tuple[Channel, Channel]:
        for index in range(10):
            self.bus.add_register(_get_register(peripheral, index))
        receiver = Channel(self, peripheral, False, on_receive)
        return receiver, Channel(self, peripheral, True, on_transmit)

    def _set_up_uart(self, setup: int) -> None:
        if setup & 0xFFFF != _UART_8N1_BOTH_WAYS:
            raise EmulationError(f"the UART's set-up {setup:#x} is not 8N1 in both directions")
        self._deck.baud = self._deck.clocks_hz[0] // (setup >> 16)

    def _send_uart(self) -> None:
        channel = self._uart_transmitter
        self._deck.transmit_bytes(channel.read_buffer(), channel.end_transfer)

    def _schedule_uart_byte(self) -> None:
        duration_us = self._deck.byte_us if self._deck.baud else 0
        self._clock.schedule_event(self._clock.now_us + duration_us, self._end_uart_byte)

    def _end_uart_byte(self) -> None:
        self._uart_receiver.end_transfer(bytes([self._uart_bytes.popleft()]))
        if self._uart_bytes:
            self._schedule_uart_byte()

    def _run_i2c(self) -> None:
        stream, repeat_count, divider = iter(self._i2c_transmitter.read_buffer()), 1, 0
        messages: list[bytearray] = []
        for command in stream:
            if command == _I2C_CONFIGURE:
                divider = next(stream) << 8 | next(stream)
            elif command == _I2C_START:
                messages.append(bytearray())
            elif command == _I2C_REPEAT:
                repeat_count = next(stream)
            elif command == _I2C_WRITE:
                messages[-1].extend(next(stream) for _ in range(repeat_count))
                repeat_count = 1
            elif command == _I2C_READ:
                messages[-1].append(NO_ANSWER)
            elif command == _I2C_WAIT:
                next(stream)
            elif command != _I2C_STOP:
                raise EmulationError(f"the I2C command {command:#x} is not modelled")
        clock_count = sum(map(len, messages)) * _I2C_CLOCKS_PER_BYTE * (divider + 1)
        end_us = self._clock.now_us + 1e6 * clock_count / self._deck.clocks_hz[0]
        self._clock.schedule_event(end_us, partial(self._end_i2c, messages))

    def _end_i2c(self, messages: list[bytearray]) -> None:
        camera = self._deck.camera
        for device, *data in messages:
            if device == I2C_ADDRESS:
                self._sensor_address = data[0] << 8 | data[1]
                for value in data[2:]:
                    camera.write_register(self._sensor_address, value)
            elif device & 1:
                is_sensor = device == I2C_ADDRESS | 1
                reply = camera.read_register(self._sensor_address) if is_sensor else NO_ANSWER
                self._i2c_receiver.end_transfer(bytes([reply]))
        self._i2c_transmitter.end_transfer()

    def _queue_capture(self) -> None:
        self._is_capture_wrapped = bool(self.bus.values[_get_register(CPI, 0)] & _CPI_ENABLE)

    def _configure_cpi(self, config: int) -> None:
        camera, channel = self._deck.camera, self._cpi_receiver
        camera.cancel_capture()
        if config == _CPI_BYPASS_ENABLED and channel.is_active:
            camera.start_capture(channel.byte_count, self._is_capture_wrapped, channel.end_transfer)

    def _start_burst(self, channel: Channel) -> tuple[bool, slice]:
        """Return whether the burst addresses the flash, and its bytes there or in the RAM."""
        values, processor = self.bus.values, self.bus.processor
        address = values[_get_register(HYPERBUS, 0)]
        flash_base = (values[_get_register(HYPERBUS, _FLASH_BASE_REGISTER)] & 0xFF) << 24
        is_flash = address >= flash_base
        start = address - flash_base * is_flash
        size = len(self._flash if is_flash else self._ram)
        if channel.byte_count > chip.L3_BURST_BYTES or start + channel.byte_count > size:
            raise EmulationError(f"a HyperBus burst at {address:#x} is too long or out of range")
        # The driver would poll for this long.
        cycles = chip.L3_CYCLES_PER_BURST + int(chip.L3_CYCLES_PER_BYTE * channel.byte_count)
        processor.suspend_core(CONTROLLER, processor.cycle + cycles)
        return is_flash, slice(start, start + channel.byte_count)

    def _read_hyperbus(self) -> None:
        is_flash, addresses = self._start_burst(self._hyper_receiver)
        self._hyper_receiver.end_transfer(
            bytes((self._flash if is_flash else self._ram)[addresses])
        )

    def _write_hyperbus(self) -> None:
        is_flash, addresses = self._start_burst(self._hyper_transmitter)
        if is_flash:
            raise EmulationError(f"the app wrote to the flash at {addresses.start:#x}")
        self._ram[addresses] = self._hyper_transmitter.read_buffer()
        self._hyper_transmitter.end_transfer()


def _get_register(peripheral: int, index: int) -> int:
    return _BASE + 0x80 * peripheral + 0x20 + 4 * index
