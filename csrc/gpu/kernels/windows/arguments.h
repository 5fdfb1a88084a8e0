/* The argument structs of convolution and pooling. */
#pragma once

#include "gpu/kernels/common/arguments.h"

enum { IMAGE_AXIS, CHANNEL_AXIS, HEIGHT_AXIS, WIDTH_AXIS, IMAGE_AXES };

typedef struct {
    Operand operand;
    int64_t strides[IMAGE_AXES];
} Images;

/* Where results go, and what is done to them on the way. A pixel's number counts along its row,
 * then down its image, and then through the batch. */
typedef struct {
    Images out, residual;
    Operand bias;
    int64_t bias_stride, images;
    Divisor channels, width, area;
    int32_t rectifies;
    int32_t by_channel; /* neighbouring threads take neighbouring channels, and not pixels */
} Results;

typedef struct {
    int64_t length, windows, taps, stride, before; /* `length` is the source's */
    Divisor dilation;
    int64_t counted_begin, counted_end; /* for an average */
} WindowAxis;

/* A thread has a run of channels. The threads of an image form a grid. */
#define CHANNEL_RUN 4
typedef struct {
    Results results;
    Images source;
    WindowAxis axes[2];
    Divisor channel_runs, grid[2];
    int64_t takes_greatest;
} WindowArguments;

/* A thread has a strip of pixels, which lie `spacing` apart in a column. */
#define STRIP_THREADS 128
#define MOST_STRIP_PIXELS 8
#define GENERAL_STRIP_PIXELS 4
typedef struct {
    WindowArguments windows;
    int64_t spacing;
    Operand weight;
    int64_t weight_strides[5], inputs;
    Divisor outputs; /* of a group, like `inputs` */
} StripArguments;

/* A piece is 16 bytes of neighbouring channels. Strides count pieces. Where a kernel reads planes,
 * a piece of the source is of neighbouring pixels, and `piece` is the stride of its channels. */
#define PIECE_BYTES 16
typedef struct {
    int64_t offset; /* bytes */
    int32_t item, group, piece, row, column;
} Pieces;

/* The walk is for out and source, and its third array counts channels. */
typedef struct {
    Operand source;
    int64_t count, channels, channel_stride, dtype;
    Walk walk;
} PieceArguments;

/* A step is some pieces of a sum, whose order is rows of taps, then columns, then channels. */
#define PORTABLE_STEP_PIECES 4
#define SQUARE 32
#define SQUARE_PITCH (SQUARE + 4)
#define STORED_RUN 8

/* A threadgroup does one tile of pixels and of one group's outputs, for one slice of the sum. Where
 * there are several slices, `out` is their partial sums, `slice_stride` apart. */
typedef struct {
    Results results;
    Pieces source, weight;
    int32_t lengths[2], strides[2], dilations[2], before[2];
    int32_t pixels, outputs, depth, slice_steps;
    int64_t inputs;
    /* Whether `out` and the residual are aligned runs of STORED_RUN, in the threads' order; and if
     * those are of channels, whether pixels are unevenly spaced. */
    int32_t has_runs, has_gaps;
    int64_t groups, slice_stride;
    Divisor pieces, tap_columns, output_tiles, pixel_tiles, slices;
} ConvolutionArguments;

typedef struct {
    Results results;
    int64_t count, slices, slice_stride;
} SliceArguments;
