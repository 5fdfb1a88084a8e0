/* A convolution in which each thread does its own sums, as suits groups of few channels. It has
 * CHANNELS outputs for a strip of PIXELS.
 *
 * A variant defines those, and:
 *   INPUTS          how many neighbouring inputs are loaded as one
 *   IS_DEPTHWISE    each of those is for one output, and not for all
 *   ROWS, STRIDE    so many rows of taps are taken at once. Their windows overlap, and share loads
 *   COLUMNS         so many columns of taps are unrolled
 *   the dtypes      of the source, the weight and out
 * A whole run of outputs has its weights side by side. */
#ifndef CHANNELS
#define CHANNELS 1
#define PIXELS GENERAL_STRIP_PIXELS
#define INPUTS 1
#define IS_DEPTHWISE 0
#define ROWS 1
#define STRIDE 1
#define COLUMNS 1
#define SOURCE_DTYPE ABSENT
#define WEIGHT_DTYPE ABSENT
#define OUT_DTYPE ABSENT
#define INDEX long
#else
#define INDEX int
#endif

#include "gpu/kernels/windows/channels.h"

#define REACH ((PIXELS - 1) * STRIDE + ROWS)

struct Sums {
    Channels at[PIXELS];
};

/* What the strip's windows have of one column of the source. */
struct Line {
    Run<INPUTS> at[REACH];
};

FUNCTION int known_or(int known, int dtype) {
    return known == ABSENT ? dtype : known;
}

FUNCTION bool is_below(INDEX coordinate, INDEX length) {
    return sizeof(INDEX) == 4 ? (uint)coordinate < (uint)length : (ulong)coordinate < (ulong)length;
}

FUNCTION Line load_line(constant StripArguments &args, Source plane, INDEX top, INDEX column) {
    constant WindowArguments &windows = args.windows;
    INDEX apart = ROWS > 1 ? 1 : (INDEX)args.spacing * (INDEX)windows.axes[0].stride;
    bool has_column = is_below(column, (INDEX)windows.axes[1].length);
    INDEX height = has_column ? (INDEX)windows.axes[0].length : 0;
    RawRun<INPUTS> raw[REACH] = {};
    UNROLL
    for (int i = 0; i < REACH; i++) {
        INDEX row = top + i * apart;
        if (is_below(row, height)) {
            raw[i] = fetch_channels<INPUTS>(plane,
                                            row * (INDEX)windows.source.strides[HEIGHT_AXIS] +
                                                column * (INDEX)windows.source.strides[WIDTH_AXIS]);
        }
    }
    Line line;
    UNROLL
    for (int i = 0; i < REACH; i++) {
        line.at[i] = decode_channels<INPUTS>(raw[i], plane.dtype);
    }
    return line;
}

FUNCTION Channels load_weights(constant StripArguments &args, Source taps, INDEX at) {
#if CHANNELS == CHANNEL_RUN
    return decode_run<CHANNELS>(fetch_wide_run<CHANNELS>(taps, at), taps.dtype);
#else
    return load_channels(taps, at, args.weight_strides[1]);
#endif
}

FUNCTION void add_line(constant StripArguments &args, Line line, Source taps, INDEX first_tap,
                       thread Sums &sums) {
    UNROLL
    for (int term = 0; term < ROWS * (IS_DEPTHWISE ? 1 : INPUTS); term++) {
        int row = term % ROWS, input = term / ROWS;
        Channels weights = load_weights(args, taps,
                                        first_tap + input * (INDEX)args.weight_strides[2] +
                                            row * (INDEX)args.weight_strides[3]);
        UNROLL
        for (int sum = 0; sum < PIXELS * CHANNELS; sum++) {
            int i = sum / CHANNELS, j = sum % CHANNELS;
            float x = line.at[i * STRIDE + row].at[IS_DEPTHWISE ? j : input];
            sums.at[i].at[j] = multiply_add(x, weights.at[j], sums.at[i].at[j]);
        }
    }
}

/* Of one load of inputs. */
FUNCTION void add_terms(constant StripArguments &args, Job job, Source plane, Source taps,
                        thread Sums &sums) {
    constant WindowAxis &rows = args.windows.axes[0];
    constant WindowAxis &columns = args.windows.axes[1];
    INDEX top = job.row * (INDEX)rows.stride - (INDEX)rows.before;
    INDEX left = job.column * (INDEX)columns.stride - (INDEX)columns.before;
    NO_UNROLL
    for (INDEX row = 0; row < (INDEX)rows.taps; row += ROWS) {
        NO_UNROLL
        for (INDEX first = 0; first < (INDEX)columns.taps; first += COLUMNS) {
            UNROLL
            for (int i = 0; i < COLUMNS; i++) {
                INDEX column = first + i;
                Line line = load_line(args, plane, top + row * (INDEX)rows.dilation.value,
                                      left + column * (INDEX)columns.dilation.value);
                add_line(args, line, taps,
                         row * (INDEX)args.weight_strides[3] +
                             column * (INDEX)args.weight_strides[4],
                         sums);
            }
        }
    }
}

FUNCTION void store_sums(constant StripArguments &args, Outlet outlet, Job job, Sums sums) {
    constant Results &results = args.windows.results;
    Pixel first = {job.image, job.row, job.column};
    long at = offset_of(results.out, first, job.channel);
    INDEX rows_left = (INDEX)args.windows.axes[0].windows - job.row;
    if (outlet.residual.dtype != ABSENT) {
        long residual = offset_of(results.residual, first, job.channel);
        UNROLL
        for (int i = 0; i < PIXELS; i++) {
            INDEX down = i * (INDEX)args.spacing < rows_left ? i * (INDEX)args.spacing : 0;
            Channels addends = load_channels(
                outlet.residual, residual + down * results.residual.strides[HEIGHT_AXIS],
                results.residual.strides[CHANNEL_AXIS]);
            sums.at[i] = add_runs<CHANNELS>(sums.at[i], addends);
        }
    }
    UNROLL
    for (int i = 0; i < PIXELS; i++, at += args.spacing * results.out.strides[HEIGHT_AXIS]) {
        if (results.rectifies) {
            sums.at[i] = rectified_run<CHANNELS>(sums.at[i]);
        }
        if (i * (INDEX)args.spacing < rows_left) {
            store_channels(outlet.out, at, results.out.strides[CHANNEL_AXIS], sums.at[i]);
        }
    }
}

KERNEL(portable_direct_convolution, STRIP_THREADS, StripArguments, RESULT_BUFFERS,
       READS(source_bytes, 4), READS(weight_bytes, 5)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(residual_bytes, 2);
    constant Results &results = args.windows.results;
    Job job = job_of(args.windows, (INDEX)(group * STRIP_THREADS + member));
    job.row *= args.spacing == 1 ? PIXELS : 1;
    follow_earlier_kernels();
    if (job.image >= results.images) {
        return;
    }
    Source source = open_source(source_bytes, args.windows.source.operand);
    Source weight = open_source(weight_bytes, args.weight);
    Outlet outlet = open_outlet(results, out_bytes, residual_bytes, bias_bytes);
    source.dtype = known_or(SOURCE_DTYPE, source.dtype);
    weight.dtype = known_or(WEIGHT_DTYPE, weight.dtype);
    outlet.out.dtype = known_or(OUT_DTYPE, outlet.out.dtype);
    Channels biases = repeated<CHANNELS>(0.0f);
    if (outlet.bias.dtype != ABSENT) {
        biases = load_channels(outlet.bias, job.channel * results.bias_stride, results.bias_stride);
    }
    Sums sums;
    UNROLL
    for (int i = 0; i < PIXELS; i++) {
        sums.at[i] = biases;
    }
    INDEX own_group = job.channel, output = take_index(own_group, args.outputs);
    Pixel corner = {job.image, 0, 0};
    NO_UNROLL
    for (INDEX input = 0; input < (INDEX)args.inputs; input += INPUTS) {
        Source plane = source_from(
            source, offset_of(args.windows.source, corner, own_group * args.inputs + input));
        Source taps = source_from(weight, own_group * (INDEX)args.weight_strides[0] +
                                              output * (INDEX)args.weight_strides[1] +
                                              input * (INDEX)args.weight_strides[2]);
        add_terms(args, job, plane, taps, sums);
    }
    store_sums(args, outlet, job, sums);
}
