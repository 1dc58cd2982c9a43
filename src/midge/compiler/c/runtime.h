/* The script that runs a network: a list of steps, each one tile of a layer and the DMA transfers
 * that run concurrently with it. The generated source includes this after kernel.h.
 */

/* A reference encodes an address: an offset times REGIONS, plus the region. */
enum { L1, ARENA, CONSTANTS, FIRST_PORT, REGIONS = 32 };

typedef struct {
    uint16_t row, row_count, first_group, group_count;
    uint16_t kernel;       /* an index into `kernels` */
    uint16_t delay_cycles; /* before the transfers start */
    uint8_t transfer_count, reference_count;
    uint8_t repeated_row_count; /* first rows that the checksum has already */
    uint8_t flags;
    uint32_t layer;
    uint32_t group_reciprocal; /* 2^31 / group_count, rounded up */
    uint32_t copy_count;   /* the copies from and to L3 that must be complete */
    uint32_t strides;      /* if not 0, the last transfer is two-dimensional */
    intptr_t items[];      /* references to out, table, weights, scratch and the inputs; transfers */
} step;
enum { IS_LAST_STEP = 1, COMPLETES_ROWS = 2, IS_SPLIT = 4 };

typedef void kernel_function(const step *, uint8_t *const *regions, unsigned core, unsigned third);

INLINE uint8_t *resolve_reference(uint8_t *const *regions, intptr_t reference) {
    return regions[reference & (REGIONS - 1)] + (reference >> 5);
}

INLINE uint8_t *resolve_operand(uint8_t *const *regions, intptr_t reference) {
    return OPERANDS_ARE_IN_L1 ? regions[L1] + (reference >> 5) : resolve_reference(regions, reference);
}

INLINE void fill_bytes(uint8_t *start, unsigned bytes, uint32_t value) {
    for (; bytes & 3; bytes--) *start++ = value;
    fill_words(start, bytes / 4, value);
}

/* Fills the padding beside a row tile of the output. `start` is row 0's left margin; rows end on words. */
static __attribute__((noinline, unused)) void fill_sides(
        uint8_t *start, unsigned y, unsigned end, unsigned row_bytes, unsigned left_bytes,
        unsigned right_bytes, uint32_t value) {
    for (; y < end; y += CORES) {
        fill_words(start + y * row_bytes, left_bytes / 4, value);
        fill_bytes(start + (y + 1) * row_bytes - right_bytes, right_bytes, value);
    }
}

/* Fills this core's part of the padding above or below the output. */
static __attribute__((noinline, unused)) void fill_rows(
        uint8_t *start, unsigned word_count, unsigned core, uint32_t value) {
    unsigned first = PARTITION(word_count, core);
    fill_words(start + 4 * first, PARTITION(word_count, core + 1) - first, value);
}

INLINE void fill_margins(uint8_t *out, unsigned row, unsigned row_count, unsigned core,
                         unsigned height, unsigned row_bytes, unsigned used_bytes, unsigned left_bytes,
                         unsigned top, unsigned bottom, uint32_t value) {
    uint8_t *start = out - left_bytes;
    if (row_bytes > used_bytes)
        fill_sides(start, row + core, row + row_count, row_bytes, left_bytes,
                   row_bytes - used_bytes - left_bytes, value);
    if (top && row == 0) fill_rows(start - top * row_bytes, top * row_bytes / 4, core, value);
    if (bottom && row + row_count == height)
        fill_rows(start + height * row_bytes, bottom * row_bytes / 4, core, value);
}

/* The layout of a layer's output, for its checksum. */
typedef struct {
    uint32_t row_count, height, width, channels, slice_channels;
    uint32_t row_bytes, pixel_bytes, channel_bytes, ring_rows, top;
    uint32_t group_channels, group_overlap;
} layer_shape;

/* Adds the rows that step `s` has completed to its layer's checksum. */
static __attribute__((noinline)) void add_checksum(
        const step *s, uint8_t *const *regions, const layer_shape *layers, uint32_t *sums) {
    const layer_shape *shape = &layers[s->layer];
    const uint8_t *out = resolve_reference(regions, s->items[0]);
    unsigned first = s->row + s->repeated_row_count, end = s->row + s->row_count;
    unsigned stop = (s->first_group + s->group_count) * shape->group_channels - shape->group_overlap;
    stop = MIN(stop, shape->channels);
    unsigned start = stop - MIN(stop, shape->slice_channels), stride = shape->channel_bytes;
    uint32_t sum = first || start ? sums[s->layer] : 0;
    if (shape->row_count != shape->height) first = 0, end = end == shape->row_count ? shape->height : 0;
    for (unsigned y = first; y < end; y++) {
        unsigned slot = shape->ring_rows ? (y + shape->top) % shape->ring_rows : y;
        for (unsigned x = 0; x < shape->width; x++) {
            const uint8_t *pixel = out + slot * shape->row_bytes + x * shape->pixel_bytes;
            uint32_t weight = 2 * ((y * shape->width + x) * shape->channels + start) + 1;
            for (unsigned c = start; c < stop; c++, weight += 2) sum += (pixel[c * stride] + 1u) * weight;
        }
    }
    sums[s->layer] = sum;
}
