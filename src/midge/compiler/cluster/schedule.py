"""Turn chains into steps: order their tiles, and add the transfers that each needs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from midge.compiler.cluster.chain import (
    Chain,
    Operand,
    get_byte_range,
    split_channels,
    split_range,
)
from midge.compiler.cluster.l1_plan import allocate_slots
from midge.compiler.cluster.steps import Data, MemoryRange, Step, StepList, Tile, Transfer
from midge.compiler.cluster.windows import Window
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Tensor, round_up
from midge.compiler.source import OPERANDS, Call, KernelRegistry

_NOTHING = MemoryRange(None, range(0))


def schedule_steps(
    graph: Graph, chains: Sequence[Chain], l1: range, registry: KernelRegistry
) -> list[Step]:
    """Return the steps that run `chains` of `graph`, with buffers in the byte range `l1`.

    Their kernels are added to `registry`.
    """
    consumers, steps = graph.get_consumers(), StepList()
    resident: dict[Tensor, range] = {}
    for chain in chains:
        output = chain.bands.layers[-1].output
        resident = {tensor: x for tensor, x in resident.items() if tensor in chain.resident}
        if output in chain.resident:
            size = round_up(output.stored_bytes)
            from_top = any(memory.start == l1.start for memory in resident.values())
            resident[output] = l1[-size:] if from_top else l1[:size]
        slots = allocate_slots(chain, l1, list(resident.values()), steps.steps[-1])
        stores_output = output not in resident or len(consumers[output]) > 1
        _ChainScheduler(chain, slots, resident, stores_output, registry).append_tiles(steps)
    return steps.finish_steps()


class _ChainScheduler:
    def __init__(
        self,
        chain: Chain,
        slots: Mapping[Operand, list[range]],
        resident: Mapping[Tensor, range],
        stores_output: bool,
        registry: KernelRegistry,
    ) -> None:
        self._chain, self._resident, self._stores_output = chain, resident, stores_output
        self._slot_rotations = {operand: itertools.cycle(x) for operand, x in slots.items()}
        self._windows = {
            layer.output: Window(chain.start + i, chain.windows[i], slots[i, layer.output][0])
            for i, layer in enumerate(chain.bands.layers[:-1])
        }
        self._names = list(map(registry.register_kernel, chain.layers, chain.kernels))
        self._tables = [Data(kernel.table) for kernel in chain.kernels]
        self._weights: dict[tuple[int, range], Data] = {}
        self._last_groups: dict[int, range] = {}
        self._done_row_counts: dict[tuple[int, range], int] = {}
        self._present: dict[Operand, tuple[object, MemoryRange]] = {}

    def append_tiles(self, steps: StepList) -> None:
        """Add all of the chain's tiles to `steps`."""
        chain, windows = self._chain, list(self._windows.values())
        bands = chain.bands
        window_rows = [
            bands.get_window_rows(position, bool(window.tensor.ring_rows))
            for position, window in enumerate(windows)
        ]
        slices = split_channels(bands.layers[-1].output.channels, chain.slice_channels)
        order = list(itertools.product(slices, range(bands.band_count)))
        order.sort(key=lambda pair: pair[1] * bands.are_outermost)
        for (channels, band), position in itertools.product(order, range(len(bands.layers))):
            row_tiles = bands.row_tiles[position][band]
            if position < len(windows):
                written = range(row_tiles[0].start, row_tiles[-1].stop) if row_tiles else range(0)
                for tile in windows[position].advance_rows(window_rows[position][band], written):
                    steps.append_tile(tile)
            for rows in row_tiles:
                for call in self._enumerate_calls(position, rows, channels):
                    steps.append_tile(*self._create_tile(position, call, channels))

    def _enumerate_calls(self, position: int, rows: range, channels: range) -> Iterator[Call]:
        chain, kernel = self._chain, self._chain.kernels[position]
        groups = range(len(kernel.weights))
        if chain.slice_channels:
            first, stop = (kernel.count_groups(x) for x in (channels.start, channels.stop))
            group_tiles = [groups[first:stop]]
        else:
            group_tiles = split_range(groups, chain.members[position].tile_group_count)
        done_count = self._done_row_counts.get((position, channels), 0)
        self._done_row_counts[position, channels] = max(rows.stop, done_count)
        repeated_count = len(range(rows.start, min(rows.stop, done_count)))
        for tile in group_tiles:
            if chain.refetches_weights and self._last_groups.get(position) != tile:
                self._weights.pop((position, tile), None)
            self._last_groups[position] = tile
            is_last = tile is group_tiles[-1]
            yield Call(
                self._names[position],
                chain.start + position,
                rows,
                tile,
                is_last,
                repeated_count,
            )

    def _create_tile(
        self, position: int, call: Call, channels: range
    ) -> tuple[Tile, list[Transfer], list[Transfer]]:
        """Return the tile of `call`, the loads that precede it and the stores that follow it."""
        layer, kernel = self._chain.bands.layers[position], self._chain.kernels[position]
        cycles = kernel.estimate_cycles(len(call.rows), len(call.groups))
        tile, loads = Tile(call, cycles, kernel), list[Transfer]()
        names: list[Tensor | str] = [layer.output, *OPERANDS[1:], *layer.inputs]
        for name in names:
            is_written = name in (layer.output, "scratch")
            layout = self._chain.windows[position] if name is layer.output else name
            if isinstance(name, Tensor) and name in self._windows:
                layout, memory = self._windows[name].tensor, self._windows[name].memory
                offset = self._windows[name].origin
            else:
                required = self._get_required_range(position, name, call)
                # An output takes the next buffer for each slice, too.
                key = required, name is layer.output and channels
                if self._present.get((position, name), (None,))[0] != key:
                    self._present[position, name] = key, self._take_buffer(position, name, required)
                    if not is_written and (position, name) in self._slot_rotations:
                        loads.append(Transfer(required, self._present[position, name][1]))
                memory = self._present[position, name][1]
                offset = layout.origin - required.bytes.start if isinstance(layout, Tensor) else 0
            if isinstance(layout, Tensor) and layout.slice_channels:
                offset -= channels.start * layout.channel_bytes
            tile.pointers.append((memory, offset))
            (tile.writes if is_written else tile.reads).append(memory)
        is_stored = layer.output not in self._windows and self._stores_output and call.is_last
        return tile, loads, self._create_stores(tile, channels) if is_stored else []

    def _get_required_range(self, position: int, name: Tensor | str, call: Call) -> MemoryRange:
        """Return the bytes of the operand `name` that `call` uses, in the layout that L1 has."""
        layer, kernel = self._chain.bands.layers[position], self._chain.kernels[position]
        if name is layer.output:
            layout = self._chain.layers[position]
            return MemoryRange(layer.output, get_byte_range(layout, layout.output, call.rows))
        if isinstance(name, Tensor):
            return MemoryRange(name, get_byte_range(layer, name, call.rows))
        if name == "scratch":
            return MemoryRange(None, range(kernel.scratch_bytes))
        if (key := (position, call.groups)) not in self._weights:
            self._weights[key] = Data(
                kernel.weights[call.groups.start : call.groups.stop].tobytes()
            )
        data = self._tables[position] if name == "table" else self._weights[key]
        return MemoryRange(data, range(len(data.content)))

    def _take_buffer(self, position: int, name: Tensor | str, required: MemoryRange) -> MemoryRange:
        span = required.bytes
        if isinstance(name, Tensor) and name in self._resident:
            return MemoryRange(None, self._resident[name][span.start : span.stop])
        if (position, name) in self._slot_rotations:
            return MemoryRange(None, next(self._slot_rotations[position, name])[: len(span)])
        return required if span else _NOTHING

    def _create_stores(self, tile: Tile, channels: range) -> list[Transfer]:
        layer, window, source = (
            self._chain.bands.layers[-1],
            self._chain.windows[-1],
            tile.writes[0],
        )
        output, rows = layer.output, tile.call.rows
        if source.block or not layer.get_output_rows(rows):
            return []
        target = get_byte_range(layer, output, rows)
        if not window.slice_channels:
            is_complete = channels.stop == output.channels
            return [Transfer(source, MemoryRange(output, target))] * is_complete
        strides = window.pixel_bytes, output.pixel_bytes
        return [Transfer(source, MemoryRange(output, target), strides, channels.start)]
