/* The frame of the tiled products. Each step stages TILED_DEPTH of both operands as floats, a run a
 * thread, and then each thread adds to its own block of the result in registers. */
#include "gpu/kernels/products/product.h"

#define STAGED_RUN 8
#define BLOCK_ROWS 8
#define BLOCK_COLUMNS 4
/* A stage is [k][side], padded against bank conflicts. */
#define STAGE_PITCH (TILED_SIDE + 4)
#define STAGE_QUADS (TILED_DEPTH * STAGE_PITCH / 4)

struct Sums {
    float at[BLOCK_ROWS][BLOCK_COLUMNS];
};

/* Where a thread's run starts in a stage, and which way it goes. */
struct Slot {
    int side, k;
    bool along_k;
};

FUNCTION Slot slot_of(uint member, bool along_k) {
    int runs = (along_k ? TILED_DEPTH : TILED_SIDE) / STAGED_RUN;
    int line = (int)member / runs, first = (int)member % runs * STAGED_RUN;
    Slot slot = {along_k ? line : first, along_k ? first : line, along_k};
    return slot;
}

/* The way in which the operand's elements are closer together. */
FUNCTION Slot slot_for(constant Matrix &source, uint member) {
    long along = source.strides[COLUMN_AXIS], across = source.strides[ROW_AXIS];
    return slot_of(member, larger(along, -along) <= larger(across, -across) || across == 0);
}

FUNCTION void stage_run(threadgroup float4 *stage, Slot slot, Run<STAGED_RUN> run) {
    threadgroup float *first = (threadgroup float *)stage + slot.k * STAGE_PITCH + slot.side;
    UNROLL
    for (int i = 0; i < STAGED_RUN; i++) {
        first[i * (slot.along_k ? STAGE_PITCH : 1)] = run.at[i];
    }
}

/* A thread's run of a dense operand, step after step. */
struct DenseFeed {
    Source source;
    Slot slot;
    long start, k_stride, run_stride;
    int sides; /* how many of the run's positions across k exist */
};

FUNCTION DenseFeed open_feed(constant Matrix &source, const device uchar *bytes, Tile tile,
                             long first, long end, uint member) {
    DenseFeed feed;
    feed.source = open_source(bytes, source.operand);
    feed.slot = slot_for(source, member);
    feed.start = offset_in(source, tile, first + feed.slot.side, feed.slot.k);
    feed.k_stride = source.strides[COLUMN_AXIS];
    feed.run_stride = feed.slot.along_k ? feed.k_stride : source.strides[ROW_AXIS];
    feed.sides = count_before(first + feed.slot.side, end, STAGED_RUN);
    return feed;
}

FUNCTION RawRun<STAGED_RUN> fetch_step(DenseFeed feed, long k, long k_end) {
    int depth = count_before(k + feed.slot.k, k_end, STAGED_RUN);
    int count = depth == 0 || feed.sides == 0 ? 0 : feed.slot.along_k ? depth : feed.sides;
    return fetch_run<STAGED_RUN>(feed.source, feed.start + k * feed.k_stride, feed.run_stride,
                                 count);
}

FUNCTION void stage_step(threadgroup float4 *stage, DenseFeed feed, RawRun<STAGED_RUN> raw) {
    stage_run(stage, feed.slot, decode_run<STAGED_RUN>(raw, feed.source.dtype));
}

FUNCTION int block_row(uint member) {
    return (int)member / (TILED_SIDE / BLOCK_COLUMNS) * BLOCK_ROWS;
}

FUNCTION int block_column(uint member) {
    return (int)member % (TILED_SIDE / BLOCK_COLUMNS) * BLOCK_COLUMNS;
}

/* Waits for the stages to be written, and afterwards for them to be free again. */
FUNCTION void multiply_stages(const threadgroup float4 *a_stage, const threadgroup float4 *b_stage,
                              int rows, uint member, thread Sums &sums) {
    group_barrier();
    if (block_row(member) < rows) {
        UNROLL
        for (int k = 0; k < TILED_DEPTH; k++) {
            float4 upper = a_stage[k * STAGE_PITCH / 4 + block_row(member) / 4];
            float4 lower = a_stage[k * STAGE_PITCH / 4 + block_row(member) / 4 + 1];
            float4 right = b_stage[k * STAGE_PITCH / 4 + block_column(member) / 4];
            float a[BLOCK_ROWS] = {upper.x, upper.y, upper.z, upper.w,
                                   lower.x, lower.y, lower.z, lower.w};
            float b[BLOCK_COLUMNS] = {right.x, right.y, right.z, right.w};
            UNROLL
            for (int i = 0; i < BLOCK_ROWS; i++) {
                UNROLL
                for (int j = 0; j < BLOCK_COLUMNS; j++) {
                    sums.at[i][j] = multiply_add(a[i], b[j], sums.at[i][j]);
                }
            }
        }
    }
    group_barrier();
}

/* Through a stage, two rows of each block at a time, so that neighbours store neighbours. */
FUNCTION void store_sums(constant Product &product, device uchar *out_bytes,
                         const device uchar *c_bytes, Tile tile, uint member, Sums sums,
                         threadgroup float4 *stage) {
    UNROLL
    for (int pair = 0; pair < BLOCK_ROWS; pair += 2) {
        UNROLL
        for (int i = pair; i < pair + 2; i++) {
            float4 four = {sums.at[i][0], sums.at[i][1], sums.at[i][2], sums.at[i][3]};
            stage[(i - pair) * TILED_THREADS + member] = four;
        }
        group_barrier();
        NO_UNROLL
        for (int at = member; at < 2 * TILED_THREADS * BLOCK_COLUMNS; at += TILED_THREADS) {
            int owner = at / BLOCK_COLUMNS;
            int row = block_row(owner % TILED_THREADS) + pair + owner / TILED_THREADS;
            store_result(product, out_bytes, c_bytes, tile, tile.row + row,
                         tile.column + at % TILED_SIDE, ((threadgroup float *)stage)[at]);
        }
        group_barrier();
    }
}
