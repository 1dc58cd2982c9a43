"""Depthwise convolution on the GAP8 for windows too large to stay in registers, such as 7x7.

The registers hold the sums of a block of outputs instead. One more register slides along each
input row of the block, and at each pixel is multiplied into every sum whose window it belongs to.
"""

import itertools
from functools import cached_property

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Access, Item, Loop, Output
from midge.compiler.ir.layer import Kernel
from midge.compiler.ops.depthwise_strips import FIRST, FROM, SECOND, SLIDE, TO, Strip
from midge.compiler.ops.filters import Filters

_WEIGHT, _MASK, _PIXELS = REGISTERS[-3:]
_MAX_ROW_COUNT = 5
_WIDTH_COUNT = 3
"""How many widths are compared for each height of block."""


class _Block(Strip):
    """One channel at a time of `row_count` rows by `column_count` columns."""

    @property
    def free_registers(self) -> tuple[str, ...]:
        return REGISTERS[4 + bool(self.layer.epilogue.table) : -3]

    @property
    def fits(self) -> bool:
        if self.row_count * (self.column_count + self.row_words) > len(self.free_registers):
            return False
        return assembly.can_fit_cache(assembly.lower_to_instructions(self.items))

    @cached_property
    def sums(self) -> dict[tuple[int, int], str]:
        """The accumulator of each output, by row and column."""
        cells = itertools.product(range(self.row_count), range(self.column_count))
        registers = self.free_registers[self.row_count * self.row_words :]
        return dict(zip(cells, registers, strict=False))

    @cached_property
    def items(self) -> list[Item]:
        layer, source, body = self.layer, self.layer.inputs[0], list[Item]()
        held_offsets: dict[str, int] = {}
        started: set[str] = set()
        for row in self.strip_input_rows:
            weights = self._get_weights(row)
            for register, offset in weights.values():
                if held_offsets.get(register) != offset:
                    held_offsets[register] = offset
                    body.append(Access("p.lw", register, _WEIGHT, offset))
            # Each pixel is used after the next one's load, so that no instruction stalls.
            delayed: list[Item] = []
            last_column = (self.column_count - 1) * layer.window.stride[1] + layer.window.span[1]
            for column, loaded in zip(range(last_column), itertools.cycle((FIRST, SECOND))):
                offset = row * source.row_bytes + column * source.pixel_bytes
                body += [Access("p.lbu", loaded, FROM, offset), *delayed]
                delayed = [f"pv.shuffle2.b {_PIXELS}, {loaded}, {_MASK}"]
                for (y, word), (weight, _) in weights.items():
                    first_column = column + 1 + 4 * word - layer.window.span[1]
                    x, remainder = divmod(first_column, layer.window.stride[1])
                    if not remainder and (total := self.sums.get((y, x))):
                        mnemonic = "pv.sdotusp.b" if total in started else "pv.dotusp.b"
                        delayed.append(f"{mnemonic} {total}, {_PIXELS}, {weight}")
                        started.add(total)
            body += delayed
        advance = {FROM: 1, TO: 1, _WEIGHT: 4 * self.channel_words}
        loop = Loop(1, None, SECOND, body + self._emit_outputs(), advance)
        return [f"li {_MASK}, {SLIDE}", f"lw {_WEIGHT}, %[weight]", loop]

    def _get_weights(self, input_row: int) -> dict[tuple[int, int], tuple[str, int]]:
        """Return the register and the offset of each word of weights that `input_row` needs.

        The keys are the output row, and the word's index from the right of the window.
        """
        weights, word_count = {}, self.row_words
        for y, word in itertools.product(range(self.row_count), range(word_count)):
            if input_row in (rows := self.get_window_rows(y)):
                # With a stride of 1, the next output row finds these weights in the same register.
                slot = (input_row - rows.start) // self.layer.window.stride[0] % self.row_count
                offset = 4 * ((rows.index(input_row) + 1) * word_count - 1 - word)
                weights[y, word] = self.free_registers[slot * word_count + word], offset
        return weights

    def _emit_outputs(self) -> list[Item]:
        layer, output, end = self.layer, self.layer.output, 4 * self.channel_words
        outputs = [
            Output(total, FIRST, SECOND, y * output.row_bytes + x * output.pixel_bytes)
            for (y, x), total in self.sums.items()
        ]
        return [
            Access("p.lw", SECOND, _WEIGHT, end - 4),
            Access("p.lw", FIRST, _WEIGHT, end - 8),
            *assembly.emit_requantize(
                outputs, layer.epilogue, layer.common_shift, TO, REGISTERS[4]
            ),
        ]


def build_kernels(layer: Filters) -> list[Kernel]:
    """Return the best block kernel of each height for `layer`; none if its code is too long."""
    output, word_count = layer.output, -(-layer.output.channels // 4)
    segment_counts = {-(-output.width // width): None for width in range(len(REGISTERS), 0, -1)}
    kernels = []
    for row_count in range(1, min(output.height, _MAX_ROW_COUNT) + 1):
        blocks = (_Block(layer, 1, row_count, count, False) for count in segment_counts)
        if widest := list(itertools.islice((x for x in blocks if x.fits), _WIDTH_COUNT)):
            best = min(widest, key=lambda x: x.estimate_tile_cycles(output.height, word_count))
            kernels.append(best.build_kernel())
    return kernels
