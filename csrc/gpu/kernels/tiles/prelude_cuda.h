/* The tile layer over mma.sync. A float32 operand is three bfloat16 terms that add up to it. */
#include "gpu/kernels/tiles/fragment.h"
#include "gpu/kernels/tiles/instructions_cuda.h"

#define HAS_TENSOR_CORES 1
#define FAR_NEIGHBOUR 2

FUNCTION int tile_row(int lane) {
    return lane / 4;
}

FUNCTION int tile_column(int lane) {
    return lane % 4 * 2;
}

constexpr int FACTOR_TERMS = TILE_DTYPE == FLOAT32 ? 3 : 1;

/* Pairs of halves, in the order of the instruction's registers. */
struct Factor {
    uint terms[FACTOR_TERMS][4];
};

FUNCTION void set_pair(Factor &factor, int index, float first, float second) {
    UNROLL
    for (int term = 0; term < FACTOR_TERMS; term++) {
        if constexpr (TILE_DTYPE == FLOAT32) {
            uint low = float_to_bits(first), high = float_to_bits(second);
            factor.terms[term][index] = __byte_perm(low, high, 0x7632);
            first -= float_from_bits(low & 0xffff0000);
            second -= float_from_bits(high & 0xffff0000);
        } else {
            factor.terms[term][index] = encode_pair(first, second, TILE_DTYPE);
        }
    }
}

FUNCTION Factor as_left(Fragment tile) {
    Factor left;
    UNROLL
    for (int i = 0; i < 4; i++) {
        set_pair(left, i, tile.at[i / 2][i % 2 * 2], tile.at[i / 2][i % 2 * 2 + 1]);
    }
    return left;
}

FUNCTION Factor pairs_as_left(const RawRun<2> *pairs) {
    if constexpr (TILE_DTYPE == FLOAT32) {
        return as_left(decode_fragment(pairs));
    } else {
        return {{{pairs[0].words[0], pairs[1].words[0], pairs[2].words[0], pairs[3].words[0]}}};
    }
}

/* Registers 0 and 1 are the first 8 columns. A lane holds them as it would rows. */
template <bool ALONG_DEPTH> FUNCTION Factor load_right(const uchar *tile, int pitch, int lane) {
    Factor right;
    if constexpr (TILE_DTYPE == FLOAT32) {
        Fragment transposed = load_fragment((const uchar *)__builtin_assume_aligned(tile, 16),
                                            ALONG_DEPTH ? pitch : 4, ALONG_DEPTH ? 4 : pitch,
                                            tile_row(lane), tile_column(lane));
        UNROLL
        for (int i = 0; i < 4; i++) {
            const float *pair = &transposed.at[i % 2][i / 2 * 2];
            set_pair(right, i, pair[0], pair[1]);
        }
    } else if constexpr (ALONG_DEPTH) {
        load_matrices(right.terms[0],
                      tile + (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16);
    } else {
        load_matrices<true>(right.terms[0], tile + lane % 16 * pitch + lane / 16 * 16);
    }
    return right;
}

FUNCTION void multiply_terms(Fragment &sums, const uint (&left)[4], const uint (&right)[4]) {
    constexpr int DTYPE = TILE_DTYPE == FLOAT16 ? FLOAT16 : BFLOAT16;
    warp_multiply_add<DTYPE>(sums.at[0], left, right[0], right[1]);
    warp_multiply_add<DTYPE>(sums.at[1], left, right[2], right[3]);
}

/* The tensor cores truncate their sums, which float32 would show over a long depth. So each tile's
 * products start from 0, the smallest first, and are then added with rounding. */
FUNCTION void multiply_float32(Fragment &sums, Factor left, Factor right) {
    Fragment products = {};
    UNROLL
    for (int order = FACTOR_TERMS - 1; order > 0; order--) {
        UNROLL
        for (int term = 0; term <= order; term++) {
            multiply_terms(products, left.terms[term], right.terms[order - term]);
        }
    }
#ifndef MAY_LOSE_INFINITIES
    /* The lesser terms of an infinity are NaN. This leaves the result to the first terms. */
    UNROLL
    for (int j = 0; j < 8; j++) {
        products.at[j / 4][j % 4] = fmaxf(products.at[j / 4][j % 4], -3e38f);
    }
#endif
    multiply_terms(products, left.terms[0], right.terms[0]);
    UNROLL
    for (int j = 0; j < 8; j++) {
        sums.at[j / 4][j % 4] += products.at[j / 4][j % 4];
    }
}

FUNCTION void multiply_tiles(Fragment &sums, Factor left, Factor right) {
    if constexpr (TILE_DTYPE == FLOAT32) {
        multiply_float32(sums, left, right);
    } else {
        multiply_terms(sums, left.terms[0], right.terms[0]);
    }
}

FUNCTION int uniform(int value) {
    return __shfl_sync(0xffffffffu, value, 0);
}

FUNCTION uint union_of_lanes(uint bits) {
    return __reduce_or_sync(0xffffffffu, bits);
}

FUNCTION float maximum(float a, float b) {
    return fmaxf(a, b);
}

FUNCTION float power_of_two(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}
