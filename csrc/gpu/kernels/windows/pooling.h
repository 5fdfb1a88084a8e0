/* Max and average pooling, a pixel to a thread. */
#include "gpu/kernels/windows/channels.h"

struct Taps {
    long first, count;
};

/* Those of a window that lie from `begin` to `end` - 1. `first` is a position, not a tap's number.
 */
FUNCTION Taps taps_within(constant WindowAxis &axis, long window, long begin, long end) {
    long origin = window * axis.stride - axis.before, spare = axis.dilation.value - 1;
    long low = divide(larger(begin - origin, 0L) + spare, axis.dilation);
    long high = smaller(divide(larger(end - origin, 0L) + spare, axis.dilation), (long)axis.taps);
    Taps taps = {origin + low * axis.dilation.value, larger(high - low, 0L)};
    return taps;
}

#define BATCH 3

/* `lost` is what rounding has taken from the sums. */
template <bool TAKES_GREATEST>
FUNCTION void join_row(Source source, long at, long step, int count, thread Channels &totals,
                       thread Channels &lost) {
    for (; count > 0; count -= BATCH, at += BATCH * step) {
        RawRun<CHANNELS> raw[BATCH];
        UNROLL
        for (int tap = 0; tap < BATCH; tap++) {
            raw[tap] = fetch_channels(source, tap < count ? at + tap * step : at);
        }
        Channels x[BATCH];
        UNROLL
        for (int tap = 0; tap < BATCH; tap++) {
            x[tap] = decode_channels(raw[tap], source.dtype);
        }
        UNROLL
        for (int i = 0; i < CHANNELS; i++) {
            float total = totals.at[i], some = 0.0f;
            UNROLL
            for (int tap = 0; tap < BATCH; tap++) {
                float value = x[tap].at[i];
                total = TAKES_GREATEST && (value > total || value != value) ? value : total;
                some += tap < count ? value : 0.0f;
            }
            totals.at[i] = TAKES_GREATEST ? total : total + some;
            lost.at[i] += TAKES_GREATEST ? 0.0f : total - totals.at[i] + some;
        }
    }
}

KERNEL(portable_pooling, GROUP_THREADS, WindowArguments, RESULT_BUFFERS, READS(source_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    Job job = job_of(args, group * GROUP_THREADS + member);
    Pixel pixel = pixel_in(args.results, job.image, job.first_pixel);
    Taps rows = taps_within(args.axes[0], pixel.row, 0, args.axes[0].length);
    Taps columns = taps_within(args.axes[1], pixel.column, 0, args.axes[1].length);
    follow_earlier_kernels();
    if (job.image >= args.results.images) {
        return;
    }
    Source source = open_source(source_bytes, args.source.operand);
    Pixel corner = {job.image, rows.first, columns.first};
    long at = offset_of(args.source, corner, job.channel);
    long row_step = args.axes[0].dilation.value * args.source.strides[HEIGHT_AXIS];
    long step = args.axes[1].dilation.value * args.source.strides[WIDTH_AXIS];
    Channels totals = repeated<CHANNELS>(args.takes_greatest ? negative_infinity() : 0.0f);
    Channels lost = repeated<CHANNELS>(0.0f);
    for (int row = 0; row < (int)rows.count; row++, at += row_step) {
        if (args.takes_greatest) {
            join_row<true>(source, at, step, (int)columns.count, totals, lost);
        } else {
            join_row<false>(source, at, step, (int)columns.count, totals, lost);
        }
    }
    if (!args.takes_greatest) {
        rows = taps_within(args.axes[0], pixel.row, args.axes[0].counted_begin,
                           args.axes[0].counted_end);
        columns = taps_within(args.axes[1], pixel.column, args.axes[1].counted_begin,
                              args.axes[1].counted_end);
        float counted = (float)(int)rows.count * (float)(int)columns.count;
        UNROLL
        for (int i = 0; i < CHANNELS; i++) {
            bool is_finite = magnitude_of(totals.at[i]) < INFINITY;
            totals.at[i] = (totals.at[i] + (is_finite ? lost.at[i] : 0.0f)) / counted;
        }
    }
    Outlet outlet = open_outlet(args.results, out_bytes, out_bytes, out_bytes);
    outlet.residual.dtype = outlet.bias.dtype = ABSENT;
    store_channels(args.results, outlet, pixel, job.channel, totals);
}
