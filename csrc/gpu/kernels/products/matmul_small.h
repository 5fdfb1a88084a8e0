/* A product of small matrices: one thread for each result. */
#include "gpu/kernels/products/product.h"

KERNEL(portable_matmul_small, GROUP_THREADS, Product, PRODUCT_BUFFERS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    long number = group * GROUP_THREADS + member;
    if (number >= args.groups) {
        return;
    }
    Tile tile = tile_of(args, number, 1, 1);
    Source a = open_source(a_bytes, args.a.operand), b = open_source(b_bytes, args.b.operand);
    long a_step = args.a.strides[COLUMN_AXIS], b_step = args.b.strides[COLUMN_AXIS];
    float sum = 0.0f;
    for (long k = 0; k < args.k; k += FLOAT_RUN) {
        int count = count_before(k, args.k, FLOAT_RUN);
        RawRun<FLOAT_RUN> raw =
            fetch_run<FLOAT_RUN>(a, offset_in(args.a, tile, tile.row, k), a_step, count);
        Run<FLOAT_RUN> right =
            load_run<FLOAT_RUN>(b, offset_in(args.b, tile, tile.column, k), b_step, count);
        Run<FLOAT_RUN> left = decode_run<FLOAT_RUN>(raw, a.dtype);
        UNROLL
        for (int i = 0; i < FLOAT_RUN; i++) {
            sum = multiply_add(left.at[i], right.at[i], sum);
        }
    }
    store_result(args, out_bytes, c_bytes, tile, tile.row, tile.column, sum);
}
