"""Gemm and MatMul. With constant weights they are convolutions; this layer is for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import (
    Builder,
    get_element_indices,
    get_source_and_index,
    register_importer,
)
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.epilogue import Activated, choose_shift
from midge.compiler.ir.layer import Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.compiler.ops.arithmetic import add_binary_operation
from midge.compiler.ops.conv import add_fully_connected, get_weight_scales
from midge.compiler.ops.expectation import MAX_OUTPUT_COUNT, add_if_expectation
from midge.core.arrays import Floats, Ints

_BODY = """
FOR_PIXELS(y, x)
    for (int c = 0; c < CHANNELS; c++) {
        const uint8_t *first = AT(in0, IN0, y, x), *second = AT(in1, IN1, y, c);
        int32_t sum = 0;
        for (int k = 0; k < IN0_CHANNELS; k++) sum += (first[k] - ZERO0) * (second[k] - ZERO1);
        AT(out, OUT, y, x)[c] = REQUANTIZE(WRAP_MUL(sum >> EARLY_SHIFT, FACTOR), BIAS);
    }
"""


@dataclass(eq=False)
class MatMul(Activated):
    """A product of two computed tensors: first[row] @ second[row].T for each row."""

    @property
    def macs(self) -> int:
        return self.output.size * self.inputs[0].channels

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.apply_activation(inputs[0] @ inputs[1].swapaxes(1, 2))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        (a, b), max_sum = (t.quantization for t in self.inputs), 255 * 255 * self.inputs[0].channels
        gain = a.scale * b.scale / self.epilogue.quantization.scale
        self._shift = choose_shift(max_sum * gain * 1.01)
        # The sum is shifted first, so that the factor keeps enough significant bits.
        early_shift = max(0, max_sum.bit_length() - 21)
        self._terms = {"ZERO0": a.zero_point, "ZERO1": b.zero_point, "EARLY_SHIFT": early_shift}
        self._terms["FACTOR"] = round(gain * 2 ** (self._shift + early_shift))
        self._terms["BIAS"] = self.epilogue.get_rounding_bias(self._shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        terms = self._terms
        a, b = (x.astype(np.int64) - terms[f"ZERO{i}"] for i, x in enumerate(inputs))
        sums = a @ b.swapaxes(1, 2) >> terms["EARLY_SHIFT"]
        return self.epilogue.requantize_sums(sums * terms["FACTOR"] + terms["BIAS"], self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        cycles = estimate_per_pixel_cost(
            self.output, self.output.channels * (10 * self.inputs[0].channels + 10)
        )
        return [
            Kernel(
                _BODY,
                cycles,
                self._terms | self.epilogue.get_constants(self._shift),
                self.epilogue.table,
            )
        ]


@register_importer("Gemm", "MatMul")
def import_product(builder: Builder, node: Node) -> View:
    """Add the layers for the matrix product `node`, and return its result."""
    attributes = node.attributes
    first, second = (_get_operand(node, i, attributes.get(f"trans{x}")) for i, x in enumerate("AB"))
    alpha, beta = attributes.get("alpha", 1.0), attributes.get("beta", 1.0)
    addend = next(iter(node.inputs[2:]), None)
    if isinstance(addend, View):
        addend = add_binary_operation(builder, node, "Mul", addend, np.array(beta))
    elif addend is not None:
        addend = addend * beta
    if first.shape[-1] != second.shape[-2:][0]:
        node.raise_unsupported(f"shapes {first.shape} and {second.shape} do not multiply")
    if expectation := _add_if_expectation(builder, first, second, alpha):
        result = expectation
    elif isinstance(first, View) and not isinstance(second, View) and second.ndim == 2:
        bias = np.zeros(second.shape[1], np.float32)
        if isinstance(addend, np.ndarray) and addend.size in (1, *addend.shape[-1:]):
            bias, addend = bias + addend.ravel(), None
        scales = get_weight_scales(
            builder, node, node.get_constant(1).shape, 0 if attributes.get("transB") else 1
        )
        result = add_fully_connected(
            builder, first, second.T * alpha, bias, scales if alpha == 1 else None
        )
    else:
        result = _add_general_product(builder, first, second)
        result = (
            result
            if alpha == 1
            else add_binary_operation(builder, node, "Mul", result, np.array(alpha))
        )
    return result if addend is None else add_binary_operation(builder, node, "Add", result, addend)


def _add_if_expectation(builder: Builder, first: Value, second: Value, alpha: float) -> View | None:
    """Add `alpha` * `first` @ `second` if that gives a few weighted sums of a softmax."""
    if not isinstance(first, View) or isinstance(second, View) or second.ndim > 2:
        return None
    columns, rows = second.reshape(len(second), -1).T, first.index.reshape(-1, len(second))
    if len(columns) > MAX_OUTPUT_COUNT:
        return None
    groups = View(first.tensor, rows.repeat(len(columns), axis=0))
    result = add_if_expectation(builder, groups, alpha * np.tile(columns, (len(rows), 1)))
    return result and View(result.tensor, result.index.reshape(first.shape[:-1] + second.shape[1:]))


def _get_operand(node: Node, input_index: int, transposed: int | None) -> Value:
    value = node.inputs[input_index]
    assert value is not None
    if not transposed:
        return value
    return View(value.tensor, value.index.T) if isinstance(value, View) else value.T


def _add_general_product(builder: Builder, first: Value, second: Value) -> View:
    (left, rows), (right, columns) = get_source_and_index(first), get_source_and_index(second)
    rows = np.atleast_2d(rows)
    columns = columns[None] if columns.ndim == 1 else columns.swapaxes(-1, -2)
    batch = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    inputs = [
        builder.gather_elements(
            source, np.broadcast_to(index, batch + index.shape[-2:]).reshape(-1, *index.shape[-2:])
        )
        for source, index in ((left, rows), (right, columns))
    ]
    output = builder.add_layer(MatMul, inputs, (*inputs[0].shape[:2], inputs[1].width))
    shape = batch + first.shape[-2:-1] + (second.shape[-1:] if second.ndim > 1 else ())
    return View(output, get_element_indices(output).reshape(shape))
