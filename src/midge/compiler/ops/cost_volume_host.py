"""The host kernel for CostVolume: sixteen cells at once, one in each vector lane."""

from midge.compiler.ir.layer import Kernel
from midge.compiler.ir.tensor import Tensor
from midge.compiler.ops.flow_tensors import FLOW_ZERO

_BORDER = 16
"""Frames are copied with a replicated border of this many pixels, more than a window's side."""

_HELPERS = """
#define EACH_LANE(value) ({ sums16 lanes_; \\
    _Pragma("unroll") for (int lane = 0; lane < 16; lane++) lanes_[lane] = (value); lanes_; })
#define VECTOR_MIN(a, b) __builtin_elementwise_min(a, (sums16){0} + (b))
#define VECTOR_MAX(a, b) __builtin_elementwise_max(a, (sums16){0} + (b))
#define VECTOR_CLAMP(value, low, high) VECTOR_MIN(VECTOR_MAX(value, low), high)
#define CENTRED(products, first, second) ((products) - (15 * (first) * (second) >> 8))
#define AS(type, vector) __builtin_convertvector(vector, type)
typedef float floats16 __attribute__((vector_size(64)));
typedef double doubles16 __attribute__((vector_size(128)));
/* A double's quotient of two 32-bit integers has the exact integer part. */
#define QUOTIENT(a, b) AS(sums16, AS(doubles16, (sums16){0} + (a)) / AS(doubles16, b))
/* A float's exponent and first four bits are the sixteenths of an octave. */
#define LOGARITHM(value) (((sums16)AS(floats16, value) >> 19) - 16 * (127 + 4))

INLINE void copy_with_border(uint8_t *restrict to, const uint8_t *frame, int height, int width,
                          int row_bytes, int pixel, int border) {
    for (int y = -border; y < height + border; y++, to += width + 2 * border) {
        const uint8_t *line = frame + CLAMP(y, 0, height - 1) * row_bytes;
        for (int x = 0; x < width; x++) to[border + x] = line[x * pixel];
        __builtin_memset(to, line[0], border);
        __builtin_memset(to + border + width, line[(width - 1) * pixel], border);
    }
}

/* Copies the square at the offsets `starts` in `frame`. Its rows are 16 vectors apart in `to`. */
INLINE void copy_square(sums16 *to, const uint8_t *frame, const sums16 *starts, int pitch,
                       int side) {
    _Pragma("nounroll") for (int i = 0; i < side; i++, to += 16, frame += pitch)
        _Pragma("unroll") for (int j = 0; j < side; j += 4) {
            sums16 words = EACH_LANE(WORD_AT(frame + j + (uint32_t)(*starts)[lane]));
            _Pragma("unroll") for (int k = 0; k < MIN(4, side - j); k++)
                to[j + k] = words >> 8 * k & 255;
        }
}
"""
_BODY = """
enum { SIDE = 2 * RADIUS + 1, COUNT = SIDE * SIDE, SPAN = 4 + 2 * RADIUS };
enum { PITCH = IN0_WIDTH + 2 * BORDER };
uint8_t *first = scratch, *second = scratch + PITCH * (IN0_HEIGHT + 2 * BORDER);
copy_with_border(first, in0, IN0_HEIGHT, IN0_WIDTH, IN0_ROW, IN0_PIXEL, BORDER);
copy_with_border(second, in1, IN0_HEIGHT, IN0_WIDTH, IN1_ROW, IN1_PIXEL, BORDER);
for (int start = 0; start < HEIGHT * WIDTH; start += 16) {
    __attribute__((aligned(64))) sums16 patch[6][16], window[SPAN + 1][16], features[CHANNELS];
    sums16 cell = VECTOR_MIN(EACH_LANE(start + lane), HEIGHT * WIDTH - 1);
    sums16 y = cell / WIDTH, x = cell % WIDTH, flows[5] = {0}, *rest = features + COUNT;
    @FLOWS@
    sums16 u = (flows[4] & 0xFFFF) - ZERO, v = (flows[4] >> 16 & 0xFFFF) - ZERO;
    sums16 near_u = u + (8 << LEVEL) >> (4 + LEVEL), near_v = v + (8 << LEVEL) >> (4 + LEVEL);
    sums16 top = y * STRIDE + (STRIDE - 4) / 2 + BORDER;
    sums16 left = x * STRIDE + (STRIDE - 4) / 2 + BORDER;
    sums16 starts = (top - 1) * PITCH + left - 1;
    copy_square(patch[0], first, &starts, PITCH, 6);
    starts = VECTOR_CLAMP(top + (near_v >> 4) - RADIUS, 0, IN0_HEIGHT + BORDER) * PITCH +
             VECTOR_CLAMP(left + (near_u >> 4) - RADIUS, 0, IN0_WIDTH + BORDER);
    copy_square(window[0], second, &starts, PITCH, SPAN + 1);

    sums16 corner = (near_u & 15) * (near_v & 15) >> 1;
    sums16 right = 8 * (near_u & 15) - corner, below = 8 * (near_v & 15) - corner;
    sums16 center = 128 - right - below - corner;
    _Pragma("nounroll") for (int i = 0; i < SPAN; i++)
        for (int j = 0; j < SPAN; j++)
            window[i][j] = center * window[i][j] + right * window[i][j + 1] +
                           below * window[i + 1][j] + corner * window[i + 1][j + 1] + 64 >> 7;

    sums16 min_cost = (sums16){0} + (1 << 30), total = {0};
    _Pragma("nounroll") for (int index = 0; index < COUNT; index++) {
        sums16 squares = {0}, offset = {0};
        _Pragma("unroll") for (int i = 0; i < 16; i++) {
            sums16 other = window[index / SIDE + i / 4][index % SIDE + i % 4];
            sums16 difference = patch[i / 4 + 1][i % 4 + 1] - other;
            squares += difference * difference, offset += difference;
        }
        min_cost = VECTOR_MIN(min_cost, features[index] = 8 + CENTRED(squares, offset, offset));
    }
    unsigned16 min_cost_reciprocal = (unsigned16)QUOTIENT(1 << 25, min_cost);
    _Pragma("nounroll") for (int index = 0; index < COUNT; index++) {
        unsigned16 cost = (unsigned16)VECTOR_MIN(features[index], 64 * min_cost);
        unsigned16 ratio = cost * min_cost_reciprocal >> 21;
        total += features[index] = EACH_LANE(table[ratio[lane]]);
    }

    sums16 xx = {0}, xy = {0}, yy = {0}, xt = {0}, yt = {0};
    sums16 sx = {0}, sy = {0}, st = {0}, brightness = {0};
    _Pragma("nounroll") for (int i = 0; i < 16; i++) {
        const sums16 *a = &patch[i / 4 + 1][i % 4 + 1];
        const sums16 *b = &window[i / 4 + RADIUS][i % 4 + RADIUS];
        sums16 gx = a[1] + b[1] - a[-1] - b[-1], gy = a[16] + b[16] - a[-16] - b[-16];
        sums16 gt = *a - *b;
        xx += gx * gx, xy += gx * gy, yy += gy * gy, xt += gx * gt, yt += gy * gt;
        sx += gx, sy += gy, st += gt, brightness += *a;
    }
    xx = CENTRED(xx, sx, sx), xy = CENTRED(xy, sx, sy), yy = CENTRED(yy, sy, sy);
    sums16 texture = xx + yy + 128, gain = QUOTIENT(1 << 29, texture);
    sums16 damping = (32 * gain >> 17) + 64;
    xx = xx * gain >> 17, xy = xy * gain >> 17, yy = yy * gain >> 17;
    xt = VECTOR_CLAMP(CENTRED(xt, sx, st), -texture, texture) * gain >> 17;
    yt = VECTOR_CLAMP(CENTRED(yt, sy, st), -texture, texture) * gain >> 17;
    rest[0] = xx >> 4, rest[1] = yy >> 4, rest[2] = 128 + (xy >> 4);
    xx += damping, yy += damping;
    sums16 unit = VECTOR_MAX((xx * yy - xy * xy) >> 8, 1);
    rest[3] = 128 + QUOTIENT(yy * xt - xy * yt, unit) + 4 * near_u - (u >> (2 + LEVEL));
    rest[4] = 128 + QUOTIENT(xx * yt - xy * xt, unit) + 4 * near_v - (v >> (2 + LEVEL));
    rest[5] = LOGARITHM(2 * min_cost), rest[6] = LOGARITHM(texture - 112);
    rest[7] = 2 * LOGARITHM(brightness + 64), rest[8] = 2 * (255 - total / COUNT);
    for (int index = 0; index < 8; index++) {
        sums16 gap = (flows[index / 2] >> index % 2 * 16 & 0xFFFF) - ZERO - (index % 2 ? v : u);
        rest[9 + index] = 128 + (gap + (4 << LEVEL) >> (3 + LEVEL));
    }

    sums16 targets = y * OUT_ROW + x * OUT_PIXEL;
    _Pragma("nounroll") for (int c = 0; c < CHANNELS; c += 4) {
        unsigned16 words = {0};
        for (int k = 0; k < 4; k++)
            if (c + k < CHANNELS)
                words |= (unsigned16)VECTOR_CLAMP(features[c + k], 0, 255) << 8 * k;
        _Pragma("unroll") for (int lane = 0; lane < 16; lane++)
            WORD_AT(out + c + targets[lane]) = words[lane];
    }
}
"""
_FLOWS = """
/* Above, below, left, right, and the cell itself. */
_Pragma("nounroll") for (int index = 0; index < 5; index++) {
    sums16 sources = VECTOR_CLAMP(y + ((index == 1) - (index == 0)), 0, HEIGHT - 1) * IN2_ROW +
                     VECTOR_CLAMP(x + ((index == 3) - (index == 2)), 0, WIDTH - 1) * IN2_PIXEL;
    flows[index] = EACH_LANE(WORD_AT(in2 + sources[lane]));
}
"""


def build_host_kernel(inputs: list[Tensor], constants: dict[str, int], scores: bytes) -> Kernel:
    """Return the kernel for `inputs`, with CostVolume's `constants` and its table of `scores`."""
    has_flow, frame = len(inputs) > 2, inputs[0]
    return Kernel(
        _BODY.replace("@FLOWS@", _FLOWS * has_flow),
        lambda *_: 0,
        constants | {"BORDER": _BORDER, "ZERO": FLOW_ZERO * has_flow},
        scores,
        scratch_bytes=2 * (frame.height + 2 * _BORDER) * (frame.width + 2 * _BORDER),
        helpers=(_HELPERS,),
    )
