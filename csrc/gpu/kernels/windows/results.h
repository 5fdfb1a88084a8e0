/* Finishes and stores the results of convolution and pooling. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/windows/arguments.h"

#define RESULT_BUFFERS                                                                             \
    WRITES(out_bytes, 1), READS_OR_UPDATES(residual_bytes, 2), READS(bias_bytes, 3)

struct Outlet {
    Destination out;
    Source residual, bias;
};

FUNCTION Outlet open_outlet(constant Results &results, device uchar *out_bytes,
                            const device uchar *residual_bytes, const device uchar *bias_bytes) {
    Outlet outlet = {open_destination(out_bytes, results.out.operand),
                     open_source(residual_bytes, results.residual.operand),
                     open_source(bias_bytes, results.bias)};
    return outlet;
}

struct Pixel {
    long image, row, column;
};

template <typename Index> FUNCTION Pixel pixel_at(constant Results &results, Index number) {
    Index row = take_index(number, results.area), column = take_index(row, results.width);
    Pixel pixel = {number, row, column};
    return pixel;
}

FUNCTION long offset_of(constant Images &images, Pixel pixel, long channel) {
    return pixel.image * images.strides[IMAGE_AXIS] + channel * images.strides[CHANNEL_AXIS] +
           pixel.row * images.strides[HEIGHT_AXIS] + pixel.column * images.strides[WIDTH_AXIS];
}

FUNCTION float rectified(float value) {
    return value < 0.0f ? 0.0f : value;
}

template <int N> FUNCTION Run<N> rectified_run(Run<N> run) {
    UNROLL
    for (int i = 0; i < N; i++) {
        run.at[i] = rectified(run.at[i]);
    }
    return run;
}

FUNCTION void store_result(constant Results &results, Outlet outlet, Pixel pixel, long channel,
                           float value) {
    if (outlet.bias.dtype != ABSENT) {
        value += load_float(outlet.bias, channel * results.bias_stride);
    }
    if (outlet.residual.dtype != ABSENT) {
        value += load_float(outlet.residual, offset_of(results.residual, pixel, channel));
    }
    store_float(outlet.out, offset_of(results.out, pixel, channel),
                results.rectifies ? rectified(value) : value);
}

/* The first `count` of a run of channels. They have their bias already. */
template <int N>
FUNCTION void store_results(constant Results &results, Outlet outlet, Pixel pixel, long channel,
                            int count, Run<N> values) {
    if (outlet.residual.dtype != ABSENT) {
        values = add_runs<N>(values, load_run<N>(outlet.residual,
                                                 offset_of(results.residual, pixel, channel),
                                                 results.residual.strides[CHANNEL_AXIS], count));
    }
    if (results.rectifies) {
        values = rectified_run<N>(values);
    }
    store_run<N>(outlet.out, offset_of(results.out, pixel, channel),
                 results.out.strides[CHANNEL_AXIS], count, values);
}

/* Of `count` channels. */
template <int N>
FUNCTION Run<N> load_biases(constant Results &results, Outlet outlet, long channel, int count) {
    if (outlet.bias.dtype == ABSENT) {
        return repeated<N>(-0.0f);
    }
    return load_run<N>(outlet.bias, channel * results.bias_stride, results.bias_stride, count);
}
