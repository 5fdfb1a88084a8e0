// A convolution in a half type on Hopper, in tiles of 128 pixels by OUTPUTS. Two warp groups stage
// the operands, and each of two multiplies 64 of the pixels. They are the same two, unless the
// block is alone on its multiprocessor: then no other would use the tensor cores while it stages.
#include "cuda/kernels/warp_groups.cuh"

#define THREADS (2 * PIXELS)
#define ROW_BYTES PANEL_ROW_BYTES
#define STEP_PIECES (ROW_BYTES / PIECE_BYTES)

FUNCTION int piece_place(int row, int piece) {
    return row * ROW_BYTES + (piece ^ row % 8) * 16;
}

#include "gpu/kernels/windows/feed.h"

constexpr int BLOCK_THREADS = BLOCKS == 1 ? 2 * THREADS : THREADS;
constexpr int WARPS = BLOCK_THREADS / SIMD_LANES, GROUP_PIXELS = PIXELS / 2;
constexpr int PIECE_HALVES = PIECE_BYTES / 2, STEP_DEPTH = STEP_PIECES * PIECE_HALVES;
// With stages to spare, one step's products are still in flight when the next step's start.
constexpr int IN_FLIGHT = STAGES > 3, AHEAD = STAGES - 1 - IN_FLIGHT;

// Stages planes as they lie: each warp group gets a panel with a row of its pixels for each input.
struct Planes {
    static constexpr int PIECES = PIXELS / PIECE_HALVES, INPUTS_AT_ONCE = THREADS / PIECES;
    uint first; // the thread's piece of the group's first plane
    int inputs; // 0 past the last pixel

    FUNCTION Planes(const ConvolutionArguments &args, Work work) {
        int within = work.pixel + threadIdx.x % PIECES * PIECE_HALVES;
        inputs = within < args.pixels ? (int)args.inputs : 0;
        int image = within;
        within = take_index(image, args.results.area);
        first = (uint)image * args.source.item + (uint)work.own_group * args.source.group +
                within / PIECE_HALVES;
    }

    FUNCTION void stage(const ConvolutionArguments &args, const Feed &feed, uchar *to) const {
        int row = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
        int input = feed.next / STEP_PIECES * STEP_DEPTH + row;
        to +=
            piece / STEP_PIECES * GROUP_PIXELS * ROW_BYTES + piece_place(row, piece % STEP_PIECES);
#pragma unroll
        for (int i = 0; i < STEP_DEPTH; i += INPUTS_AT_ONCE) {
            int at = (int)(first + (uint)(input + i) * args.source.piece);
            start_copy(to + i * ROW_BYTES, feed.source + (long)at * PIECE_BYTES,
                       input + i < inputs);
        }
    }
};

FUNCTION uchar *stage_at(int index) {
    return (uchar *)shared_memory + index * STAGE_BYTES;
}

FUNCTION void start_products(int stage, float *sums) {
    const uchar *own = stage_at(stage) + warp_number() / 4 % 2 * GROUP_PIXELS * ROW_BYTES;
    Descriptor windows = describe_panels(own, 0);
    Descriptor weights = describe_panels(stage_at(stage) + WEIGHTS_START, 0);
    begin_group_products();
#pragma unroll
    for (int depth = 0; depth < STEP_DEPTH; depth += TILE) {
        int skipped = READS_PLANES ? depth * ROW_BYTES : depth * 2;
        group_multiply_add<TILE_DTYPE, OUTPUTS, READS_PLANES>(sums, windows + skipped / 16,
                                                              weights + depth * 2 / 16, true);
    }
    close_product_group();
}

constexpr int SQUARES_ACROSS = OUTPUTS / SQUARE, SQUARE_FLOATS = SQUARE * SQUARE_PITCH;

// Two warps fill each row of squares.
template <bool BY_CHANNEL> FUNCTION void write_squares(float *squares, const float *sums) {
    int warp = threadIdx.x % THREADS / SIMD_LANES, lane = threadIdx.x % SIMD_LANES;
    squares += warp / 2 * SQUARES_ACROSS * SQUARE_FLOATS;
#pragma unroll
    for (int i = 0; i < OUTPUTS / 2; i++) {
        int pixel = warp % 2 * TILE + lane / 4 + i / 2 % 2 * 8;
        int output = i / 4 * 8 % SQUARE + lane % 4 * 2 + i % 2;
        int place = BY_CHANNEL ? pixel * SQUARE_PITCH + output : output * SQUARE_PITCH + pixel;
        squares[i / 4 * 8 / SQUARE * SQUARE_FLOATS + place] = sums[i];
    }
}

FUNCTION void store_squares(const ConvolutionArguments &args, Outlet outlet, Work work) {
    const float *squares = (const float *)shared_memory;
#pragma unroll 1
    for (int i = threadIdx.x / SIMD_LANES; i < PIXELS / SQUARE * SQUARES_ACROSS; i += WARPS) {
        Work corner = work;
        corner.pixel += i / SQUARES_ACROSS * SQUARE;
        corner.output += i % SQUARES_ACROSS * SQUARE;
        store_square(args, outlet, squares + i * SQUARE_FLOATS, corner, threadIdx.x % SIMD_LANES);
    }
}

// Unlike __syncthreads, warps may reach it in different branches.
FUNCTION void meet_block() {
    asm volatile("bar.sync 1, %0;" ::"n"(BLOCK_THREADS) : "memory");
}

// Leaves the sums in shared memory.
template <bool FEEDS, bool MULTIPLIES>
FUNCTION void take_steps(const ConvolutionArguments &args, Work work, Feed feed) {
    Planes planes(args, work);
    const int steps = count_steps(args, work, feed);
    auto stage_step = [&](int step, int stage) {
        if (step < steps) {
            if constexpr (READS_PLANES) {
                planes.stage(args, feed, stage_at(stage));
            } else {
                stage_windows(args, feed, threadIdx.x, stage_at(stage));
            }
            stage_weights(args, feed, threadIdx.x, stage_at(stage));
        }
        close_copies();
    };
    follow_earlier_kernels();
#pragma unroll 1
    for (int step = 0; FEEDS && step < AHEAD; step++) {
        stage_step(step, step);
    }
    float sums[OUTPUTS / 2] = {};
    if constexpr (MULTIPLIES) {
        pin_sums<OUTPUTS>(sums);
    }
    int step = 0, current = 0, idle = AHEAD;
#pragma unroll 1
    do {
        if constexpr (FEEDS) {
            await_copies<AHEAD - 1>();
            show_copies_to_products();
        }
        meet_block();
        if constexpr (MULTIPLIES) {
            start_products(current, sums);
        }
        if constexpr (FEEDS) {
            stage_step(step + AHEAD, idle);
        }
        if constexpr (MULTIPLIES) {
            wait_for_products<IN_FLIGHT>();
        }
        current = current + 1 < STAGES ? current + 1 : 0;
        idle = idle + 1 < STAGES ? idle + 1 : 0;
    } while (++step < steps);
    if constexpr (MULTIPLIES) {
        wait_for_products<0>();
        pin_sums<OUTPUTS>(sums);
    }
    // Any sooner, the next kernel's blocks would crowd onto the few multiprocessors with room.
    start_next_kernel();
    meet_block();
    if (MULTIPLIES && args.results.by_channel) {
        write_squares<true>((float *)shared_memory, sums);
    } else if (MULTIPLIES) {
        write_squares<false>((float *)shared_memory, sums);
    }
}

#define RESIDENT_GROUPS BLOCKS

KERNEL(convolution, BLOCK_THREADS, ConvolutionArguments, RESULT_BUFFERS, READS(source_bytes, 4),
       READS(weight_bytes, 5)) {
    FIND_IN_PLACE(residual_bytes, 2);
    Work work = work_of(args, blockIdx.x);
    Feed feed = open_feed(args, work, threadIdx.x, source_bytes, weight_bytes);
    if constexpr (BLOCK_THREADS == THREADS) {
        take_steps<true, true>(args, work, feed);
    } else if (warp_number() < THREADS / SIMD_LANES) {
        take_steps<true, false>(args, work, feed);
    } else {
        take_steps<false, true>(args, work, feed);
    }
    __syncthreads();
    store_squares(args, open_outlet(args.results, out_bytes, residual_bytes, bias_bytes), work);
}
