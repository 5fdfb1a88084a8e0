/* Facts about element types, and conversions to and from the half types. */
#pragma once

#include <string.h>

#include "core/base/dtype_table.h"
#include "mpsx.h"

#define X(...) +1
enum { MPSX_LAST_DTYPE = 0 MPSX_DTYPE_TABLE(X) };
#undef X

static inline bool mpsx_is_dtype(mpsx_dtype dtype) {
    return dtype >= 1 && dtype <= MPSX_LAST_DTYPE;
}

static inline bool mpsx_is_of_kind(mpsx_dtype dtype, mpsx_dtype_kind wanted) {
#define X(ID, name, bits, kind, ...) (dtype == MPSX_##ID && wanted == MPSX_##kind) ||
    return MPSX_DTYPE_TABLE(X) false;
#undef X
}

static inline bool mpsx_is_float(mpsx_dtype dtype) {
    return mpsx_is_of_kind(dtype, MPSX_FLOAT);
}

static inline bool mpsx_is_signed_integer(mpsx_dtype dtype) {
    return mpsx_is_of_kind(dtype, MPSX_SIGNED);
}

/* 0 for the dtype of an absent view. */
static inline int32_t mpsx_bits(mpsx_dtype dtype) {
#define X(ID, name, bits, ...) [MPSX_##ID] = bits,
    static const uint8_t widths[] = {MPSX_DTYPE_TABLE(X)};
#undef X
    return widths[dtype];
}

static inline bool mpsx_is_4bit(mpsx_dtype dtype) {
#define X(ID, name, bits, ...) (dtype == MPSX_##ID && bits == 4) ||
    return MPSX_DTYPE_TABLE(X) false;
#undef X
}

/* Of 8 bits or more, and not bool. */
static inline bool mpsx_is_integer(mpsx_dtype dtype) {
    return (mpsx_is_signed_integer(dtype) || mpsx_is_of_kind(dtype, MPSX_UNSIGNED)) &&
           !mpsx_is_4bit(dtype);
}

/* 1 for the 4-bit types. */
static inline int32_t mpsx_item_size(mpsx_dtype dtype) {
    return (mpsx_bits(dtype) + 7) / 8;
}

static inline float mpsx_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t mpsx_float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float mpsx_bfloat16_to_float(uint16_t value) {
    return mpsx_float_from_bits((uint32_t)value << 16);
}

static inline uint16_t mpsx_float_to_bfloat16(float value) {
    uint32_t bits = mpsx_float_to_bits(value);
    if (value != value) {
        return (uint16_t)(bits >> 16 | 0x40);
    }
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float mpsx_float16_to_float(uint16_t value) {
    uint32_t sign = (uint32_t)(value & 0x8000) << 16;
    uint32_t magnitude = value & 0x7fffu;
    if (magnitude < 0x400) {
        return mpsx_float_from_bits(sign | mpsx_float_to_bits((float)magnitude * 0x1p-24f));
    }
    uint32_t exponent_change = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return mpsx_float_from_bits(sign | ((magnitude << 13) + (exponent_change << 23)));
}

static inline uint16_t mpsx_float_to_float16(float value) {
    uint32_t bits = mpsx_float_to_bits(value);
    uint32_t sign = bits >> 16 & 0x8000;
    uint32_t magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000) {
        return (uint16_t)(sign | 0x7e00);
    }
    if (magnitude >= mpsx_float_to_bits(65520.0f)) {
        return (uint16_t)(sign | 0x7c00);
    }
    if (magnitude < mpsx_float_to_bits(0x1p-14f)) {
        /* Adding a half makes the hardware round to the subnormals' step of 2^-24. */
        float shifted = mpsx_float_from_bits(magnitude) + 0.5f;
        return (uint16_t)(sign | (mpsx_float_to_bits(shifted) - mpsx_float_to_bits(0.5f)));
    }
    uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (rounded - ((127u - 15) << 23)) >> 13);
}

/* The dtype itself, or the byte that holds one 4-bit element. */
static inline mpsx_dtype mpsx_unpacked_dtype(mpsx_dtype dtype) {
    return dtype == MPSX_INT4 ? MPSX_INT8 : dtype == MPSX_UINT4 ? MPSX_UINT8 : dtype;
}

mpsx_status mpsx_check_dtype(mpsx_dtype dtype);

/* Writes a scalar as one element of `dtype`, unpacked. Fails if that is an integer type which
 * cannot hold it. */
mpsx_status mpsx_scalar_store(const mpsx_scalar *scalar, mpsx_dtype dtype, void *element);
