/* The kernels of steps that compute no layer. Those that maintain line buffers in L1 take their
 * number of words in `row_count`. */

static void do_nothing(const step *s, uint8_t *const *regions, unsigned core, unsigned third) {}

/* Sets every byte to `row`. */
static void fill_buffer(const step *s, uint8_t *const *regions, unsigned core, unsigned third) {
    fill_rows(resolve_operand(regions, s->items[0]), s->row_count, core, s->row * 0x01010101u);
}

static void copy_buffer(const step *s, uint8_t *const *regions, unsigned core, unsigned third) {
    unsigned first = PARTITION(s->row_count, core);
    copy_words(resolve_operand(regions, s->items[0]) + 4 * first, resolve_operand(regions, s->items[1]) + 4 * first,
               PARTITION(s->row_count, core + 1) - first);
}
