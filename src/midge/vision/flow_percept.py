"""A compiler layer that reduces a flow network's maps to a percept."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.layer import Kernel, Layer, Machine
from midge.compiler.ir.tensor import Range
from midge.compiler.ops.flow_tensors import FLOW_BITS, FLOW_HELPERS, unpack_flow
from midge.core.arrays import Floats, Ints
from midge.vision.percepts import BAND_ROWS, BANDS, FIRST_ROW, FLOW, FLOW_CELLS, FLOW_STEPS

_SHIFT = FLOW_BITS - FLOW_STEPS.bit_length() + 1
_MIDDLE_FIRST = sorted(range(BAND_ROWS), key=lambda row: abs(2 * row - BAND_ROWS + 1))
"""The order in which ties between equally confident cells are broken."""

_BODY = f"""
enum {{ BANDS = {BANDS}, BAND_ROWS = {BAND_ROWS}, FIRST_ROW = {FIRST_ROW}, SHIFT = {_SHIFT} }};
static const uint8_t order[] = {{{", ".join(map(str, _MIDDLE_FIRST))}}};
for (unsigned index = core; index < BANDS * IN0_WIDTH; index += CORES) {{
    int x = index % IN0_WIDTH, top = FIRST_ROW + index / IN0_WIDTH * BAND_ROWS;
    int best = 0, level = -1;
    for (int i = 0; i < BAND_ROWS; i++)
        if (LEVEL_AT(top + order[i], x) > level) best = order[i], level = LEVEL_AT(top + best, x);
    int u = ADD_SHIFT(COMPONENT(top + best, x, 0), 513 << (SHIFT - 1), SHIFT);
    int v = ADD_SHIFT(COMPONENT(top + best, x, 1), 257 << (SHIFT - 1), SHIFT);
    int confidence = (unsigned)u < 512 && (unsigned)v < 256 ? table[512 + level] : 0;
    uint8_t *to = out + 6 + 3 * index;
    to[0] = u, to[1] = v, to[2] = (u >> 8 & 1) | best << 1 | confidence << 4;
}}
for (unsigned half = core; half < 2; half += CORES) {{
    unsigned sum = 0;
    for (int y = 0; y < IN0_HEIGHT; y++)
        for (unsigned x = half * IN0_WIDTH / 2; x < (half + 1) * IN0_WIDTH / 2; x++) {{
            int u = __builtin_abs(COMPONENT(y, x, 0)), v = __builtin_abs(COMPONENT(y, x, 1));
            sum += 123 * MAX(u, v) + 51 * MIN(u, v) >> 7;
        }}
    ((flow_half *)out)[0] = 0, ((flow_half *)out)[1 + half] = sum / (IN0_HEIGHT * IN0_WIDTH / 2);
}}
"""


@dataclass(eq=False)
class FlowPercept(Layer):
    """The percept of a flow (two channels, or 16 bits per component) and an optional confidence.

    A vector too long for its bytes gets zero confidence. Lengths use an octagonal approximation,
    within 4%.
    """

    accepts_packed = True

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return range(self.inputs[input_index].height)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        """The percept is bytes that no later layer reads, so it has no range to calibrate."""
        return np.zeros(self.output.shape, np.float32)

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        steps = np.rint(self.inputs[0].quantization.levels * 2**FLOW_BITS)
        self._steps = steps.clip(-32767, 32767).astype("<i2")
        confidences = self.inputs[1].quantization.levels if self.inputs[1:] else np.ones(256)
        self._confidences = np.rint(15 * confidences.clip(0, 1)).astype(np.uint8)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        flow = unpack_flow(inputs[0]) if self._is_wide else self._steps[inputs[0]].astype(np.int32)
        levels = inputs[1][..., 0] if inputs[1:] else np.zeros(flow.shape[:2], int)
        tops, columns = FIRST_ROW + BAND_ROWS * np.arange(BANDS)[:, None], np.arange(FLOW_CELLS[0])
        best = np.take(_MIDDLE_FIRST, levels[tops + _MIDDLE_FIRST].argmax(1))
        chosen = flow[tops + best, columns] + (np.array([513, 257]) << _SHIFT - 1) >> _SHIFT
        u, v = np.moveaxis(chosen, 2, 0)
        fits = (u >= 0) & (u < 512) & (v >= 0) & (v < 256)
        confidences = self._confidences[levels[tops + best, columns]] * fits
        lengths = np.sort(np.abs(flow)) @ (51, 123) >> 7
        percept = np.zeros(1, FLOW)
        percept["means"] = [half.sum() // half.size for half in np.split(lengths, 2, 1)]
        percept["vectors"] = np.dstack([u, v, u >> 8 & 1 | best << 1 | confidences << 4]) & 255
        return percept.view(np.uint8).reshape(self.output.shape)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        wide = "(FLOW_AT(in0, IN0, y, x)[axis] - FLOW_ZERO)"
        narrow = "(int)((const int16_t *)table)[AT(in0, IN0, y, x)[axis]]"
        macros = (
            f"#define COMPONENT(y, x, axis) {wide if self._is_wide else narrow}\n"
            f"#define LEVEL_AT(y, x) {'*AT(in1, IN1, y, x)' if self.inputs[1:] else 0}\n"
        )
        table = self._steps.tobytes() + self._confidences.tobytes()
        return [Kernel(_BODY, lambda *_: 12_000, table=table, helpers=(FLOW_HELPERS, macros))]

    @property
    def _is_wide(self) -> bool:
        return self.inputs[0].channels == 4
