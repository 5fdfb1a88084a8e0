/* One matrix product of a batch, and the methods that can compute it.
 *
 * ../matmul.c cuts a product into slabs: blocks of rows, columns and depth (k) of bounded size. For
 * each, the method repacks the left operand once, and then the threads divide the columns. */
#pragma once

#include "cpu/access/walk.h"
#include "cpu/ops/step.h"

typedef struct {
    char *address; /* of the whole batch; NULL for an absent addend */
    int64_t first, row_stride, column_stride;
    mpsx_dtype dtype;
    /* Where the elements are codes. */
    const mpsx_codebook *codebook;
    const mpsx_view *codes;
    const int64_t *batch_position;
} mpsx_cpu_matrix;

typedef struct mpsx_cpu_product {
    mpsx_cpu_matrix a, b, c, out;
    int64_t m, n, k;
    float alpha, beta;
    mpsx_precision precision;
} mpsx_cpu_product;

typedef struct {
    int64_t start, count;
} mpsx_cpu_range;

typedef struct {
    const mpsx_cpu_product *product;
    mpsx_cpu_range rows, columns, depth;
    void *prepared;
    /* Its element 0 is for the first row and column. The first slab in depth overwrites the sums,
     * and the others add to them. */
    float *sums;
    int64_t sums_stride;
    bool takes_addend; /* whether the method adds `c`, which is then float32 rows, with the last
                          depth */
} mpsx_cpu_slab;

typedef struct mpsx_cpu_method {
    const char *name;
    /* Rows, columns and a slab's depth are cut in multiples of these. */
    int64_t row_step, column_step, depth_step;
    /* The most that one call of `multiply` takes. */
    int64_t most_columns;
    /* Fewer parts balance worse, but are wider. */
    int64_t most_parts_per_thread;
    double weight_cost; /* of getting at one element of the right operand */
    double multiply_add_cost;
    bool fails_after_fork, can_add;
    int64_t (*prepared_size)(const mpsx_cpu_product *product, int64_t rows, int64_t depth);
    /* Optional, with `prepared_size`: repacks some of the slab's rows, unless that size is 0. */
    void (*prepare)(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch);
    /* Optional: shares out any other work that must come before `multiply`. */
    void (*begin)(const mpsx_cpu_slab *slab, const mpsx_cpu_context *context);
    /* Sums over the slab's depth for some of its rows and columns. */
    void (*multiply)(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch);
} mpsx_cpu_method;

/* Each gives its method, or NULL for a product that it does not suit. The last suits any. */
const mpsx_cpu_method *mpsx_cpu_integer_gemm_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_quantized_swapped_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_quantized_gemm_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_quantized_gemv_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_gemv_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_accelerate_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_swapped_gemm_method(const mpsx_cpu_product *product);
const mpsx_cpu_method *mpsx_cpu_gemm_method(const mpsx_cpu_product *product);

/* Prepares the step and returns true if the product is small enough to need no method. */
bool mpsx_cpu_prepare_small_matmul(mpsx_cpu_step *step);

static inline mpsx_cpu_range mpsx_cpu_part_of(mpsx_cpu_range whole, int64_t offset, int64_t most) {
    return (mpsx_cpu_range){whole.start + offset, mpsx_min(most, whole.count - offset)};
}

static inline float *mpsx_cpu_sums_at(const mpsx_cpu_slab *slab, int64_t row, int64_t column) {
    return slab->sums + (row - slab->rows.start) * slab->sums_stride + column - slab->columns.start;
}

/* All of a kernel's arguments but its operands. */
static inline mpsx_cpu_block mpsx_cpu_block_at(const mpsx_cpu_slab *slab, mpsx_cpu_range rows,
                                               mpsx_cpu_range columns, mpsx_cpu_range depth) {
    return (mpsx_cpu_block){
        .sums = mpsx_cpu_sums_at(slab, rows.start, columns.start),
        .sums_stride = slab->sums_stride,
        .rows = rows.count,
        .columns = columns.count,
        .depth = depth.count,
        .accumulates = depth.start > 0,
    };
}

static inline mpsx_cpu_line mpsx_cpu_matrix_row(const mpsx_cpu_matrix *matrix, int64_t row,
                                                int64_t column) {
    int64_t first = matrix->first + row * matrix->row_stride + column * matrix->column_stride;
    return (mpsx_cpu_line){matrix->address, first, matrix->column_stride, matrix->dtype, false};
}

/* For a dtype of 8 bits or more. */
static inline char *mpsx_cpu_matrix_address(const mpsx_cpu_matrix *matrix, int64_t row,
                                            int64_t column) {
    mpsx_cpu_line line = mpsx_cpu_matrix_row(matrix, row, column);
    return mpsx_cpu_line_address(&line);
}

static inline bool mpsx_cpu_has_float_rows(const mpsx_cpu_matrix *matrix) {
    return !matrix->codebook && matrix->dtype == MPSX_FLOAT32 && matrix->column_stride == 1;
}

/* Of a matrix without a codebook. */
static inline mpsx_cpu_matrix mpsx_cpu_transposed(mpsx_cpu_matrix matrix) {
    int64_t row_stride = matrix.row_stride;
    matrix.row_stride = matrix.column_stride;
    matrix.column_stride = row_stride;
    return matrix;
}

/* The first matrix of a view, which may be absent. */
mpsx_cpu_matrix mpsx_cpu_matrix_of(const mpsx_view *view, const mpsx_codebook *codebook);

/* Whether its elements lie closer together along rows than along columns. */
bool mpsx_cpu_is_row_major(const mpsx_cpu_matrix *matrix);

/* Where an element of a quantized matrix lies in its whole batch. */
void mpsx_cpu_matrix_position(const mpsx_cpu_matrix *matrix, int64_t row, int64_t column,
                              int64_t *position);

/* For a kernel that reads four lines of `length` elements at a time. Long lines get 0, since the
 * processor's own prefetcher does better on them. */
static inline int64_t mpsx_cpu_prefetch_distance(const mpsx_cpu_block *block, int64_t length) {
    int64_t size = mpsx_item_size(block->b_dtype);
    return length * size > 2048 ? 0
                                : mpsx_round_up(4096 / (length * size), 4) * block->b_stride * size;
}

/* Writes `count` elements of a row or a column as float32, from that position on. */
void mpsx_cpu_load_matrix_line(float *values, const mpsx_cpu_matrix *matrix, int64_t row,
                               int64_t column, bool along_row, int64_t count);

/* Writes part of a matrix as float32 rows, whatever its strides, dtype and codebook. */
void mpsx_cpu_load_block(float *values, int64_t stride, const mpsx_cpu_matrix *matrix,
                         mpsx_cpu_range rows, mpsx_cpu_range columns);
