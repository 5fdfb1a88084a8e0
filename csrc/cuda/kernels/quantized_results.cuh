// How the quantized product's totals, in shared memory, become its results.
#include "cuda/kernels/quantized_stages.cuh"

// Each defines a Decoder, and `dequantize`.
#if HAS_TABLE
#include "cuda/kernels/quantized_table.cuh"
#else
#include "cuda/kernels/quantized_codes.cuh"
#endif

// Adds up the parts of the depth, in a fixed order.
FUNCTION float total_of(const float *totals, int token, int row) {
    float sum = 0;
#pragma unroll
    for (int part = 0; part < DEPTH_WARPS; part++) {
        sum += totals[(token * DEPTH_WARPS + part) * TOTAL_PITCH + row];
    }
    return sum;
}

FUNCTION float dequantized_sum(const Arguments &arguments, int token, int row) {
    constexpr int PER_WORD = 32 / CODE_BITS;
    const mpsx_cuda_matrix &source = arguments.source;
    const char *row_codes = arguments.codes + (long long)row * arguments.code_row_bytes;
    float sum = 0;
#pragma unroll 1
    for (int first = 0; first < arguments.depth && sum == sum; first += PER_WORD) {
        unsigned codes = ((const unsigned *)row_codes)[first / PER_WORD];
        Extras extras;
        extras.load(arguments, row, first / SPAN);
        float part = 0;
#pragma unroll 2
        for (int i = 0; i < PER_WORD; i++) {
            unsigned bits =
                load_bits(source.data, index_in(source, token, first + i), source.dtype);
            part += float_from(bits, source.dtype) * dequantize(arguments, extras, codes, i);
        }
        sum += part;
    }
    return sum;
}

FUNCTION unsigned load_addend(const Arguments &arguments, int token, int row) {
    const mpsx_cuda_matrix &addend = arguments.addend;
    return addend.data ? load_bits(addend.data, index_in(addend, token, row), addend.dtype) : 0;
}

FUNCTION void store_result(const Arguments &arguments, int token, int row, float product,
                           unsigned addend) {
    if (arguments.addend.data) {
        product += arguments.beta * float_from(addend, arguments.addend.dtype);
    }
    store_float(arguments.out.data, index_in(arguments.out, token, row), arguments.out.dtype,
                product);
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
