/* A convolution in which each thread does its own sums, as suits groups of very few channels. */
#include "gpu/kernels/windows/channels.h"

#define PIXELS DIRECT_PIXELS(CHANNELS)

struct Sums {
    Channels at[PIXELS];
};

FUNCTION bool is_below(INDEX coordinate, INDEX length) {
    return sizeof(INDEX) == 4 ? (uint)coordinate < (uint)length : (ulong)coordinate < (ulong)length;
}

/* Of one input. DTYPE is that of both operands, or ABSENT if they differ. */
template <int DTYPE>
FUNCTION void add_terms(constant WindowArguments &args, Job job, Source plane, Source taps,
                        thread Sums &sums) {
    plane.dtype = DTYPE == ABSENT ? plane.dtype : DTYPE;
    taps.dtype = DTYPE == ABSENT ? taps.dtype : DTYPE;
    constant WindowAxis &rows = args.axes[0];
    constant WindowAxis &columns = args.axes[1];
    INDEX down = (INDEX)args.spacing[0] * (INDEX)rows.stride,
          across = (INDEX)args.spacing[1] * (INDEX)columns.stride;
    INDEX row_stride = (INDEX)args.source.strides[HEIGHT_AXIS];
    INDEX column_stride = (INDEX)args.source.strides[WIDTH_AXIS];
    INDEX top = job.row * (INDEX)rows.stride - (INDEX)rows.before;
    for (int row = 0; row < (int)rows.taps; row++, top += (INDEX)rows.dilation.value) {
        INDEX left = job.column * (INDEX)columns.stride - (INDEX)columns.before;
        for (int column = 0; column < (int)columns.taps;
             column++, left += (INDEX)columns.dilation.value) {
            RawRun<CHANNELS> raw[PIXELS] = {};
            UNROLL
            for (int i = 0; i < PIXELS; i++) {
                INDEX y = top + i * down, x = left + i * across;
                if (is_below(y, (INDEX)rows.length) & is_below(x, (INDEX)columns.length)) {
                    raw[i] = fetch_channels(plane, y * row_stride + x * column_stride);
                }
            }
            INDEX tap =
                row * (INDEX)args.weight_strides[3] + column * (INDEX)args.weight_strides[4];
            UNROLL
            for (int j = 0; j < CHANNELS; j++) {
                float weight = load_float(taps, tap + j * (INDEX)args.weight_strides[0]);
                UNROLL
                for (int i = 0; i < PIXELS; i++) {
                    float x = decode_channels(raw[i], plane.dtype).at[j];
                    sums.at[i].at[j] = multiply_add(x, weight, sums.at[i].at[j]);
                }
            }
        }
    }
}

FUNCTION long step_in(constant WindowArguments &args, constant Images &images) {
    return args.spacing[0] * images.strides[HEIGHT_AXIS] +
           args.spacing[1] * images.strides[WIDTH_AXIS];
}

FUNCTION void store_sums(constant WindowArguments &args, Outlet outlet, Job job, Sums sums) {
    constant Results &results = args.results;
    Pixel first = {job.image, job.row, job.column};
    long at = offset_of(results.out, first, job.channel);
    long residual =
        outlet.residual.dtype == ABSENT ? 0 : offset_of(results.residual, first, job.channel);
    UNROLL
    for (int i = 0; i < PIXELS; i++, at += step_in(args, results.out)) {
        if (job.row + i * (INDEX)args.spacing[0] >= (INDEX)args.axes[0].windows ||
            job.column + i * (INDEX)args.spacing[1] >= (INDEX)args.axes[1].windows) {
            break;
        }
        Channels values = sums.at[i];
        if (outlet.residual.dtype != ABSENT) {
            values = add_runs<CHANNELS>(
                values,
                load_channels(outlet.residual, residual + i * step_in(args, results.residual),
                              results.residual.strides[CHANNEL_AXIS]));
        }
        if (results.rectifies) {
            values = rectified_run<CHANNELS>(values);
        }
        store_channels(outlet.out, at, results.out.strides[CHANNEL_AXIS], values);
    }
}

KERNEL(portable_direct_convolution, GROUP_THREADS, WindowArguments, RESULT_BUFFERS,
       READS(source_bytes, 4), READS(weight_bytes, 5)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(residual_bytes, 2);
    Job job = job_of(args, (INDEX)(group * GROUP_THREADS + member));
    job.row *= args.spacing[0] == 0 ? 1 : PIXELS;
    follow_earlier_kernels();
    if (job.image >= args.results.images) {
        return;
    }
    Source source = open_source(source_bytes, args.source.operand);
    Source weight = open_source(weight_bytes, args.weight);
    Outlet outlet = open_outlet(args.results, out_bytes, residual_bytes, bias_bytes);
    Channels biases = repeated<CHANNELS>(0.0f);
    if (outlet.bias.dtype != ABSENT) {
        biases = load_channels(outlet.bias, job.channel * args.results.bias_stride,
                               args.results.bias_stride);
    }
    Sums sums;
    UNROLL
    for (int i = 0; i < PIXELS; i++) {
        sums.at[i] = biases;
    }
    INDEX own_group = job.channel, output = take_index(own_group, args.outputs);
    Pixel corner = {job.image, 0, 0};
    int dtype = source.dtype == weight.dtype && sizeof(INDEX) == 4 ? source.dtype : ABSENT;
    NO_UNROLL
    for (INDEX input = 0; input < (INDEX)args.inputs; input++) {
        Source plane =
            source_from(source, offset_of(args.source, corner, own_group * args.inputs + input));
        Source taps = source_from(weight, own_group * (INDEX)args.weight_strides[0] +
                                              output * (INDEX)args.weight_strides[1] +
                                              input * (INDEX)args.weight_strides[2]);
        if (dtype == FLOAT32) {
            add_terms<FLOAT32>(args, job, plane, taps, sums);
        } else if (dtype == FLOAT16) {
            add_terms<FLOAT16>(args, job, plane, taps, sums);
        } else if (dtype == BFLOAT16) {
            add_terms<BFLOAT16>(args, job, plane, taps, sums);
        } else {
            add_terms<ABSENT>(args, job, plane, taps, sums);
        }
    }
    store_sums(args, outlet, job, sums);
}
