/* A convolution as a product of windows and weights, in tiles of PIXELS by OUTPUTS. Both operands
 * are pieces of TILE_DTYPE, and windows are gathered as they are staged. Each SIMD group has a
 * quarter of the tile. */
#define THREADS TILED_THREADS
#define STEP_PIECES PORTABLE_STEP_PIECES
#include "gpu/kernels/windows/stages.h"

#include "gpu/kernels/windows/feed.h"

#define RESIDENT_GROUPS (PIXELS * OUTPUTS > 128 * 64 ? 2 : PIXELS > 64 ? 3 : 4)

#define PIXEL_TILES (PIXELS / 2 / TILE)
#define OUTPUT_TILES (OUTPUTS / 2 / TILE)

/* As many as hide the wait for memory and fit, where copies run in the background. */
#define STAGES (!HAS_TENSOR_CORES ? 2 : PIXELS + OUTPUTS > 192 ? 3 : 4)

#define SQUARES_BYTES (TILED_THREADS * SQUARE_PITCH * 4)
#define SHARED_BYTES (STAGES * STAGE_BYTES > SQUARES_BYTES ? STAGES * STAGE_BYTES : SQUARES_BYTES)

struct Sums {
    Fragment at[PIXEL_TILES][OUTPUT_TILES];
};

FUNCTION void stage_step(constant ConvolutionArguments &args, thread Feed &feed, int member,
                         threadgroup uchar *stage) {
    stage_windows(args, feed, member, stage);
    stage_weights(args, feed, member, stage);
    close_copies();
}

FUNCTION int quarter_pixel(int member) {
    return member / SIMD_LANES / 2 * (PIXELS / 2);
}

FUNCTION int quarter_output(int member) {
    return member / SIMD_LANES % 2 * (OUTPUTS / 2);
}

FUNCTION void multiply_stage(const threadgroup uchar *stage, int member, thread Sums &sums) {
    int lane = member % SIMD_LANES;
    UNROLL
    for (int piece = 0; piece < STEP_PIECES; piece += SIDE_PIECES) {
        Side rights[OUTPUT_TILES];
        UNROLL
        for (int j = 0; j < OUTPUT_TILES; j++) {
            rights[j] = load_side<true>(stage + WEIGHTS_START, quarter_output(member) + j * TILE,
                                        piece, lane);
        }
        UNROLL
        for (int i = 0; i < PIXEL_TILES; i++) {
            Side left = load_side<false>(stage, quarter_pixel(member) + i * TILE, piece, lane);
            UNROLL
            for (int j = 0; j < OUTPUT_TILES; j++) {
                multiply_sides(sums.at[i][j], left, rights[j]);
            }
        }
    }
}

template <bool BY_CHANNEL>
FUNCTION void write_square(threadgroup float *square, Sums sums, int top, int left, int lane) {
    UNROLL
    for (int j = 0; j < 32; j++) {
        int pixel = j / 16 * TILE + tile_row(lane) + j / 2 % 2 * 8;
        int output = j / 8 % 2 * TILE + tile_column(lane) + j / 4 % 2 * 8 + j % 2;
        square[BY_CHANNEL ? pixel * SQUARE_PITCH + output : output * SQUARE_PITCH + pixel] =
            sums.at[top + j / 16][left + j / 8 % 2].at[j / 4 % 2][j % 4];
    }
}

FUNCTION void store_sums(constant ConvolutionArguments &args, Outlet outlet, Work work, int member,
                         Sums sums, threadgroup float *squares) {
    const int across = OUTPUTS / 2 / SQUARE, count = PIXELS / 2 / SQUARE * across;
    int lane = member % SIMD_LANES;
    threadgroup float *square = squares + (member - lane) * SQUARE_PITCH;
    NO_UNROLL
    for (int turn = 0; turn < count; turn++) {
        group_barrier();
        UNROLL
        for (int i = 0; i < count; i++) {
            if (i == turn && args.results.by_channel) {
                write_square<true>(square, sums, i / across * 2, i % across * 2, lane);
            } else if (i == turn) {
                write_square<false>(square, sums, i / across * 2, i % across * 2, lane);
            }
        }
        group_barrier();
        Work corner = work;
        corner.pixel += quarter_pixel(member) + turn / across * SQUARE;
        corner.output += quarter_output(member) + turn % across * SQUARE;
        store_square(args, outlet, square, corner, lane);
    }
}

KERNEL(portable_convolution, TILED_THREADS, ConvolutionArguments, RESULT_BUFFERS,
       READS(source_bytes, 4), READS(weight_bytes, 5)) {
    BEGIN_KERNEL_ALONE;
    FIND_IN_PLACE(residual_bytes, 2);
    SHARED float4 storage[SHARED_BYTES / 16];
    threadgroup uchar *stages = (threadgroup uchar *)storage;
    Work work = work_of(args, smaller(group, (long)args.groups - 1));
    Feed feed = open_feed(args, work, (int)member, source_bytes, weight_bytes);
    follow_earlier_kernels();
    if (group >= args.groups) {
        return;
    }
    UNROLL
    for (int stage = 0; stage < STAGES - 1; stage++) {
        stage_step(args, feed, (int)member, stages + stage * STAGE_BYTES);
    }
    Sums sums = {};
    int steps = count_steps(args, work, feed);
    NO_UNROLL
    for (int current = 0, idle = (STAGES - 1) * STAGE_BYTES; steps > 0; steps--) {
        await_copies<STAGES - 2>();
        group_barrier();
        stage_step(args, feed, (int)member, stages + idle);
        multiply_stage(stages + current, (int)member, sums);
        idle = current;
        current = current == (STAGES - 1) * STAGE_BYTES ? 0 : current + STAGE_BYTES;
    }
    await_copies<0>();
    /* Any sooner, the next kernel's groups would crowd onto the few multiprocessors with room. */
    start_next_kernel();
    Outlet outlet = open_outlet(args.results, out_bytes, residual_bytes, bias_bytes);
    store_sums(args, outlet, work, (int)member, sums, (threadgroup float *)storage);
}
