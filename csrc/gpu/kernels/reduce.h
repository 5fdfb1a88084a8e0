/* Reductions across threads, in a fixed order that gives every thread the same bits. */
#include "indexing.h"

FUNCTION float swap_floats(float value, uint mask) {
    return float_from_bits(swap_lanes(float_to_bits(value), mask));
}

FUNCTION float simd_total(float value) {
    UNROLL
    for (uint mask = SIMD_LANES / 2; mask > 0; mask /= 2) {
        value += swap_floats(value, mask);
    }
    return value;
}
