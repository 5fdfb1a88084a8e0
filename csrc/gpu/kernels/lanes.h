/* Reductions across lanes, in a fixed order that gives every lane the same bits. */
#include "indexing.h"

FUNCTION long swap_longs(long value, uint mask) {
    ulong high = swap_lanes((uint)(value >> 32), mask);
    return (long)(high << 32 | swap_lanes((uint)value, mask));
}

template <bool GREATEST> FUNCTION float combine(float a, float b) {
    return GREATEST ? larger(a, b) : a + b;
}

/* Over each `lanes` neighbours, a power of two. */
template <bool GREATEST> FUNCTION float reduce_lanes(float value, int lanes) {
    UNROLL
    for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
        if (mask < lanes) {
            value =
                combine<GREATEST>(value, float_from_bits(swap_lanes(float_to_bits(value), mask)));
        }
    }
    return value;
}
