"""Convolution with short filters on the GAP8: a few pixels' whole windows stay in registers.

The filters stream past them, one output channel at a time, so the input is loaded only once.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Access, Item, Loop, Output
from midge.compiler.ir.layer import Kernel
from midge.compiler.ops.conv_blocks import CALL_CYCLES, FROM, TO, WEIGHT, Block, order_pixels
from midge.compiler.ops.filters import Filters
from midge.core.arrays import Ints

_MIN_PIXELS, _MAX_PIXELS = 3, 8
_INSERT = 0x04020100
"""For pv.shuffle2.b: keep the register's bottom three bytes, and take byte 0 of the other above."""


@dataclass(frozen=True)
class _StationaryBlock(Block):
    """Its `words` are by output channel, and have one window row and one tap."""

    word_offsets: Sequence[int]
    """Of each word of a window, from the window's corner."""
    byte_offsets: Sequence[int]
    """Of the bytes that replace the unused top bytes of the first words."""

    @property
    def spills(self) -> bool:
        return False

    @cached_property
    def _registers(self) -> tuple[list[str], list[str], list[str]]:
        """Those for the windows, by word and pixel; for the sums; and for the filters."""
        free, count = _get_free_registers(self.layer), len(self.word_offsets) * self.pixels
        others = [FROM, REGISTERS[-1], *free[count:]]
        return free[:count], others[: self.pixels], others[self.pixels :][:3]

    @cached_property
    def _prologue(self) -> list[Item]:
        windows, sums, stream = self._registers
        stride_bytes = self.layer.window.stride[1] * self.layer.inputs[0].pixel_bytes
        corners = range(0, self.pixels * stride_bytes, stride_bytes)

        def sort_by_offset(offsets: Sequence[int]) -> list[tuple[int, str]]:
            return sorted(zip(map(sum, itertools.product(offsets, corners)), windows, strict=False))

        items: list[Item] = [
            Access("p.lw", x, FROM, at) for at, x in sort_by_offset(self.word_offsets)
        ]
        if self.byte_offsets:
            mask = sums[-1]
            items.append(f"li {mask}, {_INSERT}")
            waiting: list[Item] = []
            for (at, word), byte in zip(sort_by_offset(self.byte_offsets), itertools.cycle(stream)):
                items += [Access("p.lbu", byte, FROM, at), *waiting]
                waiting = [f"pv.shuffle2.b {word}, {byte}, {mask}"]
            items += waiting
        return items

    @cached_property
    def _channel_items(self) -> list[Item]:
        layer, word_count = self.layer, len(self.word_offsets)
        windows, sums, stream = self._registers
        # The filter's words, then its scale and its bias, each loaded ahead of its use.
        pairs = zip(range(word_count + 2), itertools.cycle(stream))
        loads = [Access("p.lw", register, WEIGHT, 4 * index) for index, register in pairs]
        items: list[Item] = [*loads[: len(stream)]]
        for word in range(word_count):
            mnemonic = "pv.sdotusp.b" if word else "pv.dotusp.b"
            operands = zip(sums, windows[word * self.pixels :], strict=False)
            items += [f"{mnemonic} {total}, {x}, {loads[word].register}" for total, x in operands]
            items += loads[word + len(stream) :][:1]
        pixel_bytes = layer.output.pixel_bytes
        outputs = [
            Output(sums[pixel], loads[-2].register, loads[-1].register, pixel * pixel_bytes)
            for pixel in order_pixels(self.pixels, pixel_bytes)
        ]
        epilogue, table = layer.epilogue, REGISTERS[3]
        return items + assembly.emit_requantize(outputs, epilogue, layer.common_shift, TO, table)

    @cached_property
    def items(self) -> list[Item]:
        advance = {WEIGHT: self.group_bytes, TO: self.layer.output.channel_bytes}
        return [*self._prologue, Loop(0, None, REGISTERS[-1], self._channel_items, advance)]

    @cached_property
    def cycles(self) -> float:
        lines = assembly.lower_to_instructions(self.items[-1:])
        return 1.02 * assembly.estimate_cycles(lines[1:])

    def estimate_tile_cycles(self, row_count: int, group_count: int) -> float:
        block_count = row_count * self.block_count
        call_count = -(-block_count // 8) + bool(block_count % 8)
        load_cycles = len(self._prologue) * (2 if self.layer.inputs[0].pixel_bytes % 4 else 1.1)
        channel_cycles = -(-block_count * group_count // 8) * self.cycles
        return channel_cycles + call_count * (CALL_CYCLES + load_cycles) + 60


def build_kernels(layer: Filters, words: Ints, tap_bytes: int) -> list[Kernel]:
    """Return the best kernel for `layer`, or none if its `words` need too many registers.

    `words` and `tap_bytes` are as in Block.
    """
    source, row_bytes = layer.inputs[0], layer.window.dilation[0] * layer.inputs[0].row_bytes
    if words[0].size > len(REGISTERS) // _MIN_PIXELS:
        return []
    offsets = [
        row * row_bytes + tap * tap_bytes + 4 * word
        for row, tap, word in np.ndindex(words.shape[1:])
    ]
    filters, byte_offsets = words.reshape(len(words), -1).copy(), list[int]()
    if source.channels == 3 and source.pixel_bytes == 4:
        # A colour pixel leaves a byte free, so the last pixels fill those of the others.
        kept_count = len(offsets) - len(offsets) // 4
        byte_offsets = [at + channel for at in offsets[kept_count:] for channel in range(3)]
        levels = filters.view(np.int8).reshape(len(words), -1, 4)
        levels[:, : len(byte_offsets), 3] = levels[:, kept_count:, :3].reshape(len(words), -1)
        filters, offsets = filters[:, :kept_count], offsets[:kept_count]
    # Each pixel takes its window and a sum. Two sums reuse registers, and two hold weights.
    pixel_limit = len(_get_free_registers(layer)) // (len(offsets) + 1)
    blocks = [
        _StationaryBlock(
            layer, filters[:, None, None], 0, n, 1, False, False, offsets, byte_offsets
        )
        for n in range(_MIN_PIXELS, min(pixel_limit, layer.output.width, _MAX_PIXELS) + 1)
    ]
    blocks.sort(key=lambda x: x.estimate_tile_cycles(layer.row_count, layer.output.channels))
    return [block.build_kernel() for block in blocks[:1]]


def _get_free_registers(layer: Filters) -> list[str]:
    return list(REGISTERS[3 + bool(layer.epilogue.table) : -1])
