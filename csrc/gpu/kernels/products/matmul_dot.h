/* A product of a few rows with dense weights that run along k. */
#include "gpu/kernels/products/dot.h"

KERNEL(portable_matmul_dot, DOT_THREADS, Product, PRODUCT_BUFFERS AND_PICKS(5, 6)) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float totals[DOT_SIMD_GROUPS * DOT_RESULTS];
    if (group >= args.groups) {
        return;
    }
    DotTeam team = join_team(args, group, member);
    FIND_MATRIX(args, team.tile);
    Source a = open_source(a_bytes, args.a.operand), b = open_source(b_bytes, args.b.operand);
    long a_start = offset_in(args.a, team.tile, team.tile.row, 0), b_starts[DOT_COLUMNS];
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        b_starts[column] = offset_in(args.b, team.tile, weight_row(args, team, column), 0);
    }
    long a_step = args.a.strides[COLUMN_AXIS], b_step = args.b.strides[COLUMN_AXIS];

    Dots dots = {};
    long k_end = team.tile.k_end;
    for (long k = team.tile.k_begin + team.rank * DENSE_CHUNK; k < k_end;
         k += team.threads * DENSE_CHUNK) {
        int count = count_before(k, k_end, DENSE_CHUNK);
        RawRun<DENSE_CHUNK> raw[DOT_COLUMNS];
        UNROLL
        for (int column = 0; column < DOT_COLUMNS; column++) {
            raw[column] = fetch_run<DENSE_CHUNK>(b, b_starts[column] + k * b_step, b_step, count);
        }
        RawRows<DENSE_CHUNK> x =
            fetch_rows<DENSE_CHUNK>(args, a, a_start + k * a_step, count, team);
        Run<DENSE_CHUNK> weights[DOT_COLUMNS];
        UNROLL
        for (int column = 0; column < DOT_COLUMNS; column++) {
            weights[column] = decode_run<DENSE_CHUNK>(raw[column], b.dtype);
        }
        add_dots<DENSE_CHUNK>(x, a.dtype, team, weights, dots);
    }
    store_dots(args, out_bytes, c_bytes, team, member, dots, totals);
}
