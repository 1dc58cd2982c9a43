"""The memory map, and the cluster's instruction cache."""

from typing import Any

from numba import njit

from midge.gap8 import chip
from midge.gap8.state import CACHE_SET_COUNT, CACHE_WAY_COUNT, CONTROLLER_RAM_OFFSET, L2_OFFSET

REFILL_CYCLES = 12
L2_ACCESS_CYCLES = 9
L2_PORT_BYTES_PER_CYCLE = 4
"""As on GVSOC, the DMA occupies the cluster's L2 port at this rate, and cores wait for it."""

jit_inline = njit(inline="always", error_model="numpy")
"""The decorator for helpers that are inlined into the cycle loop."""


@jit_inline
def get_memory_offset(address: int) -> int:
    """Return the offset of `address` in `Machine.memory`, or -1 if it is unmapped."""
    offset = -1
    if chip.L1_BASE <= address < chip.L1_BASE + chip.L1_BYTES:
        offset = address - chip.L1_BASE
    elif chip.L2_BASE <= address < chip.L2_BASE + chip.L2_BYTES:
        offset = address - chip.L2_BASE + L2_OFFSET
    elif 0 <= address - chip.CONTROLLER_RAM_BASE < chip.CONTROLLER_RAM_BYTES:
        offset = address - chip.CONTROLLER_RAM_BASE + CONTROLLER_RAM_OFFSET
    return offset


@jit_inline
def get_l2_wait_cycles(state: Any) -> int:
    """Return the cycles until the cluster's L2 port is free, given the CHIP record `state`."""
    return max(state.l2_port_free_at - state.now, 0)


@jit_inline
def fetch_line(state: Any, line: int) -> int:
    """Look up the 16-byte code `line` in the cache, and return the cycle at which it is ready.

    A miss evicts a pseudo-random way.
    """
    first_slot = (line & CACHE_SET_COUNT - 1) * CACHE_WAY_COUNT
    slot = first_slot
    while slot < first_slot + CACHE_WAY_COUNT and state.cache_line[slot] != line:
        slot += 1
    if slot == first_slot + CACHE_WAY_COUNT:
        bits = state.cache_lfsr
        state.cache_lfsr = (bits << 1 | ~(bits >> 7 ^ bits >> 3 ^ bits >> 2 ^ bits >> 1) & 1) & 0xFF
        slot = first_slot + (state.cache_lfsr >> 1 & CACHE_WAY_COUNT - 1)
        state.refill_free_at = (
            max(state.refill_free_at, state.now + get_l2_wait_cycles(state)) + REFILL_CYCLES
        )
        state.cache_line[slot], state.cache_ready_at[slot] = line, state.refill_free_at
    return state.cache_ready_at[slot]
