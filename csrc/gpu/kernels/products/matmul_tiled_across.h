/* A tiled product with packed weights that run along n, so that a row of codes is one k. */
#include "gpu/kernels/products/column_blocks.h"
#include "gpu/kernels/products/tiled.h"

/* A thread's run of columns, step after step. */
struct Columns {
    int first, count;
    bool have_own_extras;
};

FUNCTION RawCodes<STAGED_RUN> fetch_weights(constant Packed &packed, CodeBuffers b, Columns columns,
                                            long k, long k_end) {
    RawCodes<STAGED_RUN> raw = {};
    if (k < k_end && columns.count > 0) {
        raw = fetch_codes<STAGED_RUN>(packed, b, open_row(packed, b, k), columns.first,
                                      columns.count);
    }
    return raw;
}

KERNEL(portable_matmul_tiled_across, TILED_THREADS, PackedProduct, PRODUCT_BUFFERS, B_EXTRAS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 a_stage[STAGE_QUADS];
    SHARED float4 b_stage[STAGE_QUADS];
    SHARED float table[TABLE_ENTRIES];
    constant Product &product = args.product;
    constant Packed &packed = args.packed;
    if (group >= product.groups) {
        return;
    }
    CodeBuffers b = {b_bytes, b_scale, b_zero_point, b_min_value, b_table};
    share_table(packed, b, table, member, TILED_THREADS);
    Tile tile = tile_of(product, group, TILED_SIDE, TILED_SIDE);
    int rows = count_before(tile.row, product.m, TILED_SIDE);
    DenseFeed a = open_feed(product.a, a_bytes, tile, tile.row, product.m, member);
    Slot slot = slot_of(member, false);
    Columns columns = {(int)tile.column + slot.side,
                       count_before(tile.column + slot.side, product.n, STAGED_RUN),
                       packed.column_block.value == 1};

    RawRun<STAGED_RUN> a_raw = fetch_step(a, tile.k_begin, tile.k_end);
    RawCodes<STAGED_RUN> b_raw =
        fetch_weights(packed, b, columns, tile.k_begin + slot.k, tile.k_end);
    ColumnBlocks<STAGED_RUN> blocks = {};
    int block_row = -1;
    Sums sums = {};
    for (long k = tile.k_begin; k < tile.k_end; k += TILED_DEPTH) {
        stage_step(a_stage, a, a_raw);
        Run<STAGED_RUN> weights = {};
        if (k + slot.k < tile.k_end && columns.count > 0) {
            PackedRow row = open_row(packed, b, k + slot.k);
            if (columns.have_own_extras && row.block_row != block_row) {
                blocks =
                    load_column_blocks<STAGED_RUN>(packed, b, row, columns.first, columns.count);
                block_row = row.block_row;
            }
            if (columns.have_own_extras) {
                weights = decode_columns<STAGED_RUN>(packed, b_raw.words, blocks, table);
            } else {
                weights = decode_weights<STAGED_RUN>(packed, b_raw, table);
            }
        }
        stage_run(b_stage, slot, weights);
        a_raw = fetch_step(a, k + TILED_DEPTH, tile.k_end);
        b_raw = fetch_weights(packed, b, columns, k + TILED_DEPTH + slot.k, tile.k_end);
        multiply_stages(a_stage, b_stage, rows, member, sums);
    }
    store_sums(product, out_bytes, c_bytes, tile, member, sums, a_stage);
}
