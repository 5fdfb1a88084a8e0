// Lays out activations of any dtype and strides for the quantized product, with the sum of each
// span. A float32 becomes three bfloat16 terms that add up to it. A warp does one step of a token,
// or of several if it only reorders them.
#include "cuda/kernels/barriers.cuh"
#include "cuda/kernels/floats.cuh"

constexpr int PER_LANE = MPSX_CUDA_PREPARED_STEP / 32;

FUNCTION long long place_of_pair(const mpsx_cuda_prepare_arguments &arguments, int token, int term,
                                 int pair) {
    int tokens = arguments.block_tokens, terms = arguments.term_count;
    if (tokens == 0) {
        return ((long long)token * terms + term) * (arguments.padded_depth / 2) + pair;
    }
    // A lane's 4 neighbouring pairs of codes meet the same place in 4 columns.
    long long column =
        (long long)(token / tokens) * (arguments.padded_depth / 8) + pair / 16 * 4 + pair % 4;
    return ((column * terms + term) * tokens + token % tokens) * 4 + pair / 4 % 4;
}

FUNCTION void store_sum(const mpsx_cuda_prepare_arguments &arguments, int token, int first,
                        float sum, int per_lane) {
    for (int distance = 1; distance * per_lane < arguments.span; distance *= 2) {
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    }
    if (first % arguments.span != 0 || token >= arguments.tokens) {
        return;
    }
    long long span = first / arguments.span;
    if (arguments.splits_sums) {
        unsigned terms = take_term(sum, BFLOAT16);
        terms |= take_term(sum, BFLOAT16) << 16;
        ((unsigned *)arguments.sums)[(span / 4 * arguments.sums_stride + token) * 4 + span % 4] =
            terms;
    } else {
        arguments.sums[span * arguments.sums_stride + token] = sum;
    }
}

FUNCTION void convert(const mpsx_cuda_prepare_arguments &arguments, int token, int first) {
    const mpsx_cuda_matrix &source = arguments.source;
    unsigned bits[PER_LANE];
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
        int column = min(first + i, arguments.depth - 1);
        bits[i] = load_bits(source.data, index_in(source, token, column), source.dtype);
    }
    float values[PER_LANE], sum = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
        values[i] = first + i < arguments.depth ? float_from(bits[i], source.dtype) : 0;
        sum += values[i];
    }

    for (int term = 0; term < arguments.term_count; term++) {
#pragma unroll
        for (int i = 0; i < PER_LANE; i += 2) {
            ((unsigned *)arguments.terms)[place_of_pair(arguments, token, term, (first + i) / 2)] =
                take_term(values[i], arguments.half_dtype) |
                take_term(values[i + 1], arguments.half_dtype) << 16;
        }
    }

    store_sum(arguments, token, first, sum, PER_LANE);
}

// A lane takes 32 of the depth, as 4 by 4 pairs, and transposes them.
FUNCTION void reorder(const mpsx_cuda_prepare_arguments &arguments, int token, int first) {
    const mpsx_cuda_matrix &source = arguments.source;
    unsigned pairs[4][4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (token < arguments.tokens && first + 8 * i < arguments.depth) {
            *(uint4 *)pairs[i] =
                ((const uint4 *)(source.data + 2 * index_in(source, token, first)))[i];
        }
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        ((uint4 *)arguments.terms)[place_of_pair(arguments, token, 0, first / 2 + i) / 4] = {
            pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]};
#pragma unroll
        for (int j = 0; j < 8; j++) {
            unsigned bits = pairs[i][j / 2] >> j % 2 * 16;
            sum += arguments.half_dtype == FLOAT16 ? float_from(bits, FLOAT16)
                                                   : float_from(bits, BFLOAT16);
        }
    }
    store_sum(arguments, token, first, sum, 32);
}

extern "C" __global__ void prepare_activations(const mpsx_cuda_prepare_arguments arguments) {
    start_next_kernel();
    unsigned warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned steps = arguments.padded_depth / MPSX_CUDA_PREPARED_STEP;
    int token = warp / steps * (arguments.only_reorders ? MPSX_CUDA_REORDERED_TOKENS : 1);
    int first = warp % steps * MPSX_CUDA_PREPARED_STEP;
    follow_earlier_kernels();
    if (token >= arguments.tokens) {
        return;
    }
    if (arguments.only_reorders) {
        reorder(arguments, token + lane / 4, first + lane % 4 * 32);
    } else {
        convert(arguments, token, first + lane * PER_LANE);
    }
}
