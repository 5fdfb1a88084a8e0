/* A tiled product with packed weights, dequantized a stage at a time. */
#include "gpu/kernels/common/packed.h"
#include "gpu/kernels/products/tiled.h"

FUNCTION RawCodes<STAGED_RUN> fetch_weights(constant Packed &packed, CodeBuffers b, PackedRow row,
                                            long k, long k_end) {
    RawCodes<STAGED_RUN> raw = {};
    if (k < k_end) {
        raw = fetch_codes<STAGED_RUN>(packed, b, row, (uint)k, count_before(k, k_end, STAGED_RUN));
    }
    return raw;
}

KERNEL(portable_matmul_tiled_packed, TILED_THREADS, PackedProduct, PRODUCT_BUFFERS, B_EXTRAS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 a_stage[STAGE_QUADS];
    SHARED float4 b_stage[STAGE_QUADS];
    SHARED float table[TABLE_ENTRIES];
    constant Product &product = args.product;
    if (group >= product.groups) {
        return;
    }
    CodeBuffers b = {b_bytes, b_scale, b_zero_point, b_min_value, b_table};
    share_table(args.packed, b, table, member, TILED_THREADS);
    Tile tile = tile_of(product, group, TILED_SIDE, TILED_SIDE);
    int rows = count_before(tile.row, product.m, TILED_SIDE);
    DenseFeed a = open_feed(product.a, a_bytes, tile, tile.row, product.m, member);
    Slot slot = slot_of(member, true);
    PackedRow row = open_row(args.packed, b, smaller(tile.column + slot.side, (long)product.n - 1));

    RawRun<STAGED_RUN> a_raw = fetch_step(a, tile.k_begin, tile.k_end);
    RawCodes<STAGED_RUN> b_raw =
        fetch_weights(args.packed, b, row, tile.k_begin + slot.k, tile.k_end);
    Sums sums = {};
    for (long k = tile.k_begin; k < tile.k_end; k += TILED_DEPTH) {
        int count = count_before(k + slot.k, tile.k_end, STAGED_RUN);
        stage_step(a_stage, a, a_raw);
        Run<STAGED_RUN> weights = decode_weights<STAGED_RUN>(args.packed, b_raw, table);
        stage_run(b_stage, slot, clear_padding<STAGED_RUN>(weights, count));
        a_raw = fetch_step(a, k + TILED_DEPTH, tile.k_end);
        b_raw = fetch_weights(args.packed, b, row, k + TILED_DEPTH + slot.k, tile.k_end);
        multiply_stages(a_stage, b_stage, rows, member, sums);
    }
    store_sums(product, out_bytes, c_bytes, tile, member, sums, a_stage);
}
