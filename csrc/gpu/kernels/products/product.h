/* What the matrix product kernels share. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/common/indices.h"

/* Where each batch is one row that picks its matrix, a group takes either ONE_PICK, or
 * SORTED_PICKS: a tile's rows are then places in the list of all rows, sorted by their matrix. */
#define ONE_PICK 1
#define SORTED_PICKS 2
#ifndef PICKS
#define PICKS 0
#endif

struct Tile {
    long row, column, k_begin, k_end, slice, inner_batch, outer_batch;
#if PICKS
    long matrix, row_end;
    const device IndexEntry *sorted;
#endif
};

/* Neighbouring groups have the same columns, so they find each other's weights in the cache. */
FUNCTION Tile tile_of(constant Product &product, long number, int rows, int columns) {
    Tile tile;
    tile.row = take_coordinate(number, product.row_tiles) * rows;
    tile.column = take_coordinate(number, product.column_tiles) * columns;
    tile.slice = take_coordinate(number, product.slices);
    tile.inner_batch = take_coordinate(number, product.inner_batches);
    tile.outer_batch = number;
    tile.k_begin = tile.slice * product.slice_length;
    tile.k_end = smaller(tile.k_begin + product.slice_length, (long)product.k);
    return tile;
}

FUNCTION long offset_in(constant Matrix &source, Tile tile, long row, long column) {
    return column * source.strides[COLUMN_AXIS] + row * source.strides[ROW_AXIS] +
           tile.inner_batch * source.strides[INNER_BATCH_AXIS] +
           tile.outer_batch * source.strides[OUTER_BATCH_AXIS];
}

/* The tile of one row alone, whose number in it becomes 0. */
FUNCTION Tile find_row(constant Product &product, Tile tile, thread long &row) {
#if PICKS == SORTED_PICKS
    tile.outer_batch = tile.sorted[smaller(row, tile.row_end - 1)].position;
    tile.inner_batch = take_coordinate(tile.outer_batch, product.inner_batches);
    row = row < tile.row_end ? 0 : product.m;
#endif
    return tile;
}

/* The row of `b` for a column of the result. Columns past the end repeat the last one. */
FUNCTION long weight_row(constant Product &product, Tile tile, long column) {
    long row = smaller(column, (long)product.n - 1);
#if PICKS
    row += tile.matrix * product.rows_per_matrix;
#endif
    return row;
}

FUNCTION void store_result(constant Product &product, device uchar *out_bytes,
                           const device uchar *c_bytes, Tile tile, long row, long column,
                           float sum) {
    tile = find_row(product, tile, row);
    if (row >= product.m || column >= product.n) {
        return;
    }
    float value = product.alpha * sum;
    if (product.c.operand.dtype != ABSENT) {
        Source c = open_source(c_bytes, product.c.operand);
        value = multiply_add(product.beta, load_float(c, offset_in(product.c, tile, row, column)),
                             value);
    }
    long at = offset_in(product.out, tile, row, column) + tile.slice * product.slice_stride;
    store_float(open_destination(out_bytes, product.out.operand), at, value);
}

#define PRODUCT_BUFFERS                                                                            \
    WRITES(out_bytes, 1), READS_OR_UPDATES(c_bytes, 2), READS(a_bytes, 3), READS(b_bytes, 4)
#define B_EXTRAS READS(b_scale, 5), READS(b_zero_point, 6), READS(b_min_value, 7), READS(b_table, 8)
#define A_EXTRAS                                                                                   \
    READS(a_scale, 9), READS(a_zero_point, 10), READS(a_min_value, 11), READS(a_table, 12)

/* These follow a kernel's other buffers. */
#if PICKS
#define AND_PICKS(first, second) , READS(pick_bytes, first), WRITES(fault_bytes, second)
#else
#define AND_PICKS(first, second)
#endif

#if PICKS
/* A row whose index is out of range has a sum of no terms. */
FUNCTION void pick_matrix(thread Tile &tile, long index) {
    tile.matrix = larger(index, 0L);
    tile.k_end = index < 0 ? tile.k_begin : tile.k_end;
}
#endif

/* A stage of a tiled product is [k][side], padded against bank conflicts. */
#define STAGE_PITCH (TILED_SIDE + 4)
#define STAGE_QUADS (TILED_DEPTH * STAGE_PITCH / 4)
