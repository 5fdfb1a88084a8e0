/* The kernels for x86-64 with AVX2, FMA and F16C. */
#include "cpu/kernels/prelude.h"

#ifdef __x86_64__
#include <immintrin.h>

BEGIN_TARGET("avx2,fma,f16c")

#define TABLE mpsx_cpu_avx2_kernels
#define ISA_NAME "avx2"
#define LANES 8
#define GEMM_ROWS 6
#define GEMM_VECTORS 2

#include "cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE float sum_lanes(floats values) {
    __m128 sums = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    sums += _mm_movehl_ps(sums, sums);
    return sums[0] + sums[1];
}

INLINE four_floats sum_each(floats a, floats b, floats c, floats d) {
    floats ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    floats cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    floats sums = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
    return _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1);
}

INLINE floats maximum(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE void transpose_fours(floats rows[4]) {
    floats low_ab = _mm256_unpacklo_ps(rows[0], rows[1]);
    floats high_ab = _mm256_unpackhi_ps(rows[0], rows[1]);
    floats low_cd = _mm256_unpacklo_ps(rows[2], rows[3]);
    floats high_cd = _mm256_unpackhi_ps(rows[2], rows[3]);
    rows[0] = _mm256_shuffle_ps(low_ab, low_cd, 0x44);
    rows[1] = _mm256_shuffle_ps(low_ab, low_cd, 0xee);
    rows[2] = _mm256_shuffle_ps(high_ab, high_cd, 0x44);
    rows[3] = _mm256_shuffle_ps(high_ab, high_cd, 0xee);
}

INLINE void transpose(floats rows[LANES]) {
    transpose_fours(rows);
    transpose_fours(rows + 4);
    UNROLL for (int row = 0; row < 4; row++) {
        floats upper = rows[row], lower = rows[row + 4];
        rows[row] = _mm256_permute2f128_ps(upper, lower, 0x20);
        rows[row + 4] = _mm256_permute2f128_ps(upper, lower, 0x31);
    }
}

INLINE words load_bytes(const void *address, int64_t count) {
    ints lanes = lane_numbers();
    int32_t whole = (int32_t)(count >> 2);
    words values = (words)_mm256_maskload_epi32(address, (__m256i)(lanes < whole));
    if (count & 3) {
        const uint8_t *bytes = (const uint8_t *)address + 4 * whole;
        uint32_t last = bytes[0];
        last |= (count & 2 ? bytes[1] << 8 : 0) | ((count & 3) == 3 ? bytes[2] << 16 : 0);
        values |= (words)(lanes == whole) & last;
    }
    return values;
}

INLINE words widen_halves(const void *address) {
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128(address));
}

INLINE words widen_bytes(const void *address) {
    int64_t bytes;
    memcpy(&bytes, address, sizeof bytes);
    return (words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
}

INLINE words widen_nibbles(const void *address) {
    int32_t word;
    memcpy(&word, address, sizeof word);
    return (words)_mm256_set1_epi32(word) >> (words){0, 4, 8, 12, 16, 20, 24, 28} & 15;
}

INLINE void store_low_halves(void *address, words values) {
    __m256i whole = (__m256i)values;
    _mm_storeu_si128(address, _mm_packus_epi32(_mm256_castsi256_si128(whole),
                                               _mm256_extracti128_si256(whole, 1)));
}

INLINE floats load_float16(const void *address) {
    return _mm256_cvtph_ps(_mm_loadu_si128(address));
}

INLINE void store_float16(void *address, floats values) {
    _mm_storeu_si128(address, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats look_up(const float *table, words indices) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), (__m256i)indices),
                            _mm256_permutevar8x32_ps(load(table + 8), (__m256i)indices),
                            (floats)(indices << 28));
}

INLINE floats spread(floats values, ints indices) {
    return _mm256_permutevar8x32_ps(values, (__m256i)indices);
}

/* Exchanges rows and columns among the 4 by 4 bytes of each half. */
INLINE __m256i transpose_bytes(__m256i bytes) {
    __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(bytes, _mm256_set_m128i(order, order));
}

/* Part i has byte i of every entry, since shuffling bytes is much faster than permuting floats. */
INLINE nibble_table make_nibble_table(const float *table) {
    __m128 rows[4];
    UNROLL for (int row = 0; row < 4; row++) {
        __m256i four = _mm256_castps_si256(_mm256_castps128_ps256(_mm_loadu_ps(table + 4 * row)));
        rows[row] = _mm256_castps256_ps128((floats)transpose_bytes(four));
    }
    _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
    nibble_table planes;
    UNROLL for (int part = 0; part < 4; part++) {
        planes.parts[part] = _mm256_set_m128(rows[part], rows[part]);
    }
    return planes;
}

INLINE void look_up_nibbles(floats entries[8], const nibble_table *table, words packed) {
    words by_place = (words)transpose_bytes((__m256i)packed);
    UNROLL for (int odd = 0; odd < 2; odd++) {
        __m256i indices = (__m256i)(by_place >> 4 * odd & 0x0f0f0f0f), bytes[4];
        UNROLL for (int part = 0; part < 4; part++) {
            bytes[part] = _mm256_shuffle_epi8((__m256i)table->parts[part], indices);
        }
        __m256i low = _mm256_unpacklo_epi8(bytes[0], bytes[1]),
                high = _mm256_unpacklo_epi8(bytes[2], bytes[3]);
        entries[odd] = (floats)_mm256_unpacklo_epi16(low, high);
        entries[odd + 2] = (floats)_mm256_unpackhi_epi16(low, high);
        low = _mm256_unpackhi_epi8(bytes[0], bytes[1]);
        high = _mm256_unpackhi_epi8(bytes[2], bytes[3]);
        entries[odd + 4] = (floats)_mm256_unpacklo_epi16(low, high);
        entries[odd + 6] = (floats)_mm256_unpackhi_epi16(low, high);
    }
}

INLINE ints add_nibble_products(ints sums, words nibbles, words bytes) {
    return (ints)_mm256_add_epi16((__m256i)sums,
                                  _mm256_maddubs_epi16((__m256i)nibbles, (__m256i)bytes));
}

INLINE ints finish_nibble_products(ints sums) {
    return (ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

INLINE ints add_byte_products(ints sums, words signed_codes, words bytes) {
    /* The instruction wants one side unsigned, so the codes' signs move to the other. */
    __m256i codes = (__m256i)signed_codes;
    return sums + finish_nibble_products((ints)_mm256_maddubs_epi16(
                      _mm256_abs_epi8(codes), _mm256_sign_epi8((__m256i)bytes, codes)));
}

#include "cpu/kernels/table.h"

END_TARGET
#endif
