/* Matrix products by NumPy's rules, for every op that is one. */
#pragma once

#include "core/ops/common/tensor.h"

/* Appends the shape of a @ b to `result`, which has a rank of 0. */
mpsx_status mpsx_describe_product(int32_t a_rank, const int64_t *a_shape, int32_t b_rank,
                                  const int64_t *b_shape, mpsx_descriptor *result);

/* out = alpha * (a @ b) + beta * c. Lowering rearranges all of these in place. */
typedef struct {
    mpsx_tensor *a, *b;
    mpsx_layout *c; /* NULL, or one that broadcasts to `out` */
    mpsx_layout *out;
    float alpha, beta;
    mpsx_precision precision;
} mpsx_product;

/* Gives vectors their second axis, and all the arrays one rank and one batch shape. */
void mpsx_align_product(mpsx_product *product);
void mpsx_lower_product(mpsx_lowering *lowering, mpsx_product *product);
