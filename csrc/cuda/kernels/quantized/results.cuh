// How the quantized product's totals, in shared memory, become its results.
#include "cuda/kernels/quantized/stages.cuh"

// Each defines a Decoder, and `dequantize`.
#if HAS_TABLE
#include "cuda/kernels/quantized/table.cuh"
#else
#include "cuda/kernels/quantized/codes.cuh"
#endif

#include "cuda/kernels/quantized/elements.cuh"

// Adds up the parts of the depth, in a fixed order.
FUNCTION float total_of(const float *totals, int token, int row) {
    float sum = 0;
#pragma unroll
    for (int part = 0; part < DEPTH_WARPS; part++) {
        sum += totals[(token * DEPTH_WARPS + part) * TOTAL_PITCH + row];
    }
    return sum;
}

// The addend may be the destination, so the compiler cannot move a load of it ahead of a store:
// load several first.
FUNCTION void write_results(const Block &block, const float *totals, float alpha) {
    constexpr int BATCH = TOKENS * ROWS >= 8 * THREADS ? 8 : 1;
    const Arguments &arguments = block.arguments;
    static_assert(THREADS % ROWS == 0);
    constexpr int TOKEN_STEP = THREADS / ROWS;
    int row = threadIdx.x % ROWS;
    if (row >= block.rows) {
        return;
    }
#pragma unroll 1
    for (int first = threadIdx.x / ROWS; first < block.tokens; first += BATCH * TOKEN_STEP) {
        unsigned addends[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH && arguments.addend.data; i++) {
            int token = block.first_token + min(first + i * TOKEN_STEP, block.tokens - 1);
            addends[i] = load_addend(arguments, token, block.first_row + row);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            int token = first + i * TOKEN_STEP;
            if (token < block.tokens) {
                store_result(arguments, block.first_token + token, block.first_row + row,
                             alpha * total_of(totals, token, row), addends[i]);
            }
        }
    }
}

// The same, four rows at a time, for a wide `out` of HALF and an addend that is absent or alike.
FUNCTION void write_wide_results(const Block &block, const float *totals, float alpha) {
    constexpr int ACROSS = ROWS / 4, TOKEN_STEP = THREADS / ACROSS, BATCH = 4;
    const Arguments &arguments = block.arguments;
    const mpsx_cuda_matrix &addend = arguments.addend, &out = arguments.out;
    int row = threadIdx.x % ACROSS * 4, tokens = row < block.rows ? block.tokens : 0;
#pragma unroll 1
    for (int first = threadIdx.x / ACROSS; first < tokens; first += BATCH * TOKEN_STEP) {
        uint2 addends[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH && addend.data; i++) {
            int token = block.first_token + min(first + i * TOKEN_STEP, tokens - 1);
            addends[i] = *(const uint2 *)(addend.data + 2 * (token * addend.token_stride +
                                                             block.first_row + row));
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            int token = min(first + i * TOKEN_STEP, tokens - 1);
            float results[4];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                results[j] = alpha * total_of((const float *)__builtin_assume_aligned(totals, 16),
                                              token, row + j);
                if (addend.data) {
                    unsigned bits = (j < 2 ? addends[i].x : addends[i].y) >> j % 2 * 16;
                    results[j] += arguments.beta * float_from(bits, HALF);
                }
            }
            if (first + i * TOKEN_STEP < tokens) {
                long long at =
                    (block.first_token + token) * out.token_stride + block.first_row + row;
                *(uint2 *)(out.data + 2 * at) = {round_to_halves(results[0], results[1], HALF),
                                                 round_to_halves(results[2], results[3], HALF)};
            }
        }
    }
}

// The same, for a block in which some results may not be finite.
FUNCTION void check_and_write_results(const Block &block, const float *totals, float alpha) {
    const Arguments &arguments = block.arguments;
#pragma unroll 1
    for (int i = threadIdx.x; i < block.tokens * block.rows; i += THREADS) {
        float product = alpha * total_of(totals, i / block.rows, i % block.rows);
        int token = block.first_token + i / block.rows, row = block.first_row + i % block.rows;
        if (!is_finite(product)) {
            product = arguments.alpha * dequantized_sum(arguments, token, row);
        }
        store_result(arguments, token, row, product, load_addend(arguments, token, row));
    }
}
