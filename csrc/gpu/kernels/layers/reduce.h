/* Reduces a, or a * b, over some axes. */
#include "gpu/kernels/common/teams.h"

/* Terms are joined in batches of this many steps, which keeps a long sum accurate. */
#define BATCH 64
#define TERMS_IN_FLIGHT 4

template <int HOW>
FUNCTION float reduce_slice(constant ReduceArguments &args, Team team, Source a, Source b,
                            Place row, threadgroup float *scratch) {
    float total = identity_of(HOW);
    for (long next = team.begin + team.rank; next < team.end;) {
        float batch = identity_of(HOW);
        for (int step = 0; step < BATCH && next < team.end; step++) {
            uint a_bits[TERMS_IN_FLIGHT] = {}, b_bits[TERMS_IN_FLIGHT] = {};
            int count = 0;
            UNROLL
            for (int i = 0; i < TERMS_IN_FLIGHT; i++, next += team.threads) {
                if (next < team.end) {
                    Place term = locate(args.reduced, next);
                    a_bits[i] = fetch_float(a, row.at[1] + term.at[1]);
                    b_bits[i] = b.dtype == ABSENT ? float_to_bits(1.0f)
                                                  : fetch_float(b, row.at[2] + term.at[2]);
                    count++;
                }
            }
            UNROLL
            for (int i = 0; i < TERMS_IN_FLIGHT; i++) {
                float term = decode_float(a_bits[i], a.dtype) * decode_float(b_bits[i], b.dtype);
                batch = i < count ? join(HOW, batch, term) : batch;
            }
        }
        total = join(HOW, total, batch);
    }
    return reduce_team<HOW>(team, total, scratch);
}

KERNEL(portable_reduce, GROUP_THREADS, ReduceArguments, WRITES(out_bytes, 1), READS(a_bytes, 2),
       READS(b_bytes, 3)) {
    BEGIN_KERNEL;
    SHARED float scratch[SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Source a = open_source(a_bytes, args.a), b = open_source(b_bytes, args.b);
    Place row = locate(args.kept, team.row);
    int reduction = (int)args.reduction;
#define X(ID, ...)                                                                                 \
    reduction == REDUCE_##ID ? reduce_slice<REDUCE_##ID>(args, team, a, b, row, scratch):
    float total = MPSX_REDUCTION_TABLE(X) 0.0f;
#undef X
    if (team.leads) {
        Destination out = open_destination(out_bytes, args.out);
        long at = row.at[0] + team.slice * args.slice_stride;
        if (args.accumulate != 0) {
            total = join(reduction, total, load_float(as_source(out), at));
        }
        store_float(out, at, total);
    }
}
