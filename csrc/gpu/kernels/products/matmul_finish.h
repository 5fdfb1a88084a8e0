/* Adds up the partial sums of a product that was sliced along k. They are contiguous in `a`, and
 * there are `k` of them for each of the `groups` results. */
#include "gpu/kernels/products/product.h"

#define SLICES_IN_FLIGHT 16

KERNEL(portable_matmul_finish, GROUP_THREADS, Product, PRODUCT_BUFFERS) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(c_bytes, 2);
    long number = group * GROUP_THREADS + member;
    if (number >= args.groups) {
        return;
    }
    const device float *partials = (const device float *)a_bytes + number;
    Tile tile = {};
    tile.column = take_coordinate(number, args.column_tiles);
    tile.row = take_coordinate(number, args.row_tiles);
    tile.inner_batch = take_coordinate(number, args.inner_batches);
    tile.outer_batch = number;
    follow_earlier_kernels();

    float sum = 0.0f;
    NO_UNROLL
    for (int first = 0; first < (int)args.k; first += SLICES_IN_FLIGHT) {
        float terms[SLICES_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < SLICES_IN_FLIGHT; i++) {
            terms[i] = first + i < (int)args.k ? partials[(first + i) * args.groups] : 0.0f;
        }
        UNROLL
        for (int i = 0; i < SLICES_IN_FLIGHT; i++) {
            sum += terms[i];
        }
    }
    store_result(args, out_bytes, c_bytes, tile, tile.row, tile.column, sum);
}
