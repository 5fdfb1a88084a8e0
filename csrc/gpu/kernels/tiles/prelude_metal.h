/* The tile layer over simdgroup_matrix. A tile is four 8 by 8 matrices of floats.
 *
 * Apple does not say which lane holds which element. probe_tiles.h checks what is assumed here,
 * before any other kernel relies on it. */
#include "gpu/kernels/tiles/fragment.h"
#include <metal_simdgroup_matrix>

#define HAS_TENSOR_CORES 0
#define FAR_NEIGHBOUR 8

FUNCTION int tile_row(int lane) {
    return lane / 16 * 4 + lane / 2 % 4;
}

FUNCTION int tile_column(int lane) {
    return lane / 8 % 2 * 4 + lane % 2 * 2;
}

typedef Fragment Factor;

FUNCTION Factor as_left(Fragment tile) {
    return tile;
}

FUNCTION Factor pairs_as_left(const thread RawRun<2> *pairs) {
    return decode_fragment(pairs);
}

template <bool ALONG_DEPTH>
FUNCTION Factor load_right(const threadgroup uchar *tile, int pitch, int lane) {
    return load_fragment(tile, ALONG_DEPTH ? ELEMENT_BYTES : pitch,
                         ALONG_DEPTH ? pitch : ELEMENT_BYTES, tile_row(lane), tile_column(lane));
}

FUNCTION metal::simdgroup_float8x8 quarter_of(Fragment tile, int row, int side) {
    metal::simdgroup_float8x8 quarter;
    quarter.thread_elements()[0] = tile.at[side][2 * row];
    quarter.thread_elements()[1] = tile.at[side][2 * row + 1];
    return quarter;
}

FUNCTION void multiply_tiles(thread Fragment &sums, Factor left, Factor right) {
    UNROLL
    for (int j = 0; j < 4; j++) {
        int row = j / 2, side = j % 2;
        metal::simdgroup_float8x8 quarter = quarter_of(sums, row, side);
        UNROLL
        for (int depth = 0; depth < 2; depth++) {
            metal::simdgroup_multiply_accumulate(quarter, quarter_of(left, row, depth),
                                                 quarter_of(right, depth, side), quarter);
        }
        sums.at[side][2 * row] = quarter.thread_elements()[0];
        sums.at[side][2 * row + 1] = quarter.thread_elements()[1];
    }
}

/* Metal has no copies that run in the background. */
FUNCTION void start_copy(threadgroup uchar *to, const device uchar *from, bool is_present) {
    uint4 words = {0u, 0u, 0u, 0u};
    if (is_present) {
        words = *(const device uint4 *)from;
    }
    *(threadgroup uint4 *)to = words;
}

FUNCTION void close_copies() {}

template <int LATER> FUNCTION void await_copies() {}

FUNCTION int uniform(int value) {
    return value;
}

FUNCTION uint union_of_lanes(uint bits) {
    UNROLL
    for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
        bits |= swap_lanes(bits, mask);
    }
    return bits;
}

FUNCTION float maximum(float a, float b) {
    return metal::fmax(a, b);
}

FUNCTION float power_of_two(float x) {
    return metal::precise::exp2(x);
}
