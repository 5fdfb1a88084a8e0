/* A convolution as a product of windows and weights, in tiles of PIXELS by OUTPUTS. Both operands
 * are pieces of TILE_DTYPE, and windows are gathered as they are staged. Each SIMD group has a
 * quarter of the tile. */
#include "gpu/kernels/windows/results.h"
#include "gpu/kernels/windows/stages.h"

#define RESIDENT_GROUPS (PIXELS * OUTPUTS > 128 * 64 ? 2 : PIXELS > 64 ? 3 : 4)

#define ROWS_AT_ONCE (TILED_THREADS / STEP_PIECES)
#define PIXEL_ROWS (PIXELS / ROWS_AT_ONCE)
#define OUTPUT_ROWS (OUTPUTS / ROWS_AT_ONCE)
#define PIXEL_TILES (PIXELS / 2 / TILE)
#define OUTPUT_TILES (OUTPUTS / 2 / TILE)

#define WEIGHTS_START (PIXELS * ROW_BYTES)
#define STAGE_BYTES ((PIXELS + OUTPUTS) * ROW_BYTES)
/* As many as hide the wait for memory and fit, where copies run in the background. */
#define STAGES (!HAS_TENSOR_CORES ? 2 : PIXELS + OUTPUTS > 192 ? 3 : 4)

/* Sums leave through threadgroup memory, in a square of this side for each SIMD group. */
#define SQUARE 32
#define SQUARE_PITCH (SQUARE + 4)
#define SQUARES_BYTES (TILED_THREADS * SQUARE_PITCH * 4)
#define SHARED_BYTES (STAGES * STAGE_BYTES > SQUARES_BYTES ? STAGES * STAGE_BYTES : SQUARES_BYTES)

struct Work {
    int pixel, output, own_group, slice;
};

/* What a thread stages: one piece of each step, for some pixels and some outputs. */
struct Feed {
    const device uchar *source;
    const device uchar *weight;
    int tops[PIXEL_ROWS], lefts[PIXEL_ROWS];
    uint windows[PIXEL_ROWS], weights[OUTPUT_ROWS]; /* offsets, which may wrap on the way */
    int outputs;                                    /* from the thread's first on */
    int next, end;                                  /* pieces of the sum */
};

struct Sums {
    Fragment at[PIXEL_TILES][OUTPUT_TILES];
};

FUNCTION Work work_of(constant ConvolutionArguments &args, long number) {
    Work work;
    work.output = (int)take_coordinate(number, args.output_tiles) * OUTPUTS;
    work.pixel = (int)take_coordinate(number, args.pixel_tiles) * PIXELS;
    work.slice = (int)take_coordinate(number, args.slices);
    work.own_group = (int)number;
    return work;
}

FUNCTION Feed open_feed(constant ConvolutionArguments &args, Work work, int member,
                        const device uchar *source_bytes, const device uchar *weight_bytes) {
    Feed feed;
    feed.source = source_bytes + args.source.offset;
    feed.weight = weight_bytes + args.weight.offset;
    UNROLL
    for (int i = 0; i < PIXEL_ROWS; i++) {
        int number = work.pixel + member / STEP_PIECES + i * ROWS_AT_ONCE;
        int image = (int)divide_small((uint)number, args.results.area);
        int within = number - image * (int)args.results.area.value;
        int row = (int)divide_small((uint)within, args.results.width);
        /* A pixel past the last has its window far above the image. */
        feed.tops[i] = number < args.pixels ? row * args.strides[0] - args.before[0] : -(1 << 30);
        feed.lefts[i] =
            (within - row * (int)args.results.width.value) * args.strides[1] - args.before[1];
        feed.windows[i] =
            (uint)image * args.source.item + (uint)work.own_group * args.source.group +
            (uint)feed.tops[i] * args.source.row + (uint)feed.lefts[i] * args.source.column;
    }
    UNROLL
    for (int i = 0; i < OUTPUT_ROWS; i++) {
        int output = work.output + member / STEP_PIECES + i * ROWS_AT_ONCE;
        feed.weights[i] =
            (uint)output * args.weight.item + (uint)work.own_group * args.weight.group;
    }
    feed.outputs = args.outputs - work.output - member / STEP_PIECES;
    int first = work.slice * args.slice_steps * STEP_PIECES;
    feed.next = first + member % STEP_PIECES;
    feed.end = smaller(first + args.slice_steps * STEP_PIECES, (int)args.depth);
    return feed;
}

FUNCTION void stage_step(constant ConvolutionArguments &args, thread Feed &feed, int member,
                         threadgroup uchar *stage) {
    int tap = (int)divide_small((uint)feed.next, args.pieces);
    int row = (int)divide_small((uint)tap, args.tap_columns);
    uint piece = (uint)(feed.next - tap * (int)args.pieces.value);
    uint column = (uint)(tap - row * (int)args.tap_columns.value);
    uint down = (uint)row * args.dilations[0], across = column * args.dilations[1];
    uint in_window =
        piece * args.source.piece + down * args.source.row + across * args.source.column;
    uint in_weights =
        piece * args.weight.piece + (uint)row * args.weight.row + column * args.weight.column;
    bool exists = feed.next < feed.end;
    uint height = exists ? args.lengths[0] : 0;
    threadgroup uchar *own = stage + piece_place(member / STEP_PIECES, member % STEP_PIECES);
    UNROLL
    for (int i = 0; i < PIXEL_ROWS; i++) {
        bool is_inside =
            feed.tops[i] + down < height && feed.lefts[i] + across < (uint)args.lengths[1];
        start_copy(own + i * ROWS_AT_ONCE * ROW_BYTES,
                   feed.source + (long)(int)(feed.windows[i] + in_window) * PIECE_BYTES, is_inside);
    }
    own = stage + WEIGHTS_START + piece_place(member / STEP_PIECES, member % STEP_PIECES);
    UNROLL
    for (int i = 0; i < OUTPUT_ROWS; i++) {
        start_copy(own + i * ROWS_AT_ONCE * ROW_BYTES,
                   feed.weight + (long)(int)(feed.weights[i] + in_weights) * PIECE_BYTES,
                   exists && i * ROWS_AT_ONCE < feed.outputs);
    }
    feed.next += STEP_PIECES;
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

/* The square's rows run the way that threads will store. */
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

FUNCTION Run<STORED_RUN> read_run(const threadgroup float *first) {
    float4 low = ((const threadgroup float4 *)first)[0],
           high = ((const threadgroup float4 *)first)[1];
    Run<STORED_RUN> run = {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    return run;
}

#define LINES_AT_ONCE (SIMD_LANES * STORED_RUN / SQUARE)
#define LANE_RUNS (SQUARE / LINES_AT_ONCE)

/* Where each of a lane's runs lies. They are LINES_AT_ONCE pixels or channels apart. */
struct Offsets {
    long at[LANE_RUNS];
};

FUNCTION Offsets find_runs(constant ConvolutionArguments &args, constant Images &images, int pixel,
                           long channel) {
    constant Results &results = args.results;
    long step = images.strides[results.by_channel ? WIDTH_AXIS : CHANNEL_AXIS] * LINES_AT_ONCE;
    Offsets offsets = {{offset_of(images, pixel_at<int>(results, pixel), channel)}};
    UNROLL
    for (int i = 1; i < LANE_RUNS; i++) {
        offsets.at[i] = offsets.at[i - 1] + step;
    }
    if (args.has_gaps) {
        UNROLL
        for (int i = 1; i < LANE_RUNS; i++) {
            offsets.at[i] =
                offset_of(images, pixel_at<int>(results, pixel + i * LINES_AT_ONCE), channel);
        }
    }
    return offsets;
}

/* `corner` is the square's first pixel and output. */
FUNCTION void store_runs(constant ConvolutionArguments &args, Outlet outlet,
                         const threadgroup float *square, Work corner, int lane) {
    constant Results &results = args.results;
    int line = lane / (SQUARE / STORED_RUN), first = lane % (SQUARE / STORED_RUN) * STORED_RUN;
    int pixel = corner.pixel + (results.by_channel ? line : first);
    int output = corner.output + (results.by_channel ? first : line);
    if (pixel >= args.pixels || output >= args.outputs) {
        return;
    }
    int lines = results.by_channel ? args.pixels - pixel : args.outputs - output;
    long channel = (long)corner.own_group * args.outputs + output;
    RawRun<STORED_RUN> residuals[LANE_RUNS] = {};
    if (outlet.residual.dtype != ABSENT) {
        Offsets offsets = find_runs(args, results.residual, pixel, channel);
        UNROLL
        for (int i = 0; i < LANE_RUNS; i++) {
            residuals[i] = fetch_wide_run<STORED_RUN>(
                outlet.residual, i * LINES_AT_ONCE < lines ? offsets.at[i] : offsets.at[0]);
        }
    }
    Run<STORED_RUN> runs[LANE_RUNS];
    UNROLL
    for (int i = 0; i < LANE_RUNS; i++) {
        runs[i] = read_run(square + (line + i * LINES_AT_ONCE) * SQUARE_PITCH + first);
    }
    if (outlet.bias.dtype != ABSENT && results.by_channel) {
        Run<STORED_RUN> biases = load_biases<STORED_RUN>(results, outlet, channel, STORED_RUN);
        UNROLL
        for (int i = 0; i < LANE_RUNS; i++) {
            runs[i] = add_runs<STORED_RUN>(runs[i], biases);
        }
    } else if (outlet.bias.dtype != ABSENT) {
        UNROLL
        for (int i = 0; i < LANE_RUNS; i++) {
            long own = channel + smaller(i * LINES_AT_ONCE, lines - 1);
            runs[i] = add_runs<STORED_RUN>(
                runs[i], repeated<STORED_RUN>(load_float(outlet.bias, own * results.bias_stride)));
        }
    }
    Offsets offsets = find_runs(args, results.out, pixel, channel);
    UNROLL
    for (int i = 0; i < LANE_RUNS; i++) {
        if (outlet.residual.dtype != ABSENT) {
            runs[i] = add_runs<STORED_RUN>(
                runs[i], decode_run<STORED_RUN>(residuals[i], outlet.residual.dtype));
        }
        if (results.rectifies) {
            runs[i] = rectified_run<STORED_RUN>(runs[i]);
        }
        if (i * LINES_AT_ONCE < lines) {
            store_wide_run<STORED_RUN>(outlet.out, offsets.at[i], runs[i]);
        }
    }
}

/* Each lane takes one pixel, and goes through the outputs a run at a time. */
FUNCTION void store_pixels(constant ConvolutionArguments &args, Outlet outlet,
                           const threadgroup float *square, Work corner, int lane) {
    constant Results &results = args.results;
    int outputs =
        corner.pixel + lane < args.pixels ? smaller(args.outputs - corner.output, SQUARE) : 0;
    Pixel pixel = pixel_at<int>(results, corner.pixel + lane);
    long channel = (long)corner.own_group * args.outputs + corner.output;
    int pixel_step = results.by_channel ? SQUARE_PITCH : 1,
        step = results.by_channel ? 1 : SQUARE_PITCH;
    NO_UNROLL
    for (int first = 0; first < outputs; first += STORED_RUN) {
        int count = smaller(outputs - first, STORED_RUN);
        Run<STORED_RUN> run = load_biases<STORED_RUN>(results, outlet, channel + first, count);
        UNROLL
        for (int i = 0; i < STORED_RUN; i++) {
            run.at[i] += square[lane * pixel_step + (first + i) * step];
        }
        store_results<STORED_RUN>(results, outlet, pixel, channel + first, count, run);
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
        if (args.has_runs) {
            store_runs(args, outlet, square, corner, lane);
        } else {
            store_pixels(args, outlet, square, corner, lane);
        }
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
        close_copies();
    }
    Sums sums = {};
    int steps = (feed.end + STEP_PIECES - 1) / STEP_PIECES - work.slice * args.slice_steps;
    NO_UNROLL
    for (int current = 0, idle = (STAGES - 1) * STAGE_BYTES; steps > 0; steps--) {
        await_copies<STAGES - 2>();
        group_barrier();
        stage_step(args, feed, (int)member, stages + idle);
        close_copies();
        multiply_stage(stages + current, (int)member, sums);
        idle = current;
        current = current == (STAGES - 1) * STAGE_BYTES ? 0 : current + STAGE_BYTES;
    }
    await_copies<0>();
    /* Any sooner, the next kernel's groups would crowd onto the few multiprocessors with room. */
    start_next_kernel();
    Outlet outlet = open_outlet(args.results, out_bytes, residual_bytes, bias_bytes);
    outlet.out.bytes += work.slice * args.slice_stride * 4;
    store_sums(args, outlet, work, (int)member, sums, (threadgroup float *)storage);
}
