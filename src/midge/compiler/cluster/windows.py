"""The line buffers in L1 between the layers of a chain."""

from collections.abc import Iterator

from midge.compiler.cluster.chain import split_range
from midge.compiler.cluster.steps import COPY_KERNEL, FILL_KERNEL, MemoryRange, Tile
from midge.compiler.ir.tensor import Tensor
from midge.compiler.source import Call


class Window:
    """The bytes `memory` of L1, with consecutive rows of `tensor`, which layer `layer` writes."""

    def __init__(self, layer: int, tensor: Tensor, memory: range) -> None:
        self.tensor, self.memory, self._layer = tensor, MemoryRange(None, memory), layer
        self._rows = range(0)
        self._margin_slots: set[int] | None = None

    @property
    def origin(self) -> int:
        """The offset from `memory` of the pointer that kernels get."""
        tensor = self.tensor
        if tensor.ring_rows:
            return tensor.margins.left
        return tensor.origin - tensor.get_row_offset(self._rows.start)

    def advance_rows(self, rows: range, written: range) -> Iterator[Tile]:
        """Yield the tiles that make room for `rows`, of which `written` are written next."""
        if self.tensor.ring_rows:
            yield from self._fill_margins(rows, written)
        elif rows:
            yield from self._slide_rows(rows)

    def _slide_rows(self, rows: range) -> Iterator[Tile]:
        old, row_bytes, memory = self._rows, self.tensor.row_bytes, self.memory.bytes
        if old and old.start <= rows.start and (rows.stop - old.start) * row_bytes <= len(memory):
            self._rows = range(old.start, max(old.stop, rows.stop))
            return
        self._rows = rows
        if rows.start in old[1:]:
            shift_bytes = (rows.start - old.start) * row_bytes
            # No copy overlaps its own source, since the cores work in any order.
            for target in split_range(memory[: (old.stop - rows.start) * row_bytes], shift_bytes):
                yield self._create_tile(COPY_KERNEL, target, shift_bytes)

    def _fill_margins(self, rows: range, written: range) -> Iterator[Tile]:
        tensor, memory = self.tensor, self.memory.bytes
        if self._margin_slots is None:
            self._margin_slots = set(range(tensor.ring_rows))
            yield self._create_tile(FILL_KERNEL, memory)
        for row in rows:
            slot = (row + tensor.margins.top) % tensor.ring_rows
            if row in written:
                self._margin_slots.discard(slot)
            elif row not in range(tensor.height) and slot not in self._margin_slots:
                self._margin_slots.add(slot)
                yield self._create_tile(
                    FILL_KERNEL, memory[slot * tensor.row_bytes :][: tensor.row_bytes]
                )

    def _create_tile(self, kernel: str, target: range, source_offset: int = 0) -> Tile:
        value, memory = self.tensor.quantization.zero_point, self.memory
        call = Call(kernel, self._layer, range(value, value + len(target) // 4), range(1))
        offset = target.start - memory.bytes.start
        pointers = [(memory, offset), (memory, offset + source_offset)]
        return Tile(call, len(target) / 16, None, pointers, [memory], [memory])
