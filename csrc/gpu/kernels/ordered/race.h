/* What the two kernels of sampling share: a row's settings, and the race within a part of it. */
#include "core/base/noise.h"
#include "gpu/kernels/common/teams.h"

#define LANE_COLUMNS (SAMPLE_PART / SIMD_LANES)

#define SAMPLE_BUFFERS                                                                             \
    WRITES(out_bytes, 1), READS(logit_bytes, 2), READS(seed_bytes, 3), READS(position_bytes, 4),   \
        READS(temperature_bytes, 5), READS(top_k_bytes, 6), READS(top_p_bytes, 7),                 \
        READS(min_p_bytes, 8)

struct Row {
    Source logits;
    long start, stride, length;
    int lane;
    ulong key;
    float temperature;
    long top_k;
    float top_p, min_p;
};

#define SETTING(load, bytes, which, number)                                                        \
    load(open_source(bytes, args.settings[which]), (number) * args.setting_strides[which])

#define OPEN_ROW(number)                                                                           \
    {open_source(logit_bytes, args.logits),                                                        \
     (number) * args.row_stride,                                                                   \
     args.column_stride,                                                                           \
     args.length,                                                                                  \
     (int)(member % SIMD_LANES),                                                                   \
     race_key((ulong)SETTING(load_integer, seed_bytes, 0, number),                                 \
              (ulong)SETTING(load_integer, position_bytes, 1, number)),                            \
     SETTING(load_float, temperature_bytes, 2, number),                                            \
     SETTING(load_integer, top_k_bytes, 3, number),                                                \
     SETTING(load_float, top_p_bytes, 4, number),                                                  \
     SETTING(load_float, min_p_bytes, 5, number)}

/* The lane's columns of a part. Those past the end are -inf. */
FUNCTION Run<LANE_COLUMNS> load_part(thread const Row &row, long part) {
    Team lanes = {0, 0, 0, row.length, SIMD_LANES, row.lane, 0, false};
    Pass pass = pass_at(lanes, part * SAMPLE_PART);
    PassValues values = load_pass(pass, row.logits, row.start, row.stride);
    Run<LANE_COLUMNS> run;
    UNROLL
    for (int i = 0; i < LANE_COLUMNS; i++) {
        bool exists = i % FLOAT_RUN < run_count(pass, i / FLOAT_RUN);
        run.at[i] = exists ? values.runs[i / FLOAT_RUN].at[i % FLOAT_RUN] : negative_infinity();
    }
    return run;
}

FUNCTION uint column_of(thread const Row &row, long part, int i) {
    return (uint)part * SAMPLE_PART + (i / FLOAT_RUN * SIMD_LANES + row.lane) * FLOAT_RUN +
           i % FLOAT_RUN;
}

/* Of equal scores, the first column leads. */
FUNCTION void consider(thread Leader &best, float score, uint column) {
    if (score > best.score || (score == best.score && column < best.column)) {
        best.score = score;
        best.column = column;
    }
}

FUNCTION Leader leader_of_lanes(Leader best) {
    UNROLL
    for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
        float score = swap_floats(best.score, mask);
        consider(best, score, swap_lanes(best.column, mask));
    }
    return best;
}

FUNCTION float weight_of(thread const Row &row, float logit, float greatest) {
    return quick_exponential((logit - greatest) * sharpness_of(row.temperature));
}

/* A column of no weight never leads. A time is at least its share, which spares many logarithms. */
FUNCTION void enter_race(thread const Row &row, thread Leader &best, float weight, uint column) {
    float share = random_share(row.key, column);
    if (weight > larger(best.score, 0.0f) * share) {
        consider(best, weight / -logarithm_of_one_more(-share), column);
    }
}
