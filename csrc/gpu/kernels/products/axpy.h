/* The frame of the few-row products whose weights run along n. Each lane has RUN columns of ROWS
 * rows of the result, and the SIMD groups take turns along k, a band of DEPTH at a time. */
#include "gpu/kernels/products/product.h"

#define SIMD_GROUPS (GROUP_THREADS / SIMD_LANES)
#define TILE_COLUMNS (SIMD_LANES * RUN)
/* Shared memory holds this much of `a`, as [k][row]. */
#define STAGED_DEPTH (GROUP_THREADS * FLOAT_RUN)
/* Later it holds a row's sums, as [SIMD group][column][lane], padded against bank conflicts. */
#define SUM_PITCH (SIMD_LANES + SIMD_LANES / RUN)
#define STAGE_FLOATS (ROWS * STAGED_DEPTH)
#define SUM_FLOATS (SIMD_GROUPS * RUN * SUM_PITCH)
#define SHARED_QUADS ((STAGE_FLOATS > SUM_FLOATS ? STAGE_FLOATS : SUM_FLOATS) / 4)

struct Sums {
    Run<RUN> rows[ROWS];
};

/* A lane's columns, of which there is at least one. */
struct Strip {
    Tile tile;
    long column;
    int columns;
};

/* The kernel defines these. add_band calls add_weights for each of the N positions from `k`. */
struct Weights;
template <int N>
FUNCTION void add_band(const thread Weights &weights, Strip strip, long k,
                       const threadgroup float *staged, thread Sums &sums);

FUNCTION void add_weights(Run<RUN> weights, const threadgroup float *staged, int position,
                          thread Sums &sums) {
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        sums.rows[row] = add_multiple<RUN>(sums.rows[row], staged[position * ROWS + row], weights);
    }
}

/* Rows past the end are zeros. */
FUNCTION void stage_rows(constant Product &product, Source a, Tile tile, long k, uint member,
                         threadgroup float *staged) {
    int first = (int)member * FLOAT_RUN, count = count_before(k + first, tile.k_end, FLOAT_RUN);
    RawRun<FLOAT_RUN> raw[ROWS];
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        raw[row] = fetch_run<FLOAT_RUN>(a, offset_in(product.a, tile, tile.row + row, k + first),
                                        product.a.strides[COLUMN_AXIS],
                                        tile.row + row < product.m ? count : 0);
    }
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        Run<FLOAT_RUN> run = decode_run<FLOAT_RUN>(raw[row], a.dtype);
        UNROLL
        for (int i = 0; i < FLOAT_RUN; i++) {
            staged[(first + i) * ROWS + row] = run.at[i];
        }
    }
}

FUNCTION void store_row(constant Product &product, device uchar *out_bytes,
                        const device uchar *c_bytes, Tile tile, long row, Run<RUN> sums,
                        uint member, threadgroup float *shared) {
    UNROLL
    for (int i = 0; i < RUN; i++) {
        shared[(member / SIMD_LANES * RUN + i) * SUM_PITCH + member % SIMD_LANES] = sums.at[i];
    }
    group_barrier();
    NO_UNROLL
    for (uint column = member; column < TILE_COLUMNS; column += GROUP_THREADS) {
        float sum = 0.0f;
        UNROLL
        for (int part = 0; part < SIMD_GROUPS; part++) {
            sum += shared[(part * RUN + column % RUN) * SUM_PITCH + column / RUN];
        }
        store_result(product, out_bytes, c_bytes, tile, row, tile.column + column, sum);
    }
    group_barrier();
}

FUNCTION void multiply_tile(constant Product &product, device uchar *out_bytes,
                            const device uchar *c_bytes, const device uchar *a_bytes,
                            const thread Weights &weights, long group, uint member,
                            threadgroup float4 *quads) {
    threadgroup float *shared = (threadgroup float *)quads;
    Tile tile = tile_of(product, group, ROWS, TILE_COLUMNS);
    long column = tile.column + member % SIMD_LANES * RUN;
    Strip strip = {tile, column, count_before(column, product.n, RUN)};
    Sums sums = {};
    for (long k = tile.k_begin; k < tile.k_end; k += STAGED_DEPTH) {
        stage_rows(product, open_source(a_bytes, product.a.operand), tile, k, member, shared);
        group_barrier();
        int end = strip.columns == 0 ? 0 : count_before(k, tile.k_end, STAGED_DEPTH);
        int at = (int)member / SIMD_LANES * DEPTH;
        NO_UNROLL
        for (; at + DEPTH <= end; at += SIMD_GROUPS * DEPTH) {
            add_band<DEPTH>(weights, strip, k + at, shared + at * ROWS, sums);
        }
        NO_UNROLL
        for (; at < end; at++) {
            add_band<1>(weights, strip, k + at, shared + at * ROWS, sums);
        }
        group_barrier();
    }
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        if (tile.row + row < product.m) {
            store_row(product, out_bytes, c_bytes, tile, tile.row + row, sums.rows[row], member,
                      shared);
        }
    }
}
