"""Softmax and its logarithm, over the channels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_along, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.epilogue import Epilogue
from midge.compiler.ir.layer import Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import Range
from midge.compiler.ops import log_table
from midge.core.arrays import Floats, Ints

MAX_BYTE_HELPER = """
INLINE uint32_t find_max_byte(const uint8_t *from, int count) {
    uint32_t maximum = 0;
    int c = 0;
#ifdef __riscv
    _Pragma("clang loop unroll_count(4)") for (; c + 4 <= count; c += 4)
        maximum = MAX_BYTES(maximum, WORD_AT(from + c));
    if (count >= 4) {
        maximum = MAX_BYTES(maximum, maximum >> 16);
        maximum = MAX_BYTES(maximum, maximum >> 8) & 255;
    }
    for (; c < count; c++) maximum = MAX_BYTES(maximum, (uint32_t)from[c]);
#endif
    for (; c < count; c++) maximum = MAX(maximum, from[c]);
    return maximum;
}
"""
FALLOFF_HELPER = """
/* Runs the statement for `total` channels, in words from word `first` that are `step` apart. It
 * sees the channel as `c + k`, and its entry of `falloff` as `weights[k]`. */
#define FOR_FALLOFFS(total, first, step, ...) do { \\
    _Pragma("clang loop unroll_count(4)") \\
    for (int c = 4 * (first); c + 4 <= (total); c += 4 * (step)) WITH_FALLOFFS(4, __VA_ARGS__) \\
    const int c = (total) / 4 * 4; \\
    if ((total) % 4 && !(first)) WITH_FALLOFFS((total) % 4, __VA_ARGS__) \\
} while (0)
#define WITH_FALLOFFS(channel_count, ...) { \\
    int32_t weights[4]; \\
    UNROLL for (int k = 0; k < (channel_count); k++) weights[k] = FALLOFF(c, k); \\
    UNROLL for (int k = 0; k < (channel_count); k++) { __VA_ARGS__; } \\
}
#ifdef __riscv
#define FALLOFF(c, k) *(const uint16_t *)((const uint8_t *)falloff + \\
    dot4(OPAQUE(0x01010101) * maximum - WORD_AT(from + (c)), 2 << 8 * (k)))
#else
#define FALLOFF(c, k) falloff[maximum - from[(c) + (k)]]
#endif
"""
_BODY = """
/* The cores share the outputs of a lone pixel. A few channels' weights stay in registers. */
enum { PARTS = HEIGHT * WIDTH == 1 ? CORES : 1, KEEPS = CHANNELS <= 16 };
const uint16_t *falloff = (const uint16_t *)table;
unsigned part = core % PARTS;
core /= PARTS;
FOR_PIXELS(y, x) {
    const uint8_t *restrict from = AT(in0, IN0, y, x);
    uint8_t *restrict to = AT(out, OUT, y, x);
    uint32_t maximum = find_max_byte(from, CHANNELS), total = 0;
    int32_t kept[16];
    FOR_FALLOFFS(CHANNELS, 0, 1, total += weights[k]; if (KEEPS) kept[c + k] = weights[k]);
    int32_t factor = NUMERATOR / total;
#define SCALE(weight) CLIP_BITS(ADD_SHIFT((weight) * factor, BIAS, SHIFT), 8)
    if (!KEEPS) FOR_FALLOFFS(CHANNELS, part, PARTS, to[c + k] = SCALE(weights[k]));
    else UNROLL for (int c = 0; c < MIN(CHANNELS, 16); c++) to[c] = SCALE(kept[c]);
}
"""
_LOG_BODY = """
const uint16_t *falloff = (const uint16_t *)table;
FOR_PIXELS(y, x) {
    const uint8_t *restrict from = AT(in0, IN0, y, x);
    uint8_t *restrict to = AT(out, OUT, y, x);
    uint32_t maximum = find_max_byte(from, CHANNELS), total = 0;
    FOR_FALLOFFS(CHANNELS, 0, 1, total += weights[k]);
    int32_t bias = BIAS - maximum * FACTOR - look_up_log((const int32_t *)(falloff + 256), total);
    for (int c = 0; c < CHANNELS; c++)
        to[c] = CLIP_BITS(ADD_SHIFT(from[c] * OPAQUE(FACTOR), bias, SHIFT), 8);
}
"""
_LOG_SHIFT = 13


def compute_softmax(logits: Floats) -> Floats:
    """Return the softmax of `logits` over their last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def create_falloff_table(scale: float, peak: int) -> Ints:
    """Return `peak` * exp(-difference) for each difference of two levels of `scale`."""
    return np.rint(peak * np.exp(-scale * np.arange(256))).astype(np.uint16)


def look_up_falloff(table: Ints, levels: Ints) -> Ints:
    """Return the entry of `table` for the difference of each of `levels` to its pixel's largest."""
    return table[levels.max(axis=2, keepdims=True) - levels].astype(np.int64)


@dataclass(eq=False)
class Softmax(Layer):
    """Softmax over the channels, with a table for the exponential."""

    def evaluate_float(self, *inputs: Floats) -> Floats:
        return compute_softmax(inputs[0])

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        params, peak = self.output.quantization, min(2**15, 2**22 // self.output.channels)
        self._falloff = create_falloff_table(self.inputs[0].quantization.scale, peak)
        shift = int(np.log2(2**30 / (1 / params.scale + 256)))
        self._terms = {"SHIFT": shift, "NUMERATOR": round(2**shift / params.scale)}
        self._terms["BIAS"] = Epilogue(params).get_rounding_bias(shift)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        weights = look_up_falloff(self._falloff, inputs[0])
        scaled = weights * (self._terms["NUMERATOR"] // weights.sum(axis=2, keepdims=True))
        return Epilogue(self.output.quantization).requantize_sums(
            scaled + self._terms["BIAS"], self._terms["SHIFT"]
        )

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        cycles = estimate_per_pixel_cost(self.output, 50 + 13 * self.output.channels)
        helpers = [MAX_BYTE_HELPER, FALLOFF_HELPER]
        return [Kernel(_BODY, cycles, self._terms, self._falloff.tobytes(), helpers=helpers)]


@dataclass(eq=False)
class LogSoftmax(Layer):
    """The logarithm of the softmax over the channels."""

    def evaluate_float(self, *inputs: Floats) -> Floats:
        logits = inputs[0] - inputs[0].max(axis=2, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=2, keepdims=True))

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        params, scale, peak = self.output.quantization, self.inputs[0].quantization.scale, 2**15
        self._falloff = create_falloff_table(scale, peak)
        gain = 2**_LOG_SHIFT / params.scale
        self._logarithms = log_table.create_log_table(
            lambda total: gain * np.log(total / peak), peak * self.output.channels
        )
        self._terms = {"SHIFT": _LOG_SHIFT, "FACTOR": min(round(gain * scale), 256 << _LOG_SHIFT)}
        self._terms["BIAS"] = Epilogue(params).get_rounding_bias(_LOG_SHIFT)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        totals = look_up_falloff(self._falloff, inputs[0]).sum(axis=2, keepdims=True)
        logits = inputs[0].astype(np.int64) - inputs[0].max(axis=2, keepdims=True)
        scaled = logits * self._terms["FACTOR"] - log_table.look_up_log(self._logarithms, totals)
        return Epilogue(self.output.quantization).requantize_sums(
            scaled + self._terms["BIAS"], _LOG_SHIFT
        )

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        cycles = estimate_per_pixel_cost(self.output, 50 + 18 * self.output.channels)
        table = self._falloff.tobytes() + self._logarithms.tobytes()
        helpers = [MAX_BYTE_HELPER, FALLOFF_HELPER, log_table.HELPER]
        return [Kernel(_LOG_BODY, cycles, self._terms, table, helpers=helpers)]


@register_importer("LogSoftmax", "Softmax")
def _import_softmax(builder: Builder, node: Node) -> Value:
    view = node.get_view()
    shape, axis = view.shape, node.attributes.get("axis", -1 if node.opset >= 13 else 1) % view.ndim
    if node.opset < 13:  # Then it was over all the axes from `axis` on.
        view = View(view.tensor, view.index.reshape(*shape[:axis], -1))
    if view.shape[axis] > 1 << 14:
        node.raise_unsupported("may be over at most 16,384 elements")
    source = builder.materialize_along(view, axis)
    output = builder.add_layer(
        Softmax if node.operator == "Softmax" else LogSoftmax, [source], source.shape
    )
    return View(output, as_along(output, view.shape, axis).index.reshape(shape))
