"""Scale a fully quantised model's sums with multipliers of 31 bits, where that is cheap.

A usual multiplier has 8 to 12 bits, so about 1% of a layer's outputs differ from the model's by a
step, and later layers magnify that. Only exact multipliers in every layer prevent it.
"""

import math
from dataclasses import replace

import numpy as np

from midge.compiler.ir.graph import Graph
from midge.compiler.ops.conv import Conv
from midge.compiler.ops.filters import Filters
from midge.core.arrays import Ints

MIN_MACS_PER_OUTPUT = 100
"""A 64-bit product takes the GAP8 5 more cycles an output, which is then at most about a tenth."""


def use_exact_multipliers(graph: Graph) -> None:
    """Give the convolutions of the quantized `graph` exact multipliers, if they all qualify.

    Depthwise convolutions do not: their sums are too short.
    """
    layers = [layer for layer in graph.layers if isinstance(layer, Filters)]
    output_count = sum(layer.output.size for layer in layers)
    if not graph.is_fully_quantized or graph.macs < MIN_MACS_PER_OUTPUT * output_count:
        return
    levels = {layer: x for layer in layers if (x := _find_model_levels(layer)) is not None}
    if len(levels) == len(layers):
        for layer in layers:
            _assign_multipliers(layer, levels[layer])


def _find_model_levels(layer: Filters) -> Ints | None:
    """Return the model's own integer weights of a standard convolution, if they fit int8."""
    if not isinstance(layer, Conv) or layer.weight_scales is None or layer.shift < 8:
        return None
    levels = np.rint(layer.weights / np.maximum(layer.weight_scales, 1e-30)[:, None, None, None])
    return levels.astype(np.int8) if levels.min() >= -128 and levels.max() <= 127 else None


def _assign_multipliers(layer: Filters, levels: Ints) -> None:
    assert layer.weight_scales is not None
    source, target = layer.inputs[0].quantization, layer.epilogue.quantization
    rows = levels.reshape(len(levels), -1).astype(np.int64)
    gains = np.where(rows.any(axis=1), layer.weight_scales * source.scale / target.scale, 0)
    is_exact = np.isclose(gains * 2.0**layer.shift, layer.multipliers, rtol=1e-7) | (gains == 0)
    if is_exact.all():  # As with scales that are powers of two.
        return
    # Shifted left by 32 - dropped_bits, a sum must still fit 32 bits.
    max_sums = 255 * np.abs(rows).sum(axis=1)
    dropped_bits = int(max_sums.max()).bit_length() + 1
    max_steps = gains * max_sums + 1024
    bias = np.clip(layer.bias / target.scale, -max_steps, max_steps)
    kernel_shift = min(
        math.floor(31 - np.log2((max_steps + np.abs(bias)).max())),
        math.floor(30.99 - np.log2(max(gains.max(), 1e-30))) - dropped_bits,
    )
    if dropped_bits > 31 or kernel_shift < 8:
        return
    layer.levels, layer.shift = levels, kernel_shift + dropped_bits
    layer.epilogue = replace(layer.epilogue, dropped_bits=dropped_bits)
    layer.multipliers = np.maximum(np.rint(gains * 2.0**layer.shift), 1).astype(np.int64)
    biases = np.rint((bias - source.zero_point * rows.sum(axis=1) * gains) * 2.0**kernel_shift)
    rounding_bias = layer.epilogue.get_rounding_bias(kernel_shift)
    layer.biases = (biases.astype(np.int64) + rounding_bias) << dropped_bits
