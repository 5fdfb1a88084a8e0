/* RMS norm, layer norm or softmax, as KIND says. The first pass over a row stays in registers, so
 * a row of up to 4096 is read once. */
#include "teams.h"

enum { RMS_NORM, LAYER_NORM, SOFTMAX };
enum { VALUES, SQUARES, MAXIMUM, EXPONENTIALS };

struct Row {
    Team team;
    Source source;
    long start, stride;
    Pass first;
};

template <int TERM> FUNCTION float term_of(float x) {
    return TERM == SQUARES ? x * x : TERM == EXPONENTIALS ? exponential(x) : x;
}

/* Of the row less `center`. */
template <int TERM> FUNCTION float reduce_row(Row row, float center, threadgroup float *scratch) {
    const float nothing = TERM == MAXIMUM ? negative_infinity() : 0.0f;
    float total = nothing;
    Pass pass = row.first;
    for (long start = 0;;) {
        float part = nothing;
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            Run<FLOAT_RUN> x = decode_run<FLOAT_RUN>(pass.raw[run], row.source.dtype);
            int count = pass_count(row.team, start, run);
            UNROLL
            for (int i = 0; i < FLOAT_RUN; i++) {
                part = combine<TERM == MAXIMUM>(part, i < count ? term_of<TERM>(x.at[i] - center)
                                                                : nothing);
            }
        }
        total = combine<TERM == MAXIMUM>(total, part);
        start += pass_length(row.team);
        if (start >= row.team.end) {
            break;
        }
        pass = fetch_pass(row.team, start, row.source, row.start, row.stride);
    }
    return reduce_team<TERM == MAXIMUM>(row.team, total, scratch);
}

FUNCTION Pass fetch_optional(Team team, long start, Source source, long stride) {
    Pass none = {};
    return source.dtype == ABSENT ? none : fetch_pass(team, start, source, 0, stride);
}

KERNEL(portable_normalize, GROUP_THREADS, RowArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(weight_bytes, 3), READS(bias_bytes, 4)) {
    BEGIN_KERNEL;
    SHARED float scratch[2][SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Place place = locate(args.walk, team.row);
    Source source = open_source(source_bytes, args.source);
    Source weight = open_source(weight_bytes, args.weight),
           addend = open_source(bias_bytes, args.bias);
    Destination out = open_destination(out_bytes, args.out);
    weight.dtype = KIND == SOFTMAX ? ABSENT : weight.dtype;
    addend.dtype = KIND == LAYER_NORM ? addend.dtype : ABSENT;
    Row row = {team, source, place.at[1], args.source_stride,
               fetch_pass(team, 0, source, place.at[1], args.source_stride)};
    Pass weights = fetch_optional(team, 0, weight, args.weight_stride);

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

    Pass pass = row.first;
    for (long start = 0;;) {
        Pass addends = fetch_optional(team, start, addend, args.bias_stride);
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            Run<FLOAT_RUN> x = decode_run<FLOAT_RUN>(pass.raw[run], source.dtype);
            Run<FLOAT_RUN> scales = decode_run<FLOAT_RUN>(weights.raw[run], weight.dtype);
            UNROLL
            for (int i = 0; i < FLOAT_RUN; i++) {
                x.at[i] =
                    term_of<KIND == SOFTMAX ? EXPONENTIALS : VALUES>(x.at[i] - center) * factor;
                x.at[i] *= weight.dtype == ABSENT ? 1.0f : scales.at[i];
            }
            if (addend.dtype != ABSENT) {
                x = add_runs<FLOAT_RUN>(x, decode_run<FLOAT_RUN>(addends.raw[run], addend.dtype));
            }
            store_run<FLOAT_RUN>(out, place.at[0] + pass_column(team, start, run) * args.out_stride,
                                 args.out_stride, pass_count(team, start, run), x);
        }
        start += pass_length(team);
        if (start >= team.end) {
            break;
        }
        pass = fetch_pass(team, start, source, row.start, row.stride);
        weights = fetch_optional(team, start, weight, args.weight_stride);
    }
}
