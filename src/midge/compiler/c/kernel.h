/* What a kernel's body may use, on the GAP8 and on the host.
 *
 * A kernel computes `row_count` rows from `row`, and `group_count` channel groups from
 * `first_group`. All CORES cores call it, each with its index in `core`. `in0`, `in1` ... and `out`
 * point to where pixel (0, 0) would be if the whole tensor were in memory. `table`, `weights` (from
 * `first_group` on) and `scratch` are those of the Kernel. IN0_ROW, IN0_PIXEL, OUT_ROW and
 * OUT_PIXEL are strides in bytes; HEIGHT, WIDTH and CHANNELS are the output's, and IN0_HEIGHT and so on the inputs'.
 */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define WORDS(bytes) (((bytes) + 3) / 4)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("nounroll")
/* Bytes 0 and 2 of a word as halfwords. ODD_BYTES gives bytes 1 and 3. */
#define EVEN_BYTES(bytes) ((uint32_t)(bytes) & 0x00FF00FF)

/* Four channels. An unaligned access costs the GAP8 one extra cycle. */
#ifdef __riscv
typedef uint32_t word;
#else
typedef uint32_t word __attribute__((aligned(1)));
#endif
#define WORD_AT(pointer) (*(word *)(pointer))
typedef int32_t lanes __attribute__((vector_size(16)));

#ifdef __riscv
#define CORES 8
/* Keeps clang from turning one multiplication by a constant into many shifts. */
#define OPAQUE(constant) INSTRUCTION("", "0"(constant))
#define UNROLL_WORDS _Pragma("clang loop unroll_count(2)")
#define INSTRUCTION(text, ...) ({ int32_t result_; __asm__(text : "=r"(result_) : __VA_ARGS__); result_; })
#define ADD_SHIFT(sum, bias, shift) INSTRUCTION("p.addn %0, %1, %2, %3", "r"(sum), "r"(bias), "n"(shift))
#define CLIP_BITS(value, bits) INSTRUCTION("p.clipu %0, %1, %2", "r"(value), "n"(bits))
#define MULTIPLY_ADD(sum, a, b) INSTRUCTION("p.mac %0, %2, %3", "0"(sum), "r"(a), "r"(b))
#define MAX_BYTES(a, b) INSTRUCTION("pv.maxu.b %0, %1, %2", "r"(a), "r"(b))
#define LOOK_UP(table, index) INSTRUCTION("p.lbu.indexed %0, %1, %2", "r"(table), "r"(index))
#define MIN_INT(a, b) INSTRUCTION("p.min %0, %1, %2", "r"(a), "r"(b))
#define MAX_INT(a, b) INSTRUCTION("p.max %0, %1, %2", "r"(a), "r"(b))
#define CLAMP(value, low, high) MIN_INT(MAX_INT(value, low), high)
#define ODD_BYTES(bytes) ((uint32_t)INSTRUCTION("pv.srl.sc.h %0, %1, %2", "r"(bytes), "r"(8)))
#define FIND_LAST_BIT(value) INSTRUCTION("p.fl1 %0, %1", "r"(value))
/* Each byte of `indices` selects a byte: 0 to 3 from `low`, and 4 to 7 from `high`. */
#define SHUFFLE(low, indices) INSTRUCTION("pv.shuffle.b %0, %1, %2", "r"(low), "r"(indices))
#define SHUFFLE2(low, high, indices) INSTRUCTION("pv.shuffle2.b %0, %2, %3", "0"(low), "r"(high), "r"(indices))
/* Keeps clang from loading words at `pointer` byte by byte. */
#define UNALIGNED(pointer) ((const uint8_t *)OPAQUE(pointer))

/* A kernel declares how often it calls this. */
INLINE void wait_at_barrier(void) {
    uint32_t ignored;
    __asm__ volatile("p.elw %0, 0, %1" : "=r"(ignored) : "r"(0x20421C) : "memory");
}

INLINE lanes add_bytes(lanes sums, uint32_t bytes) {
#pragma unroll
    for (int lane = 0; lane < 4; lane++)
        sums[lane] = INSTRUCTION("pv.sdotup.b %0, %2, %3", "0"(sums[lane]), "r"(bytes), "r"(1 << 8 * lane));
    return sums;
}

/* The dot product of four pairs of unsigned bytes. */
INLINE int dot4(uint32_t a, uint32_t b) { return INSTRUCTION("pv.dotup.b %0, %1, %2", "r"(a), "r"(b)); }
INLINE int add_dot4(int sum, uint32_t a, uint32_t b) {
    return INSTRUCTION("pv.sdotup.b %0, %2, %3", "0"(sum), "r"(a), "r"(b));
}

/* Fills from both ends, because a hardware loop needs more than one instruction. */
INLINE void fill_words(uint8_t *start, unsigned count, uint32_t value) {
    uint8_t *last = start + 4 * count - 4;
    if (count)
        __asm__ volatile("lp.setup 0, %2, 3\n p.sw %3, 4, %0\n p.sw %3, -4, %1\n nop"
                         : "+&r"(start), "+&r"(last) : "r"((count + 1) / 2), "r"(value) : "memory");
}

/* Copies `count` words, which are `step` bytes apart, into consecutive words. */
#define GATHER_WORDS(to, from, count, step) do { \
    uint8_t *to_ = to; \
    const uint8_t *from_ = from; \
    uint32_t a_, b_; \
    if ((count) >= 2) \
        __asm__ volatile("lp.setup 0, %4, 4\n p.lw %2, %5, %1\n p.lw %3, %5, %1\n p.sw %2, 4, %0\n p.sw %3, 4, %0" \
                         : "+&r"(to_), "+&r"(from_), "=&r"(a_), "=&r"(b_) : "r"((count) / 2), "n"(step) : "memory"); \
    if ((count) & 1) WORD_AT(to_) = WORD_AT(UNALIGNED(from_)); \
} while (0)

INLINE void copy_words(uint8_t *to, const uint8_t *from, unsigned count) {
    uint32_t words[4];
    if (__builtin_constant_p(count) && count <= 4) {
        UNROLL for (unsigned i = 0; i < count; i++) words[i] = WORD_AT(from + 4 * i);
        UNROLL for (unsigned i = 0; i < count; i++) WORD_AT(to + 4 * i) = words[i];
    } else {
        GATHER_WORDS(to, from, count, 4);
    }
}

/* Sets `count` bytes at `to` to the entries of `table` at `indices`, which `load` reads. */
#define DEFINE_LOOK_UP(name, type, load) \
INLINE void name(uint8_t *to, const uint8_t *table, const type *indices, unsigned count) { \
    int32_t values[8]; \
    if (count >= 4 && !(__builtin_constant_p(count) && count <= 8)) { \
        __asm__ volatile("lp.setup 0, %6, 12\n" \
                         ".irp value, %2, %3, %4, %5\n" load " \\value, %8, %1\n.endr\n" \
                         ".irp value, %2, %3, %4, %5\n p.lbu.indexed \\value, %7, \\value\n.endr\n" \
                         ".irp value, %2, %3, %4, %5\n p.sb \\value, 1, %0\n.endr" \
                         : "+&r"(to), "+&r"(indices), "=&r"(values[0]), "=&r"(values[1]), "=&r"(values[2]), \
                           "=&r"(values[3]) : "r"(count / 4), "r"(table), "n"(sizeof(type)) : "memory"); \
        count %= 4; \
    } \
    UNROLL for (unsigned i = 0; i < 8; i++) if (i < count) values[i] = indices[i]; \
    UNROLL for (unsigned i = 0; i < 8; i++) if (i < count) values[i] = LOOK_UP(table, values[i]); \
    UNROLL for (unsigned i = 0; i < 8; i++) if (i < count) to[i] = values[i]; \
}
#else
#define CORES 1
#define GATHER_WORDS(to, from, count, step) \
    for (int i_ = 0; i_ < (count); i_++) WORD_AT((to) + 4 * i_) = WORD_AT((from) + (step) * i_)
#define DEFINE_LOOK_UP(name, type, load) \
INLINE void name(uint8_t *restrict to, const uint8_t *table, const type *indices, unsigned count) { \
    for (unsigned i = 0; i < count; i++) to[i] = table[indices[i]]; \
}
#define FIND_LAST_BIT(value) (31 - __builtin_clz(value))
#define ODD_BYTES(bytes) EVEN_BYTES((uint32_t)(bytes) >> 8)
#define OPAQUE(constant) (constant)
#define UNROLL_WORDS
#define wait_at_barrier()
#define ADD_SHIFT(sum, bias, shift) ((int32_t)((uint32_t)(sum) + (uint32_t)(bias)) >> (shift))
#define CLIP_BITS(value, bits) CLAMP(value, 0, (1 << (bits)) - 1)
#define MULTIPLY_ADD(sum, a, b) ((int32_t)((uint32_t)(sum) + (uint32_t)(a) * (uint32_t)(b)))
#define LOOK_UP(table, index) (table)[index]
#define CLAMP(value, low, high) \
    __builtin_elementwise_min(__builtin_elementwise_max((int)(value), (int)(low)), (int)(high))
#define MAX_INT(a, b) __builtin_elementwise_max((int)(a), (int)(b))
typedef uint8_t four_bytes __attribute__((vector_size(4)));
#define MAX_BYTES(a, b) ((uint32_t)__builtin_elementwise_max((four_bytes)(a), (four_bytes)(b)))

INLINE lanes add_bytes(lanes sums, uint32_t bytes) {
    return sums + __builtin_convertvector((four_bytes)bytes, lanes);
}

INLINE void fill_words(uint8_t *start, unsigned count, uint32_t value) {
    __builtin_memset(start, (uint8_t)value, 4 * count);
}

INLINE void copy_words(uint8_t *to, const uint8_t *from, unsigned count) {
    __builtin_memcpy(to, from, 4 * count);
}
#endif

DEFINE_LOOK_UP(translate_bytes, uint8_t, "p.lbu")
DEFINE_LOOK_UP(gather_bytes, int32_t, "p.lw")

/* The epilogue. Products may wrap; the compiler has checked that the biased sum does not. */
#define WRAP_MUL(a, b) ((int32_t)((uint32_t)(a) * (uint32_t)(b)))
#define REQUANTIZE(product, bias) ({ \
    int32_t level_ = CLIP_BITS(ADD_SHIFT(product, bias, SHIFT), BITS); \
    HAS_TABLE ? LOOK_UP(table, level_) : level_; })

/* The first of `count` items that `core` processes. Its range ends where the next core's starts. */
#define PARTITION(count, core) (((unsigned)(count) * (core) + CORES - 1) / CORES)

/* Declares this core's range of `count` items. A kernel that uses it can be called in thirds: then
 * `third` is 1, 2 or 3, and otherwise 0. */
#define TAKE_RANGE(first, remaining, count) \
    unsigned first = PARTITION(count, core), remaining = PARTITION(count, core + 1) - first; \
    if (third) { \
        unsigned sixteenths_ = 5 * third * remaining, start_ = (sixteenths_ - 5 * remaining) / 16; \
        first += start_, remaining = (third == 3 ? remaining : sixteenths_ / 16) - start_; \
    }

/* Iterates over this core's part of the row tile, in runs of `count` items from item `x` of row `y`.
 * A row has `length` items. */
#define FOR_SPANS(y, x, count, length) \
    for (unsigned first_ = PARTITION(row_count * (length), core), \
                  left_ = PARTITION(row_count * (length), core + 1) - first_, \
                  count, x = first_ % (length), y = row + first_ / (length); \
         (count = MIN(left_, (length) - x)); left_ -= count, x = 0, y++)
#define FOR_RUNS(y, x, count) FOR_SPANS(y, x, count, WIDTH)
#define FOR_PIXELS(y, x) FOR_RUNS(y, from_, run_) for (unsigned x = from_; x < from_ + run_; x++)

/* Iterates over the channels of a pixel, and those that pad it to a whole word. */
#define FOR_CHANNELS(c) \
    UNROLL_WORDS for (int word_ = 0; word_ < WORDS(CHANNELS); word_++) \
        _Pragma("unroll") for (int c = 4 * word_; c < 4 * word_ + 4; c++)

/* The start of row `y`, also in a ring buffer. There, PREFIX_CHANNEL bytes separate the planes. */
#define ROW_AT(tensor, PREFIX, y) \
    (tensor + (int)(PREFIX##_RING ? (unsigned)((y) + PREFIX##_TOP) % MAX(PREFIX##_RING, 1) : (y)) * PREFIX##_ROW)
#define DIVIDE_BY_GROUP_COUNT(value) ((uint32_t)((uint64_t)(2u * (value)) * s->group_reciprocal >> 32))

#define AT(tensor, PREFIX, y, x) (tensor + (int)(y) * PREFIX##_ROW + (int)(x) * PREFIX##_PIXEL)
/* The pixel of an input that is repeated to cover the output, for the output's pixel (`y`, `x`). */
#define REPEATED_AT(tensor, PREFIX, y, x) AT(tensor, PREFIX, (unsigned)(y) / ((HEIGHT - 1) / PREFIX##_HEIGHT + 1), \
                                             (unsigned)(x) / ((WIDTH - 1) / PREFIX##_WIDTH + 1))
