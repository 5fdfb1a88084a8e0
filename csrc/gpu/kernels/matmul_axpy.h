/* A product of a few rows with dense weights that run along n. Each lane has a run of columns, and
 * the SIMD groups take turns along k. */
#include "product.h"

#define SIMD_GROUPS (GROUP_THREADS / SIMD_LANES)
#define DEPTH 4
#define RESIDENT_GROUPS 3

KERNEL(portable_matmul_axpy, GROUP_THREADS, Product, PRODUCT_BUFFERS) {
    BEGIN_KERNEL;
    SHARED float totals[SIMD_GROUPS][AXPY_ROWS][AXPY_COLUMNS];
    if (group >= args.groups) {
        return;
    }
    Tile tile = tile_of(args, group, AXPY_ROWS, AXPY_COLUMNS);
    Source a = open_source(a_bytes, args.a.operand), b = open_source(b_bytes, args.b.operand);
    int simd_group = member / SIMD_LANES, first = member % SIMD_LANES * FLOAT_RUN;
    int rows = count_before(tile.row, args.m, AXPY_ROWS);
    int columns = count_before(tile.column + first, args.n, FLOAT_RUN);
    long a_start = offset_in(args.a, tile, tile.row, 0), a_step = args.a.strides[COLUMN_AXIS];
    long b_start = offset_in(args.b, tile, tile.column + first, 0);

    float sums[AXPY_ROWS][FLOAT_RUN] = {};
    for (long k = tile.k_begin + simd_group * DEPTH; k < tile.k_end; k += SIMD_GROUPS * DEPTH) {
        int depth = count_before(k, tile.k_end, DEPTH);
        RawRun<FLOAT_RUN> raw[DEPTH];
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            raw[i] = fetch_run<FLOAT_RUN>(b, b_start + (k + i) * args.b.strides[COLUMN_AXIS],
                                          args.b.strides[ROW_AXIS], i < depth ? columns : 0);
        }
        Run<FLOAT_RUN> weights[DEPTH];
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            weights[i] = decode_run<FLOAT_RUN>(raw[i], b.dtype);
        }
        UNROLL
        for (int row = 0; row < AXPY_ROWS; row++) {
            if (row < rows) {
                long at = a_start + row * args.a.strides[ROW_AXIS] + k * a_step;
                Run<DEPTH> x = load_run<DEPTH>(a, at, a_step, depth);
                UNROLL
                for (int i = 0; i < DEPTH; i++) {
                    UNROLL
                    for (int j = 0; j < FLOAT_RUN; j++) {
                        sums[row][j] = multiply_add(x.at[i], weights[i].at[j], sums[row][j]);
                    }
                }
            }
        }
    }

    UNROLL
    for (int row = 0; row < AXPY_ROWS; row++) {
        UNROLL
        for (int j = 0; j < FLOAT_RUN; j++) {
            totals[simd_group][row][first + j] = sums[row][j];
        }
    }
    group_barrier();
    for (int result = member; result < rows * AXPY_COLUMNS; result += GROUP_THREADS) {
        int row = result / AXPY_COLUMNS, column = result % AXPY_COLUMNS;
        float sum = 0.0f;
        UNROLL
        for (int i = 0; i < SIMD_GROUPS; i++) {
            sum += totals[i][row][column];
        }
        store_result(args, out_bytes, c_bytes, tile, tile.row + row, tile.column + column, sum);
    }
}
