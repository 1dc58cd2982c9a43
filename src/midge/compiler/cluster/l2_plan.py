"""The addresses of tensors and constants in L2, with the copies from and to L3."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from midge.compiler.cluster.steps import Block, Data, MemoryRange
from midge.compiler.ir.tensor import Tensor
from midge.compiler.source import ARENA, L1, encode_reference


@dataclass(frozen=True)
class Copy:
    """A copy between L3 and the arena. It may start once `after` steps are done."""

    memory: MemoryRange
    steps: range
    """The steps that use the bytes in the arena."""
    deadline: int
    """The step that waits for it."""
    is_write: bool = False
    after: int = 0
    arena_offset: int = 0


@dataclass
class L2Plan:
    """The address of every block at every step."""

    static_addresses: dict[Block, tuple[int, int]]
    """The region and offset of each block that is not copied."""
    resident: list[Data]
    copies: list[Copy]
    """In the order in which the fabric controller makes them."""
    arena_bytes: int
    cycles: float
    """An estimate for all steps, with their waits for L3."""
    streamed: list[Data] = field(init=False)

    def __post_init__(self) -> None:
        blocks = dict.fromkeys(copy.memory.block for copy in self.copies)
        self.streamed = [block for block in blocks if isinstance(block, Data)]
        self._deadlines = [copy.deadline for copy in self.copies]
        self._parts: dict[tuple[object, int], list[Copy]] = defaultdict(list)
        for copy in self.copies:
            for step in copy.steps:
                self._parts[_get_key(copy.memory), step].append(copy)

    def get_reference(self, memory: MemoryRange, offset: int, step: int) -> int:
        """Return the script's reference to `offset` bytes past the start of `memory` in `step`."""
        block, offset = memory.block, memory.bytes.start + offset
        if block is None:
            return encode_reference(L1, offset)
        if block in self.static_addresses:
            region, start = self.static_addresses[block]
            return encode_reference(region, start + offset)
        parts = self._parts[_get_key(memory), step]
        copy = parts[-1] if offset >= parts[-1].memory.bytes.start else parts[0]
        return encode_reference(ARENA, copy.arena_offset + offset - copy.memory.bytes.start)

    def get_split_offsets(self, memory: MemoryRange, step: int) -> list[int]:
        """Return the offsets in `memory` at which it is not contiguous in `step`."""
        return [x.memory.bytes.start for x in self._parts.get((_get_key(memory), step), [])[1:]]

    def count_required_copies(self, step: int) -> int:
        """Return how many copies must be complete before `step`."""
        return bisect.bisect_right(self._deadlines, step)


def get_offsets(blocks: Collection[Data]) -> tuple[dict[Data, int], int]:
    """Return the offset of each of `blocks` in their concatenation, and its size in bytes."""
    sizes = {data.key: data.byte_count for data in blocks}
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    return {data: starts[data.key] for data in blocks}, sum(sizes.values())


def concatenate_data(blocks: Collection[Data]) -> bytes:
    """Return the bytes of `blocks`, at the offsets of `get_offsets`."""
    return b"".join({x.key: x.content.ljust(x.byte_count, b"\0") for x in blocks}.values())


def _get_key(memory: MemoryRange) -> object:
    return memory if isinstance(memory.block, Tensor) else memory.block
