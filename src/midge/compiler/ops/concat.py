"""Concatenation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_along, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range, Tensor
from midge.compiler.ops.repetition import Repeating, repeat_pixels
from midge.core.arrays import Array, Floats, Ints

MAX_INPUTS = 6


@dataclass(eq=False)
class Concat(Repeating):
    """Concatenation of channels. An input quantized unlike the output goes through a table."""

    requantizes: bool = True
    """If False, every input is copied, and its bytes keep their own scale and zero point."""

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self._join_channels(inputs)

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        self._tables = [
            (self.output if self.requantizes else tensor).quantization.quantize(
                tensor.quantization.levels
            )
            for tensor in self.inputs
        ]

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        return self._join_channels([t[x] for t, x in zip(self._tables, inputs, strict=True)])

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        lines, table, start, cycles = [], b"", 0, 0.0
        for input_index, (tensor, levels) in enumerate(zip(self.inputs, self._tables, strict=True)):
            to = f"AT(out, OUT, y, x) + {start}"
            source = f"REPEATED_AT(in{input_index}, IN{input_index}, y, x)"
            if start % 4 == 0 and np.array_equal(levels, np.arange(256)):
                # What a last, partial word spills is overwritten by the next input.
                lines.append(f"copy_words({to}, {source}, WORDS({tensor.channels}));")
                cycles += 3 + tensor.channels / 2
            else:
                arguments = f"{to}, table + {len(table)}, {source}, {tensor.channels}"
                lines.append(f"translate_bytes({arguments});")
                table += levels.tobytes()
                cycles += 4 + 3.2 * tensor.channels
            start += tensor.channels
        body = "FOR_PIXELS(y, x) {\n    " + "\n    ".join(lines) + "\n}"
        return [Kernel(body, estimate_per_pixel_cost(self.output, cycles), table=table)]

    def _join_channels(self, arrays: Sequence[Array]) -> Array:
        return np.dstack([repeat_pixels(array, self.output) for array in arrays])


def concatenate_tensors(builder: Builder, tensors: list[Tensor]) -> Tensor:
    """Add Concat layers that join the channels of `tensors`, and return the result."""
    while len(tensors) > 1:
        first = tensors[:MAX_INPUTS]
        shape = (*first[0].shape[:2], sum(tensor.channels for tensor in first))
        tensors = [builder.add_layer(Concat, first, shape), *tensors[MAX_INPUTS:]]
    return tensors[0]


@register_importer("Concat")
def _import_concat(builder: Builder, node: Node) -> Value:
    values = [value for value in node.inputs if value is not None and min(value.shape) > 0]
    views, axis = [value for value in values if isinstance(value, View)], node.attributes["axis"]
    if len({tuple(np.delete(value.shape, axis)) for value in values}) > 1:
        node.raise_unsupported(
            f"shapes {[value.shape for value in values]} differ outside the concatenated axis"
        )
    node.check_size((sum(math.prod(value.shape) for value in values),))
    if len(views) == len(values) and len({view.tensor for view in views}) == 1:
        return View(views[0].tensor, np.concatenate([view.index for view in views], axis))
    pixel_grid = builder.materialize_along(views[0], axis).shape[:2]
    output = concatenate_tensors(
        builder, [builder.materialize_along(value, axis, pixel_grid) for value in values]
    )
    return as_along(output, views[0].shape, axis)
