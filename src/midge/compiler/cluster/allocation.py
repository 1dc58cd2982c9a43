"""Static memory allocation: buffers whose live ranges overlap get disjoint addresses."""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class LiveBuffer(NamedTuple):
    """A range of bytes, and the steps during which they must keep their values."""

    bytes: range
    live_range: range

    def shift_offset(self, start: int) -> "LiveBuffer":
        """Return this buffer moved up by `start` bytes."""
        return LiveBuffer(range(start + self.bytes.start, start + self.bytes.stop), self.live_range)


def has_overlap(first: range, second: range) -> bool:
    """Return whether the ranges `first` and `second` have an element in common."""
    return first.start < second.stop and second.start < first.stop and bool(first and second)


def find_gaps(occupied: Iterable[range], space: range) -> list[range]:
    """Return the parts of `space` that no range of `occupied` covers, in order."""
    free, start = [], space.start
    for block in sorted(occupied, key=attrgetter("start")):
        if block.start > start:
            free.append(range(start, min(block.start, space.stop)))
        if block.stop > start:
            start = block.stop
    return [gap for gap in (*free, range(start, space.stop)) if gap]


def find_free_range(
    size: int, occupied: Iterable[range], space: range, from_top: bool = False
) -> range | None:
    """Return the lowest `size` bytes of `space` outside `occupied`, or the highest `from_top`."""
    candidates = [gap for gap in find_gaps(occupied, space) if len(gap) >= size]
    if not candidates:
        return None
    return candidates[-1][-size:] if from_top else candidates[0][:size]


def find_earliest_ranges(
    size: int,
    conflicts: Sequence[LiveBuffer],
    pool: range,
    steps: range,
    from_top: bool,
    may_split: bool,
) -> tuple[int, list[range]] | None:
    """Return the first of `steps` at which `conflicts` leave `size` bytes of `pool`, and those.

    They are one range as in `find_free_range`, or else with `may_split` two.
    """
    free_steps: dict[range, int] = {}
    for buffer in conflicts:
        free_steps[buffer.bytes] = max(buffer.live_range.stop, free_steps.get(buffer.bytes, 0))

    def find_ranges(step: int) -> list[range]:
        occupied = [block for block, free_step in free_steps.items() if free_step > step]
        if whole := find_free_range(size, occupied, pool, from_top):
            return [whole]
        if not (may_split and (largest := max(find_gaps(occupied, pool), key=len, default=None))):
            return []
        rest = find_free_range(size - len(largest), [*occupied, largest], pool, from_top)
        return [largest, rest] if rest else []

    if allocation := find_ranges(steps.start):
        return steps.start, allocation
    ends = sorted({step for step in free_steps.values() if step in steps})
    first = bisect.bisect_left(ends, True, key=lambda step: bool(find_ranges(step)))
    return (ends[first], find_ranges(ends[first])) if first < len(ends) else None


def assign_offsets(blocks: Mapping[Key, Sequence[LiveBuffer]]) -> tuple[dict[Key, int], int]:
    """Return the offset of each of `blocks`, and the total size: first fit, largest first.

    Each buffer of a block has its own live range, so a layer's output can overwrite the part of its
    input that has been consumed. To do so, it may have to start below all the others.
    """
    starts: dict[Key, int] = {}
    placed: list[tuple[range, list[LiveBuffer]]] = []
    low = high = 0
    for key in sorted(blocks, key=lambda key: -blocks[key][-1].bytes.stop):
        live_range = range(
            min(p.live_range.start for p in blocks[key]),
            max(p.live_range.stop for p in blocks[key]),
        )
        forbidden = [
            range(other.bytes.start - buffer.bytes.stop + 1, other.bytes.stop - buffer.bytes.start)
            for block_live_range, others in placed
            if has_overlap(block_live_range, live_range)
            for other, buffer in itertools.product(others, blocks[key])
            if has_overlap(other.live_range, buffer.live_range)
        ]
        size = blocks[key][-1].bytes.stop
        above = find_gaps(forbidden, range(low, 1 << 40))[0].start
        below = find_gaps(forbidden, range(-1 << 40, low + 1))[-1].stop - 1
        starts[key] = above if above + size - high <= max(low - below, 0) else below
        low, high = min(low, starts[key]), max(high, starts[key] + size)
        placed.append((live_range, [buffer.shift_offset(starts[key]) for buffer in blocks[key]]))
    return {key: start - low for key, start in starts.items()}, high - low


def compute_live_ranges(uses: Iterable[tuple[Key, int]]) -> dict[Key, range]:
    """Return each key's range from first to last use. `uses` are (key, step), sorted by step."""
    live_ranges: dict[Key, range] = {}
    for key, step in uses:
        live_ranges[key] = range(live_ranges[key].start if key in live_ranges else step, step + 1)
    return live_ranges
