/* Moves a thread's share of a row: the heart of copy, gather, scatter and pad. */
#include "elements.h"
#include "indexing.h"

/* The first element of a thread's share in one array, and how far apart its items are. */
struct Stepping {
    long at, step;
};

/* Moves items `begin` to `end` of a share; with `blank`, zeros in their place. */
template <typename Unit>
FUNCTION void move_units(Source source, Stepping from, Destination out, Stepping to, int begin,
                         int end, bool blank) {
    enum { MOST = UNITS_PER_THREAD(sizeof(Unit)) };
    const device Unit *input = (const device Unit *)source.bytes + (from.at + begin * from.step);
    device Unit *output = (device Unit *)out.bytes + (to.at + begin * to.step);
    int count = end - begin, fetched = blank ? 0 : count;
    Unit units[MOST] = {};
    UNROLL
    for (int i = 0; i < MOST; i++) {
        if (i < fetched) {
            units[i] = input[i * from.step];
        }
    }
    UNROLL
    for (int i = 0; i < MOST; i++) {
        if (i < count) {
            output[i * to.step] = units[i];
        }
    }
}

FUNCTION void move_bits(int unit, Source source, Stepping from, Destination out, Stepping to,
                        int begin, int end, bool blank) {
    switch (unit) {
    case 16:
        move_units<uint4>(source, from, out, to, begin, end, blank);
        break;
    case 8:
        move_units<uint2>(source, from, out, to, begin, end, blank);
        break;
    case 4:
        move_units<uint>(source, from, out, to, begin, end, blank);
        break;
    case 2:
        move_units<ushort>(source, from, out, to, begin, end, blank);
        break;
    default:
        move_units<uchar>(source, from, out, to, begin, end, blank);
    }
}

/* The first column of a share's run `i`, and how many floats that has. */
FUNCTION long run_column(Share share, int i) {
    return (share.first + i * share.step) * FLOAT_RUN;
}

FUNCTION int run_length(constant Rows &rows, Share share, int i) {
    return i < share.count ? count_before(run_column(share, i), rows.columns, FLOAT_RUN) : 0;
}

FUNCTION RawRun<FLOAT_RUN> fetch_share_run(constant Rows &rows, Share share, int i, Source source,
                                           long from, long stride) {
    return fetch_run<FLOAT_RUN>(source, from + run_column(share, i) * stride, stride,
                                run_length(rows, share, i));
}

FUNCTION void store_share_run(constant Rows &rows, Share share, int i, Destination out, long to,
                              Run<FLOAT_RUN> run) {
    store_run<FLOAT_RUN>(out, to + run_column(share, i) * rows.strides[0], rows.strides[0],
                         run_length(rows, share, i), run);
}

FUNCTION void fetch_share(constant Rows &rows, Share share, Source source, long from, long stride,
                          thread RawRun<FLOAT_RUN> *raw) {
    UNROLL
    for (int i = 0; i < FLOAT_RUNS_PER_THREAD; i++) {
        raw[i] = fetch_share_run(rows, share, i, source, from, stride);
    }
}

FUNCTION void move_floats(constant Rows &rows, Share share, Source source, long from,
                          Destination out, long to, bool blank) {
    RawRun<FLOAT_RUN> raw[FLOAT_RUNS_PER_THREAD] = {};
    if (!blank) {
        fetch_share(rows, share, source, from, rows.strides[1], raw);
    }
    UNROLL
    for (int i = 0; i < FLOAT_RUNS_PER_THREAD; i++) {
        store_share_run(rows, share, i, out, to, decode_run<FLOAT_RUN>(raw[i], source.dtype));
    }
}

/* `from` and `to` are where the row starts. */
FUNCTION void move_share(constant CopyArguments &copy, Share share,
                         const device uchar *source_bytes, long from, device uchar *out_bytes,
                         long to, bool blank) {
    Source source = open_source(source_bytes, copy.source);
    Destination out = open_destination(out_bytes, copy.out);
    if (copy.unit == 0) {
        move_floats(copy.rows, share, source, from, out, to, blank);
        return;
    }
    long out_stride = copy.rows.strides[0], source_stride = copy.rows.strides[1];
    Stepping input = {from + share.first * source_stride, share.step * source_stride};
    Stepping output = {to + share.first * out_stride, share.step * out_stride};
    move_bits((int)copy.unit, source, input, out, output, 0, share.count, blank);
}
