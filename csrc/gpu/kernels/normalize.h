/* RMS norm, layer norm or softmax, as KIND says. The first pass over a row stays in registers, so
 * a row of up to 4096 is read once. */
#include "teams.h"

#define RESIDENT_GROUPS (KIND == SOFTMAX ? 4 : 3)

enum { RMS_NORM, LAYER_NORM, SOFTMAX };
enum { VALUES, SQUARES, MAXIMUM, EXPONENTIALS };

struct Row {
    Team team;
    Source source;
    long start, stride;
    PassValues first;
};

template <int TERM> FUNCTION float term_of(float x) {
    return TERM == SQUARES ? x * x : TERM == EXPONENTIALS ? exponential(x) : x;
}

template <int TERM> FUNCTION float reduce_pass(Pass pass, PassValues x, float center) {
    const float nothing = TERM == MAXIMUM ? negative_infinity() : 0.0f;
    /* The zeros past the end do not change a plain sum. */
    const bool needs_mask = TERM != VALUES && KIND != RMS_NORM;
    float total = nothing;
    UNROLL
    for (int run = 0; run < ROW_RUNS; run++) {
        UNROLL
        for (int i = 0; i < FLOAT_RUN; i++) {
            float term = term_of<TERM>(x.runs[run].at[i] - center);
            total = combine<TERM == MAXIMUM>(
                total, needs_mask && i >= run_count(pass, run) ? nothing : term);
        }
    }
    return total;
}

/* Of the row less `center`. */
template <int TERM> FUNCTION float reduce_row(Row row, float center, threadgroup float *scratch) {
    float total = reduce_pass<TERM>(pass_at(row.team, 0), row.first, center);
    for (long start = pass_length(row.team); start < row.team.end; start += pass_length(row.team)) {
        Pass pass = pass_at(row.team, start);
        PassValues x = load_pass(pass, row.source, row.start, row.stride);
        total = combine<TERM == MAXIMUM>(total, reduce_pass<TERM>(pass, x, center));
    }
    return reduce_team<TERM == MAXIMUM>(row.team, total, scratch);
}

FUNCTION RawPass fetch_optional(Pass pass, Source source, long stride) {
    RawPass none = {};
    return source.dtype == ABSENT ? none : fetch_pass(pass, source, 0, stride);
}

KERNEL(portable_normalize, GROUP_THREADS, RowArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(weight_bytes, 3), READS(bias_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    SHARED float scratch[2][SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Place place = locate(args.walk, team.row);
    Source source = open_source(source_bytes, args.source);
    Source weight = open_source(weight_bytes, args.weight),
           addend = open_source(bias_bytes, args.bias);
    Destination out = open_destination(out_bytes, args.out);
    weight.dtype = KIND == SOFTMAX ? ABSENT : weight.dtype;
    addend.dtype = KIND == LAYER_NORM ? addend.dtype : ABSENT;
    Pass pass = pass_at(team, 0);
    follow_earlier_kernels();
    RawPass first = fetch_pass(pass, source, place.at[1], args.source_stride);
    RawPass weights = fetch_optional(pass, weight, args.weight_stride);
    Row row = {team, source, place.at[1], args.source_stride, decode_pass(first, source.dtype)};

    float center = 0.0f, factor, length = (float)args.teams.length;
    if (KIND == SOFTMAX) {
        center = reduce_row<MAXIMUM>(row, 0.0f, scratch[0]);
        factor = 1.0f / reduce_row<EXPONENTIALS>(row, center, scratch[1]);
    } else {
        if (KIND == LAYER_NORM) {
            center = reduce_row<VALUES>(row, 0.0f, scratch[0]) / length;
        }
        factor = 1.0f /
                 square_root(reduce_row<SQUARES>(row, center, scratch[1]) / length + args.epsilon);
    }

    PassValues x = row.first;
    for (long start = pass_length(team);; start += pass_length(team)) {
        PassValues scales = decode_pass(weights, weight.dtype);
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            UNROLL
            for (int i = 0; i < FLOAT_RUN; i++) {
                float value =
                    term_of<(KIND == SOFTMAX ? EXPONENTIALS : VALUES)>(x.runs[run].at[i] - center) *
                    factor;
                x.runs[run].at[i] = weight.dtype == ABSENT ? value : value * scales.runs[run].at[i];
            }
        }
        if (addend.dtype != ABSENT) {
            PassValues addends = load_pass(pass, addend, 0, args.bias_stride);
            UNROLL
            for (int run = 0; run < ROW_RUNS; run++) {
                x.runs[run] = add_runs<FLOAT_RUN>(x.runs[run], addends.runs[run]);
            }
        }
        store_pass(pass, out, place.at[0], args.out_stride, x);
        if (start >= team.end) {
            break;
        }
        pass = pass_at(team, start);
        weights = fetch_optional(pass, weight, args.weight_stride);
        x = load_pass(pass, source, row.start, row.stride);
    }
}
