"""Add, Sub and Mul with broadcasting."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.epilogue import Activated, choose_shift
from midge.compiler.ir.layer import Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.compiler.ops import binary_rows
from midge.compiler.ops.repetition import Repeating, repeat_pixels
from midge.core.arrays import Floats, Ints

OPERATIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}

_LEVEL = """IS_PRODUCT ? REQUANTIZE(WRAP_MUL(a - A, MULTIPLY_ADD(B, b, FACTOR)), BIAS)
                           : REQUANTIZE(MULTIPLY_ADD(WRAP_MUL(a, OPAQUE(A)), b, B), BIAS)"""
_POINTERS = """
    const uint8_t *restrict first = REPEATED_AT(in0, IN0, y, x);
    const uint8_t *restrict second = REPEATED_AT(in1, IN1, y, x);
    uint8_t *restrict to = AT(out, OUT, y, x);"""
_BODY = f"""
FOR_PIXELS(y, x) {{{_POINTERS}
    FOR_CHANNELS(c) {{
        int32_t a = first[IN0_CHANNELS > 1 ? c : 0], b = second[IN1_CHANNELS > 1 ? c : 0];
        to[c] = {_LEVEL};
    }}
}}
"""
# Clang turns the inner loop into the host's vectors. Without broadcasting, it is over a whole row.
_HOST_BODY = f"""
enum {{ RUN = IN0_WIDTH == IN1_WIDTH && IN0_CHANNELS == IN1_CHANNELS ? WIDTH : 1 }};
for (int y = 0; y < HEIGHT; y++)
    for (int x = 0; x < WIDTH; x += RUN) {{{_POINTERS}
        for (int c = 0; c < RUN * OUT_PIXEL; c++) {{
            int32_t a = first[IN0_CHANNELS == CHANNELS ? c : 0];
            int32_t b = second[IN1_CHANNELS == CHANNELS ? c : 0];
            to[c] = {_LEVEL};
        }}
    }}
"""


@dataclass(eq=False)
class Binary(Repeating, Activated):
    """An elementwise Add, Sub or Mul. An input may have length 1 along any axis."""

    operator: str

    @property
    def kind(self) -> str:
        return self.operator

    def evaluate_float(self, *inputs: Floats) -> Floats:
        operands = (repeat_pixels(array, self.output) for array in inputs)
        return self.apply_activation(OPERATIONS[self.operator](*operands))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        (a, b), step = (
            (tensor.quantization for tensor in self.inputs),
            self.epilogue.quantization.scale,
        )
        if self.operator == "Mul":
            self._shift = choose_shift(
                255 * 255 * a.scale * b.scale / step * 1.01 + 255 * 255 / 2**16
            )
            factor = round(a.scale * b.scale / step * 2**self._shift)
            self._terms = {
                "A": a.zero_point,
                "B": -b.zero_point * factor,
                "FACTOR": factor,
                "BIAS": 0,
            }
        else:
            self._shift = choose_shift(255 * (a.scale + b.scale) / step)
            first, second = (round(params.scale / step * 2**self._shift) for params in (a, b))
            second *= -1 if self.operator == "Sub" else 1
            bias = -a.zero_point * first - b.zero_point * second
            self._terms = {"A": first, "B": second, "FACTOR": 0, "BIAS": bias}
        self._terms["BIAS"] += self.epilogue.get_rounding_bias(self._shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        a, b = (repeat_pixels(array, self.output).astype(np.int64) for array in inputs)
        terms = self._terms
        if self.operator == "Mul":
            sums = (a - terms["A"]) * (b * terms["FACTOR"] + terms["B"])
        else:
            sums = a * terms["A"] + b * terms["B"]
        return self.epilogue.requantize_sums(sums + terms["BIAS"], self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        constants = self._terms | self.epilogue.get_constants(self._shift)
        constants["IS_PRODUCT"] = self.operator == "Mul"
        cycles = estimate_per_pixel_cost(self.output, 10 * self.output.pixel_bytes)
        if machine == "host":
            return [Kernel(_HOST_BODY, cycles, constants, self.epilogue.table)]
        plain = Kernel(_BODY, cycles, constants, self.epilogue.table)
        return [plain, *binary_rows.build_kernels(self, constants)]
