// out (tokens, rows) = activations (tokens, depth) @ weights (rows, depth).T, on tensor cores.
//
// The codes, centered on 0, are exact in a half type, and are multiplied as they are. Over a span
// of the depth that lies within one group, a weight is scale * code + offset, so the span adds
//     scale * sum(code * activation) + offset * sum(activation)
// to a float32 total. No weight is ever rounded. With a table, entries take the place of codes.
//
// That equals the sum over the dequantized weights only while every term is finite, those of the
// padding too. So a result that comes out infinite or NaN is made again, a weight at a time.
//
// A block owns ROWS rows and TOKENS tokens, and streams the depth through shared memory in stages.
// Its first warps divide all three and multiply, and the others load. quantized_variant.c defines
// the capitalized choices, and the layout of shared memory.
#include "cuda/kernels/quantized/instructions.cuh"
#include "cuda/kernels/quantized/results.cuh"

// Element i of a tile's sums is for row lane / 4 + i / 2 * 8 and token lane % 4 * 2 + i % 2.
using Sums = float[ROW_TILES][TOKEN_TILES][4];
using Weights = TileWeights[ROW_TILES];

struct Warp {
    const Block &block;
    int lane, first_row, first_token, depth_part;
    Sums totals = {};

    FUNCTION explicit Warp(const Block &owner) : block(owner), lane(threadIdx.x % 32) {
        unsigned warp = warp_number();
        first_row = warp % ROW_WARPS * 16 * ROW_TILES;
        first_token = warp / ROW_WARPS % TOKEN_WARPS * 8 * TOKEN_TILES;
        depth_part = warp / (ROW_WARPS * TOKEN_WARPS);
    }

    FUNCTION float2 factors_of(int slot, int span, int tile, int lower) const {
        int row = first_row + 16 * tile + lane / 4 + 8 * lower;
        return block.factors(slot)[row * FACTOR_PITCH + span];
    }

    // `nibbles` carries the odd chunks' codes over from the even ones.
    FUNCTION void decode_tile(const Decoder &decoder, int slot, int chunk, int tile,
                              unsigned (&nibbles)[4], TileWeights &weights) const {
        int byte = (depth_part * WARP_DEPTH + chunk * CHUNK) * CODE_BITS / 8;
        const char *codes = block.codes(slot) + (first_row + 16 * tile) * CODE_PITCH + byte;
        if (CODE_BITS == 4 && chunk % 2 == 0) {
            load_matrices(nibbles, codes + lane % 16 * CODE_PITCH + lane / 16 * 16);
        }
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            const uint2 *bytes = (const uint2 *)(codes + (lane / 4 + 8 * lower) * CODE_PITCH);
            uint2 own = CODE_BITS == 8 ? bytes[lane % 4] : uint2{nibbles[chunk % 2 * 2 + lower]};
            decoder.decode(own, chunk, lower, weights);
        }
    }

    FUNCTION void decode(const Decoder &decoder, int slot, int chunk,
                         unsigned (&nibbles)[ROW_TILES][4], Weights &weights) const {
#pragma unroll
        for (int tile = 0; tile < ROW_TILES; tile++) {
            decode_tile(decoder, slot, chunk, tile, nibbles[tile], weights[tile]);
        }
    }

    FUNCTION void add_span(int slot, int span, const Sums &products,
                           const float (&sums)[TOKEN_TILES][4], int first_column, int columns) {
#pragma unroll
        for (int column = first_column; column < first_column + columns; column++) {
            float2 sum = {sums[column][0], sums[column][1]};
            if constexpr (SUM_BYTES > 0) {
                int token = first_token + 8 * column + lane % 4 * 2;
                sum = *(const float2 *)(block.sums(slot) + span * TOKENS + token);
            }
#pragma unroll
            for (int j = 0; j < 4 * ROW_TILES; j++) {
                int tile = j / 4, i = j % 4;
                float2 factors = factors_of(slot, span, tile, i / 2);
                totals[tile][column][i] += factors.x * products[tile][column][i];
                if constexpr (HAS_OFFSET) {
                    totals[tile][column][i] += factors.y * (i % 2 ? sum.y : sum.x);
                }
            }
        }
    }

#if WARP_GROUPS
    // Four warps multiply together, 64 tokens at a time, and read the activations in place. The
    // products of the first tokens are added up while the rest are still being made.
    FUNCTION void multiply_span(const Decoder &decoder, int slot, int span,
                                unsigned (&nibbles)[ROW_TILES][4]) {
        constexpr int CHUNKS = SPAN / CHUNK, PARTS = TOKEN_TILES / 8;
        constexpr int COLUMN_BYTES = TERMS * TOKENS * 16; // 8 of the depth
        Weights weights[CHUNKS];
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            decode(decoder, slot, span * CHUNKS + chunk, nibbles, weights[chunk]);
        }
        Descriptor activations = describe_blocks(
            block.activations(slot) + depth_part * WARP_DEPTH / 8 * COLUMN_BYTES + first_token * 16,
            COLUMN_BYTES);
        Sums products = {};
        begin_group_products();
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
#pragma unroll
            for (int i = 0; i < 2 * CHUNKS * TERMS; i++) {
                int half = i / TERMS, term = i % TERMS;
                int byte = (span * CHUNKS * 2 + half) * 2 * COLUMN_BYTES +
                           (term * TOKENS + part * 64) * 16;
#pragma unroll
                for (int j = 0; j < ROW_TILES * CODE_TERMS; j++) {
                    int tile = j % ROW_TILES, code_term = j / ROW_TILES;
                    group_multiply_add<HALF, 64>(products[tile][8 * part],
                                                 weights[half / 2][tile][code_term][half % 2],
                                                 activations + byte / 16, i + code_term > 0);
                }
            }
            close_product_group();
        }
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            part + 1 < PARTS ? wait_for_products<1>() : wait_for_products<0>();
#pragma unroll
            for (int tile = 0; tile < ROW_TILES; tile++) {
                pin_sums<64>(products[tile][8 * part]);
            }
            add_span(slot, depth_part * WARP_DEPTH / SPAN + span, products, {}, 8 * part, 8);
        }
    }
#else
    // Tokens past the last are never stored. With a table, their lanes spare shared memory a load.
    FUNCTION uint4 load_activations(int slot, int chunk, int column, int term) const {
        int token = first_token + 8 * column + lane / 4;
        if (HAS_TABLE && token >= block.tokens) {
            return {};
        }
        int depth = term * STAGE_DEPTH + depth_part * WARP_DEPTH + chunk * CHUNK + lane % 4 * 8;
        int row = HAS_TABLE ? token : min(token, block.tokens - 1);
        return *(const uint4 *)(block.activations(slot) + row * TOKEN_PITCH + depth * 2);
    }

    FUNCTION void multiply(int slot, int chunk, const Weights &weights,
                           Sums (&products)[CODE_TERMS], float (&sums)[TOKEN_TILES][4]) const {
        constexpr unsigned ONES = HALF == FLOAT16 ? 0x3c003c00 : 0x3f803f80;
#pragma unroll
        for (int i = 0; i < TOKEN_TILES * TERMS; i++) {
            int column = i % TOKEN_TILES;
            uint4 x = load_activations(slot, chunk, column, i / TOKEN_TILES);
#pragma unroll
            for (int half = 0; half < 2; half++) {
#pragma unroll
                for (int j = 0; j < ROW_TILES * CODE_TERMS; j++) {
                    int tile = j / CODE_TERMS, part = j % CODE_TERMS;
                    warp_multiply_add<HALF>(products[part][tile][column], weights[tile][part][half],
                                            half ? x.z : x.x, half ? x.w : x.y);
                }
            }
            if constexpr (HAS_OFFSET && SUM_BYTES == 0) {
                warp_multiply_add<HALF>(sums[column], {ONES, ONES, ONES, ONES}, x.x, x.y);
                warp_multiply_add<HALF>(sums[column], {ONES, ONES, ONES, ONES}, x.z, x.w);
            }
        }
    }

    // A table gives a tile for the upper rows and one for the lower, each with its high terms above
    // its low ones. This adds those up, into the first.
    static FUNCTION void join_terms(Sums (&products)[CODE_TERMS]) {
#pragma unroll
        for (int j = 0; j < 4 * ROW_TILES * TOKEN_TILES; j++) {
            int i = j % 4, tile = j / 4 % ROW_TILES, column = j / 4 / ROW_TILES;
            const float *terms = products[i / 2 % CODE_TERMS][tile][column];
            products[0][tile][column][i] = terms[i % 2] + terms[i % 2 + 2];
        }
    }

    FUNCTION void multiply_span(const Decoder &decoder, int slot, int span,
                                unsigned (&nibbles)[ROW_TILES][4]) {
        Sums products[CODE_TERMS] = {};
        float sums[TOKEN_TILES][4] = {};
#pragma unroll
        for (int chunk = span * SPAN / CHUNK; chunk < (span + 1) * SPAN / CHUNK; chunk++) {
            Weights weights;
            decode(decoder, slot, chunk, nibbles, weights);
            multiply(slot, chunk, weights, products, sums);
        }
        if constexpr (HAS_TABLE) {
            join_terms(products);
        }
        add_span(slot, depth_part * WARP_DEPTH / SPAN + span, products[0], sums, 0, TOKEN_TILES);
    }
#endif

    FUNCTION void add_slot(const Decoder &decoder, int slot) {
        unsigned nibbles[ROW_TILES][4];
#pragma unroll
        for (int span = 0; span < WARP_DEPTH / SPAN; span++) {
            multiply_span(decoder, slot, span, nibbles);
        }
    }

    // Returns the sum of their magnitudes.
    FUNCTION float share_totals(float *shared) const {
        float magnitudes[2 * ROW_TILES] = {}; // for each of the lane's rows
#pragma unroll
        for (int j = 0; j < 4 * ROW_TILES * TOKEN_TILES; j++) {
            int i = j % 4, tile = j / 4 % ROW_TILES, column = j / 4 / ROW_TILES;
            int token = first_token + 8 * column + lane % 4 * 2 + i % 2;
            int row = first_row + 16 * tile + lane / 4 + i / 2 * 8;
            float total = totals[tile][column][i];
            if (token < block.tokens) {
                shared[(token * DEPTH_WARPS + depth_part) * TOTAL_PITCH + row] = total;
                magnitudes[2 * tile + i / 2] += fabsf(total);
            }
        }
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 2 * ROW_TILES; i++) {
            sum += first_row + 8 * i + lane / 4 < block.rows ? magnitudes[i] : 0;
        }
        return sum;
    }
};

FUNCTION void multiply_stages(const Block &block) {
    const Decoder decoder(block.arguments);
    Warp warp(block);
    follow_earlier_kernels();
#pragma unroll 1
    for (int stage = 0, slot = 0, round = 0; stage < block.stages; stage++) {
        wait_at(block.filled(slot), round);
        warp.add_slot(decoder, slot);
        arrive(block.emptied(slot));
        if (++slot == STAGES) {
            slot = 0;
            round++;
        }
    }

    float *totals = (float *)block.codes(0);
    synchronize_first<THREADS>();
    float alpha = block.arguments.alpha * decoder.unit;
    // No result is greater than the greatest of the threads' bounds.
    float bound = warp.share_totals(totals) * (2 * DEPTH_WARPS) * alpha;
    if (__builtin_expect(!all_of_first<THREADS>(is_finite(bound)), false)) {
        check_and_write_results(block, totals, alpha);
    } else if (TOKENS * ROWS >= 8 * THREADS && block.arguments.results_are_wide) {
        write_wide_results(block, totals, alpha);
    } else {
        write_results(block, totals, alpha);
    }
}

// With three warp groups, a thread starts with 168 registers. Those that multiply need more.
#define MOVES_REGISTERS                                                                            \
    (WARP_GROUPS && ROW_WARPS * TOKEN_WARPS * DEPTH_WARPS == 8 && ROW_TILES * TOKEN_TILES > 8)

extern "C" __global__ void __launch_bounds__(THREADS + 32 * LOADING_WARPS, RESIDENT_BLOCKS)
    quantized_matmul(const __grid_constant__ Arguments arguments) {
    start_next_kernel();
    // Blocks that read the same weights are neighbours, so that they run at the same time.
    unsigned token_blocks = (arguments.tokens + TOKENS - 1u) / TOKENS;
    int first_row = blockIdx.x / token_blocks * ROWS;
    int first_token = blockIdx.x % token_blocks * TOKENS;
    const Block block = {arguments,
                         first_row,
                         first_token,
                         min(ROWS, arguments.rows - first_row),
                         min(TOKENS, arguments.tokens - first_token),
                         (int)((arguments.depth + STAGE_DEPTH - 1u) / STAGE_DEPTH)};
    if (threadIdx.x < STAGES) {
        create_barrier(block.filled(threadIdx.x), 32);
        create_barrier(block.emptied(threadIdx.x), THREADS);
    }
    __syncthreads();

    int slot = warp_number() - THREADS / 32;
    if (slot < 0) {
#if MOVES_REGISTERS
        grow_registers<216>();
#endif
        multiply_stages(block);
    } else {
#if MOVES_REGISTERS
        shrink_registers<72>();
#endif
        if (slot < STAGES) {
            keep_slot_filled(block, slot);
        }
    }
}
