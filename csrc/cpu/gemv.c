/* Products of a few rows with a dense matrix, which is read once, where it lies. */
#include "cpu/product.h"

#define MOST_ROWS 12
/* How much of the left operand a kernel keeps going back to: half of a first-level cache. */
#define CACHED_FLOATS 4096
/* A matrix of contiguous rows is read this many rows at a time. */
#define BAND_DEPTH 8
#define DEPTH_PER_PARTIAL_SUM 2048
#define MOST_COLUMNS 4096

static bool has_float_rows(const mpsx_cpu_matrix *matrix) {
    return !matrix->codebook && matrix->dtype == MPSX_FLOAT32 && matrix->column_stride == 1;
}

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return has_float_rows(&product->a) ? 0 : rows * depth * (int64_t)sizeof(float);
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    (void)scratch;
    float *values = (float *)slab->prepared + (rows.start - slab->rows.start) * slab->depth.count;
    mpsx_cpu_load_block(values, slab->depth.count, &slab->product->a, rows, slab->depth);
}

static mpsx_cpu_block block_of(const mpsx_cpu_slab *slab, mpsx_cpu_range rows,
                               mpsx_cpu_range columns, mpsx_cpu_range depth) {
    const mpsx_cpu_matrix *a = &slab->product->a, *b = &slab->product->b;
    mpsx_cpu_block block = mpsx_cpu_block_at(slab, rows, columns, depth);
    block.b = mpsx_cpu_matrix_address(b, depth.start, columns.start);
    block.b_dtype = b->dtype;
    if (has_float_rows(a)) {
        block.a = mpsx_cpu_matrix_address(a, rows.start, depth.start);
        block.a_stride = a->row_stride;
    } else {
        block.a_stride = slab->depth.count;
        block.a = (float *)slab->prepared + (rows.start - slab->rows.start) * block.a_stride +
                  depth.start - slab->depth.start;
    }
    return block;
}

static void multiply_columns(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                             void *scratch) {
    (void)scratch;
    int64_t most_depth = rows.count <= 3 ? CACHED_FLOATS : CACHED_FLOATS / 4;
    for (int64_t done = 0; done < slab->depth.count; done += most_depth) {
        mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, most_depth);
        mpsx_cpu_block block = block_of(slab, rows, columns, depth);
        block.b_stride = slab->product->b.column_stride;
        block.prefetch_distance = mpsx_cpu_prefetch_distance(&block, depth.count);

        mpsx_cpu_isa.dot_columns(&block);
    }
}

static void multiply_rows(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                          void *scratch) {
    /* Not a multiple of a page, which would put every row in the same cache sets. */
    int64_t stride = mpsx_round_up(columns.count, 32) + 16;
    /* Narrow rows are as good as one stream, however many there are. */
    int64_t band_depth = slab->product->n <= 64 ? 16 * BAND_DEPTH : BAND_DEPTH;
    for (int64_t done = 0; done < slab->depth.count; done += DEPTH_PER_PARTIAL_SUM) {
        mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, DEPTH_PER_PARTIAL_SUM);
        for (int64_t top = 0; top < depth.count; top += band_depth) {
            mpsx_cpu_block block =
                block_of(slab, rows, columns, mpsx_cpu_part_of(depth, top, band_depth));
            block.b_stride = slab->product->b.row_stride;
            block.prefetch_distance = mpsx_cpu_prefetch_distance(&block, columns.count);
            block.sums = scratch;
            block.sums_stride = stride;
            block.accumulates = top > 0;
            mpsx_cpu_isa.combine_rows(&block);
        }
        for (int64_t row = 0; row < rows.count; row++) {
            float *sums = mpsx_cpu_sums_at(slab, rows.start + row, columns.start);
            mpsx_cpu_isa.scale_add(sums, 1, (float *)scratch + row * stride, 1,
                                   depth.start > 0 ? sums : NULL, columns.count);
        }
    }
}

const mpsx_cpu_method *mpsx_cpu_gemv_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method for_columns = {
        .name = "gemv_columns",
        .row_step = MOST_ROWS,
        .column_step = 4,
        .depth_step = CACHED_FLOATS,
        .most_columns = 256,
        .most_parts_per_thread = 32,
        .weight_cost = 3 * MPSX_CPU_BYTE_COST,
        .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST,
        .prepared_size = prepared_size,
        .prepare = prepare,
        .multiply = multiply_columns,
    };
    static const mpsx_cpu_method for_rows = {
        .name = "gemv_rows",
        .row_step = MOST_ROWS,
        .column_step = 64,
        .depth_step = DEPTH_PER_PARTIAL_SUM,
        .most_columns = MOST_COLUMNS,
        .most_parts_per_thread = 1,
        .weight_cost = 3 * MPSX_CPU_BYTE_COST,
        .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST,
        .prepared_size = prepared_size,
        .prepare = prepare,
        .multiply = multiply_rows,
    };
    const mpsx_cpu_matrix *b = &product->b;
    if (b->codebook || product->m > MOST_ROWS) {
        return NULL;
    }
    if (b->row_stride == 1 && product->k > 1) {
        return &for_columns;
    }
    return b->column_stride == 1 ? &for_rows : NULL;
}
