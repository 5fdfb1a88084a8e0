// How the totals of rescaling_matmul.cu, in registers, become its results.
#include "cuda/kernels/quantized/codes.cuh"
#include "cuda/kernels/quantized/elements.cuh"

constexpr int OWN_TOKENS = 2 * TOKEN_TILES;

// A lane's: for two neighbouring rows, and OWN_TOKENS of the tokens.
struct Totals {
    float values[2 * OWN_TOKENS];

    FUNCTION float &at(int own, int lower) {
        return values[own / 2 * 4 + lower * 2 + own % 2];
    }
};

FUNCTION int token_offset(int own) {
    return own / 2 * 8 + own % 2;
}

// The addend may be the destination, so the compiler cannot move a load of it ahead of a store:
// both of these load several first.
FUNCTION void store_pairs(const Arguments &arguments, Totals &totals, int row, int token) {
    constexpr int BATCH = 16;
    const mpsx_cuda_matrix &addend = arguments.addend, &out = arguments.out;
    const char *from = addend.data + 2 * (token * addend.token_stride + row);
    char *to = out.data + 2 * (token * out.token_stride + row);
    int tokens = arguments.tokens - token;
#pragma unroll
    for (int first = 0; first < OWN_TOKENS; first += BATCH) {
        if (addend.data) {
            unsigned addends[BATCH] = {};
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                int offset = token_offset(first + i);
                if (offset < tokens) {
                    addends[i] = *(const unsigned *)(from + 2 * offset * addend.token_stride);
                }
            }
#pragma unroll
            for (int i = 0; i < 2 * BATCH; i++) {
                totals.at(first + i / 2, i % 2) +=
                    arguments.beta * float_from(addends[i / 2] >> i % 2 * 16, HALF);
            }
        }
#pragma unroll
        for (int own = first; own < first + BATCH; own++) {
            unsigned both = round_to_halves(totals.at(own, 0), totals.at(own, 1), HALF);
            if (token_offset(own) < tokens) {
                *(unsigned *)(to + 2 * token_offset(own) * out.token_stride) = both;
            }
        }
    }
}

// The products pass through local memory, which keeps this rarer code short.
FUNCTION void store_singly(const Arguments &arguments, Totals &totals, int row, int token,
                           bool are_finite) {
    constexpr int BATCH = 16;
    float products[2 * OWN_TOKENS];
#pragma unroll
    for (int i = 0; i < 2 * OWN_TOKENS; i++) {
        products[i] = totals.at(i / 2, i % 2);
    }
    auto exists = [&](int i) {
        return token + token_offset(i / 2) < arguments.tokens && row + i % 2 < arguments.rows;
    };
#pragma unroll 1
    for (int i = 0; i < 2 * OWN_TOKENS && !are_finite; i++) {
        if (exists(i) && !is_finite(products[i])) {
            products[i] = arguments.alpha *
                          dequantized_sum(arguments, token + token_offset(i / 2), row + i % 2);
        }
    }
#pragma unroll 1
    for (int first = 0; first < 2 * OWN_TOKENS; first += BATCH) {
        float batch[BATCH];
        unsigned addends[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            batch[i] = products[first + i];
            addends[i] =
                exists(first + i)
                    ? load_addend(arguments, token + token_offset((first + i) / 2), row + i % 2)
                    : 0;
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (exists(first + i)) {
                store_result(arguments, token + token_offset((first + i) / 2), row + i % 2,
                             batch[i], addends[i]);
            }
        }
    }
}

FUNCTION void store_results(const Arguments &arguments, Totals &totals, const float (&units)[2],
                            int row, int token) {
    float zeros[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * OWN_TOKENS; i++) {
        float &total = totals.at(i / 2, i % 2);
        total = total * units[i % 2] * arguments.alpha;
        if (token_offset(i / 2) < arguments.tokens - token) {
            zeros[i % 2] = fmaf(total, 0, zeros[i % 2]);
        }
    }
    bool are_finite = zeros[0] + zeros[1] == 0;
    if (row >= arguments.rows) {
        return;
    }
    if (are_finite && arguments.results_are_wide) {
        store_pairs(arguments, totals, row, token);
    } else {
        store_singly(arguments, totals, row, token, are_finite);
    }
}
