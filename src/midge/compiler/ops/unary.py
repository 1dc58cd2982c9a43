"""Functions of one element. In 8 bits every one of them is a table of 256 entries."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_along, find_channel_axis, has_padding
from midge.compiler.frontend.node import View
from midge.compiler.ir.layer import Function, Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.core.arrays import Floats, Ints

_BODY = """
if (IN0_PIXEL == OUT_PIXEL && 2 * CHANNELS > OUT_PIXEL)
    FOR_RUNS(y, x, count)
        translate_bytes(AT(out, OUT, y, x), table, AT(in0, IN0, y, x), count * OUT_PIXEL);
else
    FOR_PIXELS(y, x) translate_bytes(AT(out, OUT, y, x), table, AT(in0, IN0, y, x), CHANNELS);
"""


@dataclass(eq=False)
class Unary(Layer):
    """An elementwise `function`."""

    function: Function

    accepts_packed = produces_packed = True

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.function(inputs[0])

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        self.table = self.output.quantization.quantize(
            self.function(self.inputs[0].quantization.levels)
        )

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self.table[inputs[0]]

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        cycles = estimate_per_pixel_cost(self.output, 3.2 * self.output.channels)
        return [Kernel(_BODY, cycles, table=self.table.tobytes())]


def compose_functions(first: Function, second: Function) -> Function:
    """Return the function that applies `first` and then `second`."""
    return lambda x: second(first(x))


def add_unary_function(builder: Builder, view: View, function: Function) -> View:
    """Add a layer that applies `function` to `view`, and return the result.

    Where possible it precedes the view's rearrangement, so that it can be fused.
    """

    @np.errstate(all="ignore")
    def apply_function(x: Floats) -> Floats:
        """Return `function` of `x`. A table also has entries for inputs where it is undefined."""
        values = function(x)
        return np.where(np.isnan(values), 0, values)

    moves_zero = has_padding(view) and apply_function(np.zeros(1))[0] != 0
    if moves_zero or view.index.size < 0.6 * view.tensor.size:
        axis = find_channel_axis(view)
        rearranged = as_along(builder.materialize_along(view, axis), view.shape or (1,), axis)
        view = View(rearranged.tensor, rearranged.index.reshape(view.shape))
    output = builder.add_layer(Unary, [view.tensor], view.tensor.shape, apply_function)
    return View(output, view.index)
