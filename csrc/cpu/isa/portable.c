/* The kernels in plain C, for any processor. */
#include "cpu/kernels/prelude.h"

#define TABLE mpsx_cpu_portable_kernels
#define ISA_NAME "portable"
#define LANES 4
#define GEMM_ROWS 4
#define GEMM_VECTORS 2

#include "cpu/kernels/vector.h"

typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

INLINE floats splat(float value) {
    return (floats){value, value, value, value};
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return a * b + c;
}

INLINE float sum_lanes(floats values) {
    return (values[0] + values[2]) + (values[1] + values[3]);
}

INLINE four_floats sum_each(floats a, floats b, floats c, floats d) {
    floats rows[] = {a, b, c, d};
    transpose(rows);
    return (rows[0] + rows[2]) + (rows[1] + rows[3]);
}

INLINE floats maximum(floats a, floats b) {
    return choose(a > b, a, b);
}

INLINE void transpose(floats rows[LANES]) {
    floats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        rows[lane] = (floats){a[lane], b[lane], c[lane], d[lane]};
    }
}

INLINE void transpose_fours(floats rows[4]) {
    transpose(rows);
}

INLINE words load_bytes(const void *address, int64_t count) {
    return load_bytes_by_copy(address, count);
}

INLINE words widen_halves(const void *address) {
    halves narrow;
    memcpy(&narrow, address, sizeof narrow);
    return __builtin_convertvector(narrow, words);
}

INLINE words widen_bytes(const void *address) {
    const uint8_t *bytes = address;
    return (words){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE words widen_nibbles(const void *address) {
    const uint8_t *bytes = address;
    return (words){bytes[0], bytes[0] >> 4, bytes[1], bytes[1] >> 4} & 15;
}

INLINE void store_low_halves(void *address, words values) {
    halves narrow = __builtin_convertvector(values, halves);
    memcpy(address, &narrow, sizeof narrow);
}

INLINE floats load_float16(const void *address) {
    words bits = widen_halves(address), magnitude = bits & 0x7fff;
    ints is_special = (ints)magnitude >= 0x7c00, is_subnormal = (ints)magnitude < 0x400;
    words normal = ((magnitude << 13) + ((127 - 15) << 23)) | ((words)is_special & 0x7f800000);
    floats value = choose(is_subnormal, to_floats(magnitude) * 0x1p-24f, (floats)normal);
    return (floats)((words)value | (bits & 0x8000) << 16);
}

INLINE void store_float16(void *address, floats values) {
    for (int lane = 0; lane < LANES; lane++) {
        ((uint16_t *)address)[lane] = mpsx_float_to_float16(values[lane]);
    }
}

INLINE floats look_up(const float *table, words indices) {
    return (floats){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

INLINE floats spread(floats values, ints indices) {
    return (floats){values[indices[0]], values[indices[1]], values[indices[2]], values[indices[3]]};
}

INLINE nibble_table make_nibble_table(const float *table) {
    return (nibble_table){{load(table), load(table + 4), load(table + 8), load(table + 12)}};
}

INLINE void look_up_nibbles(floats entries[8], const nibble_table *table, words packed) {
    UNROLL for (int place = 0; place < 8; place++) {
        entries[place] = look_up((const float *)table->parts, packed >> 4 * place & 15);
    }
}

typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(4 * LANES)));

/* The sums of neighbouring products of signed bytes. */
INLINE shorts pair_products(words a, words b) {
    shorts low_a = (shorts)((unsigned_shorts)a << 8) >> 8,
           low_b = (shorts)((unsigned_shorts)b << 8) >> 8;
    return low_a * low_b + ((shorts)a >> 8) * ((shorts)b >> 8);
}

INLINE ints add_nibble_products(ints sums, words nibbles, words bytes) {
    return (ints)((shorts)sums + pair_products(nibbles, bytes));
}

INLINE ints finish_nibble_products(ints sums) {
    return ((ints)((words)sums << 16) >> 16) + (sums >> 16);
}

INLINE ints add_byte_products(ints sums, words signed_codes, words bytes) {
    return sums + finish_nibble_products((ints)pair_products(signed_codes, bytes));
}

#include "cpu/kernels/table.h"
