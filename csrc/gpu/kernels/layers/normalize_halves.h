/* RMS norm, layer norm or softmax, as KIND says, of many rows of one half type. A team keeps its
 * row in registers, and a thread has up to HALF_ROW_RUNS runs of it. */
#include "gpu/kernels/common/halves.h"
#include "gpu/kernels/common/teams.h"

enum { RMS_NORM, LAYER_NORM, SOFTMAX };

struct Row {
    Team team;
    int count; /* of the thread's runs */
    Halves runs[HALF_ROW_RUNS];
};

/* Runs the statement for each of the thread's elements, as `x`. */
#define FOR_EACH(row, statement)                                                                   \
    UNROLL                                                                                         \
    for (int run = 0; run < HALF_ROW_RUNS; run++) {                                                \
        if (run < row.count) {                                                                     \
            UNROLL                                                                                 \
            for (int i = 0; i < HALF_RUN; i++) {                                                   \
                thread float &x = row.runs[run].at[i];                                             \
                statement;                                                                         \
            }                                                                                      \
        }                                                                                          \
    }

/* The result is (x - shift) * factor, of what the row then holds. */
struct Scaling {
    float shift, factor;
};

FUNCTION Scaling exponentiate(thread Row &row, bool takes_logarithm, threadgroup float *scratch) {
    float greatest = negative_infinity(), total = 0.0f;
    FOR_EACH(row, greatest = larger(greatest, (float)x));
    greatest = reduce_team<LARGER>(row.team, greatest, scratch);
    if (takes_logarithm) {
        /* Counted apart, since a 1 would round a small total away. */
        float peaks = 0.0f;
        FOR_EACH(row, peaks += (x -= greatest) == 0.0f ? 1.0f : 0.0f);
        FOR_EACH(row, total += x == 0.0f ? 0.0f : decay(x));
        total = reduce_team<REDUCE_SUM>(row.team, total, scratch + SIMD_GROUPS);
        peaks = reduce_team<REDUCE_SUM>(row.team, peaks, scratch + 2 * SIMD_GROUPS);
        Scaling scaling = {logarithm_of_one_more(total + (peaks - 1.0f)), 1.0f};
        return scaling;
    }
    FOR_EACH(row, total += x = decay(x - greatest));
    Scaling scaling = {0.0f,
                       1.0f / reduce_team<REDUCE_SUM>(row.team, total, scratch + SIMD_GROUPS)};
    return scaling;
}

/* The shift is what rounding took from the mean. */
FUNCTION Scaling measure(thread Row &row, float length, float epsilon, threadgroup float *scratch) {
    float shift = 0.0f, squares = 0.0f;
    if (KIND == LAYER_NORM) {
        float mean = 0.0f;
        FOR_EACH(row, mean += x);
        mean = reduce_team<REDUCE_SUM>(row.team, mean, scratch) / length;
        FOR_EACH(row, shift += x -= mean);
        shift = reduce_team<REDUCE_SUM>(row.team, shift, scratch + SIMD_GROUPS) / length;
    }
    FOR_EACH(row, squares = multiply_add(x, x, squares));
    squares = reduce_team<REDUCE_SUM>(row.team, squares, scratch + 2 * SIMD_GROUPS) / length;
    Scaling scaling = {shift, 1.0f / square_root(larger(squares - shift * shift, 0.0f) + epsilon)};
    return scaling;
}

KERNEL(portable_normalize_halves, GROUP_THREADS, RowArguments, WRITES(out_bytes, 1),
       READS_OR_UPDATES(source_bytes, 2), READS(weight_bytes, 3), READS(bias_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(source_bytes, 2);
    SHARED float scratch[3 * SIMD_GROUPS];
    Row row = {join_team(args.teams, group, member)};
    int rank = row.team.rank, threads = row.team.threads;
    row.count = ((int)row.team.end / HALF_RUN - rank + threads - 1) >> args.teams.team_shift;
    Place place = locate(args.walk, row.team.row);
    if (KIND != SOFTMAX) {
        prefetch_floats(open_source(weight_bytes, args.weight), args.teams.length, group, member);
    }
    follow_earlier_kernels();
    RawHalves raw[HALF_ROW_RUNS] = {};
    UNROLL
    for (int run = 0; run < HALF_ROW_RUNS; run++) {
        if (run < row.count) {
            raw[run] =
                fetch_halves(source_bytes + 2 * place.at[1], args.source, rank + run * threads);
        }
    }
    UNROLL
    for (int run = 0; run < HALF_ROW_RUNS; run++) {
        row.runs[run] = decode_halves(raw[run]);
    }
    Scaling scaling = KIND == SOFTMAX
                          ? exponentiate(row, args.takes_logarithm, scratch)
                          : measure(row, (float)args.teams.length, args.epsilon, scratch);
    UNROLL
    for (int run = 0; run < HALF_ROW_RUNS; run++) {
        int own = rank + run * threads;
        if (run < row.count) {
            Halves x = row.runs[run], weights = repeated<HALF_RUN>(1.0f);
            if (KIND != SOFTMAX && args.weight.dtype != ABSENT) {
                weights = decode_halves(fetch_halves(weight_bytes, args.weight, own));
            }
            UNROLL
            for (int i = 0; i < HALF_RUN; i++) {
                x.at[i] = (x.at[i] - scaling.shift) * scaling.factor * weights.at[i];
            }
            if (KIND == LAYER_NORM && args.bias.dtype != ABSENT) {
                x = add_runs<HALF_RUN>(x, decode_halves(fetch_halves(bias_bytes, args.bias, own)));
            }
            store_halves(out_bytes + 2 * place.at[0], args.out, own, x);
        }
    }
}
