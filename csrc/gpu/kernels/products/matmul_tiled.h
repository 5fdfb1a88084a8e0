/* A tiled product of dense matrices. */
#include "gpu/kernels/products/tiled.h"

KERNEL(portable_matmul_tiled, TILED_THREADS, Product, PRODUCT_BUFFERS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 a_stage[STAGE_QUADS];
    SHARED float4 b_stage[STAGE_QUADS];
    if (group >= args.groups) {
        return;
    }
    Tile tile = tile_of(args, group, TILED_SIDE, TILED_SIDE);
    int rows = count_before(tile.row, args.m, TILED_SIDE);
    DenseFeed a = open_feed(args.a, a_bytes, tile, tile.row, args.m, member);
    DenseFeed b = open_feed(args.b, b_bytes, tile, tile.column, args.n, member);
    RawRun<STAGED_RUN> a_raw = fetch_step(a, tile.k_begin, tile.k_end);
    RawRun<STAGED_RUN> b_raw = fetch_step(b, tile.k_begin, tile.k_end);
    Sums sums = {};
    for (long k = tile.k_begin; k < tile.k_end; k += TILED_DEPTH) {
        stage_step(a_stage, a, a_raw);
        stage_step(b_stage, b, b_raw);
        a_raw = fetch_step(a, k + TILED_DEPTH, tile.k_end);
        b_raw = fetch_step(b, k + TILED_DEPTH, tile.k_end);
        multiply_stages(a_stage, b_stage, rows, member, sums);
    }
    store_sums(args, out_bytes, c_bytes, tile, member, sums, a_stage);
}
