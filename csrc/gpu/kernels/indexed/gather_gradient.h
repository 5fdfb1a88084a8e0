/* out[j] = the sum of source[i] where indices[i] is j, in the order of the sorted entries. */
#include "gpu/kernels/common/move.h"
#include "gpu/kernels/indexed/search.h"

/* Sums are taken in batches of this many, which keeps a long one accurate. */
#define BATCH 256

struct Runs {
    Run<FLOAT_RUN> at[FLOAT_RUNS_PER_THREAD];
};

FUNCTION void add_row(constant Rows &rows, Share share, Source source, long from, long stride,
                      thread Runs &sums) {
    RawRun<FLOAT_RUN> raw[FLOAT_RUNS_PER_THREAD];
    fetch_share(rows, share, source, from, stride, raw);
    UNROLL
    for (int i = 0; i < FLOAT_RUNS_PER_THREAD; i++) {
        sums.at[i] = add_runs<FLOAT_RUN>(sums.at[i], decode_run<FLOAT_RUN>(raw[i], source.dtype));
    }
}

KERNEL(portable_gather_gradient, GROUP_THREADS, IndexArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(entry_bytes, 3)) {
    BEGIN_KERNEL;
    constant Rows &rows = args.copy.rows;
    Share share = share_of(rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    const device IndexEntry *entries = (const device IndexEntry *)entry_bytes;
    Source source = open_source(source_bytes, args.copy.source);
    Destination out = open_destination(out_bytes, args.copy.out);
    Place place = locate(rows.walk, share.row);
    long index = place.at[2], count = args.indices.count;
    long at = first_reaching(entries, 0, count, index);
    bool more = at < count && entries[at].index == index;
    if (args.accumulate != 0 && !more) {
        return;
    }

    Runs total = {};
    while (more) {
        Runs batch = {};
        for (int i = 0; i < BATCH && more; i++) {
            long from = place.at[1] + entries[at].position * args.axis_stride;
            at++;
            more = at < count && entries[at].index == index;
            add_row(rows, share, source, from, rows.strides[1], batch);
        }
        UNROLL
        for (int i = 0; i < FLOAT_RUNS_PER_THREAD; i++) {
            total.at[i] = add_runs<FLOAT_RUN>(total.at[i], batch.at[i]);
        }
    }
    if (args.accumulate != 0) {
        add_row(rows, share, as_source(out), place.at[0], rows.strides[0], total);
    }
    UNROLL
    for (int i = 0; i < FLOAT_RUNS_PER_THREAD; i++) {
        store_share_run(rows, share, i, out, place.at[0], total.at[i]);
    }
}
