#include "cpu/ops/ordered/keys.h"

#define SPECIALIZED static inline __attribute__((always_inline))

/* Runs the statement with `DTYPE` as a constant. */
#define WITH_DTYPE(dtype, statement)                                                               \
    switch (dtype) {                                                                               \
        CASE(MPSX_FLOAT32, statement);                                                             \
        CASE(MPSX_FLOAT16, statement);                                                             \
        CASE(MPSX_BFLOAT16, statement);                                                            \
        CASE(MPSX_INT64, statement);                                                               \
        CASE(MPSX_INT32, statement);                                                               \
        CASE(MPSX_INT16, statement);                                                               \
        CASE(MPSX_INT8, statement);                                                                \
        CASE(MPSX_UINT64, statement);                                                              \
        CASE(MPSX_UINT32, statement);                                                              \
        CASE(MPSX_UINT16, statement);                                                              \
    case MPSX_BOOL:                                                                                \
        CASE(MPSX_UINT8, statement);                                                               \
    }
#define CASE(constant, statement)                                                                  \
    case constant: {                                                                               \
        const mpsx_dtype DTYPE = constant;                                                         \
        statement;                                                                                 \
    } break;

SPECIALIZED uint32_t top_bit(mpsx_dtype dtype) {
    return 1u << (mpsx_min(mpsx_bits(dtype), 32) - 1);
}

SPECIALIZED uint32_t narrow_bits(mpsx_dtype dtype, const void *elements, int64_t at) {
    return mpsx_bits(dtype) == 32   ? ((const uint32_t *)elements)[at]
           : mpsx_bits(dtype) == 16 ? ((const uint16_t *)elements)[at]
                                    : ((const uint8_t *)elements)[at];
}

SPECIALIZED bool is_nan(mpsx_dtype dtype, uint32_t bits) {
    int32_t infinity = dtype == MPSX_FLOAT32 ? 0x7f800000 : dtype == MPSX_FLOAT16 ? 0x7c00 : 0x7f80;
    return (int32_t)(bits & (top_bit(dtype) - 1)) > infinity;
}

SPECIALIZED uint32_t narrow_key(mpsx_dtype dtype, uint32_t bits) {
    uint32_t top = top_bit(dtype);
    if (!mpsx_is_float(dtype)) {
        return mpsx_is_signed_integer(dtype) ? bits ^ top : bits;
    }
    uint32_t negative = -(uint32_t)((bits & top) != 0), magnitude = bits & (top - 1);
    return (top + ((magnitude ^ negative) - negative)) |
           (-(uint32_t)is_nan(dtype, bits) & (2 * top - 1));
}

SPECIALIZED uint64_t key_at(mpsx_dtype dtype, const void *elements, int64_t at) {
    if (mpsx_bits(dtype) < 64) {
        return narrow_key(dtype, narrow_bits(dtype, elements, at));
    }
    return ((const uint64_t *)elements)[at] ^ (uint64_t)mpsx_is_signed_integer(dtype) << 63;
}

/* The bits that turn an ascending key into the one that is wanted. */
static uint64_t flips_of(mpsx_dtype dtype, bool descending) {
    return descending ? UINT64_MAX >> (64 - mpsx_bits(dtype)) : 0;
}

SPECIALIZED void load_keys(mpsx_dtype dtype, uint64_t *restrict keys, const void *elements,
                           int64_t stride, int64_t count, uint64_t flips) {
    for (int64_t index = 0; index < count; index++) {
        keys[index] = key_at(dtype, elements, index * stride) ^ flips;
    }
}

void mpsx_cpu_load_keys(uint64_t *keys, const mpsx_cpu_line *line, int64_t count, bool descending) {
    const char *elements = mpsx_cpu_line_address(line);
    uint64_t flips = flips_of(line->dtype, descending);
    if (line->stride == 1) {
        WITH_DTYPE(line->dtype, load_keys(DTYPE, keys, elements, 1, count, flips))
    } else {
        WITH_DTYPE(line->dtype, load_keys(DTYPE, keys, elements, line->stride, count, flips))
    }
}

SPECIALIZED bool load_narrow_keys(mpsx_dtype dtype, uint32_t *restrict keys, const void *elements,
                                  int64_t stride, int64_t count, uint32_t flips) {
    uint32_t is_lossy = 0;
    for (int64_t index = 0; mpsx_bits(dtype) < 64 && index < count; index++) {
        uint32_t bits = narrow_bits(dtype, elements, index * stride);
        keys[index] = narrow_key(dtype, bits) ^ flips;
        uint32_t is_negative_zero = bits == top_bit(dtype);
        is_lossy |= mpsx_is_float(dtype) ? is_negative_zero | is_nan(dtype, bits) : 0;
    }
    return !is_lossy;
}

bool mpsx_cpu_load_narrow_keys(uint32_t *keys, const mpsx_cpu_line *line, int64_t count,
                               bool descending) {
    const char *elements = mpsx_cpu_line_address(line);
    uint32_t flips = (uint32_t)flips_of(line->dtype, descending);
    if (line->stride == 1) {
        WITH_DTYPE(line->dtype, return load_narrow_keys(DTYPE, keys, elements, 1, count, flips))
    }
    WITH_DTYPE(line->dtype,
               return load_narrow_keys(DTYPE, keys, elements, line->stride, count, flips))
    return false;
}

SPECIALIZED void store_narrow_keys(mpsx_dtype dtype, void *restrict elements, int64_t stride,
                                   const uint32_t *keys, int64_t count, uint32_t flips) {
    uint32_t top = top_bit(dtype);
    for (int64_t index = 0; mpsx_bits(dtype) < 64 && index < count; index++) {
        uint32_t key = keys[index] ^ flips;
        uint32_t bits = !mpsx_is_float(dtype) ? narrow_key(dtype, key)
                        : key & top           ? key - top
                                              : (top - key) | top;
        if (mpsx_bits(dtype) == 32) {
            ((uint32_t *)elements)[index * stride] = bits;
        } else if (mpsx_bits(dtype) == 16) {
            ((uint16_t *)elements)[index * stride] = (uint16_t)bits;
        } else {
            ((uint8_t *)elements)[index * stride] = (uint8_t)bits;
        }
    }
}

void mpsx_cpu_store_narrow_keys(const mpsx_cpu_line *line, const uint32_t *keys, int64_t count,
                                bool descending) {
    char *elements = mpsx_cpu_line_address(line);
    uint32_t flips = (uint32_t)flips_of(line->dtype, descending);
    if (line->stride == 1) {
        WITH_DTYPE(line->dtype, store_narrow_keys(DTYPE, elements, 1, keys, count, flips))
    } else {
        WITH_DTYPE(line->dtype,
                   store_narrow_keys(DTYPE, elements, line->stride, keys, count, flips))
    }
}

/* All the searches take each step together, so that their loads overlap. */
SPECIALIZED void search_keys(mpsx_dtype dtype, int64_t *restrict places, const void *elements,
                             int64_t stride, int64_t length, const uint64_t *keys, int64_t count,
                             bool counts_equal) {
    memset(places, 0, (size_t)count * sizeof *places);
    while (length > 0) {
        int64_t half = (length + 1) / 2;
        for (int64_t index = 0; index < count; index++) {
            uint64_t met = key_at(dtype, elements, (places[index] + half - 1) * stride);
            places[index] +=
                half & -(int64_t)((met < keys[index]) | ((met == keys[index]) & counts_equal));
        }
        length -= half;
    }
}

void mpsx_cpu_search_keys(int64_t *places, const mpsx_cpu_line *sorted, int64_t length,
                          const uint64_t *keys, int64_t count, bool counts_equal) {
    const char *elements = mpsx_cpu_line_address(sorted);
    WITH_DTYPE(sorted->dtype, search_keys(DTYPE, places, elements, sorted->stride, length, keys,
                                          count, counts_equal))
}
