/* The product of two matrices of 8-bit codes, with one scale and zero point for each row of the
 * left and each column of the right. As in swapped_gemm.c, the rows are packed and the weight is
 * not. */
#include "cpu/access/codebook.h"
#include "cpu/ops/products/product.h"

/* A code and a zero point differ by at most 383, and the sums must fit in 32 bits. */
#define MOST_DEPTH (INT32_MAX / (383 * 383))
#define BLOCK_ROWS 128
#define BLOCK_COLUMNS 192

static int64_t padded(int64_t rows) {
    return mpsx_round_up(rows, mpsx_cpu_isa.gemm_columns);
}

/* The panels, and then the three terms of each row. */
static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    (void)product;
    return padded(rows) * (depth + 3 * (int64_t)sizeof(float));
}

static char *panel_of(const mpsx_cpu_slab *slab, int64_t row) {
    return (char *)slab->prepared + (row - slab->rows.start) * slab->depth.count;
}

static mpsx_cpu_code_terms terms_of(const mpsx_cpu_slab *slab, int64_t row) {
    int64_t rows = padded(slab->rows.count);
    int32_t *first = (int32_t *)panel_of(slab, slab->rows.start + rows) + (row - slab->rows.start);
    return (mpsx_cpu_code_terms){(float *)first, first + rows, first + 2 * rows};
}

/* Of some rows, or of some columns. `offset` is added to the zero points. */
static void load_terms(mpsx_cpu_code_terms terms, const mpsx_cpu_matrix *matrix, bool of_rows,
                       mpsx_cpu_range lines, int32_t offset) {
    const mpsx_codebook *codebook = matrix->codebook;
    int32_t axis = matrix->codes->rank - (of_rows ? 2 : 1);
    int64_t position[MPSX_MAX_RANK];
    mpsx_cpu_matrix_position(matrix, of_rows ? lines.start : 0, of_rows ? 0 : lines.start,
                             position);
    mpsx_cpu_line scales = mpsx_cpu_entry_line(&codebook->scale, position, axis);
    mpsx_cpu_load_floats(terms.scales, &scales, lines.count);
    float zeros[BLOCK_COLUMNS] = {0};
    if (codebook->zero_point.view.memory) {
        mpsx_cpu_line line = mpsx_cpu_entry_line(&codebook->zero_point, position, axis);
        mpsx_cpu_load_floats(zeros, &line, lines.count);
    }
    for (int64_t line = 0; line < lines.count; line++) {
        terms.zeros[line] = (int32_t)zeros[line] + offset;
    }
}

/* The kernel wants one operand signed and the other not. */
static mpsx_dtype packed_dtype(const mpsx_cpu_product *product) {
    return product->b.dtype == MPSX_INT8 ? MPSX_UINT8 : MPSX_INT8;
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    (void)scratch;
    const mpsx_cpu_matrix *a = &slab->product->a;
    int64_t width = mpsx_cpu_isa.gemm_columns, steps = slab->depth.count / 4;
    bool is_signed = packed_dtype(slab->product) == MPSX_INT8;
    bool flips = a->dtype != packed_dtype(slab->product);
    for (int64_t top = 0; top < rows.count; top += width) {
        mpsx_cpu_range some = mpsx_cpu_part_of(rows, top, width);
        void *panel = panel_of(slab, some.start);
        mpsx_cpu_code_terms terms = terms_of(slab, some.start);
        if (some.count < width) {
            memset(panel, 0, (size_t)(width * slab->depth.count));
            memset(terms.scales, 0, (size_t)width * sizeof(float));
            memset(terms.zeros, 0, (size_t)width * sizeof(int32_t));
        }
        mpsx_cpu_isa.load_columns(panel, width,
                                  mpsx_cpu_matrix_address(a, some.start, slab->depth.start),
                                  a->row_stride / 4, MPSX_FLOAT32, steps, some.count);
        mpsx_cpu_isa.sum_code_panel(terms.sums, panel, steps, flips, is_signed);
        load_terms(terms, a, true, some, !flips ? 0 : is_signed ? -128 : 128);
    }
}

static void put_sums(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     float *transposed) {
    float *sums = mpsx_cpu_sums_at(slab, rows.start, columns.start);
    float *addends = transposed + BLOCK_ROWS * BLOCK_COLUMNS;
    bool accumulates = slab->depth.start > 0;
    mpsx_cpu_isa.load_columns(accumulates ? addends : sums,
                              accumulates ? BLOCK_COLUMNS : slab->sums_stride, transposed,
                              padded(rows.count), MPSX_FLOAT32, rows.count, columns.count);
    for (int64_t row = 0; accumulates && row < rows.count; row++, sums += slab->sums_stride) {
        mpsx_cpu_isa.scale_add(sums, 1, sums, 1, addends + row * BLOCK_COLUMNS, columns.count);
    }
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    float scales[BLOCK_COLUMNS];
    int32_t zeros[BLOCK_COLUMNS];
    mpsx_cpu_code_terms terms[2] = {{scales, zeros, NULL}};
    load_terms(terms[0], b, false, columns, 0);
    for (int64_t top = 0; top < rows.count; top += BLOCK_ROWS) {
        mpsx_cpu_range some = mpsx_cpu_part_of(rows, top, BLOCK_ROWS);
        mpsx_cpu_block block = {
            .a = mpsx_cpu_matrix_address(b, slab->depth.start, columns.start),
            .a_stride = b->column_stride,
            .b = panel_of(slab, some.start),
            .b_dtype = packed_dtype(slab->product),
            .sums = scratch,
            .sums_stride = padded(some.count),
            .rows = columns.count,
            .columns = some.count,
            .depth = slab->depth.count,
        };
        terms[1] = terms_of(slab, some.start);
        mpsx_cpu_isa.integer_gemm(&block, terms);
        put_sums(slab, some, columns, scratch);
    }
}

static bool is_one_for_each_line(const mpsx_blocked_view *extra, int32_t across, int32_t along) {
    return !mpsx_changes_along(extra, along) &&
           (!mpsx_changes_along(extra, across) || extra->block[across] == 1);
}

static bool has_plain_lines(const mpsx_cpu_matrix *matrix, bool of_rows) {
    const mpsx_codebook *codebook = matrix->codebook;
    if (!codebook || codebook->scheme != MPSX_SCHEME_AFFINE || mpsx_is_4bit(matrix->dtype) ||
        codebook->min_value.view.memory ||
        (of_rows ? matrix->column_stride : matrix->row_stride) != 1) {
        return false;
    }
    int32_t across = matrix->codes->rank - 1 - of_rows, along = matrix->codes->rank - 2 + of_rows;
    return is_one_for_each_line(&codebook->scale, across, along) &&
           is_one_for_each_line(&codebook->zero_point, across, along);
}

const mpsx_cpu_method *mpsx_cpu_integer_gemm_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method method = {
        .name = "integer_gemm",
        .row_step = 32,
        .column_step = 48,
        .depth_step = 64,
        .most_columns = BLOCK_COLUMNS,
        .most_parts_per_thread = 4,
        .weight_cost = 0.03,
        .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST / 4,
        .prepared_size = prepared_size,
        .prepare = prepare,
        .multiply = multiply,
    };
    bool suits = mpsx_cpu_isa.integer_gemm && has_plain_lines(&product->a, true) &&
                 has_plain_lines(&product->b, false) && product->k % 4 == 0 &&
                 product->k <= MOST_DEPTH && product->a.row_stride % 4 == 0;
    return suits ? &method : NULL;
}
