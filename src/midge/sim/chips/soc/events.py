"""The event units, and the controller's two timers."""

from collections import deque
from collections.abc import Callable
from enum import IntEnum

from midge.gap8.chip import CLUSTER_HZ
from midge.gap8.peripherals import CONTROLLER_JOB_EVENT, EVENT_WAIT_AND_CLEAR
from midge.gap8.state import CONTROLLER, NEVER
from midge.sim.chips.soc.bus import RegisterBus

_MASK, _INTERRUPT_MASK_CLEAR, _BUFFER, _BUFFER_CLEAR = 0x204000, 0x204010, 0x20401C, 0x204028
_WAIT, _FIFO, _CLUSTER_JOB_EVENT, _CACHE_ENABLE = 0x204038, 0x200F00, 0x10200E04, 0x201400
_SOC_MASKS = 0x1A106008, 0x1A106004
_CLOCK_CONFIG, _WAKE_CONFIG, _CLOCK_COUNT, _WAKE_COMPARE = (0x1B200400 + x for x in (0, 4, 8, 20))
_JOB_BIT, _TIMER_BIT, _SOC_BIT = 1 << 1, 1 << 11, 1 << 27
_FREE_RUNNING, _CYCLIC_WITH_EVENT = 0x03, 0x17


class SocEvent(IntEnum):
    """The peripherals' events. A uDMA channel's is its index."""

    SPI1_RECEIVED = 4
    UART_RECEIVED = 8
    UART_SENT = 9
    I2C_RECEIVED = 10
    I2C_SENT = 11
    CAPTURED = 18
    CLUSTER_POWERED = 31
    CLUSTER_GATED = 35
    POWER_STATE_CHANGED = 37


class EventUnits:
    """Sleep and wake-up of the controller, whose clock is `get_clock_hz`, and of cluster core 0."""

    def __init__(self, bus: RegisterBus, get_clock_hz: Callable[[], int]) -> None:
        self.lost_events: set[SocEvent] = set()
        """A fault: these events never arrive."""
        self.is_cluster_hung = False
        """A fault: the cluster does not wake for a job."""
        self._bus, self._processor, self._get_clock_hz = bus, bus.processor, get_clock_hz
        self._fifo: deque[int] = deque()
        self._buffer = self._sleep_end_cycle = 0
        self._has_job = self._is_cluster_asleep = False
        self._wake_cycle, self._tick_count, self._counted_cycle = NEVER, 0.0, 0
        for address in (_MASK, _INTERRUPT_MASK_CLEAR, _CACHE_ENABLE, _WAKE_COMPARE, *_SOC_MASKS):
            bus.add_register(address)
        bus.add_register(_BUFFER, on_read=self._get_buffer)
        bus.add_register(_BUFFER_CLEAR, self._clear_buffer)
        bus.add_register(_WAIT, on_read=self._sleep_controller)
        bus.add_register(_FIFO, on_read=lambda: self._fifo.popleft() | 1 << 31)
        bus.add_register(_CLOCK_CONFIG, self._reset_clock)
        bus.add_register(_CLOCK_COUNT, on_read=self.count_ticks)
        bus.add_register(_WAKE_CONFIG, self._start_wake_timer)
        bus.add_register(CONTROLLER_JOB_EVENT, lambda _: self._set_buffer(_JOB_BIT))
        bus.add_register(_CLUSTER_JOB_EVENT, self._send_job)
        bus.add_register(EVENT_WAIT_AND_CLEAR, on_read=self._sleep_cluster)

    def raise_event(self, event: SocEvent) -> None:
        """Queue `event` for the controller, unless it is masked or lost."""
        is_masked = self._bus.values[_SOC_MASKS[event // 32]] >> event % 32 & 1
        if not is_masked and event not in self.lost_events:
            self._fifo.append(event)
            self._set_buffer(_SOC_BIT)

    def count_ticks(self) -> int:
        """Return the free-running timer's count. Call it before the controller's clock changes."""
        cycle = self._processor.cycle
        if self._bus.values[_CLOCK_CONFIG] == _FREE_RUNNING:
            self._tick_count += (cycle - self._counted_cycle) * self._get_clock_hz() / CLUSTER_HZ
        self._counted_cycle = cycle
        return int(self._tick_count)

    def _reset_clock(self, config: int) -> None:
        self._tick_count, self._counted_cycle = 0.0, self._processor.cycle

    def _start_wake_timer(self, config: int) -> None:
        cycles = self._bus.values[_WAKE_COMPARE] * CLUSTER_HZ // self._get_clock_hz()
        self._wake_cycle = self._processor.cycle + cycles if config == _CYCLIC_WITH_EVENT else NEVER

    def _get_buffer(self) -> int:
        return self._buffer | _SOC_BIT * bool(self._fifo)

    def _clear_buffer(self, bits: int) -> None:
        self._buffer &= ~bits

    def _set_buffer(self, bit: int) -> None:
        self._buffer |= bit
        is_asleep = self._processor.cycle < self._sleep_end_cycle
        if is_asleep and bit & self._bus.values[_MASK]:
            self._sleep_end_cycle = 0
            self._processor.resume_core(CONTROLLER)

    def _sleep_controller(self) -> int:
        mask = self._bus.values[_MASK]
        if not self._get_buffer() & mask:
            self._sleep_end_cycle = self._wake_cycle if mask & _TIMER_BIT else NEVER
            self._processor.suspend_core(CONTROLLER, self._sleep_end_cycle)
        return 0

    def _send_job(self, core_mask: int) -> None:
        self._has_job = not self.is_cluster_hung
        if self._has_job and self._is_cluster_asleep:
            self._has_job = self._is_cluster_asleep = False
            self._processor.resume_core(0)

    def _sleep_cluster(self) -> int:
        self._is_cluster_asleep, self._has_job = not self._has_job, False
        if self._is_cluster_asleep:
            self._processor.suspend_core(0)
        return 0
