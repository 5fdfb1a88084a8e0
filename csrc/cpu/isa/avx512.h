/* The vectors of AVX-512, but for the integer dot products, which depend on VNNI. */

#define LANES 16
#define GEMM_ROWS 12
#define GEMM_VECTORS 2

#include "cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE four_floats sum_quarters(floats values) {
    __m256 halves = _mm512_castps512_ps256(values) + _mm512_extractf32x8_ps(values, 1);
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

INLINE float sum_lanes(floats values) {
    four_floats sums = sum_quarters(values);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

INLINE four_floats sum_each(floats a, floats b, floats c, floats d) {
    floats ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    floats cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    return sum_quarters(_mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee));
}

INLINE floats maximum(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE void transpose_fours(floats rows[4]) {
    floats low_ab = _mm512_unpacklo_ps(rows[0], rows[1]);
    floats high_ab = _mm512_unpackhi_ps(rows[0], rows[1]);
    floats low_cd = _mm512_unpacklo_ps(rows[2], rows[3]);
    floats high_cd = _mm512_unpackhi_ps(rows[2], rows[3]);
    rows[0] = _mm512_shuffle_ps(low_ab, low_cd, 0x44);
    rows[1] = _mm512_shuffle_ps(low_ab, low_cd, 0xee);
    rows[2] = _mm512_shuffle_ps(high_ab, high_cd, 0x44);
    rows[3] = _mm512_shuffle_ps(high_ab, high_cd, 0xee);
}

INLINE void transpose(floats rows[LANES]) {
    /* First within each quarter of four rows, and then the quarters themselves. */
    UNROLL for (int row = 0; row < LANES; row += 4) {
        transpose_fours(rows + row);
    }
    UNROLL for (int row = 0; row < 4; row++) {
        floats even_ab = _mm512_shuffle_f32x4(rows[row], rows[row + 4], 0x88);
        floats odd_ab = _mm512_shuffle_f32x4(rows[row], rows[row + 4], 0xdd);
        floats even_cd = _mm512_shuffle_f32x4(rows[row + 8], rows[row + 12], 0x88);
        floats odd_cd = _mm512_shuffle_f32x4(rows[row + 8], rows[row + 12], 0xdd);
        rows[row] = _mm512_shuffle_f32x4(even_ab, even_cd, 0x88);
        rows[row + 4] = _mm512_shuffle_f32x4(odd_ab, odd_cd, 0x88);
        rows[row + 8] = _mm512_shuffle_f32x4(even_ab, even_cd, 0xdd);
        rows[row + 12] = _mm512_shuffle_f32x4(odd_ab, odd_cd, 0xdd);
    }
}

INLINE words load_bytes(const void *address, int64_t count) {
    return (words)_mm512_maskz_loadu_epi8((UINT64_C(1) << count) - 1, address);
}

INLINE words widen_halves(const void *address) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(address));
}

INLINE words widen_bytes(const void *address) {
    return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128(address));
}

INLINE words widen_nibbles(const void *address) {
    int64_t eight;
    memcpy(&eight, address, sizeof eight);
    __m128i bytes = _mm_cvtsi64_si128(eight);
    return (words)_mm512_cvtepu8_epi32(_mm_unpacklo_epi8(bytes, _mm_srli_epi16(bytes, 4))) & 15;
}

INLINE void store_low_halves(void *address, words values) {
    _mm256_storeu_si256(address, _mm512_cvtepi32_epi16((__m512i)values));
}

INLINE floats load_float16(const void *address) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(address));
}

INLINE void store_float16(void *address, floats values) {
    _mm256_storeu_si256(address, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats look_up(const float *table, words indices) {
    return _mm512_permutexvar_ps((__m512i)indices, load(table));
}

INLINE floats spread(floats values, ints indices) {
    return _mm512_permutexvar_ps((__m512i)indices, values);
}

INLINE nibble_table make_nibble_table(const float *table) {
    return (nibble_table){{load(table)}};
}

INLINE void look_up_nibbles(floats entries[8], const nibble_table *table, words packed) {
    UNROLL for (int place = 0; place < 8; place++) {
        /* The instruction reads only the low four bits. */
        entries[place] = _mm512_permutexvar_ps((__m512i)(packed >> 4 * place), table->parts[0]);
    }
}

/* The dot products want one side unsigned, so the codes' signs move to the other. */
INLINE __m512i with_signs_of(words signed_codes, words bytes) {
    return _mm512_mask_sub_epi8((__m512i)bytes, _mm512_movepi8_mask((__m512i)signed_codes),
                                _mm512_setzero_si512(), (__m512i)bytes);
}
