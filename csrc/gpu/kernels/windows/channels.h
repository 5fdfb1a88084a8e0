/* For kernels in which a thread has CHANNELS neighbouring channels. More than one are an aligned
 * run of the source. */
#include "gpu/kernels/windows/results.h"

typedef Run<CHANNELS> Channels;

struct Job {
    long image, channel, first_pixel;
};

FUNCTION Job job_of(constant WindowArguments &args, long number) {
    Job job;
    if (args.results.by_channel) {
        job.channel = take_coordinate(number, args.channel_runs) * CHANNELS;
        job.first_pixel = take_coordinate(number, args.pixel_threads);
    } else {
        job.first_pixel = take_coordinate(number, args.pixel_threads);
        job.channel = take_coordinate(number, args.channel_runs) * CHANNELS;
    }
    job.image = number;
    return job;
}

#if CHANNELS == 1

FUNCTION RawRun<1> fetch_channels(Source source, long at) {
    RawRun<1> raw = {{fetch_float(source, at)}};
    return raw;
}

FUNCTION Channels decode_channels(RawRun<1> raw, int dtype) {
    return repeated<1>(decode_float(raw.words[0], dtype));
}

FUNCTION Channels load_spaced(Source source, long at, long stride) {
    return repeated<1>(load_float(source, at));
}

FUNCTION void store_channels(constant Results &results, Outlet outlet, Pixel pixel, long channel,
                             Channels values) {
    store_result(results, outlet, pixel, channel, values.at[0]);
}

#else

FUNCTION RawRun<CHANNELS> fetch_channels(Source source, long at) {
    return fetch_wide_run<CHANNELS>(source, at);
}

FUNCTION Channels decode_channels(RawRun<CHANNELS> raw, int dtype) {
    return decode_run<CHANNELS>(raw, dtype);
}

FUNCTION Channels load_spaced(Source source, long at, long stride) {
    return load_run<CHANNELS>(source, at, stride, CHANNELS);
}

FUNCTION void store_channels(constant Results &results, Outlet outlet, Pixel pixel, long channel,
                             Channels values) {
    values = add_runs<CHANNELS>(values, load_biases<CHANNELS>(results, outlet, channel, CHANNELS));
    store_results<CHANNELS>(results, outlet, pixel, channel, CHANNEL_AXIS, CHANNELS, values);
}

#endif
