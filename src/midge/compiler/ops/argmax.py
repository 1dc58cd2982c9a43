"""ArgMax and ArgMin over the channels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from midge.compiler.frontend.builder import Builder, as_along, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.encoding import IntegerEncoding
from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.layer import Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.core.arrays import Array, Floats, Ints

MAX_LENGTH = 2**16

# A key has the level above the index, so one maximum finds both.
_BODY = """
FOR_PIXELS(y, x) {
    const uint8_t *from = AT(in0, IN0, y, x);
    int32_t best = 0x7FFFFFFF;
    _Pragma("clang loop unroll_count(8)") for (int c = 0; c < IN0_CHANNELS; c++) {
        int32_t key = (IS_MIN ? from[c] : -from[c]) * 65536 + (TAKES_LAST ? 65535 - c : c);
        best = MIN_INT(best, key);
    }
    uint32_t index = (TAKES_LAST ? ~best : best) & 65535;
    if (IS_WIDE) *(uint16_t *)AT(out, OUT, y, x) = ((const uint16_t *)table)[index];
    else *AT(out, OUT, y, x) = table[index];
}
"""


@dataclass(eq=False)
class ArgMax(Activated):
    """The index of each pixel's largest channel. A fused activation is a table of the indices."""

    is_min: bool
    takes_last: bool
    """Whether the last of equal channels wins, or else the first."""

    produces_packed = True

    @property
    def kind(self) -> str:
        return "ArgMin" if self.is_min else "ArgMax"

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.apply_activation(self.find_indices(inputs[0]).astype(np.float32))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        indices = np.arange(self.inputs[0].channels, dtype=np.float64)
        self._table = self.output.quantization.quantize(self.apply_activation(indices))

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self._table[self.find_indices(inputs[0])]

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        constants = {"IS_MIN": self.is_min, "TAKES_LAST": self.takes_last}
        constants["IS_WIDE"] = self._table.itemsize > 1
        cycles = estimate_per_pixel_cost(self.output, 6 + 4.5 * self.inputs[0].channels)
        body = _BODY if machine == "gap8" else _BODY.replace("MIN_INT", "MIN")
        return [Kernel(body, cycles, constants, self._table.tobytes())]

    def find_indices(self, values: Array) -> Ints:
        """Return the winning channel of each pixel of `values`."""
        ordered = values[..., ::-1] if self.takes_last else values
        indices = (np.argmin if self.is_min else np.argmax)(ordered, axis=2, keepdims=True)
        return values.shape[2] - 1 - indices if self.takes_last else indices


@register_importer("ArgMax", "ArgMin")
def _import_argmax(builder: Builder, node: Node) -> Value:
    view, attributes = node.get_view(), node.attributes
    axis = range(view.ndim)[attributes.get("axis", 0)]
    if view.shape[axis] > MAX_LENGTH:
        node.raise_unsupported(f"may be over at most {MAX_LENGTH:,} elements")
    source = builder.materialize_along(view, axis)
    parameters = node.operator == "ArgMin", bool(attributes.get("select_last_index"))
    output = builder.add_layer(ArgMax, [source], (*source.shape[:2], 1), *parameters)
    encoding = IntegerEncoding("int64", 0, source.channels - 1)
    builder.declare_encoding(output, encoding)
    result = as_along(output, view.shape, axis)
    if not attributes.get("keepdims", 1):
        result = View(output, result.index.squeeze(axis))
    return replace(result, encoding=encoding)
