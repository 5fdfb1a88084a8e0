/* A tiled product with any codebook on either side, dequantized a stage at a time. */
#include "gpu/kernels/common/codebook.h"
#include "gpu/kernels/products/tiled.h"

FUNCTION void stage_elements(threadgroup float4 *stage, constant Codebook &book, bool along_k,
                             CodeBuffers buffers, Tile tile, long first, long end, long k,
                             uint member) {
    Slot slot = slot_of(member, along_k);
    long side = first + slot.side, depth = k + slot.k;
    int count = side < end && depth < tile.k_end
                    ? count_before(along_k ? depth : side, along_k ? tile.k_end : end, STAGED_RUN)
                    : 0;
    Run<STAGED_RUN> run = {};
    if (count > 0) {
        MatrixRow row =
            locate_row(book, along_k ? side : depth, tile.inner_batch, tile.outer_batch);
        run = load_elements(book, buffers, row, along_k ? depth : side, count);
    }
    UNROLL
    for (int i = 0; i < STAGED_RUN; i++) {
        run.at[i] = i < count ? run.at[i] : 0.0f;
    }
    stage_run(stage, slot, run);
}

KERNEL(portable_matmul_tiled_codebook, TILED_THREADS, QuantizedProduct, PRODUCT_BUFFERS, B_EXTRAS,
       A_EXTRAS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 stages[2][STAGE_QUADS];
    constant Product &product = args.product;
    if (group >= product.groups) {
        return;
    }
    Tile tile = tile_of(product, group, TILED_SIDE, TILED_SIDE);
    int rows = count_before(tile.row, product.m, TILED_SIDE);
    Sums sums = {};
    for (long k = tile.k_begin; k < tile.k_end; k += TILED_DEPTH) {
        NO_UNROLL
        for (int i = 0; i < 2; i++) {
            CodeBuffers buffers = {i == 0 ? a_bytes : b_bytes, i == 0 ? a_scale : b_scale,
                                   i == 0 ? a_zero_point : b_zero_point,
                                   i == 0 ? a_min_value : b_min_value, i == 0 ? a_table : b_table};
            stage_elements(stages[i], args.codebooks[i], args.along_k[i] != 0, buffers, tile,
                           i == 0 ? tile.row : tile.column, i == 0 ? product.m : product.n, k,
                           member);
        }
        multiply_stages(stages[0], stages[1], rows, member, sums);
    }
    store_sums(product, out_bytes, c_bytes, tile, member, sums, stages[0]);
}
