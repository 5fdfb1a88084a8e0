/* Sums a, or a * b, over some axes. */
#include "teams.h"

/* Sums are taken in batches of this many steps, which keeps a long one accurate. */
#define BATCH 64
#define TERMS_IN_FLIGHT 4

KERNEL(portable_sum, GROUP_THREADS, SumArguments, WRITES(out_bytes, 1), READS(a_bytes, 2),
       READS(b_bytes, 3)) {
    BEGIN_KERNEL;
    SHARED float scratch[SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Source a = open_source(a_bytes, args.a), b = open_source(b_bytes, args.b);
    Place row = locate(args.kept, team.row);

    float total = 0.0f;
    for (long next = team.begin + team.rank; next < team.end;) {
        float batch = 0.0f;
        for (int step = 0; step < BATCH && next < team.end; step++) {
            uint a_bits[TERMS_IN_FLIGHT] = {}, b_bits[TERMS_IN_FLIGHT] = {};
            UNROLL
            for (int i = 0; i < TERMS_IN_FLIGHT; i++, next += team.threads) {
                if (next < team.end) {
                    Place term = locate(args.summed, next);
                    a_bits[i] = fetch_float(a, row.at[1] + term.at[1]);
                    b_bits[i] = b.dtype == ABSENT ? float_to_bits(1.0f)
                                                  : fetch_float(b, row.at[2] + term.at[2]);
                }
            }
            UNROLL
            for (int i = 0; i < TERMS_IN_FLIGHT; i++) {
                batch = multiply_add(decode_float(a_bits[i], a.dtype),
                                     decode_float(b_bits[i], b.dtype), batch);
            }
        }
        total += batch;
    }

    total = reduce_team<false>(team, total, scratch);
    if (team.leads) {
        Destination out = open_destination(out_bytes, args.out);
        long at = row.at[0] + team.slice * args.slice_stride;
        store_float(out, at, args.accumulate != 0 ? total + load_float(as_source(out), at) : total);
    }
}
