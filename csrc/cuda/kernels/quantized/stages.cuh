// How the quantized product's operands reach shared memory. It holds STAGES slots, and each has a
// loading warp of its own, so the slots fill side by side.
#include "cuda/kernels/quantized/weights.cuh"
#include "cuda/kernels/warp_groups.cuh"

constexpr int ROWS = 16 * ROW_TILES * ROW_WARPS;
constexpr int TOKENS = 8 * TOKEN_TILES * TOKEN_WARPS;
constexpr int STAGE_DEPTH = WARP_DEPTH * DEPTH_WARPS;
constexpr int SPANS = STAGE_DEPTH / SPAN;
constexpr int THREADS = 32 * ROW_WARPS * TOKEN_WARPS * DEPTH_WARPS; // that multiply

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
    if constexpr (SUM_BYTES > 0) {
        long long pitch = arguments.sums_stride;
        const float *sums = arguments.sums + stage * SPANS * pitch + block.first_token;
        copy_lines<TOKENS * 4, 16>((char *)block.sums(slot), TOKENS * 4, (const char *)sums,
                                   pitch * 4, SPANS, TOKENS * 4);
    }
}

// Extras may have any strides, so they pass through registers, a batch of loads at a time.
FUNCTION void load_factors(const Block &block, int slot, int stage) {
    constexpr int ACROSS = SPANS < 32 ? SPANS : 32, DOWN = 32 / ACROSS;
    constexpr int PASSES = (ROWS + DOWN - 1) / DOWN, MOST = WARP_GROUPS ? 8 : 16;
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
