"""The custom operator midge.Match: a cost volume of two frames around an initial flow estimate.

For each cell, a 4x4 patch of the first frame is compared with the second frame, sampled where the
cell's flow points. Nearly all of their difference in brightness is left out. The features are
bytes, which stand for (byte - 128) / 64:

- for every whole-pixel shift within the radius, the square root of the minimum sum of squared
  differences (SSD) over that shift's SSD;
- the gradients' xx, yy and xy, as fractions of their total; and one Lucas-Kanade step, u and v;
- the logarithms of the minimum SSD, of the gradients' total and of the brightness;
- how far the shifts' scores fall below the best, on average;
- the flow of the cells above, below, left and right, minus the cell's flow.
"""

from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_image, register_importer
from midge.compiler.frontend.node import Node, Value
from midge.compiler.ir.layer import Kernel, Machine
from midge.compiler.ir.tensor import QuantizationParams
from midge.compiler.ops.cost_volume_cluster import build_cluster_kernel
from midge.compiler.ops.cost_volume_host import build_host_kernel
from midge.compiler.ops.flow_tensors import (
    FLOW_QUANTIZATION,
    FRAME_QUANTIZATION,
    IntegerLayer,
    add_integer_layer,
    get_fixed_input,
    unpack_flow,
)
from midge.core.arrays import Ints

PATCH = 4
EXTRA_FEATURE_COUNT = 17
MAX_RADIUS, MAX_LEVEL = 4, 4
FEATURE_QUANTIZATION = QuantizationParams(1 / 64, 128)
SCORES = np.rint(128 + 127 * np.sqrt(15 / np.arange(1025).clip(15))).astype(np.uint8)
"""The score by an SSD's ratio to the minimum SSD, in sixteenths."""


@dataclass(eq=False)
class CostVolume(IntegerLayer):
    """The matching features of each cell. The inputs are two frames and an optional flow."""

    radius: int
    level: int
    """The pyramid level. The flow is in full-size pixels."""

    accepts_packed = True

    @property
    def kind(self) -> str:
        return "Match"

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        if input_index == 2:
            return self.get_rows_with_halo(input_index, row_tile)
        row_count = self.inputs[input_index].height
        if input_index == 1:
            return range(row_count)
        return range(
            max(self._stride * row_tile.start - 2, 0),
            min(self._stride * row_tile.stop + 2, row_count),
        )

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        from midge.compiler.ops.cost_volume_reference import (
            match_features,
        )  # Numba is slow to import.

        first, second = (frame[None, ..., 0].copy() for frame in inputs[:2])
        flow = (
            unpack_flow(inputs[2])
            if inputs[2:]
            else np.zeros((*self.output.shape[:2], 2), np.int32)
        )
        return match_features(first, second, flow[None], self.radius, self.level)[0]

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        constants = {"RADIUS": self.radius, "STRIDE": self._stride, "LEVEL": self.level}
        if machine == "host":
            return [build_host_kernel(self.inputs, constants, SCORES.tobytes())]
        return [build_cluster_kernel(self, constants, SCORES.tobytes())]

    @property
    def _stride(self) -> int:
        return self.inputs[0].width // self.output.width


@register_importer("midge.Match")
def _import_match(builder: Builder, node: Node) -> Value:
    inputs = [
        get_fixed_input(builder, node, input_index, FRAME_QUANTIZATION, 1)
        for input_index in range(2)
    ]
    inputs += [get_fixed_input(builder, node, 2, FLOW_QUANTIZATION, 4)] if node.inputs[2:] else []
    radius, level, stride = (node.attributes[name] for name in ("radius", "level", "stride"))
    if stride not in (2, 4) or not (1 <= radius <= MAX_RADIUS and 0 <= level <= MAX_LEVEL):
        node.raise_unsupported(
            f"needs a stride of 2 or 4, a radius from 1 to {MAX_RADIUS} "
            f"and a level from 0 to {MAX_LEVEL}"
        )
    cells = (inputs[0].height // stride, inputs[0].width // stride)
    sides = (stride * cells[0], stride * cells[1])
    if [tensor.shape[:2] for tensor in inputs] != [sides, sides, cells][: len(inputs)]:
        node.raise_unsupported(
            "needs two frames of one size, in whole cells, and a flow for each cell"
        )
    shape = (*cells, (2 * radius + 1) ** 2 + EXTRA_FEATURE_COUNT)
    return as_image(
        add_integer_layer(builder, CostVolume, inputs, shape, FEATURE_QUANTIZATION, radius, level)
    )
