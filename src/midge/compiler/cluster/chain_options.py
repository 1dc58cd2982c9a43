"""Enumerate the ways to run a chain of layers within L1, each with its estimated cycles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from midge.compiler.cluster.chain import (
    Chain,
    Member,
    Operand,
    create_window,
    partition_rows,
)
from midge.compiler.cluster.geometry import Geometry, Traffic
from midge.compiler.cluster.kernel_choice import (
    CYCLES_PER_COLD_BYTE,
    Candidates,
    KernelChoice,
    estimate_cold_cycles,
)
from midge.compiler.cluster.steps import MAX_DMA_BYTES, STEP_CYCLES
from midge.compiler.ir.layer import Layer
from midge.compiler.ir.tensor import Tensor, round_up
from midge.gap8 import chip

_BAND_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 64, 128, 512)
_SLICE_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 96)
_MIN_SLICED_WEIGHT_BYTES = 16_000
_CACHED_CODE_BYTES = 3100
"""What the instruction cache holds beside the runtime."""
_COPY_CYCLES_PER_BYTE = 0.07
_L2_SLOWDOWN = 4


class ChainOptions:
    """The options for `layers`, which start at index `start` and have the kernels `candidates`."""

    def __init__(self, start: int, layers: Sequence[Layer], candidates: Sequence[Candidates]):
        self._start, self._layers, self._candidates = start, layers, candidates
        self._get_geometry = cache(self._create_geometry)
        self._get_geometries = cache(self._list_geometries)

    def enumerate_chains(
        self, resident: frozenset[Tensor], l1_bytes: int, is_l2_scarce: bool
    ) -> Iterator[Chain]:
        """Yield the chains that fit `l1_bytes`, beside the tensors that are `resident` there.

        With `is_l2_scarce`, they include slower ones that need less of L2.
        """
        min_cycles = sum(candidates.min_cycles for candidates in self._candidates)
        bound = math.inf
        for is_sliced, are_outermost in [(False, False), (True, False), (True, True)][
            : 2 + is_l2_scarce
        ]:
            # These kinds need different amounts of L2, so the best of each is a candidate.
            bound = math.inf if is_l2_scarce else bound
            widths = self._slice_widths if is_sliced else [0]
            geometries = self._get_geometries(is_sliced, are_outermost) if widths else []
            for width, geometry in itertools.product(widths, geometries):
                slice_count = geometry.bands.count_slices(width)
                if min_cycles + slice_count * geometry.tile_count * STEP_CYCLES > bound:
                    continue
                for count in (2, 1) if geometry.needs_double_buffers(is_sliced) else (1,):
                    if chain := self._create_chain(geometry, width, count, resident, l1_bytes):
                        bound = min(bound, chain.cycles)
                        yield chain

    def create_l2_chain(self, l1_bytes: int) -> Chain:
        """Return the chain of a layer too large for `l1_bytes`, with its largest operands in L2."""
        (layer,), (candidates,) = self._layers, self._candidates
        index, kernel = candidates.smallest_kernel
        geometry = self._get_geometry(kernel.row_unit, kernel.row_unit, False)
        assert geometry
        group_count, group_bytes = kernel.weights.shape
        sizes: dict[Operand, int] = {key: x.tile_bytes for key, x in geometry.loads.items()}
        sizes[0, layer.output] = round_up(geometry.window_row_counts[0] * layer.output.row_bytes)
        sizes |= {(0, "table"): round_up(len(kernel.table)), (0, "weights"): group_bytes}
        sizes[0, "scratch"] = round_up(kernel.scratch_bytes)
        while (spare_bytes := l1_bytes - sum(sizes.values())) < 0:
            del sizes[max(sizes, key=lambda operand: (operand[1] != "scratch", sizes[operand]))]
        if sizes.get((0, "weights")):
            group_count = min(group_count, 1 + spare_bytes // group_bytes)
            sizes[0, "weights"] *= group_count
        else:
            group_count = 1
        slots = {operand: (size, 1) for operand, size in sizes.items() if size}
        cycles = _L2_SLOWDOWN * kernel.estimate_cycles(layer.row_count, len(kernel.weights))
        members = [Member(index, group_count)]
        windows = [layer.output]
        return Chain(self._start, geometry.bands, members, 0, windows, slots, frozenset(), cycles)

    @cached_property
    def _slice_widths(self) -> list[int]:
        head, *others = self._layers
        channels = head.output.channels
        is_worthwhile = others or head.weight_count > _MIN_SLICED_WEIGHT_BYTES
        if (
            not is_worthwhile
            or channels % 4
            or channels >= MAX_DMA_BYTES
            or head.is_channelwise
            or not all(layer.is_channelwise for layer in others)
        ):
            return []
        units = {
            math.lcm(4, k.group_channels) for k in self._candidates[0].ranked_kernels.values()
        } - {0}
        widths = {round_up(-(-channels // n), unit) for n in _SLICE_COUNTS for unit in units}
        return sorted((width for width in widths if width < channels), reverse=True)

    def _list_geometries(self, is_sliced: bool, are_outermost: bool) -> list[Geometry]:
        row_count = self._layers[-1].row_count
        heights = {-(-row_count // count) for count in _BAND_COUNTS} | {1, 2, 4, 6, 8, 16}
        first_row_count = self._layers[0].row_count
        pairs = [(height, first_row_count) for height in heights if height <= row_count]
        if len(self._layers) > 1:
            pairs += [
                (height, first) for height, first in ((1, 1), (2, 1), (4, 2)) if height < row_count
            ]
        if is_sliced and len(self._layers) > 1:
            # A slice's bands are tall, so its first layer may need several tiles in each.
            pairs += itertools.product([row_count, -(-row_count // 2)], (1, 2, 3, 4, 5, 8))
        geometries = filter(None, (self._get_geometry(*x, are_outermost) for x in set(pairs)))
        return sorted(geometries, key=lambda geometry: geometry.tile_count)

    def _create_geometry(
        self, band_height: int, max_first_height: int, are_outermost: bool
    ) -> Geometry | None:
        bands = partition_rows(self._layers, band_height, max_first_height, are_outermost)
        return Geometry(bands, self._candidates) if bands else None

    def _create_chain(
        self,
        geometry: Geometry,
        slice_channels: int,
        buffer_count: int,
        resident: frozenset[Tensor],
        l1_bytes: int,
    ) -> Chain | None:
        if (
            sum(x.tile_bytes for key, x in geometry.loads.items() if key[1] not in resident)
            > l1_bytes
        ):
            return None
        last, output = len(self._layers) - 1, self._layers[-1].output
        slice_count = geometry.bands.count_slices(slice_channels)
        ring_flags = [*(x.reads_planar for x in self._candidates[1:]), False]
        windows = [
            create_window(x.output, slice_channels * (x.output not in resident), rows * is_ring)
            for x, rows, is_ring in zip(
                self._layers, geometry.window_row_counts, ring_flags, strict=True
            )
        ]
        sizes = [
            round_up(rows * window.row_bytes) + 4 * bool(window.ring_rows)
            for window, rows in zip(windows, geometry.window_row_counts, strict=True)
        ]
        if slice_channels and output not in resident and sizes[-1] > MAX_DMA_BYTES:
            return None
        slots: dict[Operand, tuple[int, int]] = {
            (position, layer.output): (sizes[position], 1)
            for position, layer in enumerate(self._layers[:-1])
        }
        stores = Traffic(sizes[-1], windows[-1].stored_bytes, len(geometry.window_rows[-1]))
        moved_bytes, exposed_cycles, idle_load_bytes = 0, 0.0, 0
        for operand, traffic in (geometry.loads | {(last, output): stores}).items():
            position, tensor = operand
            if tensor in resident:
                continue
            repeat_count = slice_count if geometry.bands.reloads_input or tensor is output else 1
            transfer_count = traffic.tile_count * repeat_count
            # Another layer's step, or a second buffer, leaves a buffer free for the DMA.
            is_idle = last and len(geometry.bands.flat_row_tiles[position]) <= stores.tile_count
            is_single = is_idle and (position or not slice_channels)
            count = 1 if is_single or transfer_count == 1 else buffer_count
            if is_idle and not position and count == 1:
                idle_load_bytes += traffic.tile_bytes * (transfer_count - 1)
            slots[operand] = traffic.tile_bytes, count
            moved_bytes += traffic.total_bytes * repeat_count
            tile_cycles = traffic.tile_bytes / chip.DMA_BYTES_PER_CYCLE
            if not is_idle and count < min(transfer_count, 2):
                exposed_cycles += transfer_count * (tile_cycles + STEP_CYCLES / 2)
            else:  # The first load and the last store seldom overlap another chain.
                # Cache misses then wait for the load a second time.
                exposed_cycles += tile_cycles * (0.8 if tensor is output else 1.6)
        spare_bytes = l1_bytes - sum(size * count for size, count in slots.values())
        choices = spare_bytes >= 0 and self._choose_kernels(geometry, slice_channels, spare_bytes)
        if not choices:
            return None
        for position, choice in enumerate(choices):
            slots |= {(position, name): slot for name, slot in choice.slots.items()}
        pass_count = geometry.bands.band_count if geometry.bands.are_outermost else 1
        moved_bytes += pass_count * sum(choice.loaded_bytes for choice in choices)
        loading_cycles = moved_bytes / chip.DMA_BYTES_PER_CYCLE
        computing_cycles = sum(choice.cycles for choice in choices)
        if last:  # The first layer's single buffers load during the other layers' steps.
            idle_load_bytes += bool(slice_channels) * pass_count * choices[0].loaded_bytes
            idle_cycles = computing_cycles - choices[0].cycles
            exposed_cycles += max(1.3 * idle_load_bytes / chip.DMA_BYTES_PER_CYCLE - idle_cycles, 0)
        computing_cycles += slice_count * self._estimate_window_cycles(geometry, windows)
        computing_cycles += _estimate_cache_cycles(
            choices, slice_count * stores.tile_count, loading_cycles
        )
        cycles = max(computing_cycles + 0.08 * loading_cycles, 1.2 * loading_cycles)
        members = [choice.member for choice in choices]
        return Chain(
            self._start,
            geometry.bands,
            members,
            slice_channels,
            windows,
            slots,
            resident,
            cycles + exposed_cycles,
        )

    def _choose_kernels(
        self, geometry: Geometry, slice_channels: int, spare_bytes: int
    ) -> list[KernelChoice]:
        """Return each layer's kernel, or none if they do not fit `spare_bytes` together."""
        pairs = list(zip(self._candidates, geometry.heights, strict=True))
        choices: dict[int, KernelChoice] = {}
        # Small weights stay in L1, and the layers with the largest share what they leave.
        order = sorted(range(len(pairs)), key=lambda position: self._layers[position].weight_count)
        for rank, position in enumerate(order):
            candidates, heights = pairs[position]
            if slice_channels:
                choice = candidates.choose_for_slices(
                    heights, slice_channels, spare_bytes, len(pairs) == 1
                )
            else:
                choice = candidates.choose_for_bytes(heights, spare_bytes // (len(pairs) - rank))
            if not choice:
                return []
            choices[position] = choice
            spare_bytes -= choice.l1_bytes
        return [choices[position] for position in range(len(pairs))]

    def _estimate_window_cycles(self, geometry: Geometry, windows: Sequence[Tensor]) -> float:
        """Return the cycles of one slice's steps that slide the `windows` or fill their margins."""
        cycles = 0.0
        for window, (move_count, row_count) in zip(windows, geometry.moved_rows, strict=False):
            if 0 < window.ring_rows < len(window.stored_rows):
                move_count = row_count = window.margins.top + window.margins.bottom
            cycles += (
                move_count * STEP_CYCLES + row_count * window.row_bytes * _COPY_CYCLES_PER_BYTE
            )
        return cycles


def _estimate_cache_cycles(
    choices: Sequence[KernelChoice], round_count: int, loading_cycles: float
) -> float:
    """Return the cycles of the cache misses that `round_count` rounds through `choices` add.

    Misses also wait for the transfers, which take `loading_cycles`.
    """
    if len(choices) == 1 or round_count == 1:
        return 0
    code_bytes = sum(choice.code_bytes for choice in choices)
    miss_rate = min(1.0, 1.5 * max(0, code_bytes - _CACHED_CODE_BYTES) / code_bytes)
    settling = estimate_cold_cycles(code_bytes)
    settling -= sum(estimate_cold_cycles(choice.code_bytes) for choice in choices)
    return (
        settling
        + (CYCLES_PER_COLD_BYTE * code_bytes * (round_count - 1) + loading_cycles) * miss_rate
    )
