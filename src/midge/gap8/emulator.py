"""Boot a GAP8 program from reset and run it to its exit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.core.arrays import Ints
from midge.gap8 import chip, isa, state
from midge.gap8.cores import run_until
from midge.gap8.elf import L3_LOAD_BASE, Executable, Segment
from midge.gap8.memory import get_memory_offset
from midge.gap8.state import Machine, Stop

MAX_CYCLES = 20_000_000_000
_SLICE_CYCLES = 200_000
"""The cycle loop returns to Python at this interval, so that Ctrl-C works."""
_STOP_MESSAGES = {
    Stop.ILLEGAL_INSTRUCTION: "executed an illegal instruction at",
    Stop.BAD_FETCH: "jumped outside the code, to",
    Stop.BAD_ACCESS: "made an access outside the planned memory, at",
    Stop.BAD_TRANSFER: "started a transfer that is malformed or outside the planned memory, at",
    Stop.DEADLOCK: "and all other cores are asleep (deadlock), at",
    Stop.TIMEOUT: "had not finished at the cycle limit, at",
}


class EmulationError(RuntimeError):
    """A violation of the chip's rules, or of the memory plan, by the emulated program."""


@dataclass(frozen=True)
class EmulationResult:
    """The state of the chip at the program's exit."""

    exit_status: int
    console: str
    barrier_cycles: Ints
    """The cycle at which each barrier opened, since the last start of the cluster's timer."""
    memory: bytes

    def read(self, address: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes of on-chip memory, starting at `address`."""
        start = get_memory_offset.py_func(address)
        return self.memory[start : start + byte_count]


def emulate(
    program: Executable, planned: Sequence[range], max_cycles: int = MAX_CYCLES
) -> EmulationResult:
    """Run `program`, which may access its segments and the `planned` address ranges.

    Raises EmulationError on a fault or a deadlock, or after `max_cycles` cycles.
    """
    machine = load_program(program.entry, program.segments, planned)
    chip_state = machine.chip[0]
    while chip_state["stop"] == Stop.RUNNING:
        run_until(machine, min(chip_state["now"] + _SLICE_CYCLES, max_cycles))
        is_deadlocked = (machine.cores["ready_at"] == state.NEVER).all()
        if chip_state["stop"] == Stop.RUNNING and (
            is_deadlocked or chip_state["now"] >= max_cycles
        ):
            chip_state["stop"] = Stop.DEADLOCK if is_deadlocked else Stop.TIMEOUT
            chip_state["stop_address"] = machine.cores[0]["pc"]
    if chip_state["stop"] != Stop.EXITED:
        raise EmulationError(describe_stop(machine))
    return EmulationResult(
        int(chip_state["exit_status"]),
        machine.console[: chip_state["console_length"]].tobytes().decode("ascii", "replace"),
        machine.barrier_cycles[: chip_state["barrier_count"]].copy(),
        machine.memory.tobytes(),
    )


def describe_stop(machine: Machine) -> str:
    """Return the fault that stopped `machine`, with its core, address and cycle."""
    chip_state = machine.chip[0]
    core, message = chip_state["stop_core"], _STOP_MESSAGES[Stop(chip_state["stop"])]
    return (
        f"core {core} {message} {chip_state['stop_address']:#x} "
        f"(pc {machine.cores[core]['pc']:#x}, cycle {chip_state['now']})"
    )


def load_program(entry: int, segments: Sequence[Segment], planned: Sequence[range]) -> Machine:
    """Return a machine with `segments` loaded and `planned` writable, about to run `entry`."""
    # Memory starts random, so that a read of uninitialised memory changes the results.
    memory = np.frombuffer(np.random.default_rng(0).bytes(state.MEMORY_BYTES + 4), np.uint8).copy()
    permissions = np.full(len(memory) // 4, state.UNPLANNED, np.uint8)
    l3, code_end = memory[:0], 0

    def set_permission(address: int, byte_count: int, permission: int) -> int:
        start = get_memory_offset.py_func(address)
        permissions[start // 4 : (start + byte_count + 3) // 4] = permission
        return start

    for addresses in planned:
        set_permission(addresses.start, len(addresses), state.WRITABLE)
    for segment in segments:
        if segment.address == L3_LOAD_BASE:
            l3 = np.resize(memory, chip.L3_BYTES if segment.data else 0)
            l3[: len(segment.data)] = np.frombuffer(segment.data, np.uint8)
            continue
        start = set_permission(
            segment.address, segment.size, state.WRITABLE if segment.writable else state.READ_ONLY
        )
        memory[start : start + len(segment.data)] = np.frombuffer(segment.data, np.uint8)
        if segment.executable:
            code_end = start + segment.size

    words = memory.view(np.uint32)
    code = words[state.L2_OFFSET // 4 : (code_end + 3) // 4]
    cores = np.zeros(chip.CORES + 1, state.CORE)
    cores["ready_at"][: chip.CORES] = state.NEVER
    cores["line"] = state.NO_LINE
    cores["pc"][state.CONTROLLER] = entry
    return Machine(
        np.zeros(1, state.CHIP),
        cores,
        np.zeros((2, state.DMA_QUEUE_LENGTH), state.TRANSFER),
        memory,
        words,
        permissions,
        l3,
        isa.decode_instructions(np.pad(code, (0, -len(code) % 4))),
        np.zeros(1 << 16, np.uint8),
        np.zeros(1 << 17, np.int64),
    )
