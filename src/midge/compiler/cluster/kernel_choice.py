"""Choose a layer's kernel, and how many of its channel groups make a tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from midge.compiler.cluster.chain import Member, create_window, replace_tensors
from midge.compiler.cluster.steps import STEP_CYCLES, estimate_l3_cycles
from midge.compiler.ir.layer import Kernel, Layer
from midge.compiler.ir.tensor import round_up
from midge.gap8 import chip

CYCLES_PER_COLD_BYTE = 0.75
_MAX_KERNEL_COUNT = 5
_MAX_SHARING_CODE_BYTES = 1300
_MIN_STREAMED_BYTES = 100_000
_PACKING_CYCLES_PER_BYTE, _FETCH_CYCLES = 1.2, 60

Heights = tuple[tuple[int, int], ...]
"""Each height that a layer's row tiles have, and how many have it."""


@dataclass(frozen=True)
class KernelChoice:
    """A kernel with its buffers in L1, and its cost for the whole layer."""

    member: Member
    slots: dict[str, tuple[int, int]]
    cycles: float
    loaded_bytes: int
    code_bytes: int

    @cached_property
    def l1_bytes(self) -> int:
        return sum(size * count for size, count in self.slots.values())


def estimate_cold_cycles(code_bytes: int) -> float:
    """Return the cycles of cache misses until `code_bytes` of code, which evicts itself, settle."""
    return CYCLES_PER_COLD_BYTE * code_bytes * (1 + min(code_bytes, 4096) / 3000)


class Candidates:
    """The kernels of `layer`, for a planar first input if `reads_planar`."""

    def __init__(self, layer: Layer, reads_planar: bool = False) -> None:
        self.reads_planar, self._layer = reads_planar, layer
        layouts = {x: create_window(x, 0, int(reads_planar)) for x in layer.inputs[:1]}
        self._kernels = dict(enumerate(replace_tensors(layer, layouts).build_kernels("gap8")))
        self._get_choice = cache(self._create_choice)
        self.choose_for_bytes = cache(self._choose_for_bytes)

    @cached_property
    def smallest_kernel(self) -> tuple[int, Kernel]:
        """The index and the kernel with the smallest tiles."""
        return min(self._kernels.items(), key=lambda x: (x[1].row_unit, x[1].weights.shape[1]))

    @cached_property
    def ranked_kernels(self) -> dict[int, Kernel]:
        """The kernels worth trying, by index."""
        row_count = self._layer.row_count
        ranking = sorted(
            self._kernels.items(), key=lambda x: x[1].estimate_cycles(row_count, len(x[1].weights))
        )
        return dict([*ranking[:_MAX_KERNEL_COUNT], self.smallest_kernel])

    @cached_property
    def min_cycles(self) -> float:
        """The cycles that even the best tiling takes."""
        kernel = next(iter(self.ranked_kernels.values()))
        cold_cycles = estimate_cold_cycles(kernel.code_bytes)
        return kernel.estimate_cycles(self._layer.row_count, len(kernel.weights)) + cold_cycles

    def choose_for_slices(
        self, heights: Heights, slice_channels: int, l1_bytes: int, is_alone: bool
    ) -> KernelChoice | None:
        """Return the fastest choice within `l1_bytes` for slices of `slice_channels`.

        Unless the layer `is_alone`, the next slice's weights load during another layer's step.
        """
        choices = (
            self._get_choice(
                index, heights, slice_channels // kernel.group_channels, buffer_count, True
            )
            for index, kernel in self._enumerate_kernels(heights)
            if kernel.group_channels and slice_channels % kernel.group_channels == 0
            for buffer_count in ((2, 1) if is_alone else (0,))
        )
        fitting = (choice for choice in choices if choice.l1_bytes <= l1_bytes)
        return min(fitting, key=lambda choice: choice.cycles, default=None)

    def _choose_for_bytes(self, heights: Heights, l1_bytes: int) -> KernelChoice | None:
        choices = []
        for index, kernel in self._enumerate_kernels(heights):
            group_count, group_bytes = kernel.weights.shape
            spare_bytes = l1_bytes - round_up(len(kernel.table)) - round_up(kernel.scratch_bytes)
            if spare_bytes >= group_count * group_bytes:
                choices.append(self._get_choice(index, heights, group_count, 1, False))
            if not group_bytes or self._layer.is_channelwise:
                continue
            for count in (2, 1):
                if (limit := min(group_count - 1, spare_bytes // (count * group_bytes))) > 0:
                    # Small tiles start sooner, and some sizes divide evenly among the cores.
                    even = math.ceil(group_count / math.ceil(group_count / limit))
                    sizes = {even, *(limit // n * n for n in (1, 2, 4, 8)), limit // 2, limit // 4}
                    choices += [
                        self._get_choice(index, heights, n, count, False) for n in sizes - {0}
                    ]
                    break
        return min(choices, key=lambda x: x.cycles + x.loaded_bytes / 100, default=None)

    def _enumerate_kernels(self, heights: Heights) -> Iterator[tuple[int, Kernel]]:
        min_height = min(heights)[0]
        return (
            (i, kernel)
            for i, kernel in self.ranked_kernels.items()
            if kernel.row_unit <= min_height
        )

    def _create_choice(
        self, index: int, heights: Heights, tile_groups: int, buffer_count: int, is_sliced: bool
    ) -> KernelChoice:
        """A `buffer_count` of 0 stands for one buffer that loads while another layer runs."""
        kernel = self._kernels[index]
        group_count, group_bytes = kernel.weights.shape
        full_count, last_groups = divmod(group_count, tile_groups)
        # A planar kernel shares the cache with its producer, so a large one misses in every call.
        excess_bytes = max(kernel.code_bytes - _MAX_SHARING_CODE_BYTES, 0) * self.reads_planar
        call_cycles = STEP_CYCLES + CYCLES_PER_COLD_BYTE * excess_bytes
        cycles = sum(
            row_tile_count * tile_count * (kernel.estimate_cycles(height, groups) + call_cycles)
            for height, row_tile_count in heights
            for groups, tile_count in ((tile_groups, full_count), (last_groups, 1))
            if groups
        )
        cycles += estimate_cold_cycles(kernel.code_bytes)
        is_reloaded = tile_groups < group_count and not is_sliced
        loaded_bytes = kernel.weights.size * (sum(n for _, n in heights) if is_reloaded else 1)
        tile_bytes = tile_groups * group_bytes
        is_exposed = buffer_count == 1 and tile_groups < group_count
        cycles += (loaded_bytes if is_exposed else 0.6 * tile_bytes) / chip.DMA_BYTES_PER_CYCLE
        if (
            kernel.weights.size > _MIN_STREAMED_BYTES
            and estimate_l3_cycles(kernel.weights.size) > 2 * cycles
        ):
            # The cores wait for L3. Large tiles need fewer bursts, and small ones pack L2 tightly.
            fetch_cycles = estimate_l3_cycles(tile_bytes) + _FETCH_CYCLES
            excess_cycles = group_count / tile_groups * fetch_cycles - estimate_l3_cycles(
                kernel.weights.size
            )
            cycles += excess_cycles + _PACKING_CYCLES_PER_BYTE * tile_bytes
        slots = {
            "table": (round_up(len(kernel.table)), 1),
            "scratch": (round_up(kernel.scratch_bytes), 1),
            "weights": (tile_bytes, max(buffer_count, 1)),
        }
        slots = {name: slot for name, slot in slots.items() if slot[0]}
        return KernelChoice(
            Member(index, tile_groups), slots, cycles, loaded_bytes, kernel.code_bytes
        )
