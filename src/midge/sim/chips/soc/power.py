"""The regulator, the FLLs, the cluster's power domain, the pads, the LED and the sensor's clock."""

from functools import partial

from midge.gap8.chip import CORES
from midge.gap8.emulator import EmulationError
from midge.gap8.peripherals import BOOT_ADDRESSES, FETCH_ENABLE
from midge.sim.chips.deck import BOOT_HZ, FULL_SPEED_MV, LED_PIN, VirtualDeck
from midge.sim.chips.soc.bus import RegisterBus
from midge.sim.chips.soc.events import EventUnits, SocEvent

_FLL_BASES, _FLL_CLOSED_LOOP, _FLL_REFERENCE_HZ = (0x1A100000, 0x1A100010), 1 << 31, 32_768
_ISOLATION, _CLUSTER_CONTROL, _CLUSTER_CACHE_ENABLE = 0x1A10400C, 0x1A104070, 0x10201400
_POWER_ON, _CLOCK_GATED, _IN_RESET = 1 << 3, 1 << 10, 1 << 13
_REGULATOR, _SLEEP_CONTROL, _PMU_COMMAND = 0x1A104100, 0x1A104104, 0x1A107000
_RESET_VOLTAGES = 0x0509090D
_VOLTAGE_SHIFTS = {0x40007: 0, 0x80007: 16}
"""By the PMU's command for the nominal and the low state, that state's field in the regulator."""
_PMU_FLAGS = range(0x1A10700C, 0x1A107020, 4)
_PADS = range(0x1A104140, 0x1A104150, 4)
_GPIO_DIRECTION, _GPIO_OUTPUT, _GPIO_OTHERS = 0x1A101000, 0x1A101008, (0x1A10101C, 0x1A101020)
_PWM_COMMAND, _PWM_CONFIG, _PWM_RANGE, _PWM_CHANNEL = range(0x1A105000, 0x1A105010, 4)
_PWM_CLOCKS = 0x1A105104
_SWITCH_US = 50
"""An assumption: no source gives the time of a power or clock switch."""


class PowerAndPins:
    """The registers that set `deck`'s voltage, clocks, LED and sensor clock.

    A clock over BOOT_HZ before the voltage is raised, or a start of the cluster before it is out of
    reset, raises EmulationError.
    """

    def __init__(self, bus: RegisterBus, events: EventUnits, deck: VirtualDeck) -> None:
        self._bus, self._events, self._deck = bus, events, deck
        self._cluster_control = _IN_RESET
        plain = _SLEEP_CONTROL, _GPIO_DIRECTION, _PWM_CONFIG, _PWM_RANGE, _PWM_CHANNEL, _PWM_CLOCKS
        for address in (*plain, *_PMU_FLAGS, *_PADS, *_GPIO_OTHERS):
            bus.add_register(address)
        for domain, base in enumerate(_FLL_BASES):
            bus.add_register(base + 4, partial(self._set_frequency, domain))
            bus.add_register(base + 8)
            bus.add_register(base + 12)
        bus.add_register(_REGULATOR, value=_RESET_VOLTAGES)
        bus.add_register(_PMU_COMMAND, self._switch_power_state)
        bus.add_register(_ISOLATION, value=1)
        bus.add_register(_CLUSTER_CONTROL, self._control_cluster, value=_IN_RESET)
        boot_addresses = range(BOOT_ADDRESSES, BOOT_ADDRESSES + 4 * CORES, 4)
        for address in (FETCH_ENABLE, _CLUSTER_CACHE_ENABLE, *boot_addresses):
            bus.add_register(address, partial(self._write_cluster_register, address))
        bus.add_register(_GPIO_OUTPUT, self._set_outputs)
        bus.add_register(_PWM_COMMAND, self._start_pwm)

    def _raise_event_later(self, event: SocEvent) -> None:
        clock = self._deck.deck_clock
        clock.schedule_event(clock.now_us + _SWITCH_US, partial(self._events.raise_event, event))

    def _set_frequency(self, domain: int, config: int) -> None:
        clock_hz = (config & 0xFFFF) * _FLL_REFERENCE_HZ * 2 >> (config >> 26 & 15)
        is_undervolted = clock_hz > BOOT_HZ and self._deck.core_mv < FULL_SPEED_MV
        if is_undervolted or not config & _FLL_CLOSED_LOOP:
            raise EmulationError(f"FLL {domain} was set to {config:#x} at {self._deck.core_mv} mV")
        self._events.count_ticks()
        self._deck.clocks_hz[domain] = clock_hz

    def _switch_power_state(self, command: int) -> None:
        code = self._bus.values[_REGULATOR] >> _VOLTAGE_SHIFTS[command] & 31
        if (core_mv := 550 + 50 * code) <= self._deck.max_core_mv:
            self._deck.core_mv = core_mv
            self._raise_event_later(SocEvent.POWER_STATE_CHANGED)

    def _control_cluster(self, control: int) -> None:
        changed_bits, self._cluster_control = control ^ self._cluster_control, control
        if changed_bits & _CLOCK_GATED:
            self._raise_event_later(SocEvent.CLUSTER_GATED)
        if changed_bits & _POWER_ON:
            self._bus.processor.power_cluster()
            self._raise_event_later(SocEvent.CLUSTER_POWERED)

    def _write_cluster_register(self, address: int, value: int) -> None:
        state = self._cluster_control & (_POWER_ON | _CLOCK_GATED | _IN_RESET)
        if state != _POWER_ON or self._bus.values[_ISOLATION]:
            raise EmulationError(f"the cluster's register {address:#x} was written while it is off")
        self._bus.processor.write_cluster_register(address, value)

    def _set_outputs(self, levels: int) -> None:
        self._deck.is_led_on = bool((levels & self._bus.values[_GPIO_DIRECTION]) >> LED_PIN & 1)

    def _start_pwm(self, command: int) -> None:
        values = self._bus.values
        end_count, start_count = divmod(values[_PWM_RANGE], 1 << 16)
        if command & values[_PWM_CLOCKS] & 1:
            period = end_count - start_count + 1
            self._deck.camera.registers.clock_hz = self._deck.clocks_hz[0] / period
