/* The frame of the few-row products whose weights run along k. A team of SIMD groups strides along
 * k together, for ROWS rows and DOT_COLUMNS columns of the result. */
#include "gpu/kernels/common/lanes.h"
#include "gpu/kernels/products/product.h"

#define DOT_SIMD_GROUPS (DOT_THREADS / SIMD_LANES)
#define DOT_RESULTS (ROWS * DOT_COLUMNS)

struct Dots {
    float sums[ROWS][DOT_COLUMNS];
};

struct DotTeam {
    Tile tile;
    long column;
    int rows, threads, rank;
};

FUNCTION DotTeam join_team(constant Product &product, long group, uint member) {
    DotTeam team;
    int shift = (int)product.team_shift;
    team.tile = tile_of(product, group, ROWS, (DOT_SIMD_GROUPS >> shift) * DOT_COLUMNS);
    team.column = team.tile.column + (member / SIMD_LANES >> shift) * DOT_COLUMNS;
    team.rows = ROWS == 1 ? 1 : count_before(team.tile.row, product.m, ROWS);
    team.threads = SIMD_LANES << shift;
    team.rank = (int)member & (team.threads - 1);
    return team;
}

/* Columns past the end are not stored. */
FUNCTION long weight_row(constant Product &product, DotTeam team, int column) {
    return weight_row(product, team.tile, team.column + column);
}

#if PICKS
#define FIND_MATRIX(product, tile)                                                                 \
    pick_matrix(tile,                                                                              \
                resolve_index(product.picks, pick_bytes,                                           \
                              tile.outer_batch *product.inner_batches.value + tile.inner_batch,    \
                              fault_bytes))
#else
#define FIND_MATRIX(product, tile)
#endif

template <int N> struct RawRows {
    RawRun<N> rows[ROWS];
};

/* A run of each of the team's rows of `a`. Rows past the end repeat the last one. */
template <int N>
FUNCTION RawRows<N> fetch_rows(constant Product &product, Source a, long at, int count,
                               DotTeam team) {
    RawRows<N> raw;
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        raw.rows[row] = fetch_run<N>(a, at, product.a.strides[COLUMN_AXIS], count);
        at += row + 1 < team.rows ? product.a.strides[ROW_AXIS] : 0;
    }
    return raw;
}

template <int N>
FUNCTION void add_dots(RawRows<N> raw, int dtype, DotTeam team, const thread Run<N> *weights,
                       thread Dots &dots) {
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        if (row < team.rows) {
            Run<N> x = decode_run<N>(raw.rows[row], dtype);
            UNROLL
            for (int i = 0; i < N; i++) {
                UNROLL
                for (int column = 0; column < DOT_COLUMNS; column++) {
                    dots.sums[row][column] =
                        multiply_add(x.at[i], weights[column].at[i], dots.sums[row][column]);
                }
            }
        }
    }
}

/* `totals` has DOT_RESULTS for each SIMD group. */
FUNCTION void store_dots(constant Product &product, device uchar *out_bytes,
                         const device uchar *c_bytes, DotTeam team, uint member, Dots dots,
                         threadgroup float *totals) {
    threadgroup float *own = totals + member / SIMD_LANES * DOT_RESULTS;
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        if (row < team.rows) {
            UNROLL
            for (int column = 0; column < DOT_COLUMNS; column++) {
                float total = reduce_lanes<REDUCE_SUM>(dots.sums[row][column], SIMD_LANES);
                if (member % SIMD_LANES == 0) {
                    own[row * DOT_COLUMNS + column] = total;
                }
            }
        }
    }
    group_barrier();
    if (team.rank < team.rows * DOT_COLUMNS) {
        float sum = 0.0f;
        for (int i = 0; i < team.threads / SIMD_LANES; i++) {
            sum += own[i * DOT_RESULTS + team.rank];
        }
        store_result(product, out_bytes, c_bytes, team.tile,
                     team.tile.row + team.rank / DOT_COLUMNS, team.column + team.rank % DOT_COLUMNS,
                     sum);
    }
}
