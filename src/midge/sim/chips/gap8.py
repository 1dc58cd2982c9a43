"""The GAP8 app's own C, with its PMSIS back end, on this machine.

The host library runs its network, in the emulated time. This is fast enough for real time.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from midge.core.arrays import Gray
from midge.firmware.apps import Apps
from midge.gap8.chip import L2_BYTES
from midge.pilot.native import CData
from midge.pilot.sources import Files
from midge.sim.chips.clock import EventClock
from midge.sim.chips.deck import FULL_SPEED_MV, LED_PIN, VirtualDeck
from midge.sim.chips.himax import I2C_ADDRESS
from midge.sim.chips.host_app import HostApp

_YIELD_US = 250
_I2C_BYTE_US = 50
_UNINITIALIZED_BYTE = b"\x57"


class VirtualGap8(VirtualDeck):
    """The GAP8 app of `apps`. Its calls take time, so it runs a little ahead of `world_clock`.

    A call that would corrupt the vendor's drivers raises RuntimeError.
    """

    def __init__(
        self,
        apps: Apps,
        world_clock: EventClock,
        capture_frame: Callable[[], Gray | None],
        send_byte: Callable[[int], None],
    ) -> None:
        super().__init__(EventClock(), world_clock, capture_frame, send_byte)
        self.free_l2_bytes = L2_BYTES
        self._network, self._cycles = apps.network, apps.network.cycles
        self._is_started = self._is_network_corrupt = self._is_interface_running = False
        self._allocations: list[CData] = []
        self._received_bytes: deque[int] = deque()
        self._uart_read: tuple[CData, CData] | None = None
        self._is_capturing, self._register_address = False, 0
        self._app = HostApp("gap8", generate_host_files(apps))
        self._app.register_callbacks(
            {
                "set_voltage": self._set_voltage,
                "pi_freq_set": self._set_clock,
                "pi_l2_malloc": self._allocate_l2,
                "pi_time_get_us": lambda: self.deck_clock.now_us % 2**32,
                "pi_yield": self._yield_processor,
                "pi_uart_open": self._open_uart,
                "pi_uart_write_async": self._write_uart,
                "pi_uart_read_async": self._read_uart,
                "network_run": self._run_network,
                "pi_gpio_pin_write": self._write_pin,
                "pi_pwm_duty_cycle_set": self._set_sensor_clock,
                "pi_i2c_open": self._open_i2c,
                "pi_i2c_write": self._write_i2c,
                "pi_i2c_read": self._read_i2c,
                "pi_cpi_capture_async": self._queue_capture,
                "pi_cpi_control_start": lambda _: setattr(self, "_is_interface_running", True),
                "pi_cpi_control_stop": lambda _: setattr(self, "_is_interface_running", False),
                "clear_capture": self._clear_capture,
            }
        )

    def receive_bytes(self, data: bytes) -> None:
        self._received_bytes.extend(data)

    def _run_app(self, time_us: int) -> None:
        if not self._is_started:
            self._is_started = True
            self._app.call_function("midge_start")
        while self.deck_clock.now_us < time_us:
            self.world_clock.advance_to(self.deck_clock.now_us)
            self._app.call_function("midge_step")
        self.world_clock.advance_to(time_us)

    def _corrupt_network(self) -> None:
        self._is_network_corrupt = True

    def _complete_task(self, task: CData) -> None:
        task.callback(task.argument)

    def _yield_processor(self) -> None:
        self.deck_clock.advance_by(_YIELD_US)
        while self._received_bytes and self._uart_read:
            (buffer, task), self._uart_read = self._uart_read, None
            self._app.ffi.memmove(buffer, bytes([self._received_bytes.popleft()]), 1)
            self._complete_task(task)

    def _set_voltage(self, domain: int, core_mv: int) -> int:
        self.core_mv = min(core_mv, self.max_core_mv)
        return 0

    def _write_pin(self, device: CData, pin: int, level: int) -> None:
        if pin == LED_PIN:
            self.is_led_on = bool(level)

    def _set_clock(self, domain: int, clock_hz: int) -> int:
        self.clocks_hz[domain] = clock_hz
        return int(self.core_mv < FULL_SPEED_MV)

    def _allocate_l2(self, byte_count: int) -> CData:
        if byte_count > self.free_l2_bytes:
            return self._app.ffi.NULL
        self.free_l2_bytes -= byte_count
        self._allocations.append(self._app.ffi.new("uint8_t[]", _UNINITIALIZED_BYTE * byte_count))
        return self._allocations[-1]

    def _open_uart(self, device: CData) -> int:
        config = self._app.ffi.cast("struct pi_uart_conf *", device.config)
        self.baud = config.baudrate_bps
        return int(not (config.enable_tx and config.enable_rx))

    def _write_uart(self, device: CData, data: CData, byte_count: int, task: CData) -> None:
        data_bytes = self._app.ffi.buffer(data, byte_count)[:]
        self.transmit_bytes(data_bytes, partial(self._complete_task, task))

    def _read_uart(self, device: CData, buffer: CData, byte_count: int, task: CData) -> None:
        self._uart_read = buffer, task

    def _set_sensor_clock(self, device: CData, clock_hz: int, duty_percent: int) -> int:
        self.camera.registers.clock_hz = clock_hz
        return 0

    def _open_i2c(self, device: CData) -> int:
        return int(self._app.ffi.cast("struct pi_i2c_conf *", device.config).cs != I2C_ADDRESS)

    def _write_i2c(self, device: CData, data: CData, byte_count: int, flags: int) -> None:
        self.deck_clock.advance_by(_I2C_BYTE_US * (1 + byte_count))
        self._register_address = data[0] << 8 | data[1]
        if byte_count > 2:
            self.camera.write_register(self._register_address, data[2])

    def _read_i2c(self, device: CData, data: CData, byte_count: int, flags: int) -> None:
        self.deck_clock.advance_by(_I2C_BYTE_US * (1 + byte_count))
        data[0] = self.camera.read_register(self._register_address)

    def _queue_capture(self, device: CData, buffer: CData, byte_count: int, task: CData) -> None:
        def end_capture(pixels: bytes) -> None:
            self._is_capturing = False
            if self._is_interface_running:
                self._app.ffi.memmove(buffer, pixels, byte_count)
                self._complete_task(task)

        if self._is_capturing:
            raise RuntimeError("a capture was queued behind one that has not ended")
        self._is_capturing = True
        self.camera.start_capture(byte_count, self._is_interface_running, end_capture)

    def _clear_capture(self) -> None:
        self._is_capturing = False
        self.camera.cancel_capture()

    def _run_network(self, runner: CData, addresses: CData) -> int:
        network, input_count, ffi = self._network, len(self._network.inputs), self._app.ffi
        arrays = [
            port.unpack_pixels(
                np.frombuffer(ffi.buffer(addresses[index], port.byte_count), np.uint8)
            )
            for index, port in enumerate(network.inputs + network.outputs)
        ]
        inputs = [array ^ self._is_network_corrupt for array in arrays[:input_count]]
        if runner.job.checksums:
            checksums = network.compute_checksums(inputs, "host")
            runner.job.checksums[0 : len(checksums)] = checksums
        outputs = network.run_quantized(inputs).outputs
        for array, output in zip(arrays[input_count:], outputs, strict=True):
            array[...] = output
        cluster_hz = self.clocks_hz[self._app.library.PI_FREQ_DOMAIN_CL]
        self.deck_clock.advance_by(1e6 * self._cycles / cluster_hz)
        return 0


def generate_host_files(apps: Apps) -> Files:
    """Return the GAP8 sources of `apps`, with a header in place of the exported network."""
    header = b'#include "pmsis.h"\n#define NETWORK_L3_BYTES 0\n'
    return apps.generate_gap8_files() | {"network_pmsis.h": header}
