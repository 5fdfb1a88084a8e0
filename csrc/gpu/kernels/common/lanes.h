/* Reductions across lanes, in a fixed order that gives every lane the same bits. */
#include "gpu/kernels/common/functions.h"
#include "gpu/kernels/common/indexing.h"

FUNCTION float swap_floats(float value, uint mask) {
    return float_from_bits(swap_lanes(float_to_bits(value), mask));
}

FUNCTION long swap_longs(long value, uint mask) {
    ulong high = swap_lanes((uint)(value >> 32), mask);
    return (long)(high << 32 | swap_lanes((uint)value, mask));
}

/* HOW is a reduction, or LARGER: a cheaper maximum, which may drop a NaN. */
enum { LARGER = -1 };

template <int HOW> FUNCTION float combine(float a, float b) {
    return HOW == LARGER ? larger(a, b) : join(HOW, a, b);
}

/* Over each `lanes` neighbours, a power of two. */
template <int HOW> FUNCTION float reduce_lanes(float value, int lanes) {
#if HAS_SIMD_REDUCTIONS
    if (lanes >= SIMD_LANES && (HOW == REDUCE_SUM || HOW == LARGER)) {
        return HOW == LARGER ? LARGEST_OF_LANES(value) : SUM_OF_LANES(value);
    }
#endif
    UNROLL
    for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
        if (mask < lanes) {
            value = combine<HOW>(value, swap_floats(value, mask));
        }
    }
    return value;
}
