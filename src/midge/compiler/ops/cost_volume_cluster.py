"""The GAP8 kernel for CostVolume: a cell at a time, with bytes or halfwords as vector lanes.

C finds a cell's pixels, and assembly computes its features. The cores take alternate cells, because
those at the frame's edge are slower.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from midge.compiler.cluster.routine import format_routine
from midge.compiler.ir.layer import Kernel, Layer, estimate_per_pixel_cost
from midge.compiler.ir.tensor import round_up
from midge.compiler.ops.flow_tensors import FLOW_HELPERS

_HELPERS = """
/* Copies the square of `side` pixels at (`top`, `left`) to word-aligned rows at `to`, replicating
 * the edge of `frame`. `selectors` shuffle a word that starts -3 to 3 pixels outside the frame. */
INLINE void copy_square(uint8_t *to, const uint8_t *frame, int top, int left, int side, int height,
                        int width, int row_bytes, int pixel_bytes, const word *selectors) {
    uint32_t starts[4], masks[4], words[4];
    UNROLL for (int j = 0; j < WORDS(side); j++) {
        starts[j] = CLAMP(left + 4 * j, 0, width - 4);
        masks[j] = selectors[CLAMP(left + 4 * j - starts[j], -3, 3)];
    }
    int offset = top * row_bytes;
    NO_UNROLL for (uint8_t *end = to + side * 4 * WORDS(side); to != end; to += 4 * WORDS(side)) {
        const uint8_t *line = frame + CLAMP(offset, 0, (height - 1) * row_bytes);
        offset += row_bytes;
        if (pixel_bytes == 1 && width >= 4) {
            UNROLL for (int j = 0; j < WORDS(side); j++) words[j] = WORD_AT(line + starts[j]);
            UNROLL for (int j = 0; j < WORDS(side); j++)
                WORD_AT(to + 4 * j) = SHUFFLE(words[j], masks[j]);
        } else {
            NO_UNROLL for (int j = 0; j < side; j++)
                to[j] = line[pixel_bytes * CLAMP(left + j, 0, width - 1)];
        }
    }
}

/* Points `square` at `side` pixels of `frame`, or at their copy in `spare`. If the
 * reader `clamps` each row's address from `low` to `high`, only the columns need to be inside. */
#define GET_SQUARE(square, frame, PREFIX, top, left, side, spare, clamps) \\
    const uint8_t *square = AT(frame, PREFIX, top, left); \\
    int square##_pitch = PREFIX##_ROW, square##_low = (int)AT(frame, PREFIX, 0, left); \\
    int square##_high = square##_low + (PREFIX##_HEIGHT - 1) * PREFIX##_ROW; \\
    if (__builtin_expect(PREFIX##_PIXEL != 1 || MIN(PREFIX##_HEIGHT, PREFIX##_WIDTH) < (side) || \\
                         (!(clamps) && (unsigned)(top) > PREFIX##_HEIGHT - (side)) || \\
                         (unsigned)(left) > PREFIX##_WIDTH - (side), 0)) { \\
        copy_square(spare, frame, top, left, side, PREFIX##_HEIGHT, PREFIX##_WIDTH, PREFIX##_ROW, \\
                    PREFIX##_PIXEL, (const word *)(table + SELECTORS) + 3); \\
        square = UNALIGNED(spare), square##_pitch = 4 * WORDS(side); \\
        square##_low = 0, square##_high = INT32_MAX; \\
    }
"""
_BODY = """
uint8_t *window = scratch + core * CORE_BYTES;
for (int x = core, y = row;; x += CORES) {
    while (x >= WIDTH) x = OPAQUE(WIDTH % CORES ? x - WIDTH : (x + 3) % CORES), y++;
    if (y >= row + row_count) break;
    uint8_t *to = AT(out, OUT, y, x) + COUNT;
    int top = y * STRIDE + (STRIDE - 4) / 2, left = x * STRIDE + (STRIDE - 4) / 2, u = 0, v = 0;
@FLOW@
    /* In sixteenths of this level's pixels. The Lucas-Kanade step is added to what that rounds. */
    int near_u = ADD_SHIFT(u, 8 << LEVEL, 4 + LEVEL), near_v = ADD_SHIFT(v, 8 << LEVEL, 4 + LEVEL);
    to[3] = 128 + 4 * near_u - (u >> (2 + LEVEL)), to[4] = 128 + 4 * near_v - (v >> (2 + LEVEL));
    GET_SQUARE(patch, in0, IN0, top - 1, left - 1, 6, window + PATCH_COPY, 0)
    top += (near_v >> 4) - RADIUS, left += (near_u >> 4) - RADIUS;
    GET_SQUARE(line, in1, IN1, top, left, 5 + 2 * RADIUS, window + COSTS, CLAMPS)
@ROUTINE@
}
"""
_FLOW = """
    const uint8_t *center = AT(in2, IN2, y, x), *neighbours[] = {
        center - (y > 0) * IN2_ROW, center + (y < HEIGHT - 1) * IN2_ROW,
        center - (x > 0) * IN2_PIXEL, center + (x < WIDTH - 1) * IN2_PIXEL};
    int flows[8];
    u = ((flow_half *)center)[0], v = ((flow_half *)center)[1];
    UNROLL for (int j = 0; j < 8; j++) flows[j] = ((flow_half *)neighbours[j / 2])[j % 2];
    UNROLL for (int j = 0; j < 8; j++) {
        int base = (128 << (3 + LEVEL)) + (4 << LEVEL) - (j % 2 ? v : u);
        to[9 + j] = CLIP_BITS(ADD_SHIFT(flows[j], base, 3 + LEVEL), 8);
    }
    u -= FLOW_ZERO, v -= FLOW_ZERO;
"""
_NO_FLOW = "    UNROLL for (int j = 0; j < 8; j++) to[9 + j] = 128;"
_ARGUMENTS = ("near_u", "near_v", "line", "line_pitch", "patch", "patch_pitch", "window")
_TILE_CYCLES = 1000
"""Some cores get more of a tile's slow cells, and the runtime's code evicts some of the kernel."""
_ONES, _EVEN = "=0x01010101", "=0x00FF00FF"


def build_cluster_kernel(layer: Layer, constants: dict[str, int], scores: bytes) -> Kernel:
    """Return the kernel for `layer`, with CostVolume's `constants` and its table of `scores`."""
    side = 2 * constants["RADIUS"] + 1
    span, table = side + 3, scores.ljust(round_up(len(scores)), b"\0")
    selectors = (np.arange(-3, 4)[:, None] + np.arange(4)).clip(0, 3).astype(np.uint8)
    # A core's scratch holds the window, the patch, and the window's source or else the costs. An
    # odd word count spreads the cores over the banks.
    patch_offset = span * round_up(span)
    costs_offset = patch_offset + 6 * 8
    core_bytes = costs_offset + max((span + 1) * round_up(span + 1), 4 * side**2) | 4
    clamps = constants["RADIUS"] > 1  # A small window seldom crosses the top or the bottom.
    lines = [
        *_emit_window(span, clamps),
        *_emit_gradient_sums(constants["RADIUS"], round_up(span)),
        *_emit_gradient_features(len(table) + selectors.size),
        *_emit_costs(side, costs_offset),
        *_emit_scores(side),
    ]
    body = _BODY.replace("@FLOW@", _FLOW if layer.inputs[2:] else _NO_FLOW)
    offsets = {"PATCH_COPY": patch_offset, "COSTS": costs_offset, "SELECTORS": len(table)}
    code = format_routine("\n".join(lines), _ARGUMENTS + ("line_low", "line_high") * clamps)
    estimate_cycles = estimate_per_pixel_cost(layer.output, 5 * span**2 + 28 * side**2 + 700)
    return Kernel(
        body.replace("@ROUTINE@", code),
        lambda *tile: estimate_cycles(*tile) + _TILE_CYCLES,
        constants | offsets | {"COUNT": side**2, "CORE_BYTES": core_bytes, "CLAMPS": clamps},
        table + selectors.tobytes() + (2**23 // np.arange(257, 513)).astype("<u2").tobytes(),
        scratch_bytes=8 * core_bytes,
        helpers=(FLOW_HELPERS, _HELPERS),
    )


def _emit_window(span: int, clamps: bool) -> Iterator[str]:
    """Sample the second frame bilinearly into `window`, which has `span` rows and columns.

    The weights sum to 256, so a sample is the high byte of a halfword. A lone weight is 255, which
    a bias of 255 makes exact. A word of the frame gives three samples.
    """
    yield """andi across, near_u, 15; andi down, near_v, 15; mul corner, across, down
        or is_whole, across, down; seqz is_whole, is_whole; andi corner, corner, -2
        slli lower0, down, 4; p.mac lower0, corner, =255
        li bias, 0x00800080; p.mac bias, is_whole, =0x007F007F
        li upper0, 256; sub upper0, upper0, is_whole; slli across, across, 4
        p.mac upper0, across, =255; sub upper0, upper0, lower0; mv sampled, window"""
    yield from (f"slli {row}{k}, {row}0, {8 * k}" for row in ("upper", "lower") for k in (1, 2))
    starts = [min(j // 3 * 3, span - 3) for j in range(span)]
    row = "row" if clamps else "line"
    clamp = "p.max row, line, line_low; p.min row, row, line_high" * clamps
    yield clamp
    yield from (f"lw even{start}, {start}({row})" for start in starts[::3])
    yield f"loop {span // 2}"
    for above, below in (("even", "odd"), ("odd", "even")):
        yield f"add line, line, line_pitch; {clamp}"
        yield from (f"lw {below}{start}, {start}({row})" for start in starts[::3])
        for j, start in enumerate(starts):
            yield f"pv.dotup.b sum{j}, {above}{start}, upper{j - start}"
            yield f"pv.sdotup.b sum{j}, {below}{start}, lower{j - start}"
            if j % 2:
                yield f"pv.pack.h pair{j}, sum{j}, sum{j - 1}; add pair{j}, pair{j}, bias"
            if j % 4 == 3:
                yield f"pv.shuffle2.b pair{j - 2}, pair{j}, =0x07050301"
                yield f"p.sw pair{j - 2}, 4, sampled"
            elif j == span - 1:
                yield f"pv.shuffle.b pair{j}, pair{j}, =0x07050301; p.sw pair{j}, 4, sampled"
    yield "end"


def _emit_gradient_sums(radius: int, pitch: int) -> Iterator[str]:
    """Sum the gradients and their products over the patch, and leave `patch` at its last row.

    A gradient is the sum of the two frames' central differences: four times the slope. A register
    holds columns 0 and 2 of a row (half 0), or columns 1 and 3 (half 1).
    """
    unpack = ("pv.srl.sc.h {}, {}, =8", f"and {{}}, {{}}, {_EVEN}")
    products = {"xx": "x x", "xy": "x y", "yy": "y y", "xt": "x t", "yt": "y t"}
    products |= {"sx": "x 1", "sy": "y 1", "st": "t 1"}
    for i, half in itertools.product(range(6), range(2)):
        is_inner = 0 < i < 5
        if i and not half:
            yield "add patch, patch, patch_pitch"
        if is_inner or not half:
            column = 2 * half if is_inner else 1
            yield f"lw first, {column}(patch)"
            yield f"lw second, {(radius - 1 + i) * pitch + radius - 1 + column}(window)"
        inside, outside = unpack[:: -1 if half == is_inner else 1]
        if is_inner:
            yield f"{outside.format('a', 'first')}; {outside.format('b', 'second')}"
            yield f"add outer{half}, a, b"
        yield f"{inside.format('a', 'first')}; {inside.format('b', 'second')}"
        yield f"add both{i}_{half}, a, b" + f"; pv.sub.h gt{i}_{half}, a, b" * is_inner
        if i > 1:
            yield f"pv.sub.h gy, both{i}_{half}, both{i - 2}_{half}"
            terms = {"x": f"gx{half}", "y": "gy", "t": f"gt{i - 1}_{half}", "1": "=0x10001"}
            mnemonic = "pv.dotsp.h" if (i, half) == (2, 0) else "pv.sdotsp.h"
            for total, factors in products.items():
                yield f"{mnemonic} {total}, {', '.join(terms[x] for x in factors.split())}"
        if is_inner and half:
            yield f"pv.sub.h gx0, both{i}_1, outer0; pv.sub.h gx1, outer1, both{i}_0"


def _emit_gradient_features(reciprocals_offset: int) -> Iterator[str]:
    """Store the normalized gradients, the Lucas-Kanade step and the logarithm of the texture.

    The table has 2**23 / (n + 1) for n from 256 to 511 at `reciprocals_offset`.
    """
    yield "lw features, %[to]; mul scaled_x, sx, =15; mul scaled_y, sy, =15"
    names = ("xx", "xy", "yy", "xt", "yt")
    yield from (f"mul mean_{name}, scaled_{name[0]}, s{name[1]}" for name in names)
    yield from (f"srai mean_{x}, mean_{x}, 8; sub {x}, {x}, mean_{x}" for x in names)
    yield """add texture, xx, yy; addi value, texture, 16; addi texture, texture, 128
        div gain, =0x20000000, texture; neg low, texture
        p.max xt, xt, low; p.min xt, xt, texture; p.max yt, yt, low; p.min yt, yt, texture"""
    yield f"{_emit_log2('value', 0)}; p.clipu value, value, 8; sb value, 6(features)"
    yield from (f"mul {name}, {name}, gain" for name in names)
    yield from (f"srai {name}, {name}, 17" for name in names)
    yield """srai value, xx, 4; sb value, 0(features); srai value, yy, 4; sb value, 1(features)
        srai value, xy, 4; addi value, value, 128; p.clipu value, value, 8; sb value, 2(features)
        srai damping, gain, 12; addi damping, damping, 64; add xx, xx, damping; add yy, yy, damping
        neg minus_xy, xy; mul unit, xx, yy; mul u, yy, xt; mul v, xx, yt
        p.mac unit, minus_xy, xy; p.mac u, minus_xy, yt; p.mac v, minus_xy, xt
        srai unit, unit, 8; p.max unit, unit, =1"""
    # A quotient over 140 saturates. Up to there, a tabulated reciprocal is at most one too low.
    yield f"""p.fl1 octaves, unit; slli index, unit, 8; srl index, index, octaves
        lw reciprocal, %[table]; slli index, index, 1; add reciprocal, reciprocal, index
        lhu reciprocal, {reciprocals_offset - 2 * 256}(reciprocal)
        mul limit, unit, =140; neg minus_unit, unit"""
    for stage in (
        "srai {0}_sign, {0}, 31; ori {0}_sign, {0}_sign, 1; mul {0}, {0}, {0}_sign",
        "p.min {0}, {0}, limit; slli {0}_step, {0}, 7; srl {0}_step, {0}_step, octaves",
        "mul {0}_step, {0}_step, reciprocal; lbu {0}_base, {1}(features)",
        "srli {0}_step, {0}_step, 22; addi {0}_step, {0}_step, 1; p.mac {0}, {0}_step, minus_unit",
        "srai {0}, {0}, 31; add {0}_step, {0}_step, {0}; p.mac {0}_base, {0}_step, {0}_sign",
        "p.clipu {0}_base, {0}_base, 8; sb {0}_base, {1}(features)",
    ):
        yield from (stage.format("u", 3), stage.format("v", 4))


def _emit_costs(side: int, costs_offset: int) -> Iterator[str]:
    """Store the SSD of `side` by `side` shifts at `costs_offset` from `window`, and the brightness.

    The sums of the window's pixels and of their squares slide down each column of shifts.
    """
    span, pitch = side + 3, round_up(side + 3)
    for i in reversed(range(4)):
        yield f"sub patch, patch, patch_pitch; lw inner{i}, 1(patch)"
    yield "li brightness, 0; li energy, 8; li min_cost, 0x40000000"
    yield f"addi cost, window, {costs_offset}"
    for i in range(4):
        yield f"pv.sdotusp.b brightness, inner{i}, =-1; pv.sdotup.b energy, inner{i}, inner{i}"
    yield f"neg value, brightness; addi value, value, 64; {_emit_log2('value', 0)}"
    yield "slli value, value, 1; p.clipu value, value, 8; sb value, 7(features)"
    yield f"loop {side}; mv offset, brightness; mv entered, energy"
    for i in range(span):
        yield f"p.lw row{i}, {pitch if i < span - 1 else 1 - i * pitch}, window"
        if i > 3:
            yield f"pv.sdotusp.b offset, row{i - 4}, =-1"
            yield f"pv.{'s' * (i > 4)}dotup.b exited, row{i - 4}, row{i - 4}"
        yield f"pv.sdotup.b offset, row{i}, {_ONES}; pv.sdotup.b entered, row{i}, row{i}"
        if i >= 3:
            yield "mul excess, offset, =15; mul excess, excess, offset"
            for k in range(4):
                yield f"pv.{'s' * (k > 0)}dotup.b cross, row{i - 3 + k}, inner{k}"
            yield "srli excess, excess, 8; p.mac excess, cross, =2; sub ssd, entered, excess"
            yield "sub ssd, ssd, exited" * (i > 3)
            step = 4 * side if i < span - 1 else 4 - 4 * side * (side - 1)
            yield f"p.sw ssd, {step}, cost; p.min min_cost, min_cost, ssd"
    yield f"end; addi cost, cost, {-4 * side}"


def _emit_scores(side: int) -> Iterator[str]:
    """Store the score of each of `side` by `side` shifts, their mean and the minimum SSD."""
    yield f"""lw scores, %[table]; divu reciprocal, =0x2000000, min_cost; slli limit, min_cost, 6
        addi features, features, {-(side**2)}; loop {side}"""
    for stage in (
        "p.lw {0}, 4, cost",
        "p.min {0}, {0}, limit; mul {0}, {0}, reciprocal",
        "srli {0}, {0}, 21; p.lbu.indexed {0}, scores, {0}",
        "p.sb {0}, 1, features",
    ):
        yield from (stage.format(f"ratio{j}") for j in range(side))
    yield "end; lbu total, -1(features)"  # The count is one more than a multiple of eight.
    for offset in range(-(side**2), -1, 8):
        yield f"lw first, {offset}(features); lw second, {offset + 4}(features)"
        yield f"pv.sdotup.b total, first, {_ONES}; pv.sdotup.b total, second, {_ONES}"
    yield f"""mul total, total, ={2**22 // side**2 + 1}; {_emit_log2("min_cost", 16)}
        p.clipu min_cost, min_cost, 8; sb min_cost, 5(features); srli total, total, 22
        xori total, total, 255; slli total, total, 1; p.clipu total, total, 8
        sb total, 8(features)"""


def _emit_log2(name: str, offset: int) -> str:
    """Set the value `name` to `offset` + 16 log2(`name` / 16), linear between powers of two."""
    return f"""p.fl1 octaves, {name}; slli {name}, {name}, 4; srl {name}, {name}, octaves
        slli octaves, octaves, 4; add {name}, {name}, octaves; addi {name}, {name}, {offset - 80}"""
