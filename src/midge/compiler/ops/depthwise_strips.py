"""Depthwise convolution on the GAP8, without leaving the channels-last layout.

A register holds the last four pixels of one channel in one row, and one shuffle slides the next
pixel in. A dot product then covers a whole row of the window. A strip is several output rows
tall, so that each register serves as many of them as the window has rows.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Access, Item, Loop, Output
from midge.compiler.ir.layer import Kernel
from midge.compiler.ops.filters import Filters, group_channels, pack_bytes

FROM, TO, FIRST, SECOND = REGISTERS[:4]
_CALL_CYCLES = 45
SLIDE = 0x04030201
"""For pv.shuffle2.b: keep the register's top three bytes, and take byte 0 of the other above."""

_BODY = """
/* Cores take neighbouring words of channels, which lie in different banks. */
unsigned jobs = (row_count + STRIP_ROWS - 1) / STRIP_ROWS * SEGMENTS * group_count;
in0 += 4 * first_group, out += 4 * first_group;
for (unsigned job = core; job < jobs; job += CORES) {
    unsigned strip_index = DIVIDE_BY_GROUP_COUNT(job), count = GROUPS;
    unsigned c = (job - strip_index * group_count) * 4;
    unsigned x = MIN(strip_index % SEGMENTS * COLUMNS, WIDTH - COLUMNS);
    unsigned y = row + MIN(strip_index / SEGMENTS * STRIP_ROWS, row_count - STRIP_ROWS);
    const uint8_t *from = AT(in0, IN0, y * STRIDE_Y - PAD_Y, x * STRIDE_X - PAD_X) + c;
    const uint8_t *weight = weights + c * CHANNEL_BYTES;
    uint8_t *to = AT(out, OUT, y, x) + c;
@STRIP@
}
"""


@dataclass(frozen=True)
class Strip:
    """A kernel that computes `row_count` rows of `layer` at a time, from left to right."""

    layer: Filters
    group: int
    """Channels at a time: one load brings both of two."""
    row_count: int
    segment_count: int
    """The number of segments in a row, so that all cores have work."""
    has_row_pointers: bool
    """Whether each row has its own pointer, since a post-increment spans only 2 kB."""

    @property
    def column_count(self) -> int:
        return -(-self.layer.output.width // self.segment_count)

    @property
    def row_words(self) -> int:
        """Registers for one row of one channel's window."""
        return -(-self.layer.window.span[1] // 4)

    @property
    def channel_words(self) -> int:
        return self.layer.window.size[0] * self.row_words + 2

    @property
    def group_count(self) -> int:
        """The number of groups in a word of channels."""
        return -(-min(self.layer.output.channels, 4) // self.group)

    @cached_property
    def strip_input_rows(self) -> list[int]:
        return sorted({row for out in range(self.row_count) for row in self.get_window_rows(out)})

    @property
    def fits(self) -> bool:
        per_channel = len(self.strip_input_rows) * self.row_words + self.channel_words + 1
        pointer_count = len({*self.pointers[FROM].values(), *self.pointers[TO].values()})
        fixed_count = 2 + pointer_count + bool(self.layer.epilogue.table)
        return fixed_count + self.group * per_channel <= len(REGISTERS)

    @cached_property
    def pointers(self) -> dict[str, dict[int, str]]:
        """For FROM and TO, the register that addresses each row."""
        spare = itertools.cycle(reversed(REGISTERS))
        return {
            first: {row: next(spare) if row and self.has_row_pointers else first for row in rows}
            for first, rows in ((FROM, self.strip_input_rows), (TO, range(self.row_count)))
        }

    @cached_property
    def items(self) -> list[Item]:
        layer, window, names = self.layer, self.layer.window, iter(REGISTERS[4:])
        table = next(names) if layer.epilogue.table else ""

        def take_registers(*shape: int) -> np.ndarray[tuple[int, ...], np.dtype[np.str_]]:
            return np.array(list(itertools.islice(names, int(np.prod(shape))))).reshape(shape)

        masks, parameters = (
            take_registers(self.group),
            take_registers(self.group, self.channel_words),
        )
        pixels = dict(
            zip(
                self.strip_input_rows,
                take_registers(len(self.strip_input_rows), self.group, self.row_words),
                strict=True,
            )
        )

        def emit_slide(columns: range) -> list[Item]:
            source, items = layer.inputs[0], list[Item]()
            waiting: list[Item] = []
            for index, (column, row) in enumerate(
                itertools.product(columns, self.strip_input_rows)
            ):
                loaded, offset = (FIRST, SECOND)[index % 2], column * source.pixel_bytes
                offset += 0 if self.has_row_pointers else row * source.row_bytes
                items += [
                    Access(
                        "p.lhu" if self.group == 2 else "p.lbu",
                        loaded,
                        self.pointers[FROM][row],
                        offset,
                    ),
                    *waiting,
                ]
                waiting = [
                    f"pv.shuffle2.b {older}, {newer}, {mask if newer == loaded else masks[0]}"
                    for mask, words in zip(masks, pixels[row], strict=True)
                    for older, newer in itertools.pairwise([*words, loaded])
                ]
            return items + waiting

        overlap_count = max(window.span[1] - window.stride[1], 0)
        body = emit_slide(range(overlap_count, window.span[1]))
        cells = list(itertools.product(range(self.row_count), range(self.group)))
        for first in range(0, len(cells), 2):
            epilogues = []
            for total, (out, channel) in zip(
                (FIRST, SECOND), cells[first : first + 2], strict=False
            ):
                *weights, multiplier, bias = parameters[channel]
                words = [word for row in self.get_window_rows(out) for word in pixels[row][channel]]
                for tap, (word, weight) in enumerate(zip(words, weights, strict=True)):
                    body.append(f"pv.{'s' * (tap > 0)}dotusp.b {total}, {word}, {weight}")
                offset = channel + (0 if self.has_row_pointers else out * layer.output.row_bytes)
                outputs, pointer = (
                    [Output(total, multiplier, bias, offset)],
                    self.pointers[TO][out],
                )
                epilogues.append(
                    assembly.emit_requantize(
                        outputs, layer.epilogue, layer.common_shift, pointer, table
                    )
                )
            body += itertools.chain(*zip(*epilogues, strict=True))

        group_items: list[Item] = [f"lw {FIRST}, %[weight]"]
        group_items += [f"p.lw {register}, 4, {FIRST}" for register in parameters.flat]
        group_items += [f"sw {FIRST}, %[weight]", *emit_slide(range(overlap_count))]
        source_step = window.stride[1] * layer.inputs[0].pixel_bytes
        advance = dict.fromkeys(self.pointers[FROM].values(), source_step)
        advance |= dict.fromkeys(self.pointers[TO].values(), layer.output.pixel_bytes)
        group_items.append(Loop(0, self.column_count, FIRST, body, advance))
        items: list[Item] = [
            f"li {mask}, {SLIDE + (lane << 24)}" for lane, mask in enumerate(masks)
        ]
        return [*items, Loop(1, None, SECOND, group_items, dict.fromkeys(advance, self.group))]

    @cached_property
    def cycles(self) -> float:
        """The cycles of one job: a word of channels along one segment of one strip."""
        return (
            assembly.estimate_cycles(assembly.lower_to_instructions(self.items)) * self.group_count
            + _CALL_CYCLES
        )

    def estimate_tile_cycles(self, row_count: int, word_count: int) -> float:
        jobs = -(-row_count // self.row_count) * self.segment_count * word_count
        return -(-jobs // 8) * self.cycles + 50

    def build_kernel(self) -> Kernel:
        layer, window = self.layer, self.layer.window
        registers = {"from": FROM, "to": TO, "count": SECOND}
        for first, start in ((FROM, "from + IN0_ROW"), (TO, "to + OUT_ROW")):
            rows = self.pointers[first].items()
            registers |= {f"({start} * {row})": name for row, name in rows if name != first}
        registers |= {"table": REGISTERS[4]} if layer.epilogue.table else {}
        taps = np.zeros((len(layer.levels), window.size[0], 4 * self.row_words), np.int8)
        taps[:, :, -window.span[1] :: window.dilation[1]] = layer.levels[..., 0]
        weights = group_channels(pack_bytes(taps, layer.get_assembly_scaling_words(1)), 4)
        weights = weights.reshape(len(weights), -1)
        constants = {
            "STRIP_ROWS": self.row_count,
            "SEGMENTS": self.segment_count,
            "COLUMNS": self.column_count,
        }
        constants |= window.constants | {
            "GROUPS": self.group_count,
            "CHANNEL_BYTES": 4 * self.channel_words,
        }
        body = _BODY.replace(
            "@STRIP@", assembly.format_statement(self.items, registers, ["weight"])
        )
        return Kernel(
            body,
            self.estimate_tile_cycles,
            constants,
            layer.epilogue.table,
            weights,
            row_unit=self.row_count,
            group_channels=4,
        )

    def get_window_rows(self, output_row: int) -> range:
        """Return the input rows that `output_row` of the strip reads."""
        window = self.layer.window
        first = output_row * window.stride[0]
        return range(first, first + window.span[0], window.dilation[0])


def build_kernels(layer: Filters) -> list[Kernel]:
    """Return the best strip kernel of each height for `layer`; none if registers are too few."""
    output, words = layer.output, -(-layer.output.channels // 4)
    has_long_rows = 2 * layer.inputs[0].row_bytes > assembly.MAX_INCREMENT
    best, pointer_options = [], (False, True)[: 1 + has_long_rows]
    for row_count in range(1, min(output.height, 8) + 1):
        widths = dict.fromkeys([1, min(8 // np.gcd(words, 8), output.width)])
        strips = [
            Strip(layer, group, row_count, int(n), has_row_pointers)
            for group, n, has_row_pointers in itertools.product((1, 2), widths, pointer_options)
        ]
        if strips := [strip for strip in strips if strip.fits]:
            best.append(
                min(
                    strips,
                    key=lambda strip: strip.estimate_tile_cycles(
                        min(2 * row_count, output.height), words
                    ),
                )
            )
    return [strip.build_kernel() for strip in best]
