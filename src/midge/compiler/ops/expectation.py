"""Weighted sums of a softmax, as in a soft argmax.

The probabilities are not stored: in 8 bits, the many small ones would be rounded to zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, has_padding
from midge.compiler.frontend.node import View
from midge.compiler.ir.epilogue import Activated, choose_shift
from midge.compiler.ir.layer import Kernel, Machine
from midge.compiler.ir.tensor import Range
from midge.compiler.ops.binary import Binary
from midge.compiler.ops.depthwise import Depthwise
from midge.compiler.ops.gather import Constant
from midge.compiler.ops.softmax import (
    FALLOFF_HELPER,
    MAX_BYTE_HELPER,
    Softmax,
    compute_softmax,
    create_falloff_table,
    look_up_falloff,
)
from midge.compiler.ops.tracing import find_coefficient, get_layer_index, resolve_gathers
from midge.compiler.ops.unary import Unary
from midge.core.arrays import Floats, Ints

MAX_OUTPUT_COUNT = 4
"""For each softmax. More sums are quicker as a convolution."""
_MAX_TERM_COUNT = 2**22
_MAX_WEIGHT = 2**15 - 1

_BODY = """
const uint16_t *falloff = (const uint16_t *)(table + EPILOGUE_BYTES);
for (unsigned job = core; job < row_count * WIDTH * CHANNELS; job += CORES) {
    unsigned output = job % CHANNELS, x = job / CHANNELS % WIDTH, y = row + job / CHANNELS / WIDTH;
    const uint8_t *from = AT(in0, IN0, y, x);
    const int16_t *factors = (const int16_t *)falloff + 256 + output * IN0_CHANNELS;
    uint32_t maximum = find_max_byte(from, IN0_CHANNELS);
    int32_t total = 0, high = 0, wrapped = 0, narrowed;
    int64_t sum = 0;
    if (CORES > 1 && IN0_CHANNELS <= 128) {
        /* The sum for the factors' high bytes fits a word. The wrapped sum gives the rest. */
        FOR_FALLOFFS(IN0_CHANNELS, 0, 1, total += weights[k];
                     wrapped = MULTIPLY_ADD(wrapped, weights[k], factors[c + k]);
                     high = MULTIPLY_ADD(high, weights[k], factors[c + k] >> 8));
        int excess = FIND_LAST_BIT(total) - 14;
        narrowed = ((uint32_t)high << (8 - excess)) + (MULTIPLY_ADD(wrapped, high, -256) >> excess);
        total >>= excess;
    } else {
        FOR_FALLOFFS(IN0_CHANNELS, 0, 1, total += weights[k], sum += weights[k] * factors[c + k]);
        int excess = FIND_LAST_BIT(total) - 14;
        narrowed = sum >> excess, total >>= excess;
    }
    AT(out, OUT, y, x)[output] = REQUANTIZE(WRAP_MUL(narrowed / total, FACTOR), BIAS);
}
"""


@dataclass(eq=False)
class Expectation(Activated):
    """softmax(channels) @ `values`.T for each pixel."""

    values: Floats

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return self.apply_activation(compute_softmax(inputs[0]) @ self.values.T)

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        super().quantize_parameters(ranges)
        self._falloff = create_falloff_table(self.inputs[0].quantization.scale, 2**15)
        peak_steps = float(np.abs(self.values).max()) / self.epilogue.quantization.scale
        self._shift = choose_shift(2 * peak_steps + _MAX_WEIGHT / 2**8)
        self._factor = max(1, int(np.ceil(peak_steps * 2**self._shift / _MAX_WEIGHT)))
        gain = 2**self._shift / self._factor / self.epilogue.quantization.scale
        self._levels = np.rint(self.values.astype(np.float64) * gain).astype(np.int16)
        self._bias = self.epilogue.get_rounding_bias(self._shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        weights = look_up_falloff(self._falloff, inputs[0])
        totals = weights.sum(axis=2, keepdims=True)
        excess_bits = np.frexp(totals)[1] - 15
        sums = weights @ self._levels.T.astype(np.int64) >> excess_bits
        means = np.sign(sums) * (np.abs(sums) // (totals >> excess_bits))
        return self.epilogue.requantize_sums(means * self._factor + self._bias, self._shift)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        constants = {"FACTOR": self._factor, "BIAS": self._bias}
        constants["EPILOGUE_BYTES"] = len(self.epilogue.table)
        job_cycles = 100 + 9 * self.inputs[0].channels
        row_job_count = self.output.width * self.output.channels
        return [
            Kernel(
                _BODY,
                lambda row_count, _: -(-row_count * row_job_count // 8) * job_cycles,
                constants | self.epilogue.get_constants(self._shift),
                self.epilogue.table + self._falloff.tobytes() + self._levels.tobytes(),
                helpers=[MAX_BYTE_HELPER, FALLOFF_HELPER],
            )
        ]


def add_if_expectation(builder: Builder, groups: View, weights: Floats) -> View | None:
    """Add the sum of each row of `groups` * `weights`, if it is linear in one softmax's outputs."""
    if not (traced := _trace_to_softmax(builder, groups, weights)):
        return None
    softmax, index, weights = traced
    source = softmax.inputs[0]
    pixels, channels = np.divmod(index, source.channels)
    if (pixels != pixels[:, :1]).any() or len(index) * source.channels > _MAX_TERM_COUNT:
        return None
    matrix = np.zeros((len(index), source.channels), np.float32)
    np.add.at(matrix, (np.arange(len(index))[:, None], channels), weights)
    values, outputs = np.unique(matrix, axis=0, return_inverse=True)
    if len(values) > MAX_OUTPUT_COUNT:
        return None
    output = builder.add_layer(Expectation, [source], (*source.shape[:2], len(values)), values)
    return View(output, pixels[:, 0] * len(values) + outputs.ravel())


def _trace_to_softmax(
    builder: Builder, groups: View, weights: Floats
) -> tuple[Softmax, Ints, Floats] | None:
    """Return a softmax, and the indices and weights of its outputs that give the same row sums."""
    while not has_padding(groups := resolve_gathers(builder, groups)):
        tensor, index = groups.tensor, groups.index
        layer = builder.producers.get(tensor)
        if isinstance(layer, Softmax):
            return layer, index, weights
        if tensor in builder.sums:
            terms, weight = builder.sums[tensor]
            if index.size * terms.shape[1] > _MAX_TERM_COUNT:
                break
            weights = np.broadcast_to(weights * weight, index.shape).repeat(terms.shape[1], axis=1)
            groups = View(terms.tensor, terms.index[index].reshape(weights.shape))
        elif isinstance(layer, Unary) and (gain := find_coefficient(layer.function, 1)):
            groups, weights = View(layer.inputs[0], index), weights * gain
        elif isinstance(layer, Depthwise) and layer.is_scaling and not layer.bias.any():
            weights = weights * layer.weights.ravel()[index % tensor.channels]
            groups = View(layer.inputs[0], index)
        elif isinstance(layer, Binary) and layer.operator == "Mul":
            other, factors = sorted(
                layer.inputs, key=lambda x: isinstance(builder.producers.get(x), Constant)
            )
            if not isinstance(constant := builder.producers.get(factors), Constant):
                break
            weights = weights * constant.values.ravel()[get_layer_index(factors, index, tensor)]
            groups = View(other, get_layer_index(other, index, tensor))
        else:
            break
    return None
