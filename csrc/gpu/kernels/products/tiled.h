/* The frame of the tiled products. Each step stages TILED_DEPTH of both operands as floats, a run a
 * thread, and then adds their product to sums in registers. */
#include "gpu/kernels/products/product.h"

#define STAGED_RUN 8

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

/* Each defines Sums, multiply_stages and store_sums. */
#if HAS_MATRIX_UNITS
#include "gpu/kernels/products/tiled_mma.h"
#else
#include "gpu/kernels/products/tiled_scalar.h"
#endif
