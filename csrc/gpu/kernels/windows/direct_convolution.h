/* A convolution in which each thread does its own sums, as suits groups of one or two channels.
 * INDEX is a type that holds any coordinate, and any offset within one plane of the source. */
#include "gpu/kernels/windows/channels.h"

KERNEL(portable_direct_convolution, GROUP_THREADS, WindowArguments, RESULT_BUFFERS,
       READS(source_bytes, 4), READS(weight_bytes, 5)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(residual_bytes, 2);
    Job job = job_of(args, group * GROUP_THREADS + member);
    const INDEX height = (INDEX)args.axes[0].length, width = (INDEX)args.axes[1].length;
    const INDEX row_stride = (INDEX)args.source.strides[HEIGHT_AXIS];
    const INDEX column_stride = (INDEX)args.source.strides[WIDTH_AXIS];
    INDEX tops[DIRECT_PIXELS], lefts[DIRECT_PIXELS];
    Channels sums[DIRECT_PIXELS];
    UNROLL
    for (int i = 0; i < DIRECT_PIXELS; i++) {
        long number = job.first_pixel + i * args.pixel_threads.value;
        Pixel pixel = pixel_in(args.results, 0, smaller(number, (long)args.results.area.value - 1));
        tops[i] = (INDEX)pixel.row * (INDEX)args.axes[0].stride - (INDEX)args.axes[0].before;
        lefts[i] = (INDEX)pixel.column * (INDEX)args.axes[1].stride - (INDEX)args.axes[1].before;
        sums[i] = repeated<CHANNELS>(0.0f);
    }
    follow_earlier_kernels();
    if (job.image >= args.results.images) {
        return;
    }
    Source source = open_source(source_bytes, args.source.operand);
    Source weight = open_source(weight_bytes, args.weight);
    long own_group = job.channel, output = take_coordinate(own_group, args.outputs);
    Pixel corner = {job.image, 0, 0};
    for (long input = 0; input < args.inputs; input++) {
        Source plane = source;
        plane.bytes += offset_of(args.source, corner, own_group * args.inputs + input) *
                       (source.dtype == FLOAT32 ? 4 : 2);
        long taps = own_group * args.weight_strides[0] + output * args.weight_strides[1] +
                    input * args.weight_strides[2];
        for (int row = 0; row < (int)args.axes[0].taps; row++, taps += args.weight_strides[3]) {
            for (int column = 0; column < (int)args.axes[1].taps; column++) {
                RawRun<CHANNELS> raw[DIRECT_PIXELS] = {};
                UNROLL
                for (int i = 0; i < DIRECT_PIXELS; i++) {
                    INDEX y = tops[i] + row * (INDEX)args.axes[0].dilation.value;
                    INDEX x = lefts[i] + column * (INDEX)args.axes[1].dilation.value;
                    if (y >= 0 && y < height && x >= 0 && x < width) {
                        raw[i] = fetch_channels(plane, y * row_stride + x * column_stride);
                    }
                }
                Channels weights = load_spaced(weight, taps + column * args.weight_strides[4],
                                               args.weight_strides[0]);
                UNROLL
                for (int i = 0; i < DIRECT_PIXELS; i++) {
                    Channels x = decode_channels(raw[i], source.dtype);
                    UNROLL
                    for (int j = 0; j < CHANNELS; j++) {
                        sums[i].at[j] = multiply_add(x.at[j], weights.at[j], sums[i].at[j]);
                    }
                }
            }
        }
    }
    Outlet outlet = open_outlet(args.results, out_bytes, residual_bytes, bias_bytes);
    UNROLL
    for (int i = 0; i < DIRECT_PIXELS; i++) {
        long number = job.first_pixel + i * args.pixel_threads.value;
        if (number < args.results.area.value) {
            store_channels(args.results, outlet, pixel_in(args.results, job.image, number),
                           job.channel, sums[i]);
        }
    }
}
