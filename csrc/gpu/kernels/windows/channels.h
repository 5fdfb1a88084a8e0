/* For kernels in which a thread has CHANNELS neighbouring channels of the result. INDEX holds a
 * thread's number, any coordinate, and any offset within a plane. */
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

/* More than one are an aligned run. */
template <int N> FUNCTION RawRun<N> fetch_channels(Source source, long at) {
    if (N > 1) {
        return fetch_wide_run<N>(source, at);
    }
    RawRun<N> raw = {{fetch_float(source, at)}};
    return raw;
}

template <int N> FUNCTION Run<N> decode_channels(RawRun<N> raw, int dtype) {
    return N == 1 ? repeated<N>(decode_float(raw.words[0], dtype)) : decode_run<N>(raw, dtype);
}

#if CHANNELS == CHANNEL_RUN

FUNCTION Channels load_channels(Source source, long at, long stride) {
    return load_run<CHANNELS>(source, at, stride, CHANNELS);
}

FUNCTION void store_channels(Destination out, long at, long stride, Channels values) {
    store_run<CHANNELS>(out, at, stride, CHANNELS, values);
}

#else

FUNCTION Channels load_channels(Source source, long at, long stride) {
    Channels values;
    UNROLL
    for (int i = 0; i < CHANNELS; i++) {
        values.at[i] = load_float(source, at + i * stride);
    }
    return values;
}

FUNCTION void store_channels(Destination out, long at, long stride, Channels values) {
    UNROLL
    for (int i = 0; i < CHANNELS; i++) {
        store_float(out, at + i * stride, values.at[i]);
    }
}

#endif
