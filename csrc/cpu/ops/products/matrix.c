/* Reads the operands of a product. */
#include <stdlib.h>

#include "cpu/access/band.h"
#include "cpu/ops/products/product.h"

#define TILE_COLUMNS 16
#define TILE_ROWS 256

mpsx_cpu_matrix mpsx_cpu_matrix_of(const mpsx_view *view, const mpsx_codebook *codebook) {
    if (!view->memory) {
        return (mpsx_cpu_matrix){0};
    }
    const int64_t *shape = view->shape + view->rank - 2, *strides = view->strides + view->rank - 2;
    mpsx_cpu_matrix matrix = {
        .address = mpsx_view_address(view),
        .row_stride = strides[0],
        .column_stride = strides[1],
        .dtype = view->dtype,
        .codebook = codebook,
        .codes = view,
    };
    /* A lone row or column is given the strides of a contiguous matrix that holds it. */
    if (shape[1] == 1) {
        matrix.column_stride = strides[0] == 1 ? shape[0] : 1;
    }
    if (shape[0] == 1) {
        matrix.row_stride = matrix.column_stride == 1 ? shape[1] : 1;
    }
    return matrix;
}

bool mpsx_cpu_is_row_major(const mpsx_cpu_matrix *matrix) {
    return matrix->column_stride == 1 || matrix->row_stride == 0 ||
           llabs(matrix->column_stride) <= llabs(matrix->row_stride);
}

void mpsx_cpu_matrix_position(const mpsx_cpu_matrix *matrix, int64_t row, int64_t column,
                              int64_t *position) {
    int32_t batch_rank = matrix->codes->rank - 2;
    for (int32_t axis = 0; axis < batch_rank; axis++) {
        position[axis] = matrix->batch_position[axis];
    }
    position[batch_rank] = row;
    position[batch_rank + 1] = column;
}

void mpsx_cpu_load_matrix_line(float *values, const mpsx_cpu_matrix *matrix, int64_t row,
                               int64_t column, bool along_row, int64_t count) {
    if (matrix->codebook) {
        int64_t position[MPSX_MAX_RANK];
        mpsx_cpu_matrix_position(matrix, row, column, position);
        mpsx_cpu_decode(values, matrix->codes, matrix->codebook, position,
                        matrix->codes->rank - (along_row ? 1 : 2), count);
    } else {
        mpsx_cpu_line line = mpsx_cpu_matrix_row(matrix, row, column);
        line.stride = along_row ? matrix->column_stride : matrix->row_stride;
        mpsx_cpu_load_floats(values, &line, count);
    }
}

static void load_by_columns(float *values, int64_t stride, const mpsx_cpu_matrix *matrix,
                            mpsx_cpu_range rows, mpsx_cpu_range columns) {
    _Alignas(64) float tile[TILE_COLUMNS][TILE_ROWS];
    for (int64_t left = 0; left < columns.count; left += TILE_COLUMNS) {
        int64_t width = mpsx_min(TILE_COLUMNS, columns.count - left);
        for (int64_t top = 0; top < rows.count; top += TILE_ROWS) {
            int64_t height = mpsx_min(TILE_ROWS, rows.count - top);
            for (int64_t column = 0; column < width; column++) {
                mpsx_cpu_load_matrix_line(tile[column], matrix, rows.start + top,
                                          columns.start + left + column, false, height);
            }
            mpsx_cpu_isa.load_columns(values + top * stride + left, stride, tile, TILE_ROWS,
                                      MPSX_FLOAT32, height, width);
        }
    }
}

static void load_rows_of_codes(float *values, int64_t stride, const mpsx_cpu_matrix *matrix,
                               mpsx_cpu_range rows, mpsx_cpu_range columns) {
    /* The rows lie too far apart for the processor to guess that as many again are wanted next. */
    int32_t bits = mpsx_bits(matrix->dtype);
    for (int64_t row = rows.start + rows.count; row < rows.start + 2 * rows.count; row++) {
        int64_t first = mpsx_cpu_matrix_row(matrix, row, columns.start).first * bits / 8;
        for (int64_t at = first & -64; at < first + columns.count * bits / 8; at += 64) {
            __builtin_prefetch(matrix->address + at, 0, 2);
        }
    }
    int64_t height =
        columns.start % 2 == 0 ? mpsx_cpu_band_height(matrix->codes, matrix->codebook) : 0;
    for (int64_t done = 0, count = 1; done < rows.count; done += count) {
        int64_t row = rows.start + done, position[MPSX_MAX_RANK];
        if (height == 0) {
            mpsx_cpu_load_matrix_line(values + done * stride, matrix, row, columns.start, true,
                                      columns.count);
            continue;
        }
        count = mpsx_min(height - row % height, rows.count - done);
        mpsx_cpu_matrix_position(matrix, row, columns.start, position);
        mpsx_cpu_line out = {(char *)values, done * stride, 1, MPSX_FLOAT32, false};
        mpsx_cpu_decode_band(&out, stride, matrix->codes, matrix->codebook, position, count,
                             columns.count);
    }
}

void mpsx_cpu_load_block(float *values, int64_t stride, const mpsx_cpu_matrix *matrix,
                         mpsx_cpu_range rows, mpsx_cpu_range columns) {
    bool is_floats = mpsx_is_float(matrix->dtype);
    if (is_floats && matrix->column_stride == 1) {
        mpsx_cpu_isa.load_rows(values, stride,
                               mpsx_cpu_matrix_address(matrix, rows.start, columns.start),
                               matrix->row_stride, matrix->dtype, rows.count, columns.count);
    } else if (matrix->codebook && matrix->column_stride == 1) {
        load_rows_of_codes(values, stride, matrix, rows, columns);
    } else if (rows.count == 1 || mpsx_cpu_is_row_major(matrix)) {
        for (int64_t row = 0; row < rows.count; row++) {
            mpsx_cpu_load_matrix_line(values + row * stride, matrix, rows.start + row,
                                      columns.start, true, columns.count);
        }
    } else if (is_floats && matrix->row_stride == 1) {
        mpsx_cpu_isa.load_columns(values, stride,
                                  mpsx_cpu_matrix_address(matrix, rows.start, columns.start),
                                  matrix->column_stride, matrix->dtype, rows.count, columns.count);
    } else {
        load_by_columns(values, stride, matrix, rows, columns);
    }
}
