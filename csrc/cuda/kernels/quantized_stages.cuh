// How the quantized product's operands reach shared memory.

using Arguments = mpsx_cuda_quantized_arguments;

constexpr int THREADS = 32 * ROW_WARPS * TOKEN_WARPS * DEPTH_WARPS;
constexpr int ROWS = 16 * ROW_TILES * ROW_WARPS;
constexpr int TOKENS = 8 * TOKEN_TILES * TOKEN_WARPS;
constexpr int STAGE_DEPTH = WARP_DEPTH * DEPTH_WARPS;
constexpr int SPANS = STAGE_DEPTH / SPAN;
constexpr int EXTRAS_PER_THREAD = (ROWS * SPANS + THREADS - 1) / THREADS;

struct Block {
    const Arguments &arguments;
    int first_row, first_token, rows, tokens;

    INLINE unsigned long long *arrival(int stage) const {
        return (unsigned long long *)shared_memory + stage % STAGES;
    }
    INLINE float2 *factors(int stage) const {
        return (float2 *)((char *)shared_memory + ARRIVAL_BYTES) + stage % 2 * ROWS * FACTOR_PITCH;
    }
    INLINE char *codes(int stage) const {
        int stage_bytes =
            ROWS * CODE_PITCH + SUM_BYTES + (WARP_GROUPS ? TOKENS : tokens) * TOKEN_PITCH;
        return (char *)shared_memory + ARRIVAL_BYTES + FACTOR_BYTES + stage % STAGES * stage_bytes;
    }
    INLINE float *sums(int stage) const {
        return (float *)(codes(stage) + ROWS * CODE_PITCH);
    }
    INLINE char *activations(int stage) const {
        return codes(stage) + ROWS * CODE_PITCH + SUM_BYTES;
    }
};

// Shares a grid of cells among the block's threads, and calls visit(line, column, pass) for each.
template <int LINES, int COLUMNS, typename Visitor> INLINE void for_each_cell(Visitor visit) {
#pragma unroll
    for (int pass = 0; pass * THREADS < LINES * COLUMNS; pass++) {
        // Where a pass is whole lines, the compiler must see that a thread keeps its column.
        constexpr bool WHOLE_LINES = THREADS % COLUMNS == 0;
        unsigned cell = threadIdx.x + (WHOLE_LINES ? 0 : pass * THREADS);
        int line = cell / COLUMNS + (WHOLE_LINES ? pass * THREADS / COLUMNS : 0);
        if ((pass + 1) * THREADS <= LINES * COLUMNS || line < LINES) {
            visit(line, (int)(cell % COLUMNS), pass);
        }
    }
}

INLINE void copy_codes(const Block &block, int stage) {
    constexpr int STAGE_BYTES = STAGE_DEPTH * CODE_BITS / 8;
    const Arguments &arguments = block.arguments;
    const char *from = arguments.codes + (long long)block.first_row * arguments.code_row_bytes +
                       stage * STAGE_BYTES;
    char *to = block.codes(stage);
    int bytes_left = arguments.depth * CODE_BITS / 8 - stage * STAGE_BYTES;
    for_each_cell<ROWS, STAGE_BYTES / COPY_BYTES>([&](int row, int column, int) {
        int byte = column * COPY_BYTES;
        start_copy<COPY_BYTES>(to + row * CODE_PITCH + byte,
                               from + byte + (long long)row * arguments.code_row_bytes,
                               row < block.rows && byte < bytes_left);
    });
}

INLINE void copy_activations(const Block &block, int stage) {
    const Arguments &arguments = block.arguments;
    const char *from = arguments.activations + (long long)block.first_token * arguments.token_bytes;
    char *to = block.activations(stage);
    int bytes_left = (arguments.activation_depth - stage * STAGE_DEPTH) * 2;
#if WARP_GROUPS
    // They were prepared in whole stages, in the very order that shared memory wants.
    if (threadIdx.x == 0) {
        start_bulk_copy(to, from + (long long)stage * TOKENS * TOKEN_PITCH, TOKENS * TOKEN_PITCH,
                        block.arrival(stage));
    }
#else
    from += stage * STAGE_DEPTH * 2;
    for_each_cell<TOKENS, STAGE_DEPTH / 8>([&](int token, int column, int) {
        int byte = column * 16;
#pragma unroll
        for (int term = 0; term < TERMS && token < block.tokens; term++) {
            start_copy<16>(to + token * TOKEN_PITCH + term * STAGE_DEPTH * 2 + byte,
                           from + byte + term * arguments.activation_depth * 2 +
                               (long long)token * arguments.token_bytes,
                           byte < bytes_left);
        }
    });
#endif
    if constexpr (SUM_BYTES > 0) {
        for_each_cell<SPANS, TOKENS / 4>([&](int span, int column, int) {
            long long line = stage * SPANS + span;
            const float *sums = arguments.sums + line * arguments.sums_stride + block.first_token;
            start_copy<16>((char *)(block.sums(stage) + span * TOKENS + column * 4),
                           (const char *)(sums + column * 4), span * SPAN * 2 < bytes_left);
        });
    }
}

// A stage's scales, minimums and zero points, on their way to shared memory. They may have any
// strides, so they pass through registers, one stage ahead.
struct Extras {
    unsigned scales[EXTRAS_PER_THREAD], minimums[EXTRAS_PER_THREAD], zeros[EXTRAS_PER_THREAD];

    static INLINE int index_of(const mpsx_cuda_extra &extra, const Block &block, int stage, int row,
                               int span) {
        int last_span = (block.arguments.depth - 1u) / SPAN;
        int group = __umulhi(2 * min(stage * SPANS + span, last_span), extra.group_multiplier);
        return (block.first_row + min(row, block.rows - 1)) * extra.row_stride +
               group * extra.group_stride;
    }

    INLINE void fetch(const Block &block, int stage) {
        const Arguments &arguments = block.arguments;
        for_each_cell<ROWS, SPANS>([&](int row, int span, int pass) {
            if constexpr (SCALE_DTYPE != 0) {
                int index = index_of(arguments.scale, block, stage, row, span);
                scales[pass] = load_bits(arguments.scale.data, index, SCALE_DTYPE);
            }
            if constexpr (MINIMUM_DTYPE != 0) {
                int index = index_of(arguments.minimum, block, stage, row, span);
                minimums[pass] = load_bits(arguments.minimum.data, index, MINIMUM_DTYPE);
            }
            if constexpr (ZERO_POINT_BITS != 0) {
                int index = index_of(arguments.zero_point, block, stage, row, span);
                zeros[pass] =
                    (unsigned char)
                        arguments.zero_point.data[ZERO_POINT_BITS == 4 ? index >> 1 : index];
            }
        });
    }

    INLINE void store_factors(const Block &block, int stage, float table_unit) const {
        const Arguments &arguments = block.arguments;
        for_each_cell<ROWS, SPANS>([&](int row, int span, int pass) {
            float scale = SCALE_DTYPE ? float_from(scales[pass], SCALE_DTYPE) : 1;
            float minimum = MINIMUM_DTYPE ? float_from(minimums[pass], MINIMUM_DTYPE) : 0;
            int shift = arguments.code_shift;
            if constexpr (ZERO_POINT_BITS != 0) {
                int zero = zeros[pass], sign = arguments.zero_point_sign;
                if constexpr (ZERO_POINT_BITS == 4) {
                    int index = index_of(arguments.zero_point, block, stage, row, span);
                    zero = zero >> (index & 1) * 4 & 15;
                }
                shift -= (zero ^ sign) - sign;
            }
            block.factors(stage)[row * FACTOR_PITCH + span] = {scale * table_unit,
                                                               scale * shift + minimum};
        });
    }
};
