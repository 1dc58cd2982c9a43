"""Depthwise convolution on the GAP8, from the planar rows that the layer before it leaves in L1.

A word holds four neighbouring pixels of a channel, so one dot product covers a row of the window.
Each word serves the two windows that it contains, and one shuffle gives the word between it and
the next. The output is channels-last again.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.compiler.cluster import assembly
from midge.compiler.cluster.assembly import REGISTERS, Access, Item, Loop, Output
from midge.compiler.ir.layer import Kernel
from midge.compiler.ir.window import Window
from midge.compiler.ops.filters import Filters, pack_bytes

_WEIGHT, _MASK, _FIRST, _SECOND, _SCALE, _BIAS, *_FREE = REGISTERS
_MIDDLE = 0x05040302
"""For pv.shuffle2.b: the register's top two bytes, then the other's bottom two."""
_PERIOD = 4
"""The halfwords after which the two registers of a row have their first roles again."""
_CALL_CYCLES = 70

_BODY = """
/* The work is strips x channels. One call runs along the channels. */
unsigned jobs = (row_count + STRIP_ROWS - 1) / STRIP_ROWS * group_count;
TAKE_RANGE(first, remaining, jobs);
unsigned strip = DIVIDE_BY_GROUP_COUNT(first), c = first - strip * group_count;
for (; remaining; strip++, c = 0) {
    unsigned count = MIN(group_count - c, remaining);
    unsigned y = row + MIN(strip * STRIP_ROWS, row_count - STRIP_ROWS);
    const uint8_t *ring = in0 + (first_group + c) * IN0_CHANNEL - PAD_X, *from[INPUT_ROWS];
    const uint8_t *weight = weights + c * CHANNEL_BYTES;
    uint8_t *to = AT(out, OUT, y, 0) + first_group + c;
    from[0] = ROW_AT(ring, IN0, y * STRIDE_Y - PAD_Y);
    _Pragma("unroll") for (int i = 1; i < INPUT_ROWS; i++)
        from[i] = from[i - 1] == ring + (IN0_RING - 1) * IN0_ROW ? ring : from[i - 1] + IN0_ROW;
    remaining -= count;
@STRIP@
}
"""


@dataclass(frozen=True)
class _Strip:
    layer: Filters
    row_count: int

    @property
    def input_row_count(self) -> int:
        return (self.row_count - 1) * self.layer.window.stride[0] + self.layer.window.size[0]

    @property
    def phase_count(self) -> int:
        """The windows that start in each halfword."""
        return 2 // self.layer.window.stride[1]

    @cached_property
    def registers(self) -> dict[str, list[str]]:
        """By role. A list is short if there are too few."""
        names, taps = iter(_FREE), self.layer.window.size[0]
        counts = {"from": self.input_row_count, "to": self.row_count}
        counts |= {"table": bool(self.layer.epilogue.table), "weights": taps * self.phase_count}
        counts["pixels"] = 2 * self.input_row_count
        return {role: list(itertools.islice(names, count)) for role, count in counts.items()}

    @property
    def fits(self) -> bool:
        return len(self.registers["pixels"]) == 2 * self.input_row_count

    @cached_property
    def items(self) -> list[Item]:
        layer, registers, taps = self.layer, self.registers, self.layer.window.size[0]
        weights, halfword_count = registers["weights"], -(-layer.output.width // self.phase_count)
        items: list[Item] = [f"p.lw {x}, 4, {_WEIGHT}" for x in (*weights[:taps], _SCALE, _BIAS)]
        items += self._emit_loads(0)
        items += [f"slli {b}, {a}, 8" for a, b in zip(weights, weights[taps:], strict=False)]
        period_count = layer.output.width // (_PERIOD * self.phase_count)
        looped_count = _PERIOD * period_count if period_count > 1 else 0
        if looped_count:
            advance = dict.fromkeys(registers["from"], 2 * _PERIOD)
            step = _PERIOD * self.phase_count * layer.output.pixel_bytes
            advance |= dict.fromkeys(registers["to"], step)
            body = [x for index in range(_PERIOD) for x in self._emit_halfword(index, True)]
            items.append(Loop(0, period_count, _FIRST, body, advance))
        for index in range(looped_count, halfword_count):
            items += self._emit_halfword(index, index + 1 < halfword_count)
        advance = dict.fromkeys(registers["from"], layer.inputs[0].channel_bytes)
        advance |= dict.fromkeys(registers["to"], 1)
        return [f"li {_MASK}, {_MIDDLE}", Loop(1, None, _SECOND, items, advance)]

    @cached_property
    def cycles(self) -> float:
        """For one channel of one strip, with a guess at bank conflicts."""
        return 1.03 * assembly.estimate_cycles(assembly.lower_to_instructions(self.items))

    def estimate_tile_cycles(self, row_count: int, channel_count: int) -> float:
        strip_count = -(-row_count // self.row_count)
        call_count = 1 + (strip_count - 1) / 8
        return -(-strip_count * channel_count // 8) * self.cycles + call_count * _CALL_CYCLES

    def build_kernel(self) -> Kernel:
        layer, window, roles = self.layer, self.layer.window, self.registers
        registers = {"weight": _WEIGHT, "count": _SECOND}
        registers |= {f"from[{row}]": name for row, name in enumerate(roles["from"])}
        registers |= {f"(to + {row} * OUT_ROW)": name for row, name in enumerate(roles["to"])}
        registers |= dict(zip(["table"], roles["table"], strict=False))
        taps = np.zeros((len(layer.levels), window.size[0], 4), np.int8)
        taps[:, :, : window.size[1]] = layer.levels[..., 0]
        weights = pack_bytes(taps, layer.get_assembly_scaling_words(1))
        constants = {"STRIP_ROWS": self.row_count, "INPUT_ROWS": self.input_row_count}
        return Kernel(
            _BODY.replace("@STRIP@", assembly.format_statement(self.items, registers, [])),
            self.estimate_tile_cycles,
            constants | window.constants | {"CHANNEL_BYTES": weights.shape[1]},
            layer.epilogue.table,
            weights,
            row_unit=self.row_count,
            group_channels=1,
        )

    def _get_pixel_registers(self, word_index: int) -> list[str]:
        return self.registers["pixels"][word_index % 2 :: 2]

    def _emit_loads(self, word_index: int) -> list[Item]:
        pairs = zip(self._get_pixel_registers(word_index), self.registers["from"], strict=True)
        return [Access("p.lw", register, pointer, 4 * word_index) for register, pointer in pairs]

    def _emit_halfword(self, index: int, has_successor: bool) -> list[Item]:
        """Emit the outputs whose windows start in halfword `index` of the rows."""
        layer, registers, taps = self.layer, self.registers, self.layer.window.size[0]
        pixels, following = (self._get_pixel_registers(index // 2 + i) for i in range(2))
        items: list[Item] = []
        if index % 2:
            pairs = zip(pixels, following, strict=True)
            items += [f"pv.shuffle2.b {word}, {successor}, {_MASK}" for word, successor in pairs]
        elif has_successor:
            items += self._emit_loads(index // 2 + 1)
        columns = range(layer.output.width)[index * self.phase_count :][: self.phase_count]
        cells = list(itertools.product(range(self.row_count), columns))
        table = "".join(registers["table"])
        for first in range(0, len(cells), 2):
            epilogues = []
            for total, (row, column) in zip((_FIRST, _SECOND), cells[first:], strict=False):
                weights = registers["weights"][column % self.phase_count * taps :][:taps]
                words = pixels[row * layer.window.stride[0] :]
                for tap, (word, weight) in enumerate(zip(words, weights, strict=False)):
                    items.append(f"pv.{'s' * (tap > 0)}dotusp.b {total}, {word}, {weight}")
                output = Output(total, _SCALE, _BIAS, column * layer.output.pixel_bytes)
                epilogues.append(
                    assembly.emit_requantize(
                        [output], layer.epilogue, layer.common_shift, registers["to"][row], table
                    )
                )
            items += itertools.chain(*zip(*epilogues, strict=True))
        return items


def supports_window(window: Window) -> bool:
    """Return whether the kernels can compute `window`."""
    is_small = window.size[0] <= 3 and window.size[1] in (2, 3) and max(window.stride) <= 2
    return is_small and window.dilation == (1, 1)


def build_kernels(layer: Filters) -> list[Kernel]:
    """Return a kernel for each height of strip for which `layer` has enough registers."""
    strips = (_Strip(layer, row_count) for row_count in range(1, min(layer.output.height, 3) + 1))
    return [strip.build_kernel() for strip in strips if strip.fits]
