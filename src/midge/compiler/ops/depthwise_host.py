"""Depthwise convolution on the host: sixteen channels and two taps at once, for two pixels.

Neighbouring pixels' windows overlap, so they share some of their pairs of taps.
"""

import numpy as np

from midge.compiler.ir.layer import Kernel
from midge.compiler.ops.filters import Filters, group_channels, pack_bytes

_MAX_UNROLLED_PAIRS = 13

_BODY = """
static const int32_t offsets[PAIRS][2] = {@OFFSETS@};
for (int y = 0; y < HEIGHT; y++)
    NO_UNROLL for (int block = 0; block < WIDTH; block += PIXELS) {
        int x = MIN(block, WIDTH - PIXELS);
        const uint8_t *corner = AT(in0, IN0, y * STRIDE_Y - PAD_Y, x * STRIDE_X - PAD_X);
        const sums16 *weight = (const sums16 *)weights;
        NO_UNROLL for (int c = 0; c < OUT_PIXEL; c += 16, weight += PAIRS + 2, corner += 16) {
            sums16 sums[PIXELS] = {0};
            @UNROLL@ for (int pair = 0; pair < PAIRS; pair++)
                UNROLL for (int p = 0; p < PIXELS; p++) {
                    const uint8_t *from = corner + p * STRIDE_X * IN0_PIXEL;
                    sums16 shorts = INTERLEAVE16(from + offsets[pair][0], from + offsets[pair][1]);
                    sums[p] += MULTIPLY_PAIRS(shorts, weight[pair]);
                }
            UNROLL for (int p = 0; p < PIXELS; p++) {
                uint8_t *to = AT(out, OUT, y, x + p) + c;
                if (OUT_PIXEL % 16 == 0 || c + 16 <= OUT_PIXEL)
                    REQUANTIZE16(sums[p], weight + PAIRS, to, 16);
                else
                    REQUANTIZE16(sums[p], weight + PAIRS, to, OUT_PIXEL % 16);
            }
        }
    }
"""


def build_kernel(layer: Filters) -> Kernel:
    """Return the host kernel for the depthwise `layer`."""
    source, (height, width) = layer.inputs[0], layer.window.size
    pairs = [((y, x), (y + 1, x)) for y in range(0, height - 1, 2) for x in range(width)]
    if height % 2:
        ends = [*range(1, width, 2), *[width - 1] * (width % 2)]
        pairs += [((height - 1, max(x - 1, 0)), (height - 1, x)) for x in ends]
    taps = np.array(pairs)
    levels = layer.levels[:, taps[..., 0], taps[..., 1], 0].astype(np.int16, order="C")
    if height * width % 2:
        levels[:, -1, 0] = 0  # That tap is also in another pair, or twice in this one.
    weights = pack_bytes(
        group_channels(levels.view(np.int32)[..., 0], 16).swapaxes(1, 2),
        layer.get_scaling_words(16).swapaxes(1, 2),
    )
    offsets = taps * layer.window.dilation @ (source.row_bytes, source.pixel_bytes)
    is_unrolled = len(pairs) <= _MAX_UNROLLED_PAIRS
    body = _BODY.replace("@OFFSETS@", ", ".join(f"{{{a}, {b}}}" for a, b in offsets))
    return Kernel(
        body.replace("@UNROLL@", "UNROLL" if is_unrolled else "NO_UNROLL"),
        lambda *_: 0,
        layer.constants | {"PAIRS": len(pairs), "PIXELS": min(layer.output.width, 2)},
        layer.epilogue.table,
        weights.reshape(1, -1),
    )
