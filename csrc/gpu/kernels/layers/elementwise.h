/* A function of one or two arrays of floats. */
#include "gpu/kernels/common/functions.h"
#include "gpu/kernels/common/move.h"

KERNEL(portable_elementwise, GROUP_THREADS, ElementwiseArguments, WRITES(out_bytes, 1),
       READS_OR_UPDATES(a_bytes, 2), READS_OR_UPDATES(b_bytes, 3)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(a_bytes, 2);
    FIND_IN_PLACE(b_bytes, 3);
    constant Rows &rows = args.rows;
    Share share = share_of(rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Source a = open_source(a_bytes, args.a), b = open_source(b_bytes, args.b);
    Destination out = open_destination(out_bytes, args.out);
    Place place = locate(rows.walk, share.row);
    follow_earlier_kernels();
    RawRun<FLOAT_RUN> a_raw[ELEMENTWISE_RUNS_PER_THREAD] = {};
    RawRun<FLOAT_RUN> b_raw[ELEMENTWISE_RUNS_PER_THREAD] = {};
    UNROLL
    for (int i = 0; i < ELEMENTWISE_RUNS_PER_THREAD; i++) {
        if (i < share.count) {
            a_raw[i] = fetch_share_run(rows, share, i, a, place.at[1], rows.strides[1]);
            if (b.dtype != ABSENT) {
                b_raw[i] = fetch_share_run(rows, share, i, b, place.at[2], rows.strides[2]);
            }
        }
    }
    UNROLL
    for (int i = 0; i < ELEMENTWISE_RUNS_PER_THREAD; i++) {
        if (i < share.count) {
            store_share_run(rows, share, i, out, place.at[0],
                            apply_to_run<FLOAT_RUN>((int)args.function,
                                                    decode_run<FLOAT_RUN>(a_raw[i], a.dtype),
                                                    decode_run<FLOAT_RUN>(b_raw[i], b.dtype)));
        }
    }
}
