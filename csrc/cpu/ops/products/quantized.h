/* What the fused quantized products share. They take a right operand whose codes are contiguous
 * down its columns, as those of an (N, K) weight are. */
#pragma once

#include "cpu/ops/products/product.h"

/* Every block of depth that the kernels are given starts at a multiple of its own size, which is a
 * power of two that divides this. */
#define MPSX_CPU_QUANTIZED_DEPTH (1 << 16)

#define MPSX_CPU_SHORTEST_SPAN_SHIFT 4

/* A span is a run of codes that always lies within one group, and whose length is the largest such
 * power of two. Returns its logarithm, or 0 if the codes are not laid out as the kernels need. */
int32_t mpsx_cpu_span_shift(const mpsx_cpu_matrix *b);

/* Describes the codes from that depth and column on, except for their scales, offsets and table. */
mpsx_cpu_codes mpsx_cpu_codes_at(const mpsx_cpu_matrix *b, int64_t depth, int64_t column);

/* The 16 entries of a matrix's one table, perhaps in `buffer`, or NULL if it has none. */
const float *mpsx_cpu_load_table(float *buffer, const mpsx_cpu_matrix *b);

typedef enum { MPSX_CPU_ROW_PER_COLUMN, MPSX_CPU_ROW_PER_SPAN } mpsx_cpu_span_layout;

/* Fills in the scales, and any offsets, of those columns and that depth. `buffer` has room for
 * four floats a span. */
void mpsx_cpu_load_spans(mpsx_cpu_codes *codes, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                         mpsx_cpu_range columns, mpsx_cpu_span_layout layout, float *buffer);

/* The same with a row for each column, but pointing into the matrix's own extras, for as many of
 * the first columns as the kernels can read there. Returns how many, which may be none. */
int64_t mpsx_cpu_borrow_spans(mpsx_cpu_codes *codes, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                              mpsx_cpu_range columns);

static inline bool mpsx_cpu_may_round(const mpsx_cpu_product *product) {
    return product->precision == MPSX_PRECISION_FAST &&
           product->b.codebook->scheme == MPSX_SCHEME_AFFINE;
}

/* `depth`, rounded up to the number of activations that a kernel reads. */
static inline int64_t mpsx_cpu_padded_depth(int64_t depth) {
    return depth + (-depth & (32 * mpsx_cpu_isa.lanes - 1));
}

/* Reads part of a row of the left operand, and pads it with zeros. */
void mpsx_cpu_load_activations(float *values, const mpsx_cpu_product *product, int64_t row,
                               mpsx_cpu_range depth);

/* The kernels apply scales and offsets in another order than dequantizing does, and multiply
 * padding by zeros. That gives the same sums only while every term is finite. So this replaces each
 * of a row's whole sums that is not finite with the sum over the dequantized weights. */
void mpsx_cpu_redo_non_finite(float *sums, const mpsx_cpu_product *product, int64_t row,
                              mpsx_cpu_range columns);
