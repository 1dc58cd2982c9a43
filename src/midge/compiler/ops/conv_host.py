"""Standard convolution on the host: sixteen output channels at once, for a few pixels.

A processor that cannot sum products of bytes exactly gets shorts instead: its weights are stored
so, and the input is widened just before its first use. Shorts also hold sums of inputs and of
weights exactly, which allows two algorithms with fewer products. Winograd's F(2,3) takes 4 for 6 in
a window of three rows, and one level of Strassen's takes 7 for 8 in a large 1x1 convolution.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from midge.compiler.ir.layer import Kernel
from midge.compiler.ir.tensor import round_up
from midge.compiler.ir.window import Window
from midge.compiler.ops import conv_host_bodies as bodies
from midge.compiler.ops.filters import Filters, group_channels, pack_bytes
from midge.core.arrays import Ints

_PIXELS = {1: (6, 12), 2: (4, 6)}
"""By the bytes of a value: the minimum that hides latency, and the maximum that fits registers."""
_CHUNK_PIXELS = 48
"""About this many pixels use a group's weights while those are in the cache."""
_MIN_UNROLLED_MACS = 10**6
"""A smaller layer is not worth the compile time."""
_MAX_CACHED_WEIGHT_BYTES = 256 * 1024
_WINOGRAD_FILTER = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.int16)
"""Twice the usual matrix, so that it has whole numbers."""
_WINOGRAD_WORDS = range(12, 4096)
"""In a row of the window: enough to repay the transforms, and too few to overflow a doubled sum."""
_MIN_STRASSEN_CHANNELS, _MIN_STRASSEN_PIXELS = 64, 36


@dataclass(frozen=True)
class _Algorithm:
    chunks: str
    block: str
    words: Ints
    """Weights by group, product or window row, tap, channel word and lane."""
    constants: dict[str, int]
    scratch_bytes: int
    group: int = 16
    """The output channels in a block."""


def build_kernel(layer: Filters, words: Ints, tap_bytes: int, value_bytes: int) -> Kernel:
    """Return the kernel for `layer`, with `words` and `tap_bytes` packed for `value_bytes`."""
    words = np.ascontiguousarray(np.moveaxis(group_channels(words, 16), 1, -1))
    fast = value_bytes == 2 and (_plan_winograd(layer, words) or _plan_strassen(layer, words))
    algorithm = fast or _plan_direct(layer, words, value_bytes)
    scaling = layer.get_scaling_words(16).swapaxes(1, 2).reshape(len(algorithm.words), -1)
    weights, pixel_bytes = pack_bytes(algorithm.words, scaling), layer.output.pixel_bytes
    groups = "".join(
        bodies.GROUPS.format(start=a, stop=b, count=min(b - a, 16), block=algorithm.block)
        for a, b in pairwise((0, pixel_bytes // 16 * 16, pixel_bytes))
        if a < b
    )
    groups = groups.replace("@UNROLL@", "2" if layer.macs >= _MIN_UNROLLED_MACS else "1")
    constants = {
        "ROW_TAPS": algorithm.words.shape[2],
        "CHANNEL_WORDS": algorithm.words.shape[3],
        "TAP_BYTES": tap_bytes,
        "VALUE_BYTES": value_bytes,
        "GROUP": algorithm.group,
        "PREFETCHES": weights.size > _MAX_CACHED_WEIGHT_BYTES,
        "GROUP_BYTES": weights.shape[1],
    }
    return Kernel(
        algorithm.chunks.replace("@GROUPS@", groups.replace("@DOT@", f"DOT{4 // value_bytes}")),
        lambda *_: 0,
        layer.constants | constants | algorithm.constants,
        layer.epilogue.table,
        weights,
        algorithm.scratch_bytes,
        helpers=[bodies.HELPERS],
    )


def _split_line(length: int, step: int, value_bytes: int = 2) -> dict[str, int]:
    """Return the constants for the blocks of a line of `length` pixels, `step` values apart."""
    min_pixels, max_pixels = (min(length, count) for count in _PIXELS[value_bytes])
    pixels = min(range(min_pixels, max_pixels + 1), key=lambda p: -(-length // p) * (2 * p + 1))
    blocks = {"PIXELS": pixels, "BLOCKS": -(-length // pixels), "CHUNK": _CHUNK_PIXELS // pixels}
    return {"LINE": length, "STEP": step, **blocks}


def _plan_direct(layer: Filters, words: Ints, value_bytes: int) -> _Algorithm:
    source, output, window = layer.inputs[0], layer.output, layer.window
    step = window.stride[1] * source.pixel_bytes
    is_flat = window.stride[0] * source.row_bytes == output.width * step
    constants = _split_line(output.width * (output.height if is_flat else 1), step, value_bytes)
    window_bytes = (window.span[0] - 1) * source.row_bytes + window.span[1] * source.pixel_bytes
    constants["BLOCK_BYTES"] = (constants["PIXELS"] - 1) * step + window_bytes
    scratch_bytes = 2 * (source.stored_bytes + 16) * (value_bytes - 1)
    return _Algorithm(bodies.DIRECT_CHUNKS, bodies.DIRECT_BLOCK, words, constants, scratch_bytes)


def _plan_winograd(layer: Filters, words: Ints) -> _Algorithm | None:
    source, output, window = layer.inputs[0], layer.output, layer.window
    is_supported = (window.size[0], window.stride[0], window.dilation[0]) == (3, 1, 1)
    if not is_supported or output.height < 2 or words[0, 0].size // 16 not in _WINOGRAD_WORDS:
        return None
    step, line_count = window.stride[1] * source.pixel_bytes, -(-_CHUNK_PIXELS // output.width)
    span = round_up((output.width - 1) * step + window.span[1] * source.pixel_bytes, 16)
    constants = _split_line(output.width, step)
    constants |= {"CHUNK": line_count * constants["BLOCKS"], "SPAN": span}
    shorts = np.einsum("ky,gy...->gk...", _WINOGRAD_FILTER, words.view(np.int16), order="C")
    words, scratch_bytes = shorts.view(np.int32), 8 * line_count * span
    return _Algorithm(
        bodies.WINOGRAD_CHUNKS, bodies.WINOGRAD_BLOCK, words, constants, scratch_bytes
    )


def _plan_strassen(layer: Filters, words: Ints) -> _Algorithm | None:
    source, output = layer.inputs[0], layer.output
    pixel_count, channel_counts = output.height * output.width, (source.channels, output.channels)
    if layer.window != Window() or pixel_count < _MIN_STRASSEN_PIXELS:
        return None
    if any(count % 32 or count < _MIN_STRASSEN_CHANNELS for count in channel_counts):
        return None
    # The matrix's rows are the halves of the input channels, and its columns alternate groups.
    (b11, b21), (b12, b22) = (np.split(words[i::2].view(np.int16), 2, axis=3) for i in range(2))
    terms = [b11 + b22, b11, b12 - b22, b21 - b11, b22, b11 + b12, b21 + b22]
    constants = _split_line(-(-pixel_count // 2), source.channels // 2)
    words = np.concatenate(terms, axis=1).view(np.int32)
    scratch_bytes = 7 * _CHUNK_PIXELS * source.channels
    return _Algorithm(
        bodies.STRASSEN_CHUNKS, bodies.STRASSEN_BLOCK, words, constants, scratch_bytes, 32
    )
