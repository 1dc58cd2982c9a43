"""The C of the host's convolutions. Each algorithm has an outer loop over chunks of blocks, which
prepares their input, and a block: PIXELS of a line by COUNT channels. A line's last block overlaps
its neighbour.
"""

HELPERS = """
#define COLUMN(block) MIN((block) % BLOCKS * PIXELS, LINE - PIXELS)
#define NTH_PIXEL(tensor, PREFIX, index) AT(tensor, PREFIX, (index) / WIDTH, (index) % WIDTH)
"""
GROUPS = """
NO_UNROLL for (int c = {start}; c < {stop}; c += GROUP)
NO_UNROLL for (unsigned block = first; block < end; block++) {{
    enum {{ COUNT = {count} }};
    const sums16 *weight = (const sums16 *)(weights + c / GROUP * GROUP_BYTES);{block}}}
"""
_ADD_ROW = """
    for (int tap = 0; tap < ROW_TAPS; tap++) {
        const uint8_t *from = corner + tap * TAP_BYTES;
        _Pragma("clang loop unroll_count(@UNROLL@)")
        for (int index = 0; index < CHANNEL_WORDS; index++, weight++, from += 4) {
            sums16 lanes = *weight;
            if (PREFETCHES) __builtin_prefetch(weight + 32);
            UNROLL for (int p = 0; p < PIXELS; p++)
                @DOT@(sums[p], WORD_AT(from + p * STEP * VALUE_BYTES), lanes, COUNT);
        }
    }"""
_COMPUTE_PRODUCTS = f"""
    sums16 m[PRODUCTS][PIXELS];
    NO_UNROLL for (int k = 0; k < PRODUCTS; k++, corner += 2 * SPAN) {{
        sums16 sums[PIXELS] = {{0}};{_ADD_ROW}
        UNROLL for (int p = 0; p < PIXELS; p++) m[k][p] = sums[p];
    }}"""

DIRECT_CHUNKS = """
/* A line is a row, or all the rows if nothing lies between them. */
enum { BLOCK_COUNT = HEIGHT * WIDTH / LINE * BLOCKS };
#define START(block) ((uintptr_t)(block) / BLOCKS * STRIDE_Y * IN0_ROW + COLUMN(block) * STEP)
const uint8_t *input = AT(in0, IN0, -PAD_Y, -PAD_X), *source = VALUE_BYTES == 2 ? scratch : input;
for (unsigned first = 0, widened = 0; first < BLOCK_COUNT; first += CHUNK) {
    unsigned end = MIN(first + CHUNK, BLOCK_COUNT);
    if (VALUE_BYTES == 2) {
        if (TAPS_Y == 1) widened = START(first), source = scratch - 2 * (uintptr_t)widened;
        NO_UNROLL for (; widened < START(end - 1) + BLOCK_BYTES; widened += 16)
            *(shorts16 *)(source + 2 * (uintptr_t)widened) = WIDEN16(input + widened);
    }
@GROUPS@
}
"""
DIRECT_BLOCK = f"""
    const uint8_t *corner = source + START(block) * VALUE_BYTES;
    sums16 sums[PIXELS] = {{0}};
    NO_UNROLL for (int ky = 0; ky < TAPS_Y; ky++, corner += DILATION_Y * IN0_ROW * VALUE_BYTES)
    {_ADD_ROW}
    unsigned y = block / BLOCKS, x = COLUMN(block);
    if (LINE != WIDTH) y = x / WIDTH, x %= WIDTH;
    uint8_t *to = AT(out, OUT, y, x) + c;
    UNROLL for (int p = 0; p < PIXELS; p++, to += OUT_PIXEL) {{
        REQUANTIZE16(sums[p], weight, to, COUNT);
        if (LINE != WIDTH && OUT_ROW != WIDTH * OUT_PIXEL && ++x == WIDTH)
            x = 0, to += OUT_ROW - WIDTH * OUT_PIXEL;
    }}
"""

WINOGRAD_CHUNKS = """
/* A line is two rows. The last one overlaps its neighbour if the height is odd. */
enum { BLOCK_COUNT = (HEIGHT + 1) / 2 * BLOCKS, PRODUCTS = 4 };
for (unsigned first = 0; first < BLOCK_COUNT; first += CHUNK) {
    unsigned end = MIN(first + CHUNK, BLOCK_COUNT);
    shorts16 *shorts = (shorts16 *)scratch;
    NO_UNROLL for (unsigned line = first / BLOCKS; line < end / BLOCKS; line++) {
        const uint8_t *input = AT(in0, IN0, MIN(2 * line, HEIGHT - 2) - PAD_Y, -PAD_X);
        NO_UNROLL for (int index = 0; index < SPAN; index += 16, shorts++) {
            shorts16 d[4];
            UNROLL for (int k = 0; k < 4; k++) d[k] = WIDEN16(input + k * IN0_ROW + index);
            shorts16 terms[] = {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
            UNROLL for (int k = 0; k < PRODUCTS; k++) shorts[k * SPAN / 16] = terms[k];
        }
        shorts += 3 * SPAN / 16;
    }
@GROUPS@
}
"""
WINOGRAD_BLOCK = f"""
    const uint8_t *corner = scratch + (block - first) / BLOCKS * 8 * SPAN;
    corner += 2 * COLUMN(block) * STEP;{_COMPUTE_PRODUCTS}
    uint8_t *to = AT(out, OUT, MIN(block / BLOCKS * 2, HEIGHT - 2), COLUMN(block)) + c;
    NO_UNROLL for (int p = 0; p < PIXELS; p++, to += OUT_PIXEL) {{
        REQUANTIZE16((m[0][p] + m[1][p] + m[2][p]) >> 1, weight, to, COUNT);
        REQUANTIZE16((m[1][p] - m[2][p] - m[3][p]) >> 1, weight, to + OUT_ROW, COUNT);
    }}
"""

STRASSEN_CHUNKS = """
/* The line is both halves of the pixels, which overlap if their number is odd. */
enum { HALF = HEIGHT * WIDTH / 2, PRODUCTS = 7, SPAN = PIXELS * STEP };
for (unsigned first = 0; first < BLOCKS; first += CHUNK) {
    unsigned end = MIN(first + CHUNK, BLOCKS);
    shorts16 *shorts = (shorts16 *)scratch;
    NO_UNROLL for (unsigned block = first; block < end; block++, shorts += 6 * SPAN / 16)
        NO_UNROLL for (unsigned p = COLUMN(block); p < COLUMN(block) + PIXELS; p++) {
            const uint8_t *upper = NTH_PIXEL(in0, IN0, p), *lower = NTH_PIXEL(in0, IN0, p + HALF);
            NO_UNROLL for (int index = 0; index < STEP; index += 16, shorts++) {
                shorts16 a11 = WIDEN16(upper + index), a12 = WIDEN16(upper + STEP + index);
                shorts16 a21 = WIDEN16(lower + index), a22 = WIDEN16(lower + STEP + index);
                shorts16 terms[] = {
                    a11 + a22, a21 + a22, a11, a22, a11 + a12, a21 - a11, a12 - a22};
                UNROLL for (int k = 0; k < PRODUCTS; k++) shorts[k * SPAN / 16] = terms[k];
            }
        }
@GROUPS@
}
"""
STRASSEN_BLOCK = f"""
    const uint8_t *corner = scratch + (block - first) * 14 * SPAN;{_COMPUTE_PRODUCTS}
    NO_UNROLL for (unsigned p = 0, pixel = COLUMN(block); p < PIXELS; p++, pixel++) {{
        uint8_t *upper = NTH_PIXEL(out, OUT, pixel) + c;
        uint8_t *lower = NTH_PIXEL(out, OUT, pixel + HALF) + c;
        REQUANTIZE16(m[0][p] + m[3][p] - m[4][p] + m[6][p], weight, upper, 16);
        REQUANTIZE16(m[2][p] + m[4][p], weight + 2, upper + 16, 16);
        REQUANTIZE16(m[1][p] + m[3][p], weight, lower, 16);
        REQUANTIZE16(m[0][p] - m[1][p] + m[2][p] + m[5][p], weight + 2, lower + 16, 16);
    }}
"""
