/* Teams of threads that reduce rows. All of a threadgroup must take part in every reduction, so a
 * team past the last row stays, with nothing to read. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/lanes.h"

#define SIMD_GROUPS (GROUP_THREADS / SIMD_LANES)

struct Team {
    long row, slice, begin, end;
    int threads, rank, first_simd_group;
    bool leads; /* this thread stores the team's result */
};

FUNCTION Team join_team(constant Teams &teams, long group, uint member) {
    Team team;
    team.threads = 1 << teams.team_shift;
    team.rank = (int)member & (team.threads - 1);
    team.first_simd_group = ((int)member - team.rank) / SIMD_LANES;
    team.row = (group * GROUP_THREADS + member) >> teams.team_shift;
    if (teams.team_shift == 0 && teams.slices.value > 1) {
        team.slice = team.row;
        team.row = take_coordinate(team.slice, teams.across);
        team.row = team.slice < teams.slices.value ? team.row : teams.rows;
    } else {
        team.slice = take_coordinate(team.row, teams.slices);
    }
    team.begin = team.slice * teams.slice_length;
    team.end =
        team.row < teams.rows ? smaller(team.begin + teams.slice_length, (long)teams.length) : 0;
    team.leads = team.row < teams.rows && team.rank == 0;
    return team;
}

/* Each reduction of a kernel needs its own `scratch` of SIMD_GROUPS. */
template <int HOW> FUNCTION float reduce_team(Team team, float value, threadgroup float *scratch) {
    value = reduce_lanes<HOW>(value, team.threads);
    if (team.threads > SIMD_LANES) {
        scratch += team.first_simd_group;
        if (team.rank % SIMD_LANES == 0) {
            scratch[team.rank / SIMD_LANES] = value;
        }
        group_barrier();
        int parts = team.threads / SIMD_LANES;
        value = reduce_lanes<HOW>(scratch[team.rank & (parts - 1)], parts);
    }
    return value;
}

/* A team covers its slice in passes, in which a thread has ROW_RUNS runs, `step` columns apart. */
struct Pass {
    long first;
    int step, left; /* columns from `first` to the end of the slice, or else of the pass */
};

struct RawPass {
    RawRun<FLOAT_RUN> runs[ROW_RUNS];
};

FUNCTION Pass pass_at(Team team, long start) {
    Pass pass = {start + team.rank * FLOAT_RUN, team.threads * FLOAT_RUN, 0};
    pass.left = count_before(pass.first, team.end, ROW_RUNS * pass.step);
    return pass;
}

FUNCTION int pass_length(Team team) {
    return team.threads * ROW_RUNS * FLOAT_RUN;
}

/* 0 or less for a run past the end. */
FUNCTION int run_count(Pass pass, int run) {
    return smaller(pass.left - run * pass.step, FLOAT_RUN);
}

/* Whether every run of the pass is wide or empty, which spares testing each. */
FUNCTION bool is_wide_pass(Pass pass, int dtype, uint phase, long at, long stride) {
    return pass.left % FLOAT_RUN == 0 && is_wide<FLOAT_RUN>(dtype, phase, at, stride, FLOAT_RUN);
}

FUNCTION RawPass fetch_pass(Pass pass, Source source, long row_start, long stride) {
    RawPass raw = {};
    long at = row_start + pass.first * stride;
    if (LIKELY(is_wide_pass(pass, source.dtype, source.phase, at, stride))) {
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            if (run_count(pass, run) > 0) {
                raw.runs[run] = fetch_wide_run<FLOAT_RUN>(source, at + run * pass.step);
            }
        }
    } else {
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++, at += pass.step * stride) {
            raw.runs[run] = fetch_run<FLOAT_RUN>(source, at, stride, run_count(pass, run));
        }
    }
    return raw;
}

struct PassValues {
    Run<FLOAT_RUN> runs[ROW_RUNS];
};

template <int DTYPE> FUNCTION PassValues decode_pass_as(RawPass raw) {
    PassValues values;
    UNROLL
    for (int run = 0; run < ROW_RUNS; run++) {
        values.runs[run] = decode_run<FLOAT_RUN>(raw.runs[run], DTYPE);
    }
    return values;
}

FUNCTION PassValues decode_pass(RawPass raw, int dtype) {
    return dtype == FLOAT32   ? decode_pass_as<FLOAT32>(raw)
           : dtype == FLOAT16 ? decode_pass_as<FLOAT16>(raw)
                              : decode_pass_as<BFLOAT16>(raw);
}

FUNCTION PassValues load_pass(Pass pass, Source source, long row_start, long stride) {
    return decode_pass(fetch_pass(pass, source, row_start, stride), source.dtype);
}

FUNCTION void store_pass(Pass pass, Destination out, long row_start, long stride,
                         PassValues values) {
    long at = row_start + pass.first * stride;
    if (LIKELY(is_wide_pass(pass, out.dtype, out.phase, at, stride))) {
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            if (run_count(pass, run) > 0) {
                store_wide_run<FLOAT_RUN>(out, at + run * pass.step, values.runs[run]);
            }
        }
    } else {
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++, at += pass.step * stride) {
            store_run<FLOAT_RUN>(out, at, stride, run_count(pass, run), values.runs[run]);
        }
    }
}
