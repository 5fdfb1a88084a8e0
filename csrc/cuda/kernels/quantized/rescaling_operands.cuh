// How the operands of rescaling_matmul.cu reach shared memory, a stage of the depth at a time.
//
// One thread sends the activations round STAGES slots. Each warp copies its own codes, round
// CODE_STAGES places of its own.
#include "cuda/kernels/quantized/weights.cuh"
#include "cuda/kernels/warp_groups.cuh"

constexpr int WARPS = 8; // that multiply
constexpr int WARP_ROWS = 16, ROWS = WARPS * WARP_ROWS, TOKENS = 8 * TOKEN_TILES;
constexpr int STAGE_DEPTH = WARP_DEPTH, SPANS = STAGE_DEPTH / SPAN;
constexpr int ACTIVATION_BYTES = TOKENS * STAGE_DEPTH * 2,
              SLOT_BYTES = ACTIVATION_BYTES + SUM_BYTES;
constexpr int LINE_BYTES = STAGE_DEPTH * CODE_BITS / 8;
// Extras are loaded, and offsets added, for a run of this many spans at once.
constexpr int RUN = 4, RUN_STAGES = RUN / SPANS;

FUNCTION int stage_count(const Arguments &arguments) {
    return (arguments.depth + STAGE_DEPTH - 1u) / STAGE_DEPTH;
}

// ROWS by TOKENS of the results.
struct Patch {
    int first_row, first_token;
    bool exists;
};

// Tokens change fastest, within sections, so that the patches in work share both operands.
FUNCTION Patch patch_of(const Arguments &arguments, int round) {
    constexpr unsigned SECTION = 2048 / TOKENS;
    unsigned across = (arguments.tokens + TOKENS - 1u) / TOKENS;
    unsigned down = (arguments.rows + ROWS - 1u) / ROWS;
    unsigned number = round * gridDim.x + blockIdx.x;
    if (number >= across * down) {
        return {};
    }
    unsigned first = number / (SECTION * down) * SECTION, width = min(SECTION, across - first);
    number -= first * down;
    return {(int)(number / width) * ROWS, (int)(first + number % width) * TOKENS, true};
}

// A place in shared memory, and which of its fillings is meant.
struct Slot {
    int index, round;

    FUNCTION Barrier *filled() const {
        return (Barrier *)shared_memory + index;
    }
    FUNCTION Barrier *emptied() const {
        return filled() + STAGES;
    }
    FUNCTION char *activations() const {
        return (char *)shared_memory + BARRIER_BYTES + index * SLOT_BYTES;
    }
    // The sums of the activations over each span of a run, if this stage begins it.
    FUNCTION char *sums() const {
        return activations() + ACTIVATION_BYTES;
    }
    FUNCTION Slot next() const {
        return index + 1 < STAGES ? Slot{index + 1, round} : Slot{0, round + 1};
    }
};

// They were prepared in whole stages, in the very order that shared memory wants.
FUNCTION void send_activations(const Arguments &arguments) {
    Slot slot = {};
    Patch patch;
    follow_earlier_kernels();
    for (int round = 0; (patch = patch_of(arguments, round)).exists; round++) {
        const char *from =
            arguments.activations + (long long)patch.first_token * arguments.token_bytes;
#pragma unroll 1
        for (int stage = 0; stage < stage_count(arguments); stage++, slot = slot.next()) {
            wait_at(slot.emptied(), slot.round - 1);
            start_bulk_copy(slot.activations(), from, ACTIVATION_BYTES, slot.filled());
            from += ACTIVATION_BYTES;
            if (HAS_OFFSET && stage % RUN_STAGES == 0) {
                long long first =
                    (long long)(stage / RUN_STAGES) * arguments.sums_stride + patch.first_token;
                start_bulk_copy(slot.sums(), (const char *)(arguments.sums + RUN * first),
                                SUM_BYTES, slot.filled());
            }
            arrive(slot.filled());
        }
    }
}

// A warp's codes. A lane multiplies lines lane / 4 and lane / 4 + 8. Those hold neighbouring
// rows, so that it can store its results in pairs.
struct Codes {
    static constexpr int ACROSS = LINE_BYTES / COPY_BYTES, DOWN = 32 / ACROSS;
    const int lane = threadIdx.x % 32;
    char *const places =
        Slot{STAGES}.activations() + warp_number() * CODE_STAGES * WARP_ROWS * LINE_BYTES;
    const char *source; // the lane's first bytes
    int rows;           // from the lane's first on

    // The pieces of a line trade places, so that those which are read together lie in different
    // banks.
    FUNCTION char *at(int stage, int line, int byte) const {
        int trade = CODE_BITS == 4 ? line / 2 % 4 * 16 : line % 4 * 32;
        return places + ((unsigned)stage % CODE_STAGES * WARP_ROWS + line) * LINE_BYTES +
               (byte ^ trade);
    }

    FUNCTION void start_stage(const Arguments &arguments, int stage) const {
        int byte = lane % ACROSS * COPY_BYTES;
        bool is_within = stage * LINE_BYTES + byte < arguments.depth * CODE_BITS / 8;
#pragma unroll
        for (int i = 0; i < WARP_ROWS; i += DOWN) {
            int row = i + lane / ACROSS;
            start_copy<COPY_BYTES>(at(stage, row % 2 * 8 + row / 2, byte),
                                   source + (long long)i * arguments.code_row_bytes +
                                       stage * LINE_BYTES,
                                   is_within && i < rows);
        }
        close_copies();
    }

    FUNCTION void open(const Arguments &arguments, int first_row) {
        int row = first_row + lane / ACROSS;
        source = arguments.codes + (long long)row * arguments.code_row_bytes +
                 lane % ACROSS * COPY_BYTES;
        rows = arguments.rows - row;
        await_copies<0>();
        __syncwarp();
#pragma unroll 1
        for (int stage = 0; stage < CODE_STAGES; stage++) {
            start_stage(arguments, stage);
        }
    }

    // Gives the lane's 8 codes of each chunk, in its upper and its lower line, and reuses the
    // place.
    FUNCTION void take(const Arguments &arguments, int stage,
                       uint2 (&own)[STAGE_DEPTH / CHUNK][2]) const {
        await_copies<CODE_STAGES - 1>();
        __syncwarp();
#pragma unroll
        for (int chunk = 0; chunk < STAGE_DEPTH / CHUNK; chunk += 2) {
            unsigned nibbles[4];
            if constexpr (CODE_BITS == 4) {
                load_matrices(nibbles, at(stage, lane % 16, (chunk + lane / 16) * 16));
            }
#pragma unroll
            for (int i = 0; i < 4; i++) {
                int line = i % 2 * 8 + lane / 4, byte = (chunk + i / 2) * CHUNK + lane % 4 * 8;
                own[chunk + i / 2][i % 2] =
                    CODE_BITS == 4 ? uint2{nibbles[i]} : *(const uint2 *)at(stage, line, byte);
            }
        }
        __syncwarp();
        start_stage(arguments, stage + CODE_STAGES);
    }
};
