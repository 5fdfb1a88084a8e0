/* All of the vector layer for arm64 but add_byte_products, which has two forms. */

#define ISA_NAME "neon"
#define LANES 4
#define GEMM_ROWS 6
#define GEMM_VECTORS 4

#include "cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return vdupq_n_f32(value);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE float sum_lanes(floats values) {
    return vaddvq_f32(values);
}

INLINE four_floats sum_each(floats a, floats b, floats c, floats d) {
    return vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d));
}

INLINE floats maximum(floats a, floats b) {
    return vmaxq_f32(a, b);
}

INLINE void transpose(floats rows[LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    UNROLL for (int half = 0; half < 2; half++) {
        rows[2 * half] = vzip1q_f32(even.val[half], odd.val[half]);
        rows[2 * half + 1] = vzip2q_f32(even.val[half], odd.val[half]);
    }
}

INLINE void transpose_fours(floats rows[4]) {
    transpose(rows);
}

INLINE words load_bytes(const void *address, int64_t count) {
    return load_bytes_by_copy(address, count);
}

INLINE words widen_halves(const void *address) {
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(address)));
}

INLINE words widen_bytes(const void *address) {
    uint32_t four;
    memcpy(&four, address, sizeof four);
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}

INLINE words widen_nibbles(const void *address) {
    uint16_t four;
    memcpy(&four, address, sizeof four);
    return (words)vdupq_n_u32(four) >> (words){0, 4, 8, 12} & 15;
}

INLINE void store_low_halves(void *address, words values) {
    vst1_u16(address, vmovn_u32(values));
}

INLINE floats load_float16(const void *address) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(address)));
}

INLINE void store_float16(void *address, floats values) {
    vst1_u16(address, vreinterpret_u16_f16(vcvt_f16_f32(values)));
}

/* The indices of each float's four bytes. */
INLINE uint8x16_t byte_indices(words indices) {
    return (uint8x16_t)(indices * 0x04040404 + 0x03020100);
}

INLINE floats look_up(const float *table, words indices) {
    return (floats)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), byte_indices(indices));
}

INLINE floats spread(floats values, ints indices) {
    return (floats)vqtbl1q_u8((uint8x16_t)values, byte_indices((words)indices));
}

/* Part i has byte i of every entry, since a lookup in one register is the fastest. */
INLINE nibble_table make_nibble_table(const float *table) {
    uint8x16x4_t planes = vld4q_u8((const uint8_t *)table);
    return (nibble_table){{(floats)planes.val[0], (floats)planes.val[1], (floats)planes.val[2],
                           (floats)planes.val[3]}};
}

INLINE void look_up_nibbles(floats entries[8], const nibble_table *table, words packed) {
    uint8x16_t order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    uint8x16_t by_place = vqtbl1q_u8((uint8x16_t)packed, order);
    UNROLL for (int odd = 0; odd < 2; odd++) {
        uint8x16_t indices = odd ? by_place >> 4 : by_place & 15, bytes[4];
        UNROLL for (int part = 0; part < 4; part++) {
            bytes[part] = vqtbl1q_u8((uint8x16_t)table->parts[part], indices);
        }
        uint8x16x2_t low = vzipq_u8(bytes[0], bytes[1]), high = vzipq_u8(bytes[2], bytes[3]);
        UNROLL for (int half = 0; half < 2; half++) {
            uint16x8x2_t whole = vzipq_u16((uint16x8_t)low.val[half], (uint16x8_t)high.val[half]);
            entries[4 * half + odd] = (floats)whole.val[0];
            entries[4 * half + odd + 2] = (floats)whole.val[1];
        }
    }
}

INLINE ints add_nibble_products(ints sums, words nibbles, words bytes) {
    return add_byte_products(sums, nibbles, bytes);
}

INLINE ints finish_nibble_products(ints sums) {
    return sums;
}
