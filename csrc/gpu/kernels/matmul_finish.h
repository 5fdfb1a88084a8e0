/* Adds up the partial sums of a product that was sliced along k. They are contiguous in `a`, and
 * there are `k` of them for each of the `groups` results. */
#include "product.h"

KERNEL(portable_matmul_finish, GROUP_THREADS, Product, PRODUCT_BUFFERS) {
    BEGIN_KERNEL;
    long result = group * GROUP_THREADS + member;
    if (result >= args.groups) {
        return;
    }
    const device float *partials = (const device float *)a_bytes;
    float sum = 0.0f;
    for (long slice = 0; slice < args.k; slice++) {
        sum += partials[slice * args.groups + result];
    }
    long column = take_coordinate(result, args.column_tiles);
    Tile tile = {};
    tile.row = take_coordinate(result, args.row_tiles);
    tile.inner_batch = take_coordinate(result, args.inner_batches);
    tile.outer_batch = result;
    store_result(args, out_bytes, c_bytes, tile, tile.row, column, sum);
}
