/* Stages the operands of a convolution on tiles, and gathers its windows on the way.
 *
 * The includer defines PIXELS, OUTPUTS, THREADS, STEP_PIECES, ROW_BYTES, piece_place and
 * start_copy. */
#include "gpu/kernels/windows/squares.h"

#define ROWS_AT_ONCE (THREADS / STEP_PIECES)
#define PIXEL_ROWS (PIXELS / ROWS_AT_ONCE)
#define OUTPUT_ROWS (OUTPUTS / ROWS_AT_ONCE)

#define WEIGHTS_START (PIXELS * ROW_BYTES)
#define STAGE_BYTES ((PIXELS + OUTPUTS) * ROW_BYTES)

/* What a thread stages: one piece of each step, for some pixels and some outputs. */
struct Feed {
    const device uchar *source;
    const device uchar *weight;
    int tops[PIXEL_ROWS], lefts[PIXEL_ROWS];
    uint windows[PIXEL_ROWS], weights[OUTPUT_ROWS]; /* offsets, which may wrap on the way */
    int outputs;                                    /* from the thread's first on */
    int next, end;                                  /* pieces of the sum */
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

/* The thread's piece of the sum, as a tap and a piece of the inputs. */
struct Term {
    uint row, column, piece;
};

FUNCTION Term next_term(constant ConvolutionArguments &args, thread Feed &feed) {
    uint tap = divide_small((uint)feed.next, args.pieces);
    uint row = divide_small(tap, args.tap_columns);
    Term term = {row, tap - row * (uint)args.tap_columns.value,
                 (uint)feed.next - tap * (uint)args.pieces.value};
    return term;
}

FUNCTION void stage_windows(constant ConvolutionArguments &args, thread Feed &feed, int member,
                            threadgroup uchar *stage) {
    Term term = next_term(args, feed);
    uint down = term.row * args.dilations[0], across = term.column * args.dilations[1];
    uint in_window =
        term.piece * args.source.piece + down * args.source.row + across * args.source.column;
    uint height = feed.next < feed.end ? args.lengths[0] : 0;
    threadgroup uchar *own = stage + piece_place(member / STEP_PIECES, member % STEP_PIECES);
    UNROLL
    for (int i = 0; i < PIXEL_ROWS; i++) {
        bool is_inside =
            feed.tops[i] + down < height && feed.lefts[i] + across < (uint)args.lengths[1];
        start_copy(own + i * ROWS_AT_ONCE * ROW_BYTES,
                   feed.source + (long)(int)(feed.windows[i] + in_window) * PIECE_BYTES, is_inside);
    }
}

/* Also moves on to the next step. */
FUNCTION void stage_weights(constant ConvolutionArguments &args, thread Feed &feed, int member,
                            threadgroup uchar *stage) {
    Term term = next_term(args, feed);
    uint in_weights = term.piece * args.weight.piece + term.row * args.weight.row +
                      term.column * args.weight.column;
    threadgroup uchar *own =
        stage + WEIGHTS_START + piece_place(member / STEP_PIECES, member % STEP_PIECES);
    UNROLL
    for (int i = 0; i < OUTPUT_ROWS; i++) {
        start_copy(own + i * ROWS_AT_ONCE * ROW_BYTES,
                   feed.weight + (long)(int)(feed.weights[i] + in_weights) * PIECE_BYTES,
                   feed.next < feed.end && i * ROWS_AT_ONCE < feed.outputs);
    }
    feed.next += STEP_PIECES;
}

FUNCTION int count_steps(constant ConvolutionArguments &args, Work work, Feed feed) {
    return (feed.end + STEP_PIECES - 1) / STEP_PIECES - work.slice * args.slice_steps;
}
