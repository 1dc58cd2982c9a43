"""A layer that evaluates any elementwise expression of several tensors, with one rounding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.layer import Kernel, Machine
from midge.compiler.ir.tensor import Range, Tensor
from midge.compiler.ops.expression import Expression, evaluate_expression
from midge.compiler.ops.fixed_point import HELPERS, Program
from midge.core.arrays import Array, Floats, Ints

_PIXELS = """
FOR_PIXELS(y, x) {
    @POINTERS@
    _Pragma("clang loop unroll_count(UNROLL_COUNT)") for (int c = 0; c < CHANNELS; c++) {
        @ELEMENT@
    }
}
"""
_CHANNELS = """
for (unsigned y = row; y < row + row_count; y++)
    for (unsigned x = 0; x < WIDTH; x++) {
        @POINTERS@
        _Pragma("clang loop unroll(disable)") for (int c = core; c < CHANNELS; c += CORES) {
            @ELEMENT@
        }
    }
"""
_CYCLES_PER_STATEMENT = 3
_MAX_UNROLLED_STATEMENTS = 10


@dataclass(frozen=True)
class Operand:
    """A block of input `input_index` with the output's shape, whose first element is at `origin`.

    Along an axis on which the input has length 1, it is broadcast.
    """

    input_index: int
    origin: tuple[int, int, int] = (0, 0, 0)


@dataclass(eq=False)
class Formula(Activated):
    """An elementwise `expression` of `operands`. `operator` names it in profiles."""

    operator: str
    expression: Expression
    operands: Sequence[Operand]

    @property
    def kind(self) -> str:
        return self.operator

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        if self.inputs[input_index].height == 1:
            return range(1)
        tops = [x.origin[0] for x in self.operands if x.input_index == input_index]
        return range(row_tile.start + min(tops), row_tile.stop + max(tops))

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.apply_activation(
            evaluate_expression(self.expression, self._slice_operands(inputs))
        )

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        params = [self.inputs[x.input_index].quantization for x in self.operands]
        self._program = Program(self.expression, params, self.epilogue.quantization)
        self._bias = self.epilogue.get_rounding_bias(self._program.shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        results = self._program.evaluate_quantized(self._slice_operands(inputs))
        if self.output.quantization.bits == 16:
            return np.clip(results + self._bias >> self._program.shift, 0, 2**16 - 1).astype("<u2")
        return self.epilogue.requantize_sums(results + self._bias, self._program.shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        program, output, pointers, loads = self._program, self.output, [], []
        for number, operand in enumerate(self.operands):
            index = operand.input_index
            y, x, c = (
                f"{name} + {start}" if size > 1 else "0"
                for name, start, size in zip(
                    "yxc", operand.origin, self.inputs[index].shape, strict=True
                )
            )
            pointer, address = (
                _get_pointer_type(self.inputs[index]),
                f"AT(in{index}, IN{index}, {y}, {x})",
            )
            pointers.append(f"const {pointer}from{number} = ({pointer}){address};")
            loads.append(f"int32_t v{number} = from{number}[{c}];")
        pointer = _get_pointer_type(output)
        pointers.append(f"{pointer}restrict to = ({pointer})AT(out, OUT, y, x);")
        statements = [*loads, *program.statements, f"to[c] = REQUANTIZE(v{program.result}, BIAS);"]
        constants = self.epilogue.get_constants(program.shift)
        constants |= {"BIAS": self._bias, "EPILOGUE_BYTES": len(self.epilogue.table)}
        constants["UNROLL_COUNT"] = 4 if len(statements) <= _MAX_UNROLLED_STATEMENTS else 1
        splits_channels = output.height * output.width < min(output.channels, 32)
        body = _CHANNELS if splits_channels else _PIXELS
        for mark, lines in (("@POINTERS@", pointers), ("@ELEMENT@", statements)):
            indent = body[: body.index(mark)].rpartition("\n")[2]
            body = body.replace(mark, f"\n{indent}".join(lines))
        row_cycles = output.width * (20 + _CYCLES_PER_STATEMENT * len(statements) * output.channels)
        return [
            Kernel(
                body,
                lambda row_count, _: row_count * row_cycles / 8,
                constants,
                self.epilogue.table + program.table,
                helpers=[HELPERS],
            )
        ]

    def _slice_operands(self, inputs: Sequence[Array]) -> list[Array]:
        shape = self.output.shape
        blocks = (
            inputs[x.input_index][tuple(map(slice, x.origin, np.add(x.origin, shape)))]
            for x in self.operands
        )
        return [np.broadcast_to(block, shape) for block in blocks]


def _get_pointer_type(tensor: Tensor) -> str:
    return f"uint{tensor.quantization.bits}_t *"
