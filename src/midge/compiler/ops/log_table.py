"""A function of a wide non-negative integer, as an interpolated table with 8 entries an octave."""

import numpy as np

from midge.compiler.ir.layer import Function
from midge.core.arrays import Ints

MAX_ENTRY = 2**22
HELPER = """
INLINE int32_t look_up_log(const int32_t *entries, uint64_t wide) {
    if (!wide) return entries[0];
    entries += 1 + 8 * 30;
    for (; wide >> 32; wide >>= 8) entries += 8 * 8;
    uint32_t value = wide;
    _Pragma("unroll") for (int step = 16; step; step /= 2)
        if (!(value >> (32 - step))) value <<= step, entries -= 8 * step;
    entries += value >> 28;
    return entries[0] + ((entries[1] - entries[0]) * (int32_t)(value >> 20 & 255) >> 8);
}
"""


def create_log_table(function: Function, max_value: int) -> Ints:
    """Return the table of `function` from 0 to `max_value`. Entries saturate at MAX_ENTRY."""
    octaves, steps = np.divmod(np.arange(8 * max_value.bit_length() + 1), 8)
    with np.errstate(all="ignore"):
        values = np.nan_to_num(function(np.r_[0, np.exp2(octaves) * (1 + steps / 8)]))
    return np.rint(np.clip(values, -MAX_ENTRY, MAX_ENTRY)).astype(np.int32)


def look_up_log(entries: Ints, values: Ints) -> Ints:
    """Return the interpolated `entries` at `values`, like the C function of this name."""
    octaves = np.searchsorted(1 << np.arange(1, 63), values, "right")
    mantissas = values << np.maximum(11 - octaves, 0) >> np.maximum(octaves - 11, 0)
    index = np.maximum(8 * octaves + (mantissas >> 8) - 7, 0)
    first = entries[index].astype(np.int64)
    return first + ((entries[index + 1] - first) * (mantissas & 255) >> 8)
