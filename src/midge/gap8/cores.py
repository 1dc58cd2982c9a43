"""The cycle loop: eight cluster cores and the controller, an instruction a cycle unless stalled."""

from typing import Any

import numpy as np

from midge.core.arrays import Array
from midge.core.jit import jit_compile
from midge.gap8 import chip
from midge.gap8.alu import WORD_MASK, compute_result, is_branch_taken
from midge.gap8.isa import IMMEDIATE, OP, RD, READS, RS1, RS2, STEP, Op
from midge.gap8.memory import (
    L2_ACCESS_CYCLES,
    fetch_line,
    get_l2_wait_cycles,
    get_memory_offset,
    jit_inline,
)
from midge.gap8.peripherals import RETRY, advance_dma, halt_machine, read_register, write_register
from midge.gap8.state import (
    BANK_COUNT,
    CONTROLLER,
    L2_OFFSET,
    NEVER,
    NO_LINE,
    READ_ONLY,
    WRITABLE,
    Machine,
    Stop,
)

JUMP_CYCLES, TAKEN_BRANCH_CYCLES, EVENT_LOAD_CYCLES, MULH_CYCLES = 2, 3, 4, 5
DIVIDE_CYCLES = 35
"""The core's worst case. On hardware, large divisors take fewer cycles."""


# Passing an array to a helper that branches makes Numba update its reference count atomically,
# which slows this loop by a tenth. So loads and stores index the arrays here.
@jit_compile(error_model="numpy")
def run_until(machine: Machine, last_cycle: int) -> None:
    """Advance `machine` until it stops, forwards an access, or its clock reaches `last_cycle`.

    Cycles in which every core sleeps or stalls are skipped.
    """
    state, cores, code = machine.chip[0], machine.cores, machine.code
    memory, words, permissions = machine.memory, machine.words, machine.permissions
    transfers = machine.transfers
    state.pause_at = last_cycle
    while state.stop == Stop.RUNNING.value and state.now < state.pause_at:
        now, is_idle = state.now, state.dma_queued == 0
        if state.dma_queued:
            advance_dma(state, transfers, memory)
        for priority in range(chip.CORES + 1):
            # Priority for the L1 banks rotates among the cores.
            index = CONTROLLER if priority == chip.CORES else (priority + now) & (chip.CORES - 1)
            core = cores[index]
            if core.ready_at > now:
                continue
            pc, is_idle = core.pc, False
            row = np.uint64(pc - chip.L2_BASE >> 2)
            if pc >> 4 != core.line:
                if row >= np.uint64(len(code)) or pc & 3:
                    halt_machine(state, Stop.BAD_FETCH.value, index, pc)
                    continue
                core.line = pc >> 4
                if index != CONTROLLER:
                    core.ready_at = fetch_line(state, core.line)
                    if core.ready_at > now:
                        core.pending_registers = 0
                        continue
            hazards, core.pending_registers = core.pending_registers, 0
            if hazards & code[row, READS]:
                continue

            op, immediate = code[row, OP], np.int64(code[row, IMMEDIATE])
            rd, rs1 = np.uint64(code[row, RD]), np.uint64(code[row, RS1])
            a, b = core.x[rs1], core.x[np.uint64(code[row, RS2])]
            next_pc = pc + 4
            if Op.SDOTUSP.value <= op <= Op.REMU.value:
                core.x[rd] = np.int32(compute_result(op, a, b, immediate, core.x[rd]))
                if op == Op.MUL.value:
                    core.pending_registers = 1 << np.int64(rd) & WORD_MASK
                elif op > Op.MUL.value:
                    core.ready_at = now + (MULH_CYCLES if op < Op.DIV.value else DIVIDE_CYCLES)
            elif Op.LW.value <= op <= Op.SB.value:
                address = (a + (b if op == Op.P_LBU_INDEXED.value else immediate)) & WORD_MASK
                offset, is_store = get_memory_offset(address), op >= Op.SW.value
                size = _get_access_bytes(op)
                if offset >= 0:
                    first, last = np.uint64(offset >> 2), np.uint64(offset + size - 1 >> 2)
                    required = WRITABLE if is_store else READ_ONLY
                    if min(permissions[first], permissions[last]) < required:
                        halt_machine(state, Stop.BAD_ACCESS.value, index, address)
                        continue
                    if not _arbitrate_access(state, core, index, offset, size):
                        continue
                    if is_store:
                        for byte in range(size):
                            memory[np.uint64(offset + byte)] = b >> 8 * byte
                    else:
                        core.x[rd] = _extract_loaded_value(op, offset, words[first], words[last])
                elif not is_store:
                    core.x[rd] = np.int32(read_register(machine, index, address))
                elif write_register(machine, index, address, b & WORD_MASK) == RETRY:
                    continue
                core.pending_registers = 1 << np.int64(rd) & WORD_MASK
                if code[row, STEP]:
                    core.x[rs1] = np.int32(a + code[row, STEP])
            elif Op.BEQ.value <= op <= Op.BGEU.value:
                if is_branch_taken(op, a, b):
                    next_pc, core.ready_at = pc + immediate, now + TAKEN_BRANCH_CYCLES
                    core.line = NO_LINE if next_pc & 3 else core.line
            elif op == Op.LP_SETUP.value:
                core.loop_start[rd], core.loop_end[rd] = next_pc, pc + 2 * immediate
                core.loop_count[rd] = a & WORD_MASK
            elif op == Op.LUI.value or op == Op.AUIPC.value:
                core.x[rd] = np.int32(immediate + (pc if op == Op.AUIPC.value else 0))
            elif op == Op.JAL.value or op == Op.JALR.value:
                core.x[rd], core.ready_at = next_pc, now + JUMP_CYCLES
                next_pc = pc + immediate if op == Op.JAL.value else (a + immediate) & WORD_MASK - 1
                core.line = NO_LINE if next_pc & 3 else core.line
                if op == Op.JALR.value and _has_jalr_hazard(code, np.int64(row)):
                    core.ready_at += 1
            elif op == Op.ELW.value:
                core.ready_at = now + EVENT_LOAD_CYCLES
                core.x[rd] = read_register(machine, index, (a + immediate) & WORD_MASK)
            elif op == Op.CSRR.value:
                core.x[rd] = 32 << 5 if index == CONTROLLER else index
            elif op == Op.WFI.value:
                core.ready_at = NEVER
            elif op != Op.CSRW.value:  # A trap stops the emulation, so mtvec is never read.
                halt_machine(state, Stop.ILLEGAL_INSTRUCTION.value, index, pc)
                continue

            for loop in range(2):
                if pc == core.loop_end[loop] and core.loop_count[loop]:
                    core.loop_count[loop] -= 1
                    if core.loop_count[loop]:
                        next_pc = core.loop_start[loop]
                        break
            core.pc = next_pc
        state.now = now + 1
        if is_idle:
            state.now = state.pause_at
            for index in range(chip.CORES + 1):
                state.now = min(state.now, cores[index].ready_at)


@jit_inline
def _has_jalr_hazard(code: Array, row: int) -> bool:
    """Return whether the jalr in `row` stalls, since no result is forwarded to it.

    It waits for the previous instruction, or for a load before that.
    """
    previous, earlier = max(row - 1, 0), max(row - 2, 0)
    is_load = Op.LW.value <= code[earlier, OP] < Op.SW.value
    return code[previous, RD] == code[row, RS1] or (is_load and code[earlier, RD] == code[row, RS1])


@jit_inline
def _get_access_bytes(op: int) -> int:
    if op == Op.LW.value or op == Op.SW.value:
        return 4
    return 2 if op == Op.LH.value or op == Op.LHU.value or op == Op.SH.value else 1


@jit_inline
def _arbitrate_access(state: Any, core: Any, index: int, offset: int, size: int) -> bool:
    """Charge `core` the access's cycles. Return False if its L1 bank is busy in this cycle."""
    access_count = 2 if (offset & 3) + size > 4 else 1
    is_granted = True
    if offset < L2_OFFSET:
        bank = offset >> 2 & BANK_COUNT - 1
        is_granted = state.bank_taken_at[bank] < state.now
        if is_granted:
            state.bank_taken_at[bank] = state.now
            core.ready_at = state.now + access_count
    elif index != CONTROLLER:
        core.ready_at = state.now + access_count * L2_ACCESS_CYCLES + get_l2_wait_cycles(state)
    return is_granted


@jit_inline
def _extract_loaded_value(op: int, offset: int, first_word: int, last_word: int) -> int:
    """Return the result of the load `op` at `offset`, from the one or two words that it spans."""
    value = (np.int64(first_word) | np.int64(last_word) << 32) >> 8 * (offset & 3)
    unused_bits = 64 - 8 * _get_access_bytes(op)
    signed = value << unused_bits >> unused_bits
    if op == Op.LHU.value:
        signed &= 0xFFFF
    elif op == Op.LBU.value or op == Op.P_LBU_INDEXED.value:
        signed &= 0xFF
    return signed
