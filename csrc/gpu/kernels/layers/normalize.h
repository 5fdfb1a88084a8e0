/* RMS norm, layer norm or softmax, as KIND says. The first pass over a row stays in registers, so
 * a row of up to 4096 is read once. Where ROW_RUNS is 1, a thread has a whole row of one run.
 *
 * Where rows are sliced, STAGE is first MEASURE, which leaves each slice's Moments in the
 * workspace, and then FINISH, which merges those and stores the slice. */
#include "gpu/kernels/common/teams.h"

#define RESIDENT_GROUPS (ROW_RUNS == 1 ? 6 : KIND == SOFTMAX ? 4 : 3)

enum { RMS_NORM, LAYER_NORM, SOFTMAX };
enum { WHOLE, MEASURE, FINISH };
/* Softmax's logarithm counts a row's PEAKS, whose exponentials are 1, and sums the LESSER ones
 * apart: a 1 would round a small sum away. The count is the Moments' correction. */
enum { VALUES, DEVIATIONS, SQUARES, MAXIMUM, EXPONENTIALS, PEAKS, LESSER };

#define JOINING(term) (term == MAXIMUM ? (int)LARGER : (int)REDUCE_SUM)

struct Row {
    Team team;
    Source source;
    long start, stride;
    PassValues first;
};

template <int TERM> FUNCTION float term_of(float x) {
    if (TERM == PEAKS || TERM == LESSER) {
        return x == 0.0f ? (float)(TERM == PEAKS) : TERM == PEAKS ? 0.0f : exponential(x);
    }
    return TERM == SQUARES ? x * x : TERM == EXPONENTIALS ? exponential(x) : x;
}

FUNCTION float centered(float x, Moments moments) {
    return KIND == LAYER_NORM ? x - moments.center - moments.correction : x - moments.center;
}

/* The exponentials past the end of a short row would take longer than its own. */
FUNCTION bool is_worth_computing(Pass pass, int run) {
    return KIND != SOFTMAX || run == 0 || run_count(pass, run) > 0;
}

template <int TERM> FUNCTION float reduce_pass(Pass pass, PassValues x, Moments moments) {
    const float nothing = TERM == MAXIMUM ? negative_infinity() : 0.0f;
    /* The zeros past the end do not change a plain sum. */
    const bool needs_mask = TERM != VALUES && KIND != RMS_NORM;
    float total = nothing;
    UNROLL
    for (int run = 0; run < ROW_RUNS; run++) {
        if (!is_worth_computing(pass, run)) {
            continue;
        }
        UNROLL
        for (int i = 0; i < FLOAT_RUN; i++) {
            float term = term_of<TERM>(centered(x.runs[run].at[i], moments));
            total = combine<JOINING(TERM)>(total, needs_mask && i >= run_count(pass, run) ? nothing
                                                                                          : term);
        }
    }
    return total;
}

FUNCTION long first_column(Team team) {
    return STAGE == WHOLE ? 0 : team.begin;
}

/* Of the slice, centered by the moments found so far. */
template <int TERM>
FUNCTION float reduce_row(Row row, Moments moments, threadgroup float *scratch) {
    long begin = first_column(row.team), step = pass_length(row.team);
    float total = reduce_pass<TERM>(pass_at(row.team, begin), row.first, moments);
    for (long start = begin + step; ROW_RUNS > 1 && start < row.team.end; start += step) {
        Pass pass = pass_at(row.team, start);
        PassValues x = load_pass(pass, row.source, row.start, row.stride);
        total = combine<JOINING(TERM)>(total, reduce_pass<TERM>(pass, x, moments));
    }
    return ROW_RUNS == 1 ? total : reduce_team<JOINING(TERM)>(row.team, total, scratch);
}

/* `scratch` is for three reductions. */
FUNCTION Moments measure(Row row, bool takes_logarithm, threadgroup float *scratch) {
    Moments moments = {0.0f, 0.0f, 0.0f};
    if (KIND == SOFTMAX) {
        float greatest = reduce_row<MAXIMUM>(row, moments, scratch);
        /* A slice that is all masked must add 0 to its row, and not NaN. */
        moments.center = STAGE == MEASURE && greatest == negative_infinity() ? 0.0f : greatest;
        if (takes_logarithm) {
            moments.total = reduce_row<LESSER>(row, moments, scratch + SIMD_GROUPS);
            moments.correction = reduce_row<PEAKS>(row, moments, scratch + 2 * SIMD_GROUPS);
        } else {
            moments.total = reduce_row<EXPONENTIALS>(row, moments, scratch + SIMD_GROUPS);
        }
        moments.center = greatest;
        return moments;
    }
    if (KIND == LAYER_NORM) {
        float length = (float)(row.team.end - first_column(row.team));
        moments.center = reduce_row<VALUES>(row, moments, scratch) / length;
        moments.correction =
            reduce_row<DEVIATIONS>(row, moments, scratch + 2 * SIMD_GROUPS) / length;
    }
    moments.total = reduce_row<SQUARES>(row, moments, scratch + SIMD_GROUPS);
    return moments;
}

/* Neighbouring threads use neighbouring Moments. */
FUNCTION long place_of_slice(constant Teams &teams, long row, long slice) {
    return teams.team_shift == 0 ? slice * teams.rows + row : row * teams.slices.value + slice;
}

/* The sum or maximum, over the slices of the team's row, of a term of their Moments. */
template <int TERM>
FUNCTION float reduce_slices(constant Teams &teams, Team team, const device Moments *slices,
                             Moments row, threadgroup float *scratch) {
    float total = TERM == MAXIMUM ? negative_infinity() : 0.0f;
    int count = team.row < teams.rows ? (int)teams.slices.value : 0;
    for (int number = team.rank; number < count; number += team.threads) {
        const device Moments *slice = slices + place_of_slice(teams, team.row, number);
        float length = (float)smaller((long)teams.slice_length,
                                      (long)teams.length - number * (long)teams.slice_length);
        float distance = slice->center - row.center + slice->correction - row.correction;
        float peaks = slice->center == row.center ? slice->correction : 0.0f;
        float rest = slice->total + (slice->correction - peaks);
        float term = TERM == MAXIMUM        ? slice->center
                     : TERM == PEAKS        ? peaks
                     : TERM == EXPONENTIALS ? rest * exponential(slice->center - row.center)
                     : TERM == VALUES       ? length * slice->center
                     : TERM == DEVIATIONS   ? length * distance
                                            : slice->total + length * distance * distance;
        total = combine<JOINING(TERM)>(total, term);
    }
    return reduce_team<JOINING(TERM)>(team, total, scratch);
}

FUNCTION Moments merge_slices(constant Teams &teams, Team team, const device Moments *slices,
                              threadgroup float *scratch) {
    Moments row = {0.0f, 0.0f, 0.0f};
    if (KIND == SOFTMAX) {
        row.center = reduce_slices<MAXIMUM>(teams, team, slices, row, scratch);
        row.total = reduce_slices<EXPONENTIALS>(teams, team, slices, row, scratch + SIMD_GROUPS);
        row.correction = reduce_slices<PEAKS>(teams, team, slices, row, scratch + 2 * SIMD_GROUPS);
        return row;
    }
    if (KIND == LAYER_NORM) {
        row.center = reduce_slices<VALUES>(teams, team, slices, row, scratch) / (float)teams.length;
        row.correction =
            reduce_slices<DEVIATIONS>(teams, team, slices, row, scratch + 2 * SIMD_GROUPS) /
            (float)teams.length;
    }
    row.total = reduce_slices<SQUARES>(teams, team, slices, row, scratch + SIMD_GROUPS);
    return row;
}

FUNCTION RawPass fetch_optional(Pass pass, Source source, long stride) {
    RawPass none = {};
    if (source.dtype == ABSENT) {
        return none;
    }
    return fetch_pass(pass, source, 0, stride);
}

KERNEL(portable_normalize, GROUP_THREADS, RowArguments, WRITES(out_bytes, 1),
       READS_OR_UPDATES(source_bytes, 2), READS(weight_bytes, 3), READS(bias_bytes, 4),
       READS(moment_bytes, 5)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(source_bytes, 2);
    SHARED float scratch[3 * SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Place place = locate(args.walk, team.row);
    Source source = open_source(source_bytes, args.source);
    Source weight = open_source(weight_bytes, args.weight);
    Source addend = open_source(bias_bytes, args.bias);
    Destination out = open_destination(out_bytes, args.out);
    weight.dtype = KIND == SOFTMAX || STAGE == MEASURE ? ABSENT : weight.dtype;
    addend.dtype = KIND == LAYER_NORM ? addend.dtype : ABSENT;
    Pass pass = pass_at(team, first_column(team));
    prefetch_floats(weight, args.weight_stride == 1 ? args.teams.length : 0, group, member);
    follow_earlier_kernels();
    RawPass first = fetch_pass(pass, source, place.at[1], args.source_stride);
    RawPass weights = fetch_optional(pass, weight, args.weight_stride);
    Row row = {team, source, place.at[1], args.source_stride, decode_pass(first, source.dtype)};

    const device Moments *slices = (const device Moments *)moment_bytes;
    bool takes_logarithm = KIND == SOFTMAX && args.takes_logarithm;
    Moments moments = STAGE == FINISH ? merge_slices(args.teams, team, slices, scratch)
                                      : measure(row, takes_logarithm, scratch);
    if (STAGE == MEASURE) {
        if (team.leads) {
            device Moments *slice =
                (device Moments *)out_bytes + place_of_slice(args.teams, team.row, team.slice);
            slice->center = moments.center;
            slice->correction = moments.correction;
            slice->total = moments.total;
        }
        return;
    }

    float factor =
        1.0f / (KIND == SOFTMAX
                    ? moments.total
                    : square_root(moments.total / (float)args.teams.length + args.epsilon));
    float shift =
        takes_logarithm ? logarithm_of_one_more(moments.total + (moments.correction - 1.0f)) : 0.0f;
    PassValues x = row.first;
    for (long start = first_column(team) + pass_length(team);; start += pass_length(team)) {
        PassValues scales = decode_pass(weights, weight.dtype);
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            if (!is_worth_computing(pass, run)) {
                continue;
            }
            UNROLL
            for (int i = 0; i < FLOAT_RUN; i++) {
                float value = centered(x.runs[run].at[i], moments);
                value = takes_logarithm ? value - shift
                                        : (KIND == SOFTMAX ? exponential(value) : value) * factor;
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
        if (ROW_RUNS == 1 || start >= team.end) {
            break;
        }
        pass = pass_at(team, start);
        weights = fetch_optional(pass, weight, args.weight_stride);
        x = load_pass(pass, source, row.start, row.stride);
    }
}
