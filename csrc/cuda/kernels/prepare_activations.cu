// Lays out activations of any dtype and strides for the quantized product, with the sum of each
// span. A float32 becomes three bfloat16 terms that add up to it. A warp does one step of a token.

constexpr int PER_LANE = MPSX_CUDA_PREPARED_STEP / 32;

INLINE long long place_of_pair(const mpsx_cuda_prepare_arguments &arguments, int token, int term,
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

extern "C" __global__ void prepare_activations(const mpsx_cuda_prepare_arguments arguments) {
    let_next_kernel_start();
    unsigned warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned steps = arguments.padded_depth / MPSX_CUDA_PREPARED_STEP;
    int token = warp / steps, first = warp % steps * MPSX_CUDA_PREPARED_STEP + lane * PER_LANE;
    wait_for_earlier_kernels();
    if (token >= arguments.tokens) {
        return;
    }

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

    for (int distance = 1; distance * PER_LANE < arguments.span; distance *= 2) {
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    }
    if (first % arguments.span == 0) {
        arguments.sums[(long long)(first / arguments.span) * arguments.sums_stride + token] = sum;
    }
}
