/* Arrays and checks for kernels.c. */
#ifndef HARNESS_H
#define HARNESS_H

#include "mpsx.h"

#define OK(call) require((call) == MPSX_OK, #call, mpsx_last_error())
void require(bool holds, const char *what, const char *detail);

/* A matrix that ends where an unreadable page starts, and its exact values in C order. */
typedef struct {
    mpsx_array *array;
    double *values;
    int64_t rows, columns;
} matrix;

/* Floats from -range to range, or integers from all of a 4- or 8-bit dtype. */
matrix random_matrix(mpsx_dtype dtype, int64_t rows, int64_t columns, double range);
/* The same, lying in memory column by column. */
matrix random_transpose(mpsx_dtype dtype, int64_t rows, int64_t columns, double range);
mpsx_array *vector_of(matrix row);
/* Of int32. */
mpsx_array *counting_from(int32_t first, int64_t count);

static inline double *at(matrix source, int64_t row, int64_t column) {
    return &source.values[row * source.columns + column];
}

/* Runs the kernel into `out`, which must come to hold `out.values` within a relative error, and
 * prints the implementation that ran. */
void check(mpsx_kernel *kernel, mpsx_array *const *sources, int32_t count, matrix out,
           double tolerance);

#endif
