/* Moves a thread's share of a row: the heart of copy, gather, scatter and pad. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

/* Where a row starts in one array, and how far apart its items are. */
struct Line {
    long start, stride;
};

/* With `blank`, it stores zeros. */
template <typename Unit>
FUNCTION void move_units(Share share, Source source, Line from, Destination out, Line to,
                         bool blank) {
    enum { MOST = UNITS_PER_THREAD(sizeof(Unit)) };
    const device Unit *input =
        (const device Unit *)source.bytes + (from.start + share.first * from.stride);
    device Unit *output = (device Unit *)out.bytes + (to.start + share.first * to.stride);
    long input_step = share.step * from.stride, output_step = share.step * to.stride;
    int fetched = blank ? 0 : share.count;
    Unit units[MOST] = {};
    UNROLL
    for (int i = 0; i < MOST; i++) {
        if (i < fetched) {
            units[i] = input[i * input_step];
        }
    }
    UNROLL
    for (int i = 0; i < MOST; i++) {
        if (i < share.count) {
            output[i * output_step] = units[i];
        }
    }
}

/* Stores aligned items, which it pieces together from aligned words of the source. The bytes at
 * either end, where a word could reach outside the row, go one by one. */
FUNCTION void move_realigned(constant Sweep &sweep, Share share, Source source, long from,
                             Destination out, long to, long bytes, bool blank) {
    enum { MOST = UNITS_PER_THREAD(16), END_BYTES_PER_LANE = 3 };
    const device uchar *input = source.bytes + from;
    device uchar *output = out.bytes + to;
    int skew = (int)((source.phase + (uint)from - out.phase - (uint)to) & 3);
    int head = skew + (int)((0 - out.phase - (uint)to - skew) & 15);
    long items = (bytes - head - (skew == 0 ? 0 : 4 - skew)) >> 4;
    int count = items_before(sweep, share, items);
    int end_bytes = share.rank < REALIGNED_LANES ? (int)(bytes - 16 * items) : 0;

    uint words[MOST][5] = {}, ends[END_BYTES_PER_LANE] = {};
    const device uint *first_word = (const device uint *)(input + (head - skew)) + 4 * share.first;
    UNROLL
    for (int i = 0; i < MOST; i++) {
        UNROLL
        for (int j = 0; j < 5; j++) {
            if (!blank && i < count && (j < 4 || skew != 0)) {
                words[i][j] = first_word[4 * i * share.step + j];
            }
        }
    }
    UNROLL
    for (int i = 0; i < END_BYTES_PER_LANE; i++) {
        int at = (int)(share.rank % REALIGNED_LANES) + i * REALIGNED_LANES;
        if (!blank && at < end_bytes) {
            ends[i] = input[at < head ? at : at + 16 * items];
        }
    }

    UNROLL
    for (int i = 0; i < MOST; i++) {
        UNROLL
        for (int j = 0; j < 4; j++) {
            words[i][j] = (uint)(((ulong)words[i][j + 1] << 32 | words[i][j]) >> (8 * skew));
        }
        if (i < count) {
            write_words<4>(output + head + 16 * (share.first + i * share.step), words[i]);
        }
    }
    UNROLL
    for (int i = 0; i < END_BYTES_PER_LANE; i++) {
        int at = (int)(share.rank % REALIGNED_LANES) + i * REALIGNED_LANES;
        if (at < end_bytes) {
            output[at < head ? at : at + 16 * items] = (uchar)ends[i];
        }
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
    Line input = {from, copy.rows.strides[1]}, output = {to, copy.rows.strides[0]};
    switch ((int)copy.unit) {
    case 16:
        move_units<uint4>(share, source, input, out, output, blank);
        break;
    case 8:
        move_units<uint2>(share, source, input, out, output, blank);
        break;
    case 4:
        move_units<uint>(share, source, input, out, output, blank);
        break;
    case 2:
        move_units<ushort>(share, source, input, out, output, blank);
        break;
    case 1:
        move_units<uchar>(share, source, input, out, output, blank);
        break;
    case REALIGNED:
        move_realigned(copy.rows.sweep, share, source, from, out, to, copy.rows.columns, blank);
        break;
    default:
        move_floats(copy.rows, share, source, from, out, to, blank);
    }
}
