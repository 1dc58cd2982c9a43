/* Sixteen sums at once, for the host's convolutions. */

typedef int32_t sums16 __attribute__((vector_size(64), aligned(1)));
typedef uint32_t unsigned16 __attribute__((vector_size(64)));
typedef int64_t longs16 __attribute__((vector_size(128)));
typedef uint8_t bytes16 __attribute__((vector_size(16), aligned(1)));
typedef int16_t shorts16 __attribute__((vector_size(32), aligned(1)));
typedef int16_t shorts32 __attribute__((vector_size(64)));
typedef int32_t sums32 __attribute__((vector_size(128)));

typedef union { sums16 whole; shorts16 halves[2]; } split16;

/* These are macros, since wide vectors cannot be arguments.
 * MULTIPLY_PAIRS gives the dot product of each lane's two shorts. INTERLEAVE16 makes such pairs from
 * sixteen bytes at `a` and at `b`. To the first `count` sums, DOT4 adds the dot product of a word's
 * four bytes and the lane's, and DOT2 does the same with two shorts. */
#ifdef __AVX512VNNI__
#include <immintrin.h>
#define DOT4(sums, bytes, weights, count) \
    (sums = (sums16)_mm512_dpbusd_epi32((__m512i)(sums), _mm512_set1_epi32(bytes), (__m512i)(weights)))
#endif
#if defined __AVX2__ && !defined __AVX512VNNI__
/* Assembly keeps clang from choosing slower shuffles, and from reordering sums until it spills them. */
typedef uint64_t longs4 __attribute__((vector_size(32)));
typedef uint64_t unaligned_long __attribute__((aligned(1)));
#define MULTIPLY_PAIRS(shorts, weights) ({ \
    split16 a_ = {shorts}, b_ = {weights}; \
    UNROLL for (int i_ = 0; i_ < 2; i_++) \
        a_.halves[i_] = (shorts16)__builtin_ia32_pmaddwd256(a_.halves[i_], b_.halves[i_]); \
    a_.whole; })
#define INTERLEAVE16(a, b) ({ \
    split16 pairs_; \
    UNROLL for (int i_ = 0; i_ < 2; i_++) \
        __asm__("vpblendd $0xCC, %2, %1, %0\n vpshufb %3, %0, %0" : "=&x"(pairs_.halves[i_]) \
                : "x"((longs4){0} + ((const unaligned_long *)(a))[i_]), \
                  "x"((longs4){0} + ((const unaligned_long *)(b))[i_]), \
                  "x"((shorts16){0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15} | (int16_t)0x8000)); \
    pairs_.whole; })
#define DOT2(sums, shorts, weights, count) do { \
    split16 sums_ = {sums}, a_ = {(sums16){0} + (int32_t)(shorts)}, b_ = {weights}; \
    shorts16 products_; \
    UNROLL for (int i_ = 0; 8 * i_ < (count); i_++) \
        __asm__ volatile("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" \
                         : "+x"(sums_.halves[i_]), "=&x"(products_) : "x"(a_.halves[0]), "x"(b_.halves[i_])); \
    sums = sums_.whole; \
} while (0)
#else
#define ALTERNATE(v, i) __builtin_shufflevector(v, v, i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, \
    i + 14, i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, i + 30)
#define MULTIPLY_PAIRS(shorts, weights) ({ \
    sums32 products_ = __builtin_convertvector((shorts32)(shorts), sums32) * \
                       __builtin_convertvector((shorts32)(weights), sums32); \
    ALTERNATE(products_, 0) + ALTERNATE(products_, 1); })
#define INTERLEAVE16(a, b) (__builtin_convertvector(*(const bytes16 *)(a), sums16) | \
                            __builtin_convertvector(*(const bytes16 *)(b), sums16) << 16)
#define DOT2(sums, shorts, weights, count) (sums += MULTIPLY_PAIRS((unsigned16){0} + (shorts), weights))
#endif

#define WIDEN16(from) __builtin_convertvector(*(const bytes16 *)(from), shorts16)

/* REQUANTIZE for sixteen sums; `scaling` points to their multipliers, which their biases follow. */
#define REQUANTIZE16(sums, scaling, to, count) do { \
    unsigned16 scaled_ = !DROPPED_BITS ? (unsigned16)(sums) * (unsigned16)(scaling)[0] : __builtin_convertvector( \
        __builtin_convertvector(sums, longs16) * __builtin_convertvector((scaling)[0], longs16) >> (int)DROPPED_BITS, unsigned16); \
    sums16 levels_ = (sums16)(scaled_ + (unsigned16)(scaling)[1]) >> (int)SHIFT; \
    levels_ = __builtin_elementwise_max(levels_, (sums16){0}); \
    levels_ = __builtin_elementwise_min(levels_, (sums16){0} + ((1 << BITS) - 1)); \
    bytes16 bytes_ = __builtin_convertvector(levels_, bytes16); \
    if (HAS_TABLE) { \
        union { sums16 whole; volatile uint32_t lanes[16]; } indices_ = {levels_}; /* Loads beat extracts. */ \
        for (int lane_ = 0; lane_ < (count); lane_++) \
            ((volatile uint8_t *)(to))[lane_] = table[indices_.lanes[lane_]]; \
    } else if ((count) == 16) { \
        *(bytes16 *)(to) = bytes_; \
    } else { \
        __builtin_memcpy(to, &bytes_, count); \
    } \
} while (0)
