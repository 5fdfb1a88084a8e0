/* Teams of threads that reduce rows. All of a threadgroup must take part in every reduction, so a
 * team past the last row stays, with nothing to read. */
#include "elements.h"
#include "reduce.h"

#define SIMD_GROUPS (GROUP_THREADS / SIMD_LANES)

struct Team {
    long row, slice, begin, end;
    int threads, rank;
    bool leads; /* this thread stores the team's result */
};

FUNCTION Team join_team(constant Teams &teams, long group, uint member) {
    Team team;
    team.threads = 1 << teams.team_shift;
    team.rank = (int)member & (team.threads - 1);
    team.row = (group * GROUP_THREADS + member) >> teams.team_shift;
    team.slice = take_coordinate(team.row, teams.slices);
    team.begin = team.slice * teams.slice_length;
    team.end =
        team.row < teams.rows ? smaller(team.begin + teams.slice_length, (long)teams.length) : 0;
    team.leads = team.row < teams.rows && team.rank == 0;
    return team;
}

/* Each reduction of a kernel needs its own `scratch` of SIMD_GROUPS. */
template <bool GREATEST>
FUNCTION float reduce_team(Team team, float value, threadgroup float *scratch) {
    value = reduce_lanes<GREATEST>(value, 1, smaller(team.threads, SIMD_LANES));
    if (team.threads > SIMD_LANES) {
        if (team.rank % SIMD_LANES == 0) {
            scratch[team.rank / SIMD_LANES] = value;
        }
        group_barrier();
        value = scratch[0];
        UNROLL
        for (int i = 1; i < SIMD_GROUPS; i++) {
            value = combine<GREATEST>(value, scratch[i]);
        }
    }
    return value;
}

/* A team covers its slice in passes, of ROW_RUNS runs for each thread. */
struct Pass {
    RawRun<FLOAT_RUN> raw[ROW_RUNS];
};

FUNCTION int pass_length(Team team) {
    return team.threads * ROW_RUNS * FLOAT_RUN;
}

FUNCTION long pass_column(Team team, long start, int run) {
    return start + (run * team.threads + team.rank) * FLOAT_RUN;
}

FUNCTION int pass_count(Team team, long start, int run) {
    return count_before(pass_column(team, start, run), team.end, FLOAT_RUN);
}

FUNCTION Pass fetch_pass(Team team, long start, Source source, long row_start, long stride) {
    Pass pass;
    UNROLL
    for (int run = 0; run < ROW_RUNS; run++) {
        pass.raw[run] =
            fetch_run<FLOAT_RUN>(source, row_start + pass_column(team, start, run) * stride, stride,
                                 pass_count(team, start, run));
    }
    return pass;
}
