"""Tensors of 16-bit elements, for recurrent states and long indices, and the layer that moves them.

Only Formula, ArgMax and Gather16 handle them. Other layers read an 8-bit copy.
"""

from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.layer import Kernel, Layer, Machine
from midge.compiler.ir.tensor import QuantizationParams, Tensor
from midge.core.arrays import Array, Floats, Ints

_UNCALIBRATED = QuantizationParams(1.0, 0, 16)
_OFFSET_BITS = 26
_BODY = """
const uint8_t *sources[] = {@SOURCES@};
for (unsigned y = row; y < row + row_count; y++)
    for (unsigned i = core; i < WIDTH * CHANNELS; i += CORES) {
        uint32_t entry = ((const uint32_t *)table)[y * WIDTH * CHANNELS + i];
        const uint8_t *from = sources[entry >> OFFSET_BITS] + entry % (1 << OFFSET_BITS);
        ((uint16_t *)AT(out, OUT, y, 0))[i] = *(const uint16_t *)from;
    }
"""


@dataclass(eq=False)
class Tensor16(Tensor):
    """A tensor of little-endian 16-bit elements, with no padding."""

    quantization: QuantizationParams = _UNCALIBRATED

    @property
    def pixel_bytes(self) -> int:
        return 2 * self.channels


@dataclass(eq=False)
class Gather16(Layer):
    """A rearrangement of the elements of 16-bit tensors that have the same quantization."""

    index: Ints
    """For each output element, its position in the concatenation of the flattened inputs."""

    keeps_quantization = True

    @property
    def kind(self) -> str:
        return "Gather"

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return range(self.inputs[input_index].height)

    def evaluate_float(self, *inputs: Floats) -> Array:
        return np.concatenate(inputs, axis=None)[self.index]

    def evaluate_quantized(self, *inputs: Ints) -> Array:
        return np.concatenate(inputs, axis=None)[self.index]

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        entries = [i << _OFFSET_BITS | 2 * np.arange(x.size) for i, x in enumerate(self.inputs)]
        body = _BODY.replace("@SOURCES@", ", ".join(f"in{i}" for i in range(len(self.inputs))))
        row_cycles = 20 + 2 * self.index[0].size
        table = np.concatenate(entries)[self.index].astype(np.uint32).tobytes()
        constants = {"OFFSET_BITS": _OFFSET_BITS}
        return [Kernel(body, lambda row_count, _: row_count * row_cycles, constants, table)]
