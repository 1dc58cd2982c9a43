"""Standard convolution on the GAP8: a block of pixels by output channels, summed in registers.

Each word of input serves every channel of the block, and each word of weights every pixel.
Neighbouring pixels' windows overlap, so a word that is still in a register is not loaded again.
Many shapes of block are generated for a layer, and the fastest few go to the tiler.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Access, Item, Loop, Output
from midge.compiler.ir.layer import Kernel
from midge.compiler.ir.tensor import Tensor, round_up
from midge.compiler.ops.filters import Filters, group_channels, pack_bytes
from midge.core.arrays import Ints

_MAX_ACCUMULATORS = 21
_MAX_BODY_LENGTH = 330
"""Instructions in a loop over the whole window. Beyond it the window's rows get a loop too."""
CALL_CYCLES = 55
FROM, WEIGHT, TO = REGISTERS[:3]

_BODY = """
/* The work is rows x blocks x channel groups. One call runs along the blocks or the groups. */
unsigned inner = ALONG_ROW ? BLOCKS : group_count, middle = ALONG_ROW ? group_count : BLOCKS;
TAKE_RANGE(first, remaining, row_count * BLOCKS * group_count);
unsigned runs = ALONG_ROW ? first / BLOCKS : DIVIDE_BY_GROUP_COUNT(first), i = first - runs * inner;
unsigned y = ALONG_ROW ? DIVIDE_BY_GROUP_COUNT(runs) : runs / BLOCKS, j = runs - y * middle;
const uint8_t *from_row = AT(in0, IN0, (row + y) * STRIDE_Y - PAD_Y, -PAD_X);
out += ((int)first_group * GROUP - OVERLAP) * OUT_CHANNEL;
uint8_t *to_row = ROW_AT(out, OUT, row + y);
while (remaining) {
    unsigned count = LONG_WINDOW ? 1 : MIN(inner - i, remaining), group = ALONG_ROW ? j : i;
    unsigned x = (ALONG_ROW ? i : j) * PIXELS;
    if (WIDTH % PIXELS) x = MIN(x, WIDTH - PIXELS); /* The last block overlaps its neighbour. */
    const uint8_t *from = from_row + x * STRIDE_X * IN0_PIXEL;
    const uint8_t *weight = weights + group * GROUP_BYTES;
    uint8_t *to = to_row + x * OUT_PIXEL + group * GROUP * OUT_CHANNEL;
    if (OVERLAP && !(first_group | group))
        to += OVERLAP * OUT_CHANNEL, count = ALONG_ROW ? count : 1;
    remaining -= count;
    if ((i += count) == inner) {
        i = 0;
        if (++j == middle) {
            j = 0, from_row += STRIDE_Y * IN0_ROW, to_row += OUT_ROW;
            if (OUT_RING && to_row == out + OUT_RING * OUT_ROW) to_row = out;
        }
    }
@BLOCK@
}
"""

_Word = tuple[str, int]
"""A word in memory: its pointer and its offset."""


@dataclass(frozen=True)
class Block:
    """A kernel that computes `pixels` pixels of `group` output channels at a time."""

    layer: Filters
    words: Ints
    """Weights by output channel, window row, tap and channel word."""
    tap_bytes: int
    pixels: int
    group: int
    """Output channels."""
    holds_weights: bool
    """The inner order: each input word against held weights, or each weight against held input."""
    along_row: bool

    @property
    def block_count(self) -> int:
        return -(-self.layer.output.width // self.pixels)

    @property
    def group_count(self) -> int:
        return -(-self.layer.output.channels // self.group)

    @property
    def overlap(self) -> int:
        """The channels that the first two groups share."""
        return _get_overlap(self.layer.output, self.group)

    @property
    def long_window(self) -> bool:
        per_tap = self.pixels * self.group + self.pixels + self.group
        return self.words.shape[1] * self.words.shape[2] * per_tap > _MAX_BODY_LENGTH

    @property
    def holds_window_row(self) -> bool:
        """Whether the weights of a whole row of the window fit the registers beside the sums."""
        tap_count = self.words.shape[2]
        return tap_count > 1 and (self.pixels + tap_count) * self.group + 4 <= len(REGISTERS)

    @property
    def spills(self) -> bool:
        """The output and table pointers wait on the stack while the sums are made."""
        needs_registers = self.words.shape[2] > 1 or bool(self.layer.epilogue.table)
        return self.pixels * self.group > 16 and needs_registers

    @property
    def group_bytes(self) -> int:
        return 4 * self.group * (self.words[0].size + 2)

    @cached_property
    def items(self) -> list[Item]:
        layer, (_, row_count, _, channel_words) = self.layer, self.words.shape
        count = self.pixels * self.group
        sums = np.array(REGISTERS[-count:]).reshape(self.pixels, self.group)
        pinned = 2 if self.spills else 3 + bool(layer.epilogue.table)
        free = list(REGISTERS[pinned:-count])
        row_bytes = layer.window.dilation[0] * layer.inputs[0].row_bytes
        body = self._emit_products(1 if self.long_window else row_count, sums, free, is_first=False)
        body_bytes = 4 * self.group * self.words.shape[2] * (1 if self.long_window else row_count)
        advance = {FROM: 4, WEIGHT: body_bytes}
        saved_by_peeling = layer.output.size / 8 - len(body) * assembly.CYCLES_PER_COLD_INSTRUCTION
        items: list[Item] = [f"li {register}, 0" for register in sums.flat]
        if self.long_window:
            row_advance = {FROM: row_bytes, WEIGHT: body_bytes * channel_words}
            inner_loop = Loop(0, channel_words, free[0], body, advance)
            items.append(Loop(1, row_count, free[0], [inner_loop], row_advance))
        elif channel_words == 1 or (
            saved_by_peeling > 0
            and assembly.can_fit_cache(assembly.lower_to_instructions(body * 2))
        ):
            items = self._emit_products(row_count, sums, free, is_first=True)
            later = [_advance_access(item, advance) for item in body]
            items += [Loop(0, channel_words - 1, free[0], later, advance)] * (channel_words > 1)
        else:
            items += [Loop(0, channel_words, free[0], body, advance)]
        items += self._emit_scaling(sums, free)
        if self.long_window:
            return items
        to_step = self.group * layer.output.channel_bytes
        to_step = self.pixels * layer.output.pixel_bytes if self.along_row else to_step
        if self.spills:
            items += [Access("", "", TO, to_step), f"sw {TO}, %[to]"]
        if self.along_row:
            source_step = self.pixels * layer.window.stride[1] * layer.inputs[0].pixel_bytes
            advance = {FROM: source_step, TO: to_step}
        else:
            advance = {WEIGHT: self.group_bytes, TO: to_step}
        return [Loop(1, None, REGISTERS[-1], items, advance)]

    @cached_property
    def cycles(self) -> float:
        """For one block, with a guess at bank conflicts and unaligned loads."""
        source = self.layer.inputs[0]
        loads = self.words[0].size * (
            self.group + self.pixels * (1 + 4 * (source.pixel_bytes % 4 > 0))
        )
        lines = assembly.lower_to_instructions(self.items)
        cache_penalty = 1 if assembly.can_fit_cache(lines) else 1.25
        core_cycles = assembly.estimate_cycles(lines) * cache_penalty
        return core_cycles + 0.07 * loads

    def estimate_tile_cycles(self, row_count: int, group_count: int) -> float:
        job_count = -(-row_count * self.block_count * group_count // 8)
        run_length = self.block_count if self.along_row else group_count
        # A group that overlaps the next is a call of its own.
        call_count = job_count / run_length + bool(self.overlap) * job_count / self.group_count
        return (
            job_count * self.cycles
            + CALL_CYCLES * (job_count if self.long_window else call_count)
            + 70
        )

    def build_kernel(self) -> Kernel:
        layer = self.layer
        registers = {"from": FROM, "weight": WEIGHT}
        pointers = {"to": TO, "table": REGISTERS[3]} if layer.epilogue.table else {"to": TO}
        registers |= {} if self.spills else pointers
        registers |= {} if self.long_window else {"count": REGISTERS[-1]}
        code = assembly.format_statement(
            self.items, registers, list(pointers) if self.spills else []
        )
        constants = {"PIXELS": self.pixels, "GROUP": self.group, "BLOCKS": self.block_count}
        constants |= {"ALONG_ROW": self.along_row, "LONG_WINDOW": self.long_window}
        constants |= layer.window.constants | {"GROUP_BYTES": self.group_bytes}
        constants["OVERLAP"] = self.overlap
        channels = np.r_[: self.group, self.group - self.overlap : layer.output.channels]
        channels = channels if self.overlap else np.arange(layer.output.channels)
        scaling_words = layer.get_assembly_scaling_words(1)[channels, 0]
        # The stream's order: part, [row,] channel word, [row,] tap, output channel.
        order = (0, 2, 4, 3, 1) if self.long_window else (0, 4, 2, 3, 1)
        weights = pack_bytes(
            group_channels(self.words[channels], self.group).transpose(order),
            group_channels(scaling_words, self.group),
        )
        return Kernel(
            _BODY.replace("@BLOCK@", code),
            self.estimate_tile_cycles,
            constants,
            layer.epilogue.table,
            weights,
            group_channels=self.group,
            group_overlap=self.overlap,
        )

    def _emit_products(
        self, row_count: int, sums: Ints, free: Sequence[str], is_first: bool
    ) -> list[Item]:
        """Emit one channel word of `row_count` window rows. `is_first` initializes the sums."""
        source, window, taps = self.layer.inputs[0], self.layer.window, self.words.shape[2]
        pixel_order = order_pixels(self.pixels, window.stride[1] * source.pixel_bytes)
        cells = list(itertools.product(pixel_order, range(self.group)))
        cells.sort(key=lambda cell: 0 if self.holds_weights else cell[1])
        products, started = [], set[str]()
        for row in range(row_count):
            operands = []
            for column, (pixel, channel) in itertools.product(range(taps), cells):
                offset = row * window.dilation[0] * source.row_bytes + column * self.tap_bytes
                offset += pixel * window.stride[1] * source.pixel_bytes
                weights = WEIGHT, 4 * ((row * taps + column) * self.group + channel)
                operands.append((str(sums[pixel, channel]), (FROM, offset), weights))
            if self.holds_weights and self.holds_window_row:
                operands.sort(key=lambda operand: operand[1])
            for total, pixels, weights in operands:
                mnemonic = "pv.dotusp.b" if is_first and total not in started else "pv.sdotusp.b"
                products.append((f"{mnemonic} {total}", pixels, weights))
                started.add(total)
        return _insert_loads(products, free)

    def _emit_scaling(self, sums: Ints, free: Sequence[str]) -> list[Item]:
        layer, items = self.layer, list[Item]()
        table = REGISTERS[3] if layer.epilogue.table else ""
        spare = [register for register in free if register not in (TO, table)]
        if self.spills:
            items += [f"lw {TO}, %[to]"] + [f"lw {table}, %[table]"] * bool(layer.epilogue.table)
        batch_size = 2  # So that no load or product is needed by the very next instruction.
        for first in range(0, self.group, batch_size):
            outputs = []
            for slot, channel in enumerate(range(first, min(first + batch_size, self.group))):
                multiplier, bias = spare[2 * slot : 2 * slot + 2]
                index = self.group_bytes - 8 * (self.group - channel)
                items += [
                    Access("p.lw", multiplier, WEIGHT, index),
                    Access("p.lw", bias, WEIGHT, index + 4),
                ]
                for pixel in order_pixels(self.pixels, layer.output.pixel_bytes):
                    offset = pixel * layer.output.pixel_bytes + channel * layer.output.channel_bytes
                    outputs.append(Output(str(sums[pixel, channel]), multiplier, bias, offset))
            items += assembly.emit_requantize(
                outputs, layer.epilogue, layer.common_shift, TO, table
            )
        return items


def build_kernels(layer: Filters, words: Ints, tap_bytes: int) -> list[Kernel]:
    """Return the fastest block kernels for `layer`, with `words` and `tap_bytes` from Conv."""
    output, source_bytes = layer.output, layer.inputs[0].pixel_bytes

    def estimate_min_cycles(shape: tuple[int, int]) -> float:
        pixels, group = shape
        # Neighbouring windows share words, if registers are left to keep them in.
        spare_count, tap_count = len(REGISTERS) - 4 - pixels * group, words.shape[2]
        is_shared = spare_count >= min(pixels, tap_count * group) and tap_bytes >= source_bytes
        shared_count = (pixels - 1) * max(tap_count - layer.window.stride[1], 0) * is_shared
        load_fraction = 1 - shared_count / (pixels * tap_count)
        blocks = -(-output.width // pixels) * output.height * -(-output.channels // group)
        return round_up(blocks, 8 if blocks < 64 else 1) * (
            words[0].size * (pixels * group + pixels * load_fraction + group)
            + 4 * pixels * group
            + 10
        )

    shapes = [
        (pixels, group)
        for pixels, group in itertools.product(range(1, min(output.width, 10) + 1), range(1, 9))
        if pixels * group <= _MAX_ACCUMULATORS
        and (group <= output.channels or not _get_overlap(output, group))
    ]
    shapes.sort(key=estimate_min_cycles)
    # The narrowest group is there for weights so long that wider ones do not fit L1.
    narrow = min(shapes, key=lambda shape: (shape[1], estimate_min_cycles(shape)))
    best = []
    for pixels, group in dict.fromkeys([*shapes[:5], narrow]):
        options = []
        for holds_weights in (False, True):
            block = Block(layer, words, tap_bytes, pixels, group, holds_weights, False)
            if (
                output.width % pixels == 0
                and block.block_count > block.group_count
                and not block.long_window
            ):
                block = Block(layer, words, tap_bytes, pixels, group, holds_weights, True)
            options.append(block)
        best.append(min(options, key=lambda block: block.cycles))
    return [block.build_kernel() for block in best]


def _get_overlap(output: Tensor, group: int) -> int:
    """Return the channels to compute twice, if whole groups would pass the end of a pixel."""
    pixel_bytes = output.channels if output.packed else round_up(output.channels)
    return 0 if round_up(output.channels, group) <= pixel_bytes else -output.channels % group


def order_pixels(count: int, stride_bytes: int) -> list[int]:
    """Return an order of `count` pixels in which the way back to the first needs no extra add."""
    pixels = list(range(count))
    is_short = (count - 1) * stride_bytes <= assembly.MAX_INCREMENT
    return pixels if is_short else pixels[::2] + pixels[1::2][::-1]


def _advance_access(item: Item, advance: dict[str, int]) -> Item:
    if not isinstance(item, Access):
        return item
    return Access(item.mnemonic, item.register, item.pointer, item.offset + advance[item.pointer])


def _insert_loads(products: Sequence[tuple[str, _Word, _Word]], free: Sequence[str]) -> list[Item]:
    """Load each operand one product ahead of its use, evicting the one that is needed last."""
    uses: dict[_Word, list[int]] = {}
    for index, (_, *operands) in reversed(list(enumerate(products))):
        for word in operands:
            uses.setdefault(word, [len(products)]).append(index)
    loaded: dict[_Word, str] = {}
    unused, items = list(free), list[Item]()
    for index, (instruction, pixels, weights) in enumerate(products):
        upcoming = products[index + 1][1:] if index + 1 < len(products) else ()
        for word in (pixels, weights, *upcoming):
            if word in loaded:
                continue
            if not unused:
                last_needed = max(loaded, key=lambda other: uses[other][-1])
                if uses[last_needed][-1] <= uses[word][-1]:
                    continue
                unused.append(loaded.pop(last_needed))
            loaded[word] = unused.pop()
            items.append(Access("p.lw", loaded[word], *word))
        items.append(f"{instruction}, {loaded[pixels]}, {loaded[weights]}")
        uses[pixels].pop()
        uses[weights].pop()
    return items
