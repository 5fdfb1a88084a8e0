// The product of matmul.cu on Hopper, for 4-bit affine codes and up to TOKENS tokens of HALF.
//
// With so few tokens the time goes on reading the weights, so those stream through shared memory
// by tensor copies, which start before the earlier kernel has ended. Every block reads all its
// tokens' activations, so it takes many rows, and the blocks of a cluster divide the depth.
//
// A block works in laps of LAP_DEPTH. Each warp multiplies 16 rows, and beforehand stages a share
// of the lap's activations. quantized_few_tokens.c defines the capitalized choices.
#include "cuda/kernels/clusters.cuh"
#include "cuda/kernels/quantized/codes.cuh"
#include "cuda/kernels/quantized/elements.cuh"
#include "cuda/kernels/warp_groups.cuh"

constexpr int WARPS = ROWS / 16, THREADS = 32 * WARPS, TOKEN_TILES = TOKENS / 8;
// A row of a panel of codes.
constexpr int PANEL_DEPTH = 2 * PANEL_ROW_BYTES, PANEL_BYTES = ROWS * PANEL_ROW_BYTES;
constexpr int PANELS = LAP_DEPTH / PANEL_DEPTH, SPANS = LAP_DEPTH / SPAN;
// A warp stages activations in strips: 8 tokens by this much of the depth, which is whole spans.
constexpr int STRIP_DEPTH = 128, STRIP_CHUNKS = STRIP_DEPTH / CHUNK;
constexpr int STRIPS = TOKEN_TILES * LAP_DEPTH / STRIP_DEPTH;
constexpr int STRIPS_FOR_WARP = (STRIPS + WARPS - 1) / WARPS;
constexpr int COLUMN_BYTES = TOKENS * 16; // 8 of the depth

// A lap's activations, and their sum for each span and token.
struct Staged {
    char columns[LAP_DEPTH / 8][COLUMN_BYTES];
    float sums[SPANS][TOKENS];
};

// Shared memory holds the slots of codes, two laps of activations, a barrier for the inbox and for
// each slot, and then the inbox. `rank` is the block's place among the `splits` of its cluster.
struct Block {
    const Arguments &arguments;
    const TensorMap &codes;
    int rank, splits, first_row, first_lap, end_lap;

    FUNCTION char *panels(int slot) const {
        return (char *)shared_memory + slot * PANELS * PANEL_BYTES;
    }
    FUNCTION Staged &staged(int lap) const {
        return ((Staged *)panels(SLOTS))[lap & 1];
    }
    FUNCTION Barrier *received() const {
        return (Barrier *)((Staged *)panels(SLOTS) + 2);
    }
    FUNCTION Barrier *filled(int slot) const {
        return received() + 1 + slot;
    }
    // For the totals of a warp whose results this block writes, from one of the other blocks.
    FUNCTION float4 *inbox(int warp, int sender) const {
        return (float4 *)((char *)received() + BARRIER_BYTES) +
               (warp / splits * (splits - 1) + sender) * TOKEN_TILES * 32;
    }

    // One thread calls it. What lies outside the weight arrives as zeros.
    FUNCTION void fill(int slot, int lap) const {
        arrive_expecting(filled(slot), PANELS * PANEL_BYTES);
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            start_panel_copy(panels(slot) + panel * PANEL_BYTES, codes,
                             (lap * PANELS + panel) * PANEL_ROW_BYTES, first_row, filled(slot));
        }
    }
};

// Of a chunk, a lane holds 8 neighbouring codes in a word, and decodes code i together with code
// i + 4. So it also holds 8 neighbouring activations, and stores them in such pairs.
struct Activations {
    uint4 chunks[STRIPS_FOR_WARP][STRIP_CHUNKS];

    FUNCTION void load(const Arguments &arguments, int lap, int warp, int lane) {
#pragma unroll
        for (int i = 0; i < STRIPS_FOR_WARP; i++) {
            int strip = warp + i * WARPS, token = strip % TOKEN_TILES * 8 + lane / 4;
            int depth = lap * LAP_DEPTH + strip / TOKEN_TILES * STRIP_DEPTH + lane % 4 * 8;
            const char *from =
                arguments.activations + (long long)token * arguments.token_bytes + 2 * depth;
            int left = strip < STRIPS && token < arguments.tokens ? arguments.depth - depth : 0;
#pragma unroll
            for (int chunk = 0; chunk < STRIP_CHUNKS; chunk++) {
                chunks[i][chunk] = chunk * CHUNK < left
                                       ? __ldcg((const uint4 *)(from + 2 * chunk * CHUNK))
                                       : uint4{};
            }
        }
    }

    FUNCTION void store_strip(Staged &staged, int i, int strip, int lane) const {
        constexpr unsigned ONES = HALF == FLOAT16 ? 0x3c003c00 : 0x3f803f80;
        int first_token = strip % TOKEN_TILES * 8, first_chunk = strip / TOKEN_TILES * STRIP_CHUNKS;
        float sums[STRIP_DEPTH / SPAN][4] = {};
#pragma unroll
        for (int chunk = 0; chunk < STRIP_CHUNKS; chunk++) {
            uint4 x = chunks[i][chunk];
            store_matrices(&staged.columns[(first_chunk + chunk) * 4 + lane / 8]
                                          [(first_token + lane % 8) * 16],
                           {__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632),
                            __byte_perm(x.y, x.w, 0x5410), __byte_perm(x.y, x.w, 0x7632)});
            if constexpr (HAS_OFFSET) {
                float (&sum)[4] = sums[chunk * CHUNK / SPAN];
                warp_multiply_add<HALF>(sum, {ONES, ONES, ONES, ONES}, x.x, x.y);
                warp_multiply_add<HALF>(sum, {ONES, ONES, ONES, ONES}, x.z, x.w);
            }
        }
#pragma unroll
        for (int span = 0; span < STRIP_DEPTH / SPAN && HAS_OFFSET && lane < 4; span++) {
            float *own = &staged.sums[first_chunk * CHUNK / SPAN + span][first_token + 2 * lane];
            *(float2 *)own = {sums[span][0], sums[span][1]};
        }
    }

    FUNCTION void store(Staged &staged, int warp, int lane) const {
#pragma unroll
        for (int i = 0; i < STRIPS_FOR_WARP; i++) {
            if (STRIPS % WARPS == 0 || warp + i * WARPS < STRIPS) {
                store_strip(staged, i, warp + i * WARPS, lane);
            }
        }
        show_copies_to_products();
    }
};

// The four lanes that share two rows each load the extras of every fourth span.
constexpr int SPANS_FOR_LANE = (SPANS + 3) / 4;
using LapExtras = Extras[SPANS_FOR_LANE][2];
using LapFactors = float2[SPANS_FOR_LANE][2];

FUNCTION void load_extras(const Arguments &arguments, int lap, int row, int lane,
                          LapExtras &extras) {
    int last_span = (arguments.depth - 1u) / SPAN;
#pragma unroll
    for (int i = 0; i < 2 * SPANS_FOR_LANE; i++) {
        extras[i / 2][i % 2].load(arguments, min(row + i % 2 * 8, arguments.rows - 1),
                                  min(lap * SPANS + i / 2 * 4 + lane % 4, last_span));
    }
}

struct Warp {
    int warp, lane;
    unsigned flips;
    // Element 4 * t + i is for row lane / 4 + i / 2 * 8 and token 8 * t + lane % 4 * 2 + i % 2.
    float totals[TOKENS / 2] = {};

    FUNCTION explicit Warp(const Arguments &arguments)
        : warp(warp_number()), lane(threadIdx.x % 32),
          flips(keep_in_register(BASE | (arguments.code_signs & 0x00080008))) {}

    FUNCTION unsigned center(unsigned codes, int pair) const {
        return add_pairs<HALF>(mask_and_flip(codes >> 4 * pair, 0x000f000f, flips),
                               SIGNS | BASE | 0x00080008);
    }

    FUNCTION void add_span(const Staged &staged, int span, const LapFactors &factors,
                           const float (&products)[TOKENS / 2]) {
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            float2 own = factors[span / 4][lower];
            float scale = __shfl_sync(ALL_LANES, own.x, span % 4, 4);
            float offset = HAS_OFFSET ? __shfl_sync(ALL_LANES, own.y, span % 4, 4) : 0;
#pragma unroll
            for (int tile = 0; tile < TOKEN_TILES; tile++) {
                float *total = totals + 4 * tile + 2 * lower;
                total[0] += scale * products[4 * tile + 2 * lower];
                total[1] += scale * products[4 * tile + 2 * lower + 1];
                if constexpr (HAS_OFFSET) {
                    float2 sum = *(const float2 *)&staged.sums[span][8 * tile + lane % 4 * 2];
                    total[0] += offset * sum.x;
                    total[1] += offset * sum.y;
                }
            }
        }
    }

    // A chunk is decoded while the one before it is being multiplied.
    FUNCTION void multiply_lap(const char *panels, const Staged &staged,
                               const LapFactors &factors) {
        const char *row = panels + (16 * warp + lane % 16) * PANEL_ROW_BYTES;
        Descriptor columns = describe_blocks(staged.columns, COLUMN_BYTES);
        unsigned nibbles[4];
        float products[TOKENS / 2];
#pragma unroll
        for (int chunk = 0; chunk < LAP_DEPTH / CHUNK; chunk++) {
            constexpr int IN_PANEL = PANEL_DEPTH / CHUNK, IN_SPAN = SPAN / CHUNK;
            if (chunk % 2 == 0) {
                int piece = (chunk % IN_PANEL + lane / 16) ^ lane % 8;
                load_matrices(nibbles, row + chunk / IN_PANEL * PANEL_BYTES + 16 * piece);
            }
            unsigned weights[2][4];
#pragma unroll
            for (int i = 0; i < 8; i++) {
                weights[i / 4][i % 4] = center(nibbles[chunk % 2 * 2 + i % 2], i / 2);
            }
            if (chunk > 0 && chunk % IN_SPAN == 0) {
                pin_words(weights[0]);
                pin_words(weights[1]);
                finish_products(products);
                add_span(staged, chunk / IN_SPAN - 1, factors, products);
            }
            begin_group_products();
#pragma unroll
            for (int half = 0; half < 2; half++) {
                group_multiply_add<HALF, TOKENS>(products, weights[half],
                                                 columns + (2 * chunk + half) * COLUMN_BYTES / 8,
                                                 half + chunk % IN_SPAN > 0);
            }
            close_product_group();
        }
        finish_products(products);
        add_span(staged, SPANS - 1, factors, products);
    }

    static FUNCTION void finish_products(float (&products)[TOKENS / 2]) {
        wait_for_products<0>();
        pin_sums<TOKENS>(products);
    }
};

FUNCTION void multiply_laps(const Block &block, Warp &warp) {
    const Arguments &arguments = block.arguments;
    int row = block.first_row + 16 * warp.warp + warp.lane / 4;
    LapExtras extras;
    Activations activations;
    load_extras(arguments, block.first_lap, row, warp.lane, extras);
    // No earlier kernel still writes the weights, so they are loaded before this wait.
    follow_earlier_kernels();
    activations.load(arguments, block.first_lap, warp.warp, warp.lane);
#pragma unroll 1
    for (int lap = block.first_lap, slot = 0, round = 0; lap < block.end_lap; lap++) {
        activations.store(block.staged(lap), warp.warp, warp.lane);
        LapFactors factors;
#pragma unroll
        for (int i = 0; i < 2 * SPANS_FOR_LANE; i++) {
            factors[i / 2][i % 2] = extras[i / 2][i % 2].factors(arguments);
        }
        if (lap + 1 < block.end_lap) {
            activations.load(arguments, lap + 1, warp.warp, warp.lane);
            load_extras(arguments, lap + 1, row, warp.lane, extras);
        }
        __syncthreads();
        int next = lap - 1 + SLOTS;
        if (threadIdx.x == THREADS - 32 && lap > block.first_lap && next < block.end_lap) {
            block.fill((slot == 0 ? SLOTS : slot) - 1, next);
        }
        wait_at(block.filled(slot), round);
        warp.multiply_lap(block.panels(slot), block.staged(lap), factors);
        if (++slot == SLOTS) {
            slot = 0;
            round++;
        }
    }
}

// Of the cluster's blocks, `owner` adds up this warp's totals, in a fixed order.
FUNCTION void send_totals(const Block &block, const Warp &warp, int owner) {
    int sender = block.rank - owner - 1 + (block.rank < owner ? block.splits : 0);
#pragma unroll
    for (int tile = 0; tile < TOKEN_TILES; tile++) {
        const float *own = warp.totals + 4 * tile;
        send(owner, block.inbox(warp.warp, sender) + 32 * tile + warp.lane,
             {own[0], own[1], own[2], own[3]}, block.received());
    }
}

FUNCTION void receive_totals(const Block &block, Warp &warp) {
    wait_at(block.received(), 0);
#pragma unroll 1
    for (int sender = 0; sender < block.splits - 1; sender++) {
#pragma unroll
        for (int tile = 0; tile < TOKEN_TILES; tile++) {
            float4 part = block.inbox(warp.warp, sender)[32 * tile + warp.lane];
            float *own = warp.totals + 4 * tile;
            own[0] += part.x;
            own[1] += part.y;
            own[2] += part.z;
            own[3] += part.w;
        }
    }
}

// Where a lane's totals belong.
struct Places {
    const Arguments &arguments;
    int first_token, first_row;

    FUNCTION int token(int i) const {
        return first_token + i / 4 * 8 + i % 2;
    }
    FUNCTION int row(int i) const {
        return first_row + i % 4 / 2 * 8;
    }
    FUNCTION bool has(int i) const {
        return token(i) < arguments.tokens && row(i) < arguments.rows;
    }
    // For a matrix of that dtype with contiguous rows.
    FUNCTION char *address(const mpsx_cuda_matrix &matrix, int dtype, int i) const {
        int size = dtype == FLOAT32 ? 4 : 2;
        char *first = matrix.data + (first_token * matrix.token_stride + first_row) * size;
        return first + (i / 4 * 8 + i % 2) * size * matrix.token_stride + i % 4 / 2 * 8 * size;
    }
};

// The products rotate through the first place, so that they stay in registers.
FUNCTION void redo_what_is_not_finite(Places places, float (&products)[TOKENS / 2]) {
#pragma unroll 1
    for (int i = 0; i < TOKENS / 2; i++) {
        float product = products[0];
        if (!is_finite(product) && places.has(i)) {
            product = places.arguments.alpha *
                      dequantized_sum(places.arguments, places.token(i), places.row(i));
        }
#pragma unroll
        for (int j = 0; j < TOKENS / 2; j++) {
            products[j] = j + 1 < TOKENS / 2 ? products[j + 1] : product;
        }
    }
}

FUNCTION void write_results(const Block &block, Warp &warp) {
    const Arguments &arguments = block.arguments;
    Places places = {arguments, warp.lane % 4 * 2,
                     block.first_row + 16 * warp.warp + warp.lane / 4};
    unsigned addends[TOKENS / 2] = {};
#pragma unroll
    for (int i = 0; i < TOKENS / 2; i++) {
        if (ADDEND_DTYPE && places.has(i)) {
            addends[i] =
                load_bits(places.address(arguments.addend, ADDEND_DTYPE, i), 0, ADDEND_DTYPE);
        }
    }
    if (block.splits > 1) {
        receive_totals(block, warp);
    }
    float magnitude = 0;
#pragma unroll
    for (float &total : warp.totals) {
        total *= arguments.alpha;
        magnitude += fabsf(total);
    }
    if (__builtin_expect(!is_finite(magnitude), false)) {
        redo_what_is_not_finite(places, warp.totals);
    }
#pragma unroll
    for (int i = 0; i < TOKENS / 2; i++) {
        float addend = ADDEND_DTYPE ? arguments.beta * float_from(addends[i], ADDEND_DTYPE) : -0.0f;
        if (places.has(i)) {
            store_float(places.address(arguments.out, OUT_DTYPE, i), 0, OUT_DTYPE,
                        warp.totals[i] + addend);
        }
    }
}

// One thread calls it.
FUNCTION void start_block(const Block &block) {
    int owned_warps = (WARPS - block.rank + block.splits - 1) / block.splits;
    create_barrier(block.received(), 1);
    arrive_expecting(block.received(), owned_warps * (block.splits - 1) * TOKENS * 16 * 4);
#pragma unroll 1
    for (int slot = 0; slot < SLOTS; slot++) {
        create_barrier(block.filled(slot), 1);
    }
    show_copies_to_products();
#pragma unroll 1
    for (int slot = 0; slot < SLOTS && block.first_lap + slot < block.end_lap; slot++) {
        block.fill(slot, block.first_lap + slot);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    few_tokens(const __grid_constant__ TensorMap codes, const __grid_constant__ Arguments arguments,
               int splits) {
    start_next_kernel();
    int rank = blockIdx.x % splits, laps = (arguments.depth + LAP_DEPTH - 1u) / LAP_DEPTH;
    const Block block = {arguments,
                         codes,
                         rank,
                         splits,
                         (int)(blockIdx.x / splits * ROWS),
                         rank * laps / splits,
                         (rank + 1) * laps / splits};
    if (threadIdx.x == 0) {
        start_block(block);
    }
    if (splits > 1) {
        arrive_in_cluster();
    }
    Warp warp(arguments);
    multiply_laps(block, warp);

    if (splits > 1) {
        wait_for_cluster();
    }
    int owner = warp.warp % splits;
    if (owner == rank) {
        write_results(block, warp);
    } else {
        send_totals(block, warp, owner);
    }
}
