/* The first launch of sampling: a SIMD group makes the SamplePart of one part of a row. */
#include "gpu/kernels/ordered/race.h"

KERNEL(portable_sample_parts, GROUP_THREADS, SampleArguments, SAMPLE_BUFFERS) {
    BEGIN_KERNEL;
    long place = group * SIMD_GROUPS + member / SIMD_LANES;
    long number = smaller(place, (long)(args.rows * args.parts.value - 1));
    long part = take_coordinate(number, args.parts);
    Row row = OPEN_ROW(number);
    Run<LANE_COLUMNS> logits = load_part(row, part);
    SamplePart found = {{negative_infinity(), column_of(row, part, 0)}, {-1.0f, 0}, 0.0f};
    UNROLL
    for (int i = 0; i < LANE_COLUMNS; i++) {
        /* NaN counts as +inf, which also leaves the row without a draw. */
        float logit = logits.at[i] == logits.at[i] ? logits.at[i] : INFINITY;
        consider(found.greatest, logit, column_of(row, part, i));
    }
    found.greatest = leader_of_lanes(found.greatest);
    if (row.temperature > 0.0f && magnitude_of(found.greatest.score) < INFINITY) {
        UNROLL
        for (int i = 0; i < LANE_COLUMNS; i++) {
            float weight = weight_of(row, logits.at[i], found.greatest.score);
            found.weight += weight;
            enter_race(row, found.winner, weight, column_of(row, part, i));
        }
        found.winner = leader_of_lanes(found.winner);
        found.weight = reduce_lanes<REDUCE_SUM>(found.weight, SIMD_LANES);
    }
    if (row.lane == 0 && place < args.rows * args.parts.value) {
        device SamplePart *own = (device SamplePart *)out_bytes + place;
        own->greatest.score = found.greatest.score;
        own->greatest.column = found.greatest.column;
        own->winner.score = found.winner.score;
        own->winner.column = found.winner.column;
        own->weight = found.weight;
    }
}
