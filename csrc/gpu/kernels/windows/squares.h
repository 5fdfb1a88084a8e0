/* The sums of a convolution on tiles leave through threadgroup memory, where each SIMD group takes
 * a square of them at a time. A square's rows run the way that threads will store. */
#include "gpu/kernels/windows/results.h"

/* The first pixel and output of a tile or a square. */
struct Work {
    int pixel, output, own_group, slice;
};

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

FUNCTION void store_square(constant ConvolutionArguments &args, Outlet outlet,
                           const threadgroup float *square, Work corner, int lane) {
    outlet.out.bytes += corner.slice * args.slice_stride * 4;
    if (args.has_runs) {
        store_runs(args, outlet, square, corner, lane);
    } else {
        store_pixels(args, outlet, square, corner, lane);
    }
}
