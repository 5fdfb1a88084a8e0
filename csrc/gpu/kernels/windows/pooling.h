/* Max and average pooling, a pixel to a thread. */
#include "gpu/kernels/windows/channels.h"

#define BATCH 3

struct Taps {
    INDEX first, count;
};

/* How many taps lie less than `distance` after a window's first. */
FUNCTION INDEX taps_before(constant WindowAxis &axis, INDEX distance) {
    distance = larger(distance, (INDEX)0);
    if (axis.dilation.value > 1) {
        distance += (INDEX)axis.dilation.value - 1;
        take_index(distance, axis.dilation);
    }
    return smaller(distance, (INDEX)axis.taps);
}

/* Those of a window that lie from `begin` to `end` - 1. `first` is a position, not a tap's number.
 */
FUNCTION Taps taps_within(constant WindowAxis &axis, INDEX window, long begin, long end) {
    INDEX origin = window * (INDEX)axis.stride - (INDEX)axis.before;
    INDEX skipped = taps_before(axis, (INDEX)begin - origin);
    Taps taps = {origin + skipped * (INDEX)axis.dilation.value,
                 taps_before(axis, (INDEX)end - origin) - skipped};
    return taps;
}

FUNCTION INDEX counted_taps(constant WindowAxis &axis, INDEX window) {
    return taps_within(axis, window, axis.counted_begin, axis.counted_end).count;
}

template <bool TAKES_GREATEST>
FUNCTION Channels join_window(constant WindowArguments &args, Source plane, Taps rows,
                              Taps columns) {
    INDEX row_stride = (INDEX)args.source.strides[HEIGHT_AXIS],
          stride = (INDEX)args.source.strides[WIDTH_AXIS];
    INDEX step = columns.count > 1 ? (INDEX)args.axes[1].dilation.value * stride : 0;
    /* `lost` is what rounding has taken from the sums. */
    Channels totals = repeated<CHANNELS>(TAKES_GREATEST ? negative_infinity() : 0.0f), lost = {};
    NO_UNROLL
    for (INDEX row = rows.first; rows.count > 0;
         rows.count--, row += (INDEX)args.axes[0].dilation.value) {
        NO_UNROLL
        for (INDEX done = 0; done < columns.count; done += BATCH) {
            RawRun<CHANNELS> raw[BATCH];
            UNROLL
            for (int tap = 0; tap < BATCH; tap++) {
                raw[tap] = fetch_channels<CHANNELS>(
                    plane, row * row_stride + columns.first * stride +
                               smaller(done + tap, columns.count - 1) * step);
            }
            Channels some = {};
            if (TAKES_GREATEST) {
                some = totals;
            }
            UNROLL
            for (int tap = 0; tap < BATCH; tap++) {
                Channels x = decode_channels<CHANNELS>(raw[tap], plane.dtype);
                UNROLL
                for (int i = 0; i < CHANNELS; i++) {
                    float value = x.at[i], total = some.at[i];
                    some.at[i] = TAKES_GREATEST
                                     ? (value > total || value != value ? value : total)
                                     : total + (done + tap < columns.count ? value : 0.0f);
                }
            }
            UNROLL
            for (int i = 0; i < CHANNELS; i++) {
                float total = TAKES_GREATEST ? some.at[i] : totals.at[i] + some.at[i];
                lost.at[i] += totals.at[i] - total + some.at[i];
                totals.at[i] = total;
            }
        }
    }
    UNROLL
    for (int i = 0; i < CHANNELS; i++) {
        totals.at[i] +=
            !TAKES_GREATEST && magnitude_of(totals.at[i]) < INFINITY ? lost.at[i] : -0.0f;
    }
    return totals;
}

KERNEL(portable_pooling, GROUP_THREADS, WindowArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2)) {
    BEGIN_KERNEL_EARLY;
    Job job = job_of(args, (INDEX)(group * GROUP_THREADS + member));
    Taps rows = taps_within(args.axes[0], job.row, 0, args.axes[0].length);
    Taps columns = taps_within(args.axes[1], job.column, 0, args.axes[1].length);
    follow_earlier_kernels();
    if (job.image >= args.results.images) {
        return;
    }
    Pixel corner = {job.image, 0, 0}, pixel = {job.image, job.row, job.column};
    Source plane = source_from(open_source(source_bytes, args.source.operand),
                               offset_of(args.source, corner, job.channel));
    Channels totals;
    if (args.takes_greatest) {
        totals = join_window<true>(args, plane, rows, columns);
    } else {
        totals = join_window<false>(args, plane, rows, columns);
        float counted = (float)counted_taps(args.axes[0], job.row) *
                        (float)counted_taps(args.axes[1], job.column);
        UNROLL
        for (int i = 0; i < CHANNELS; i++) {
            totals.at[i] /= counted;
        }
    }
    store_channels(open_destination(out_bytes, args.results.out.operand),
                   offset_of(args.results.out, pixel, job.channel),
                   args.results.out.strides[CHANNEL_AXIS], totals);
}
