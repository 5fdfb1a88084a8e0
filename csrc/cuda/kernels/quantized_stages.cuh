// How the quantized product's operands reach shared memory. It holds STAGES slots, and each has a
// loading warp of its own, so the slots fill side by side.
#include "cuda/kernels/floats.cuh"
#include "cuda/kernels/warp_groups.cuh"

using Arguments = mpsx_cuda_quantized_arguments;

constexpr int ROWS = 16 * ROW_TILES * ROW_WARPS;
constexpr int TOKENS = 8 * TOKEN_TILES * TOKEN_WARPS;
constexpr int STAGE_DEPTH = WARP_DEPTH * DEPTH_WARPS;
constexpr int SPANS = STAGE_DEPTH / SPAN;
constexpr int THREADS = 32 * ROW_WARPS * TOKEN_WARPS * DEPTH_WARPS; // that multiply

// The depth that two multiplications cover. Each lane holds 8 neighbouring codes and activations of
// it. That is not the instruction's order, but the order of a sum's terms does not matter.
constexpr int CHUNK = 32;
// The first operands of a row tile's multiplications, for each half of a chunk. A table has twice
// as many. A Decoder fills them from a lane's codes in the tile's upper 8 rows, and its `lower`.
constexpr int CODE_TERMS = HAS_TABLE ? 2 : 1;
using TileWeights = unsigned[CODE_TERMS][2][4];

struct Block {
    const Arguments &arguments;
    int first_row, first_token, rows, tokens, stages;

    FUNCTION Barrier *filled(int slot) const {
        return (Barrier *)shared_memory + slot;
    }
    FUNCTION Barrier *emptied(int slot) const {
        return filled(STAGES + slot);
    }
    FUNCTION char *codes(int slot) const {
        int slot_bytes = ROWS * (CODE_PITCH + FACTOR_PITCH * 8) + SUM_BYTES +
                         (WARP_GROUPS ? TOKENS : tokens) * TOKEN_PITCH;
        return (char *)shared_memory + BARRIER_BYTES + TABLE_BYTES + slot * slot_bytes;
    }
    // The scale and the offset of each row and span.
    FUNCTION float2 *factors(int slot) const {
        return (float2 *)(codes(slot) + ROWS * CODE_PITCH);
    }
    FUNCTION float *sums(int slot) const {
        return (float *)(factors(slot) + ROWS * FACTOR_PITCH);
    }
    FUNCTION char *activations(int slot) const {
        return (char *)sums(slot) + SUM_BYTES;
    }
};

// Starts copying `lines` lines of LINE_BYTES, with zeros for all after a line's first `bytes`.
template <int LINE_BYTES, int UNIT>
FUNCTION void copy_lines(char *to, int to_pitch, const char *from, long long from_pitch, int lines,
                         int bytes) {
    constexpr int ACROSS = LINE_BYTES / UNIT < 32 ? LINE_BYTES / UNIT : 32, DOWN = 32 / ACROSS;
    unsigned lane = threadIdx.x % 32;
    to += lane / ACROSS * to_pitch + lane % ACROSS * UNIT;
    from += lane / ACROSS * from_pitch + lane % ACROSS * UNIT;
    bytes -= lane % ACROSS * UNIT;
#pragma unroll 4
    for (int line = lane / ACROSS; line < lines; line += DOWN) {
#pragma unroll
        for (int byte = 0; byte < LINE_BYTES; byte += ACROSS * UNIT) {
            start_copy<UNIT>(to + byte, from + byte, byte < bytes);
        }
        to += DOWN * to_pitch;
        from += DOWN * from_pitch;
    }
}

FUNCTION void copy_codes(const Block &block, int slot, int stage) {
    constexpr int STAGE_BYTES = STAGE_DEPTH * CODE_BITS / 8;
    const Arguments &arguments = block.arguments;
    long long pitch = arguments.code_row_bytes;
    copy_lines<STAGE_BYTES, COPY_BYTES>(
        block.codes(slot), CODE_PITCH,
        arguments.codes + block.first_row * pitch + stage * STAGE_BYTES, pitch, block.rows,
        arguments.depth * CODE_BITS / 8 - stage * STAGE_BYTES);
}

FUNCTION void copy_activations(const Block &block, int slot, int stage) {
    const Arguments &arguments = block.arguments;
    const char *from = arguments.activations + (long long)block.first_token * arguments.token_bytes;
#if WARP_GROUPS
    // They were prepared in whole stages, in the very order that shared memory wants.
    if (threadIdx.x % 32 == 0) {
        start_bulk_copy(block.activations(slot), from + (long long)stage * TOKENS * TOKEN_PITCH,
                        TOKENS * TOKEN_PITCH, block.filled(slot));
    }
#else
#pragma unroll
    for (int term = 0; term < TERMS; term++) {
        copy_lines<STAGE_DEPTH * 2, 16>(
            block.activations(slot) + term * STAGE_DEPTH * 2, TOKEN_PITCH,
            from + (term * arguments.activation_depth + stage * STAGE_DEPTH) * 2,
            arguments.token_bytes, block.tokens,
            (arguments.activation_depth - stage * STAGE_DEPTH) * 2);
    }
#endif
#if RESCALES
    if (SUM_BYTES > 0 && threadIdx.x % 32 == 0) {
        long long first =
            (long long)(stage * SPANS / 4) * arguments.sums_stride + block.first_token;
        start_bulk_copy((char *)block.sums(slot), (const char *)(arguments.sums + 4 * first),
                        SUM_BYTES, block.filled(slot));
    }
#else
    if constexpr (SUM_BYTES > 0) {
        long long pitch = arguments.sums_stride;
        const float *sums = arguments.sums + stage * SPANS * pitch + block.first_token;
        copy_lines<TOKENS * 4, 16>((char *)block.sums(slot), TOKENS * 4, (const char *)sums,
                                   pitch * 4, SPANS, TOKENS * 4);
    }
#endif
}

FUNCTION int index_in(const mpsx_cuda_extra &extra, int row, int span) {
    return row * extra.row_stride +
           (int)__umulhi(2 * span, extra.group_multiplier) * extra.group_stride;
}

// The scale, minimum and zero point of one row and span, as they were loaded.
struct Extras {
    unsigned scale, minimum, zero_point;

    FUNCTION void load(const Arguments &arguments, int row, int span) {
        if constexpr (SCALE_DTYPE != 0) {
            int index = index_in(arguments.scale, row, span);
            scale = load_bits(arguments.scale.data, index, SCALE_DTYPE);
        }
        if constexpr (MINIMUM_DTYPE != 0) {
            int index = index_in(arguments.minimum, row, span);
            minimum = load_bits(arguments.minimum.data, index, MINIMUM_DTYPE);
        }
        if constexpr (ZERO_POINT_BITS != 0) {
            int index = index_in(arguments.zero_point, row, span);
            const unsigned char *bytes = (const unsigned char *)arguments.zero_point.data;
            zero_point =
                ZERO_POINT_BITS == 4 ? bytes[index >> 1] >> (index & 1) * 4 & 15 : bytes[index];
        }
    }

    // A weight is step * (centered code + shift) + least.
    FUNCTION float step() const {
        return SCALE_DTYPE ? float_from(scale, SCALE_DTYPE) : 1;
    }
    FUNCTION int shift(const Arguments &arguments) const {
        int sign = arguments.zero_point_sign;
        return arguments.code_shift - (ZERO_POINT_BITS ? (int)(zero_point ^ sign) - sign : 0);
    }
    FUNCTION float least() const {
        return MINIMUM_DTYPE ? float_from(minimum, MINIMUM_DTYPE) : 0;
    }

    FUNCTION float2 factors(const Arguments &arguments) const {
        return {step(), step() * shift(arguments) + least()};
    }
};

// Extras may have any strides, so they pass through registers, a batch of loads at a time.
FUNCTION void load_factors(const Block &block, int slot, int stage) {
    constexpr int ACROSS = SPANS < 32 ? SPANS : 32, DOWN = 32 / ACROSS;
    constexpr int PASSES = (ROWS + DOWN - 1) / DOWN, MOST = RESCALES && HAS_OFFSET ? 4
                                                            : WARP_GROUPS          ? 8
                                                                                   : 16;
    constexpr int BATCH = PASSES < MOST ? PASSES : MOST;
    const Arguments &arguments = block.arguments;
    unsigned lane = threadIdx.x % 32;
    int last_span = (arguments.depth - 1u) / SPAN;
#pragma unroll 1
    for (int span = lane % ACROSS; span < SPANS; span += ACROSS) {
#pragma unroll 1
        for (int first = lane / ACROSS; first < block.rows; first += BATCH * DOWN) {
            Extras extras[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                extras[i].load(arguments, block.first_row + min(first + i * DOWN, block.rows - 1),
                               min(stage * SPANS + span, last_span));
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (ROWS % (BATCH * DOWN) == 0 || first + i * DOWN < ROWS) {
                    block.factors(slot)[(first + i * DOWN) * FACTOR_PITCH + span] =
                        extras[i].factors(arguments);
                }
            }
        }
    }
}

FUNCTION void keep_slot_filled(const Block &block, int slot) {
#pragma unroll 1
    for (int stage = slot, round = 0; stage < block.stages; stage += STAGES, round++) {
        if (round > 0) {
            wait_at(block.emptied(slot), round - 1);
            copy_activations(block, slot, stage);
        }
        copy_codes(block, slot, stage);
        load_factors(block, slot, stage);
        if (round == 0) {
            // No earlier kernel still writes the weights, so they were loaded before this wait.
            follow_earlier_kernels();
            copy_activations(block, slot, stage);
        }
        close_copies();
        await_copies<0>();
        arrive(block.filled(slot));
    }
}
