/* Reductions across threads, in a fixed order that gives every thread the same bits. */
#include "indexing.h"

FUNCTION float swap_floats(float value, uint mask) {
    return float_from_bits(swap_lanes(float_to_bits(value), mask));
}

FUNCTION long swap_longs(long value, uint mask) {
    ulong high = swap_lanes((uint)(value >> 32), mask);
    return (long)(high << 32 | swap_lanes((uint)value, mask));
}

FUNCTION float simd_total(float value) {
    UNROLL
    for (uint mask = SIMD_LANES / 2; mask > 0; mask /= 2) {
        value += swap_floats(value, mask);
    }
    return value;
}

template <bool GREATEST> FUNCTION float combine(float a, float b) {
    return GREATEST ? larger(a, b) : a + b;
}

/* Over the lanes whose numbers differ only in bits from `first` up to, but not including, `end`. */
template <bool GREATEST> FUNCTION float reduce_lanes(float value, uint first, uint end) {
    for (uint mask = first; mask < end; mask *= 2) {
        value = combine<GREATEST>(value, swap_floats(value, mask));
    }
    return value;
}
