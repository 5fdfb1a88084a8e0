/* The arguments of tiny.cu, for the host and the device alike. */
#pragma once

enum { TINY_COPY, TINY_ELEMENTWISE, TINY_REDUCE, TINY_MATMUL, TINY_FLOAT32_MATMUL };
enum { TINY_A, TINY_B, TINY_C, TINY_OUT, TINY_OPERANDS };
enum { TINY_ROW_SHIFT = 20 };

/* An op with (m, n) results, each of k terms. Its operands are matrices of floats, and one that is
 * absent has a dtype of 0. A reduction's `a` is (m, k). A function takes alpha and beta for an
 * absent `a` and `b`. */
typedef struct {
    unsigned char *data[TINY_OPERANDS];
    int row_strides[TINY_OPERANDS], column_strides[TINY_OPERANDS];
    unsigned char dtypes[TINY_OPERANDS];
    short kind, function; /* an mpsx_elementwise or an mpsx_reduction */
    short m, n, k;
    float alpha, beta;
    unsigned row_multiplier; /* result i is in row i * this >> TINY_ROW_SHIFT */
} TinyOp;
