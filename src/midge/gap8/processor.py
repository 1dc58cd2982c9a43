"""The emulator's cores and memories, for a caller that models the chip's peripherals itself."""

from typing import NamedTuple

import numba
import numpy as np

from midge.gap8 import chip, isa, state
from midge.gap8.cores import run_until
from midge.gap8.emulator import EmulationError, describe_stop, load_program
from midge.gap8.flash_image import BOOTLOADER_RAM_BASE, decode_flash_image
from midge.gap8.memory import get_memory_offset
from midge.gap8.peripherals import write_register

CYCLES_PER_US = chip.CLUSTER_HZ // 1_000_000
_L2_END = chip.L2_BASE + chip.L2_BYTES


class Access(NamedTuple):
    """A core's access to a peripheral's register."""

    core: int
    address: int
    value: int
    """The stored value, or `state.LOAD`."""


class Processor:
    """The nine cores, with `flash_image` loaded as a bootloader leaves it. L1 is not powered.

    The controller's accesses to registers are forwarded, and so are the cluster's job events.
    """

    def __init__(self, flash_image: bytes) -> None:
        entry, segments = decode_flash_image(flash_image)
        if any(s.address + s.size > BOOTLOADER_RAM_BASE for s in segments):
            raise EmulationError(f"the image loads over the bootloader at {BOOTLOADER_RAM_BASE:#x}")
        controller_end = chip.CONTROLLER_RAM_BASE + chip.CONTROLLER_RAM_BYTES
        planned = range(chip.L2_BASE, _L2_END), range(chip.CONTROLLER_RAM_BASE, controller_end)
        self._machine = machine = load_program(entry, segments, planned)
        machine.chip["forwards_accesses"] = 1
        # Views of fields, and a call without Numba's type dispatch, are ten times faster.
        self._run_until = run_until.compile((numba.typeof(machine), numba.int64))
        self._now, self._stop = machine.chip["now"], machine.chip["stop"]
        self._ready_at, self._registers = machine.cores["ready_at"], machine.cores["x"]
        self._access_pcs = machine.cores["access_pc"]
        self._access_addresses = machine.cores["access_address"]
        self._access_values = machine.cores["access_value"]

    @property
    def cycle(self) -> int:
        """The time since the boot, in cycles of the cluster's full clock."""
        return int(self._now.item(0))

    def run_until(self, last_cycle: int) -> list[Access]:
        """Run to `last_cycle`, or to the first cycle with accesses, and return those.

        Raises EmulationError on a fault.
        """
        self._run_until(self._machine, last_cycle)
        if self._stop.item(0):
            raise EmulationError(describe_stop(self._machine))
        accesses = []
        for core in (0, state.CONTROLLER):
            if address := self._access_addresses.item(core):
                self._access_addresses[core] = 0
                accesses.append(Access(core, address, self._access_values.item(core)))
        return accesses

    def complete_load(self, core: int, value: int) -> None:
        """Return `value` to the load that `core` has forwarded."""
        rd = self._machine.code.item(self._access_pcs.item(core) - chip.L2_BASE >> 2, isa.RD)
        self._registers[core, rd] = (value + 2**31) % 2**32 - 2**31

    def suspend_core(self, core: int, until_cycle: int = state.NEVER) -> None:
        """Stop `core` until `until_cycle`, or until `resume_core`."""
        self._ready_at[core] = until_cycle

    def resume_core(self, core: int) -> None:
        """Let `core` continue now."""
        self._ready_at[core] = self.cycle

    def power_cluster(self) -> None:
        """Make L1 accessible."""
        self._machine.permissions[: state.L2_OFFSET // 4] = state.WRITABLE

    def write_cluster_register(self, address: int, value: int) -> None:
        """Write `value` to the cluster's boot address, fetch enable or cache at `address`."""
        write_register(self._machine, 0, address, value)

    def read_l2(self, address: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes from `address`, as the uDMA reads them."""
        return self._machine.memory[self._get_l2_slice(address, byte_count)].tobytes()

    def write_l2(self, address: int, data: bytes) -> None:
        """Store `data` at `address`, as the uDMA writes it."""
        self._machine.memory[self._get_l2_slice(address, len(data))] = np.frombuffer(data, np.uint8)

    def _get_l2_slice(self, address: int, byte_count: int) -> slice:
        if address % 4 or not chip.L2_BASE <= address <= _L2_END - byte_count:
            raise EmulationError(f"a uDMA buffer at {address:#x} is misaligned or outside L2")
        start = get_memory_offset.py_func(address)
        return slice(start, start + byte_count)
