/* The packed GEMM, which takes any operands. A panel of the left one stays in the first-level cache
 * while it meets every panel of a block of the right one, which stays in the second. */
#include "cpu/ops/products/quantized.h"

#define DEPTH MPSX_CPU_GEMM_DEPTH
#define BLOCK_COLUMNS 192
#define BAND_DEPTH 16
#define FEW_ROWS 32
#define FLOATS_PER_PAGE 1024

/* Rows that lie whole pages apart would drive each other out of the first-level cache. */
static bool can_stay_in_place(const mpsx_cpu_matrix *a) {
    return mpsx_cpu_has_float_rows(a) && a->row_stride % FLOATS_PER_PAGE != 0;
}

/* Any other left operand is kept as rows of DEPTH floats: every row of the slab, for each block. */
static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return can_stay_in_place(&product->a)
               ? 0
               : rows * mpsx_round_up(depth, DEPTH) * (int64_t)sizeof(float);
}

static float *prepared_row(const mpsx_cpu_slab *slab, int64_t row, int64_t depth_offset) {
    return (float *)slab->prepared + depth_offset * slab->rows.count +
           (row - slab->rows.start) * DEPTH;
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    (void)scratch;
    for (int64_t done = 0; done < slab->depth.count; done += DEPTH) {
        mpsx_cpu_load_block(prepared_row(slab, rows.start, done), DEPTH, &slab->product->a, rows,
                            mpsx_cpu_part_of(slab->depth, done, DEPTH));
    }
}

static void pack_codes(float *panels, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                       mpsx_cpu_range columns) {
    float table[16];
    mpsx_cpu_codes codes = mpsx_cpu_codes_at(b, depth.start, columns.start);
    codes.table = mpsx_cpu_load_table(table, b);
    mpsx_cpu_load_spans(&codes, b, depth, columns, MPSX_CPU_ROW_PER_SPAN,
                        panels + BLOCK_COLUMNS * DEPTH);
    mpsx_cpu_isa.dequantize_panels(panels, &codes, columns.count, depth.count);
}

/* Panel after panel, each with room for DEPTH rows of the kernel's width. */
static void pack_block(float *panels, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                       mpsx_cpu_range columns) {
    int64_t width = mpsx_cpu_isa.gemm_columns;
    if (columns.count % width != 0) {
        memset(panels + columns.count / width * width * DEPTH, 0,
               (size_t)(width * depth.count) * sizeof(float));
    }
    if (mpsx_cpu_span_shift(b) >= MPSX_CPU_SHORTEST_SPAN_SHIFT) {
        pack_codes(panels, b, depth, columns);
        return;
    }
    /* Rows are read a few at a time across the whole block, as they lie in memory. */
    bool by_rows = mpsx_cpu_is_row_major(b);
    int64_t band_depth = by_rows ? BAND_DEPTH : depth.count;
    for (int64_t top = 0; top < depth.count; top += band_depth) {
        mpsx_cpu_range band = mpsx_cpu_part_of(depth, top, band_depth), all = columns;
        mpsx_cpu_matrix source = *b;
        _Alignas(64) float decoded[BAND_DEPTH * BLOCK_COLUMNS];
        if (by_rows && b->codebook) {
            mpsx_cpu_load_block(decoded, BLOCK_COLUMNS, b, band, columns);
            source = (mpsx_cpu_matrix){.address = (char *)decoded,
                                       .row_stride = BLOCK_COLUMNS,
                                       .column_stride = 1,
                                       .dtype = MPSX_FLOAT32};
            band.start = all.start = 0;
        }
        for (int64_t left = 0; left < columns.count; left += width) {
            mpsx_cpu_load_block(panels + left * DEPTH + top * width, width, &source, band,
                                mpsx_cpu_part_of(all, left, width));
        }
    }
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *a = &slab->product->a, *b = &slab->product->b, *c = &slab->product->c;
    /* A few rows use a block too briefly to pay for its trip to the second-level cache. */
    bool stays_close = rows.count <= FEW_ROWS && !mpsx_cpu_is_row_major(b);
    int64_t block_columns = stays_close ? mpsx_cpu_isa.gemm_columns : BLOCK_COLUMNS;
    for (int64_t left = 0; left < columns.count; left += block_columns) {
        mpsx_cpu_range part = mpsx_cpu_part_of(columns, left, block_columns);
        for (int64_t done = 0; done < slab->depth.count; done += DEPTH) {
            mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, DEPTH);
            pack_block(scratch, b, depth, part);
            mpsx_cpu_block block = mpsx_cpu_block_at(slab, rows, part, depth);
            if (slab->prepared) {
                block.a = prepared_row(slab, rows.start, done);
                block.a_stride = DEPTH;
            } else {
                block.a = mpsx_cpu_matrix_address(a, rows.start, depth.start);
                block.a_stride = a->row_stride;
            }
            if (slab->takes_addend && depth.start + depth.count == slab->product->k) {
                block.addends = (float *)mpsx_cpu_matrix_address(c, rows.start, part.start);
                block.addends_stride = c->row_stride;
            }
            block.b = scratch;
            mpsx_cpu_isa.gemm(&block);
        }
    }
}

const mpsx_cpu_method *mpsx_cpu_gemm_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method method = {
        .name = "gemm",
        .row_step = 12,
        .column_step = 32,
        .depth_step = DEPTH,
        .most_columns = BLOCK_COLUMNS,
        .most_parts_per_thread = 4,
        .weight_cost = 0.3,
        .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST,
        .can_add = true,
        .prepared_size = prepared_size,
        .prepare = prepare,
        .multiply = multiply,
    };
    (void)product;
    return &method;
}
