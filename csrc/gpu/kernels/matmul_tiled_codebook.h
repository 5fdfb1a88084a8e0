/* A tiled product with any codebook on either side, dequantized a stage at a time. */
#include "codebook.h"
#include "tiled.h"

FUNCTION void stage_elements(threadgroup float4 *stage, constant Matrix &source,
                             constant Codebook &book, MatrixBuffers buffers, Tile tile, long first,
                             long end, long k, uint member) {
    Slot slot = slot_for(source, member);
    NO_UNROLL
    for (int i = 0; i < STAGED_RUN; i++) {
        Position position = {{k + slot.k + (slot.along_k ? i : 0),
                              first + slot.side + (slot.along_k ? 0 : i), tile.inner_batch,
                              tile.outer_batch}};
        bool exists = position.on[COLUMN_AXIS] < tile.k_end && position.on[ROW_AXIS] < end;
        stage_element(stage, slot, i,
                      exists ? load_element(source, book, buffers, position) : 0.0f);
    }
}

KERNEL(portable_matmul_tiled_codebook, TILED_THREADS, QuantizedProduct, PRODUCT_BUFFERS, B_EXTRAS,
       A_EXTRAS) {
    BEGIN_KERNEL;
    SHARED float4 a_stage[STAGE_QUADS];
    SHARED float4 b_stage[STAGE_QUADS];
    constant Product &product = args.product;
    if (group >= product.groups) {
        return;
    }
    MatrixBuffers a = {a_bytes, a_scale, a_zero_point, a_min_value, a_table};
    MatrixBuffers b = {b_bytes, b_scale, b_zero_point, b_min_value, b_table};
    Tile tile = tile_of(product, group, TILED_SIDE, TILED_SIDE);
    int rows = count_before(tile.row, product.m, TILED_SIDE);
    Sums sums = {};
    for (long k = tile.k_begin; k < tile.k_end; k += TILED_DEPTH) {
        stage_elements(a_stage, product.a, args.a_codebook, a, tile, tile.row, product.m, k,
                       member);
        stage_elements(b_stage, product.b, args.b_codebook, b, tile, tile.column, product.n, k,
                       member);
        multiply_stages(a_stage, b_stage, rows, member, sums);
    }
    store_sums(product, out_bytes, c_bytes, tile, member, sums, a_stage);
}
