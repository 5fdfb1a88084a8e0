// A thread's way through the rows of one step of keys or values, in a half type.
#include "gpu/kernels/attention/strips.h"

// In blocks, each lane of the warp looks up one run of a step's rows, so that the lookups wait for
// memory together. This is the lane's first key.
FUNCTION int own_run(int first) {
    return first + (IS_PAGED ? threadIdx.x % (KEYS / BLOCK_UNIT) * BLOCK_UNIT : 0);
}

// Every lane must call `next`.
struct CachedRows {
    const uchar *own_start, *next_row;
    long run_start, row_bytes;

    // The thread copies from `column` on, and starts with that `row` of the step. `block` is that
    // of own_run(first).
    FUNCTION CachedRows(const AttentionArguments &args, Cache cache, int first, long block, int row,
                        int column) {
        run_start = 2 * row_in_block(args, cache, own_run(first), block);
        row_bytes = 2 * cache.row_stride;
        own_start = cache.source.bytes + steps(row, row_bytes) + 2 * column;
        next_row = own_start + run_start;
    }

    // The row that lies `i` after the thread's first. Each call's `i` is `step` more than the last.
    FUNCTION const uchar *next(int i, int step) {
        if (IS_PAGED && KEYS > BLOCK_UNIT && i % BLOCK_UNIT == 0) {
            next_row = own_start + __shfl_sync(0xffffffff, run_start, i / BLOCK_UNIT);
        }
        const uchar *row = next_row;
        next_row += step * row_bytes;
        return row;
    }
};
