"""The emulated machine's state, as flat arrays and records that Numba can work on."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from midge.core.arrays import Array
from midge.gap8 import chip

CONTROLLER = chip.CORES
"""The fabric controller's index among the cores."""
NEVER = 1 << 62
"""The `ready_at` cycle of a sleeping core."""
NO_LINE = -1
"""The value of a core's `line` that forces its next fetch to be validated."""
LOAD = -1
"""The `access_value` of a forwarded access that is a load."""
BANK_COUNT = 16
CACHE_SET_COUNT, CACHE_WAY_COUNT = 64, 4
DMA_QUEUE_LENGTH = 8

# One array holds all the memories on the chip, at these offsets.
L2_OFFSET = chip.L1_BYTES
CONTROLLER_RAM_OFFSET = L2_OFFSET + chip.L2_BYTES
MEMORY_BYTES = CONTROLLER_RAM_OFFSET + chip.CONTROLLER_RAM_BYTES
UNPLANNED, READ_ONLY, WRITABLE = range(3)


class Stop(IntEnum):
    """The reason why the emulation stopped."""

    RUNNING = 0
    EXITED = auto()
    ILLEGAL_INSTRUCTION = auto()
    BAD_FETCH = auto()
    BAD_ACCESS = auto()
    BAD_TRANSFER = auto()
    DEADLOCK = auto()
    TIMEOUT = auto()


def _create_record_dtype(scalars: str, **arrays: tuple[int, ...]) -> np.dtype[np.void]:
    fields = [(name, np.int64, ()) for name in scalars.split()]
    return np.dtype(fields + [(name, np.int64, shape) for name, shape in arrays.items()])


CORE = _create_record_dtype(
    "pc ready_at line pending_registers dma_words access_pc access_address access_value",
    x=(33,),
    loop_start=(2,),
    loop_end=(2,),
    loop_count=(2,),
    dma_command=(3,),
)
TRANSFER = _create_record_dtype(
    "l1 l2 remaining_bytes starts_at line_bytes gap_bytes line_remaining"
)
CHIP = _create_record_dtype(
    """now pause_at forwards_accesses stop stop_core stop_address exit_status
    console_length barrier_count timer_start barrier_arrivals cache_lfsr refill_free_at
    l2_port_free_at dma_busy_until dma_queued
    l3_address l3_l2_address l3_bytes l3_is_write l3_done_at""",
    bank_taken_at=(BANK_COUNT,),
    cache_line=(CACHE_SET_COUNT * CACHE_WAY_COUNT,),
    cache_ready_at=(CACHE_SET_COUNT * CACHE_WAY_COUNT,),
    dma_head=(2,),
    dma_tail=(2,),
)


class Machine(NamedTuple):
    """All the state of one emulated chip."""

    chip: Array
    """One CHIP record."""
    cores: Array
    transfers: Array
    """A ring buffer of TRANSFER records for each direction."""
    memory: Array
    words: Array
    """A view of `memory` as 32-bit words."""
    permissions: Array
    """For each word: UNPLANNED, READ_ONLY or WRITABLE."""
    l3: Array
    code: Array
    """The decoded instructions, from the start of L2."""
    console: Array
    barrier_cycles: Array
    """The cycle at which each barrier opened."""
