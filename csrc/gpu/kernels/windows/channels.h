/* For kernels in which a thread has CHANNELS neighbouring channels. More than one are an aligned
 * run of the source. INDEX holds a thread's number, any coordinate, and any offset within a plane.
 */
#include "gpu/kernels/windows/results.h"

typedef Run<CHANNELS> Channels;

struct Job {
    INDEX image, channel, row, column;
};

FUNCTION Job job_of(constant WindowArguments &args, INDEX number) {
    Job job;
    job.channel = args.results.by_channel ? take_index(number, args.channel_runs) : 0;
    job.column = take_index(number, args.grid[1]);
    job.row = take_index(number, args.grid[0]);
    job.channel =
        (args.results.by_channel ? job.channel : take_index(number, args.channel_runs)) * CHANNELS;
    job.image = number;
    return job;
}

/* From element `at` on. */
FUNCTION Source source_from(Source source, long at) {
    source.bytes += at * (source.dtype == FLOAT32 ? 4 : 2);
    return source;
}

#if CHANNELS == 1

FUNCTION RawRun<1> fetch_channels(Source source, long at) {
    RawRun<1> raw = {{fetch_float(source, at)}};
    return raw;
}

FUNCTION Channels decode_channels(RawRun<1> raw, int dtype) {
    return repeated<1>(decode_float(raw.words[0], dtype));
}

FUNCTION Channels load_channels(Source source, long at, long stride) {
    return repeated<1>(load_float(source, at));
}

FUNCTION void store_channels(Destination out, long at, long stride, Channels values) {
    store_float(out, at, values.at[0]);
}

#else

FUNCTION RawRun<CHANNELS> fetch_channels(Source source, long at) {
    return fetch_wide_run<CHANNELS>(source, at);
}

FUNCTION Channels decode_channels(RawRun<CHANNELS> raw, int dtype) {
    return decode_run<CHANNELS>(raw, dtype);
}

FUNCTION Channels load_channels(Source source, long at, long stride) {
    return load_run<CHANNELS>(source, at, stride, CHANNELS);
}

FUNCTION void store_channels(Destination out, long at, long stride, Channels values) {
    store_run<CHANNELS>(out, at, stride, CHANNELS, values);
}

#endif
