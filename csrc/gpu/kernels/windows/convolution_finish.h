/* Adds up the slices of a convolution's sums, which lie in the threads' order. */
#include "gpu/kernels/windows/results.h"

KERNEL(portable_convolution_finish, GROUP_THREADS, SliceArguments, RESULT_BUFFERS,
       READS(slice_bytes, 4)) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(residual_bytes, 2);
    long number = group * GROUP_THREADS + member;
    if (number >= args.count) {
        return;
    }
    float sum = 0.0f;
    for (int slice = 0; slice < (int)args.slices; slice++) {
        sum += ((const device float *)slice_bytes)[slice * args.slice_stride + number];
    }
    long within = args.results.by_channel ? 0 : take_coordinate(number, args.results.area);
    long channel = take_coordinate(number, args.results.channels);
    long pixel = args.results.by_channel ? number : number * args.results.area.value + within;
    store_result(args.results, open_outlet(args.results, out_bytes, residual_bytes, bias_bytes),
                 pixel_at<int>(args.results, (int)pixel), channel, sum);
}
