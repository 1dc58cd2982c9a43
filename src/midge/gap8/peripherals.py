"""The registers that midge's programs use: barrier, DMA, timer, HyperBus, start-up and console.

Transfers move their bytes as time passes, so a program that does not wait for one reads stale
data, as it would on the chip. A whole app needs more peripherals, so processor.py has the
controller's accesses forwarded to it.
"""

from typing import Any

from midge.core.arrays import Array
from midge.core.jit import jit_compile
from midge.gap8 import chip
from midge.gap8.memory import L2_PORT_BYTES_PER_CYCLE, get_memory_offset, jit_inline
from midge.gap8.state import (
    BANK_COUNT,
    CONTROLLER,
    DMA_QUEUE_LENGTH,
    L2_OFFSET,
    LOAD,
    NEVER,
    READ_ONLY,
    WRITABLE,
    Machine,
    Stop,
)

BARRIER, BARRIER_CYCLES = 0x20421C, 11
DMA_COMMAND, DMA_STATUS = 0x204400, 0x204404
TIMER_CONTROL, TIMER_COUNT = 0x10200400, 0x10200408
FETCH_ENABLE, BOOT_ADDRESSES = 0x10200008, 0x10200040
EVENT_WAIT_AND_CLEAR, CONTROLLER_JOB_EVENT = 0x20403C, 0x1B200E04
CONSOLE, EXIT = 0x1A110000, 0x1A1040A0
HYPER_L2_ADDRESS, HYPER_BYTES, HYPER_CONTROL, HYPER_ADDRESS = (
    0x1A102180 + offset for offset in (0, 4, 8, 32)
)
HYPER_TRANSMIT = 0x10
"""The offset of the transmit channel's three registers from the receive channel's."""
CONFIGURATION_REGISTERS = (
    *(0x204000, 0x204200, 0x20420C),  # The event mask and the barrier's two masks.
    *(0x1A104070, 0x1A10400C),  # The cluster's power and isolation.
    *(0x10201400, 0x1B201400),  # The instruction caches' enable bits.
    *(0x1A102780, 0x1A1021B8),  # The HyperBus's clock and its address map.
)
"""Registers whose accesses are accepted and ignored: the configuration is assumed to be correct."""

DMA_START_CYCLES, DMA_MIN_CYCLES = 20, 84
DMA_TO_L1, DMA_INCREMENT, DMA_TWO_D = 1 << 16, 1 << 17, 1 << 18
RETRY = -1

_jit_compile = jit_compile(error_model="numpy")


@_jit_compile
def read_register(machine: Machine, index: int, address: int) -> int:
    """Return the register at `address` as core `index` reads it, and apply its side effects."""
    state, core = machine.chip[0], machine.cores[index]
    if _is_forwarded(state, index, address):
        _forward_access(state, core, address, LOAD)
    elif address == BARRIER:
        core.ready_at = NEVER
        state.barrier_arrivals += 1
        if state.barrier_arrivals == chip.CORES:
            state.barrier_arrivals = 0
            for other_index in range(chip.CORES):
                machine.cores[other_index].ready_at = state.now + BARRIER_CYCLES
            slot = min(state.barrier_count, len(machine.barrier_cycles) - 1)
            machine.barrier_cycles[slot] = state.now - state.timer_start
            state.barrier_count += 1
    elif address == DMA_STATUS:  # Every transfer gets identifier 0.
        return int(state.dma_queued > 0 or state.now < state.dma_busy_until)
    elif address == TIMER_COUNT:
        return state.now - state.timer_start
    elif address & ~HYPER_TRANSMIT == HYPER_CONTROL:
        if state.now < state.l3_done_at:
            return 0x10
        _finish_l3_transfer(machine)
    elif address != DMA_COMMAND and address not in CONFIGURATION_REGISTERS:
        halt_machine(state, Stop.BAD_ACCESS.value, index, address)
    return 0


@_jit_compile
def write_register(machine: Machine, index: int, address: int, value: int) -> int:
    """Write `value` to `address` for core `index`. Return RETRY if the core must stall, else 0."""
    state, core = machine.chip[0], machine.cores[index]
    if _is_forwarded(state, index, address):
        _forward_access(state, core, address, value)
    elif address == DMA_COMMAND:
        word_count = 4 if core.dma_command[0] & DMA_TWO_D else 3
        if core.dma_words < word_count - 1:
            core.dma_command[core.dma_words] = value
        elif state.dma_queued == DMA_QUEUE_LENGTH:
            return RETRY
        else:
            l2_address, strides = (core.dma_command[2], value) if word_count == 4 else (value, 0)
            command, l1_address = core.dma_command[0], core.dma_command[1]
            _queue_transfer(machine, index, command, l1_address, l2_address, strides)
        core.dma_words = (core.dma_words + 1) % word_count
    elif address == TIMER_CONTROL:
        state.timer_start, state.barrier_count = state.now, 0
    elif 0 <= address - BOOT_ADDRESSES < 4 * chip.CORES:
        machine.cores[(address - BOOT_ADDRESSES) // 4].pc = value + 0x80
    elif address == FETCH_ENABLE:
        for other_index in range(chip.CORES):
            if value >> other_index & 1:
                machine.cores[other_index].ready_at = state.now + 1
    elif address == CONSOLE:
        machine.console[state.console_length % len(machine.console)] = value
        state.console_length += 1
    elif address == EXIT:
        state.exit_status = value & 0x7FFF_FFFF
        halt_machine(state, Stop.EXITED.value, index, address)
    elif address == HYPER_ADDRESS:
        state.l3_address = value
    elif address & ~HYPER_TRANSMIT == HYPER_L2_ADDRESS:
        state.l3_l2_address = value
    elif address & ~HYPER_TRANSMIT == HYPER_BYTES:
        state.l3_bytes = value
    elif address & ~HYPER_TRANSMIT == HYPER_CONTROL:
        state.l3_is_write = address & HYPER_TRANSMIT
        l2 = get_memory_offset(state.l3_l2_address)
        is_in_l3 = state.l3_address + state.l3_bytes <= len(machine.l3)
        if not (is_in_l3 and _has_permission(machine.permissions, l2, state.l3_bytes, WRITABLE)):
            halt_machine(state, Stop.BAD_TRANSFER.value, index, state.l3_l2_address)
        duration = chip.L3_CYCLES_PER_BURST + int(chip.L3_CYCLES_PER_BYTE * state.l3_bytes)
        state.l3_done_at = state.now + duration
    elif address != DMA_STATUS and address not in CONFIGURATION_REGISTERS:
        halt_machine(state, Stop.BAD_ACCESS.value, index, address)
    return 0


@jit_inline
def _is_forwarded(state: Any, index: int, address: int) -> bool:
    is_job_event = address in (EVENT_WAIT_AND_CLEAR, CONTROLLER_JOB_EVENT)
    return state.forwards_accesses != 0 and (index == CONTROLLER or is_job_event)


@jit_inline
def _forward_access(state: Any, core: Any, address: int, value: int) -> None:
    """End `run_until` after this cycle, so that its caller completes the access of `core`."""
    core.access_pc, core.access_address, core.access_value = core.pc, address, value
    state.pause_at = state.now + 1


@jit_inline
def advance_dma(state: Any, transfers: Array, memory: Array) -> None:
    """Move one cycle's bytes in each direction. The DMA has priority on the L1 banks it uses."""
    for to_l1 in range(2):
        if state.dma_head[to_l1] == state.dma_tail[to_l1]:
            continue
        transfer = transfers[to_l1, state.dma_head[to_l1] % DMA_QUEUE_LENGTH]
        if state.now < transfer.starts_at:
            continue
        byte_count = min(transfer.line_remaining, chip.DMA_BYTES_PER_CYCLE - (transfer.l1 & 3))
        source, target = (transfer.l2, transfer.l1) if to_l1 else (transfer.l1, transfer.l2)
        for byte in range(byte_count):
            memory[target + byte] = memory[source + byte]
        state.bank_taken_at[transfer.l1 >> 2 & BANK_COUNT - 1] = state.now
        state.bank_taken_at[transfer.l1 + byte_count - 1 >> 2 & BANK_COUNT - 1] = state.now
        transfer.l1, transfer.l2 = transfer.l1 + byte_count, transfer.l2 + byte_count
        transfer.remaining_bytes -= byte_count
        transfer.line_remaining -= byte_count
        if transfer.line_remaining == 0:
            transfer.l2, transfer.starts_at = transfer.l2 + transfer.gap_bytes, state.now + 2
            transfer.line_remaining = min(transfer.line_bytes, transfer.remaining_bytes)
        port_cycles = (byte_count + L2_PORT_BYTES_PER_CYCLE - 1) // L2_PORT_BYTES_PER_CYCLE
        state.l2_port_free_at = max(state.l2_port_free_at, state.now) + port_cycles
        if transfer.remaining_bytes == 0:
            state.dma_head[to_l1] += 1
            state.dma_queued -= 1


@jit_inline
def halt_machine(state: Any, reason: int, core: int, address: int) -> None:
    """Stop the machine for `reason`, caused by `core` at `address`, unless it has stopped."""
    if state.stop == Stop.RUNNING.value:
        state.stop, state.stop_core, state.stop_address = reason, core, address


@_jit_compile
def _queue_transfer(
    machine: Machine, index: int, command: int, l1_address: int, l2_address: int, strides: int
) -> None:
    state = machine.chip[0]
    to_l1, byte_count = int(command & DMA_TO_L1 != 0), command & 0xFFFF
    l1, l2 = get_memory_offset(l1_address), get_memory_offset(l2_address)
    line_bytes = min(strides & 0x7FFF, byte_count) if command & DMA_TWO_D else byte_count
    gap_bytes = (strides >> 16 & 0x7FFF) - line_bytes if command & DMA_TWO_D else 0
    l2_bytes = byte_count + (byte_count - 1) // max(line_bytes, 1) * gap_bytes
    if (
        not command & DMA_INCREMENT
        or line_bytes == 0
        or l1 + byte_count > L2_OFFSET
        or not _has_permission(machine.permissions, l1, byte_count, WRITABLE)
    ):
        halt_machine(state, Stop.BAD_TRANSFER.value, index, l1_address)
    elif l2 < L2_OFFSET or not _has_permission(
        machine.permissions, l2, l2_bytes, READ_ONLY if to_l1 else WRITABLE
    ):
        halt_machine(state, Stop.BAD_TRANSFER.value, index, l2_address)
    else:
        transfer = machine.transfers[to_l1, state.dma_tail[to_l1] % DMA_QUEUE_LENGTH]
        transfer.l1, transfer.l2, transfer.remaining_bytes = l1, l2, byte_count
        transfer.line_bytes = transfer.line_remaining = line_bytes
        transfer.gap_bytes = gap_bytes
        transfer.starts_at = state.now + DMA_START_CYCLES
        state.dma_tail[to_l1] += 1
        state.dma_queued += 1
        state.dma_busy_until = state.now + DMA_MIN_CYCLES


@_jit_compile
def _finish_l3_transfer(machine: Machine) -> None:
    state = machine.chip[0]
    l2 = get_memory_offset(state.l3_l2_address)
    for byte in range(state.l3_bytes):
        if state.l3_is_write:
            machine.l3[state.l3_address + byte] = machine.memory[l2 + byte]
        else:
            machine.memory[l2 + byte] = machine.l3[state.l3_address + byte]
    state.l3_bytes = 0


@_jit_compile
def _has_permission(permissions: Array, offset: int, byte_count: int, permission: int) -> bool:
    is_allowed = offset >= 0 and offset + byte_count <= 4 * len(permissions)
    for word in range(offset // 4, (offset + byte_count + 3) // 4 if is_allowed else 0):
        is_allowed = is_allowed and permissions[word] >= permission
    return is_allowed
