"""What a partition of a chain's rows implies for its buffers and transfers."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from midge.compiler.cluster.chain import (
    Bands,
    Operand,
    get_byte_range,
    get_tensor_rows,
)
from midge.compiler.cluster.kernel_choice import (
    Candidates,
    Heights,
)
from midge.compiler.ir.tensor import round_up


@dataclass(frozen=True)
class Traffic:
    """The transfers of one operand during one slice."""

    tile_bytes: int
    total_bytes: int
    tile_count: int


@dataclass(frozen=True)
class Geometry:
    """A partition of a chain's rows, with what follows from it for any choice of kernels."""

    bands: Bands
    candidates: Sequence[Candidates]

    @cached_property
    def heights(self) -> list[Heights]:
        return [tuple(Counter(map(len, tiles)).items()) for tiles in self.bands.flat_row_tiles]

    @cached_property
    def tile_count(self) -> int:
        return sum(map(len, self.bands.flat_row_tiles))

    def needs_double_buffers(self, is_sliced: bool) -> bool:
        """Return whether the other layers' steps may not hide the first layer's loads."""
        first, *others = map(len, self.bands.flat_row_tiles)
        return is_sliced or first > (others[-1] if others else 1)

    @cached_property
    def window_rows(self) -> list[list[range]]:
        """By layer and band: the rows of its output that are in L1."""
        *_, last = layers = self.bands.layers
        windows = [
            self.bands.get_window_rows(position, self.candidates[position + 1].reads_planar)
            for position in range(len(layers) - 1)
        ]
        tiles = self.bands.flat_row_tiles[-1]
        return [*windows, [*dict.fromkeys(get_tensor_rows(last, last.output, x) for x in tiles)]]

    @cached_property
    def window_row_counts(self) -> list[int]:
        return [max(map(len, windows)) for windows in self.window_rows]

    @cached_property
    def moved_rows(self) -> list[tuple[int, int]]:
        """By intermediate tensor: the copies that slide its window, and the rows that they move."""
        moves = []
        for windows, consumer in zip(self.window_rows, self.candidates[1:], strict=False):
            pairs = itertools.pairwise([] if consumer.reads_planar else filter(None, windows))
            shifts = [(a.stop - b.start, b.start - a.start) for a, b in pairs if b.start in a[1:]]
            moves.append((sum(-(-n // step) for n, step in shifts), sum(n for n, _ in shifts)))
        return moves

    @cached_property
    def loads(self) -> dict[Operand, Traffic]:
        loads: dict[Operand, Traffic] = {}
        outputs = [layer.output for layer in self.bands.layers]
        for position, layer in enumerate(self.bands.layers):
            for tensor in (x for x in dict.fromkeys(layer.inputs) if x not in outputs):
                tiles = self.bands.flat_row_tiles[position]
                sizes = [*map(len, {get_byte_range(layer, tensor, rows) for rows in tiles})]
                loads[position, tensor] = Traffic(round_up(max(sizes)), sum(sizes), len(sizes))
        return loads
