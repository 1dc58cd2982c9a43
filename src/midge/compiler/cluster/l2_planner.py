"""Allocate tensors and constants in L2, and schedule the copies from and to L3."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from midge.compiler.cluster.allocation import (
    LiveBuffer,
    assign_offsets,
    compute_live_ranges,
    find_earliest_ranges,
    has_overlap,
)
from midge.compiler.cluster.l2_plan import Copy, L2Plan, get_offsets
from midge.compiler.cluster.steps import Block, Data, MemoryRange, Step, estimate_l3_cycles
from midge.compiler.ir.tensor import Tensor, round_up
from midge.compiler.source import ARENA, CONSTANTS, FIRST_PORT

_SMALL_BYTES = 1024
_COPY_CYCLES = 40
_PLACEMENTS = ((True, False), (False, False), (True, True))
"""`from_top` and `may_split` for find_earliest_ranges. No one pair suits every network."""
_PAGE_BYTES = 4096
_RESIDENT_FRACTIONS = (0.0, 0.1, 0.3, 0.55, 0.8, 0.95)


class L2Planner:
    """An allocator that packs tensors by live range, and fetches from L3 into the gaps.

    `spilled` tensors are in L3: each range that a step writes or reads has its own buffer.
    Written rows stay in L2 for `write_slack` times as long as copying them to L3 takes.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        ports: Sequence[Tensor],
        spilled: Collection[Tensor],
        write_slack: float,
    ) -> None:
        self._ports, self._cycles = ports, [step.cycles for step in steps]
        self._times = list(itertools.accumulate(self._cycles, initial=0.0))
        uses = [
            (memory, index, is_write)
            for index, step in enumerate(steps)
            for is_write, ranges in enumerate((step.reads, step.writes))
            for memory in ranges
            if memory.block and memory.block not in ports
        ]
        self._data_uses: dict[Data, list[int]] = defaultdict(list)
        for block, index in dict.fromkeys((memory.block, index) for memory, index, _ in uses):
            if isinstance(block, Data):
                self._data_uses[block].append(index)
        self._operands = {x.block for step in steps if step.tile for x in step.tile.reads}
        self._reads = [
            Copy(memory, range(index, index + 1), index)
            for memory, index, is_write in dict.fromkeys(uses)
            if memory.block in spilled and not is_write
        ]
        written = ((x, index) for x, index, is_write in uses if is_write and x.block in spilled)
        writes = self._create_writes(compute_live_ranges(written).items(), write_slack)
        buffers: dict[Tensor | Copy, list[LiveBuffer]] = {
            write: [
                LiveBuffer(range(len(write.memory.bytes)), range(write.steps.start, write.deadline))
            ]
            for write in writes
        }
        self._pages = _split_into_pages((x, i) for x, i, _ in uses if x.block not in spilled)
        buffers.update(self._pages.items())
        starts, self.tensor_bytes = assign_offsets(buffers)
        self._starts = {key: start for key, start in starts.items() if isinstance(key, Tensor)}
        self._writes = [Copy(x.memory, x.steps, x.deadline, True, 0, starts[x]) for x in writes]
        self._occupied = [x.shift_offset(starts[key]) for key in buffers for x in buffers[key]]
        self.constant_bytes = get_offsets(self._data_uses)[1]
        read_sizes = (len(read.memory.bytes) for read in self._reads)
        self.max_tile_bytes = max([*(x.byte_count for x in self._data_uses), *read_sizes])

    def find_crowding_tensors(self) -> list[Tensor]:
        """Return the tensors in L2 that are live beside its highest buffer."""
        steps = [x.live_range for x in self._occupied if x.bytes.stop == self.tensor_bytes]
        return [
            tensor
            for tensor, pages in self._pages.items()
            if any(has_overlap(page.live_range, span) for page in pages for span in steps)
        ]

    def create_plan(self, available_bytes: int, max_resident_bytes: int) -> L2Plan | None:
        """Return a plan within `available_bytes` for tensors and constants, or None if none fits.

        At most `max_resident_bytes` of the constants are linked into the image.
        """
        spare_bytes = available_bytes - self.tensor_bytes
        if self.constant_bytes <= min(spare_bytes, max_resident_bytes) and not self._reads:
            return self._assemble_plan(list(self._data_uses), [])
        if spare_bytes < 0:
            return None
        small_first = sorted(self._data_uses, key=lambda data: data.byte_count > _SMALL_BYTES)
        totals = list(itertools.accumulate((x.byte_count for x in small_first), initial=0))
        best: tuple[float, list[Data], list[Copy]] | None = None
        for fraction in _RESIDENT_FRACTIONS:
            limit = max(min(fraction * spare_bytes, max_resident_bytes), 0)
            count = bisect.bisect_right(totals, limit) - 1
            pool, streamed = range(available_bytes - totals[count] & ~3), small_first[count:]
            options = filter(
                None, (self._schedule_with_refetches(streamed, pool, x) for x in _PLACEMENTS)
            )
            copies = min(options, key=self._estimate_total_cycles, default=[])
            cycles = self._estimate_total_cycles(copies) if copies else float("inf")
            # More resident constants mean fewer reads from L3, which is worth a little time.
            if copies and (not best or cycles <= 1.0003 * best[0]):
                best = min(cycles, best[0] if best else cycles), small_first[:count], copies
            elif not best or cycles > 1.005 * best[0]:
                break
        return self._assemble_plan(*best[1:]) if best else None

    def _create_writes(
        self, written: Iterable[tuple[MemoryRange, range]], slack: float
    ) -> list[Copy]:
        """Return the copy to L3 of each range that is `written`, due before any read of it."""
        reads = defaultdict(list)
        for read in self._reads:
            reads[read.memory.block].append(read)
        writes = []
        for memory, steps in written:
            due = self._times[steps.stop] + slack * estimate_l3_cycles(len(memory.bytes))
            deadlines = [x.deadline for x in reads[memory.block] if x.deadline >= steps.stop]
            deadline = min(bisect.bisect_left(self._times, due), len(self._cycles) - 1, *deadlines)
            writes.append(Copy(memory, steps, deadline, True))
        return writes

    def _assemble_plan(self, resident: list[Data], copies: list[Copy]) -> L2Plan:
        addresses: dict[Block, tuple[int, int]] = {
            data: (CONSTANTS, offset) for data, offset in get_offsets(resident)[0].items()
        }
        addresses |= {tensor: (ARENA, start) for tensor, start in self._starts.items()}
        addresses |= {tensor: (FIRST_PORT + index, 0) for index, tensor in enumerate(self._ports)}
        ends = (copy.arena_offset + round_up(len(copy.memory.bytes)) for copy in copies)
        return L2Plan(
            addresses,
            resident,
            copies,
            max([self.tensor_bytes, *ends]),
            self._estimate_total_cycles(copies),
        )

    def _schedule_with_refetches(
        self, streamed: list[Data], pool: range, placement: tuple[bool, bool]
    ) -> list[Copy]:
        """Return the copies for `streamed`, or none. Refetch only where `pool` is full."""
        refetched: set[Data] = set()
        while isinstance(
            result := self._schedule_copies(streamed, pool, refetched, placement), range
        ):
            spans = ((x, self._data_uses[x]) for x in streamed if x not in refetched)
            held = [x for x, uses in spans if uses[0] < result.stop and result.start < uses[-1]]
            if not held:
                return []
            held.sort(key=lambda data: data.byte_count, reverse=True)
            refetched.update(held[: -(-len(held) // 2)])
        return result

    def _schedule_copies(
        self, streamed: list[Data], pool: range, refetched: set[Data], placement: tuple[bool, bool]
    ) -> list[Copy] | range:
        """Fetch each of `streamed` as early as `pool` has space, and `refetched` for every use.

        Return the copies in the order of their deadlines, or the steps in which one has no space.
        """
        requests = self._writes + self._reads
        for data in streamed:
            uses, memory = self._data_uses[data], MemoryRange(data, range(data.byte_count))
            spans = (
                [(index, index) for index in uses] if data in refetched else [(uses[0], uses[-1])]
            )
            requests += [Copy(memory, range(first, last + 1), first) for first, last in spans]
        requests.sort(key=lambda copy: copy.deadline)
        pending = sorted(self._occupied, key=lambda buffer: -buffer.live_range.start)
        occupants, copies, after = list[LiveBuffer](), [], 0
        for request in requests:
            (block, span), steps = (request.memory.block, request.memory.bytes), request.steps
            if request.is_write:
                after = max(after, steps.stop)
                copies.append(replace(request, after=after))
                continue
            while pending and pending[-1].live_range.start < steps.stop:
                occupants.append(pending.pop())
            occupants = [buffer for buffer in occupants if buffer.live_range.stop > after]
            conflicts = [buffer for buffer in occupants if buffer.live_range.start < steps.stop]
            size, starts = round_up(len(span)), range(after, steps.start + 1)
            may_split = (
                placement[1]
                and isinstance(block, Data)
                and block.is_splittable
                and block not in self._operands
            )
            allocation = find_earliest_ranges(
                size, conflicts, pool, starts, placement[0], may_split
            )
            if not allocation:
                return steps
            after, parts = allocation
            for part in parts:
                occupants.append(LiveBuffer(part, range(after, steps.stop)))
                memory, span = MemoryRange(block, span[: len(part)]), span[len(part) :]
                copies.append(replace(request, memory=memory, after=after, arena_offset=part.start))
        return copies

    def _estimate_total_cycles(self, copies: list[Copy]) -> float:
        end_cycles, bus_free_cycle, waiting = [0.0], 0.0, list(reversed(copies))
        for step, cycles in enumerate(self._cycles):
            start = end_cycles[-1]
            while waiting and waiting[-1].deadline == step:
                copy = waiting.pop()
                transfer_cycles = estimate_l3_cycles(len(copy.memory.bytes)) + _COPY_CYCLES
                bus_free_cycle = max(bus_free_cycle, end_cycles[copy.after]) + transfer_cycles
                start = max(start, bus_free_cycle)
            end_cycles.append(start + cycles)
        return end_cycles[-1]


def _split_into_pages(uses: Iterable[tuple[MemoryRange, int]]) -> dict[Tensor, list[LiveBuffer]]:
    """Return the pages of each tensor in `uses`. A page is live while any of its bytes is."""
    live_ranges = compute_live_ranges(
        ((memory.block, index), step)
        for memory, step in uses
        if isinstance(memory.block, Tensor)
        for index in range(memory.bytes.start // _PAGE_BYTES, -(-memory.bytes.stop // _PAGE_BYTES))
    )
    buffers = defaultdict(list)
    for (tensor, index), live_range in sorted(live_ranges.items(), key=lambda item: item[0][1]):
        end = min((index + 1) * _PAGE_BYTES, round_up(tensor.stored_bytes))
        buffers[tensor].append(LiveBuffer(range(index * _PAGE_BYTES, end), live_range))
    return buffers
