/* The ops that a back end runs, and the arguments of each.
 *
 * The core has checked everything, and promises of every command that:
 * - no view is empty, and each is aligned to its elements;
 * - a source may have any strides, negative and 0 too; a destination any that do not overlap;
 * - broadcasting is spelled out as strides of 0, and an axis of length 1 may have any stride;
 * - the destination shares no memory with a source, except where "in place" below lets a source be
 *   exactly the destination: the same address, dtype and strides;
 * - "floats" are float32, float16 and bfloat16 in any mix, and arithmetic on them is float32;
 * - only a copy writes 4-bit elements; only a copy and quantized codes read them.
 *
 * An index out of range is a fault. It is recorded, nothing outside the views is touched, what it
 * would have fetched is 0, what it would have stored is dropped, and the later commands still run.
 */
#pragma once

#include "core/array/view.h"

/* An extra: a scale, zero point, minimum or table. It has one entry for each block of codes, so
 * code i uses entry i[axis] / block[axis]. It has the codes' rank. A last block may be short. */
typedef struct {
    mpsx_view view;
    const int64_t *block;
} mpsx_blocked_view;

static inline bool mpsx_changes_along(const mpsx_blocked_view *extra, int32_t axis) {
    return extra->view.memory && extra->view.shape[axis] > 1 && extra->view.strides[axis] != 0;
}

/* A codebook: how a view of 4- or 8-bit codes becomes floats. Its arrays are the "extras".
 *   affine  scale * (code - code_offset - zero_point) + min_value
 *   LUT     table[block][code] * scale, where the codes are unsigned
 * With a `vector_length` V above 1, the floats are V times longer than the codes on `vector_axis`,
 * and position i * V + v there is component v of the entry for code i. */
typedef struct {
    mpsx_scheme scheme;
    int32_t code_offset;          /* 8 for an implicit zero point, whose codes are uint4; else 0 */
    mpsx_blocked_view scale;      /* floats; optional for a LUT */
    mpsx_blocked_view zero_point; /* optional; a 4- or 8-bit dtype */
    mpsx_blocked_view min_value;  /* optional; floats */
    mpsx_blocked_view table;      /* floats; the view is of each block's first entry */
    int64_t entry_stride, component_stride; /* within a block's table */
    int32_t vector_axis;
    int64_t vector_length; /* 1 unless this is a vector LUT */
} mpsx_codebook;

/* Where a strided slice lies in the array that it was cut from. Only Apple's kernels need it. */
typedef struct {
    mpsx_view whole;
    const int64_t *starts, *steps, *lengths; /* one for each axis of `whole` */
} mpsx_window;

/* Any dtype to any other, by the rules of mpsx_kernel_identity, and bit for bit when they are the
 * same. Axes are merged and ordered so that the destination's smallest stride is last; the rank is
 * at least 1. A 4-bit destination has a last stride of 1 and even strides elsewhere, and the spare
 * nibble after a row of odd length may be overwritten. */
typedef struct {
    mpsx_view source, out;
} mpsx_copy_command;

/* Running `copy` is all that a back end need do. `out` is its destination with axes unmerged. */
typedef struct {
    mpsx_copy_command copy;
    mpsx_view out;
    const mpsx_window *window;
} mpsx_slice_command;

/* A back end need only run `clear` (zeros into the whole), then `place` (the gradient into the
 * window). `gradient` is the source of `place` with axes unmerged. */
typedef struct {
    mpsx_copy_command clear, place;
    mpsx_view gradient;
    const mpsx_window *window;
} mpsx_slice_gradient_command;

/* out (..., m, n) = alpha * (a (..., m, k) @ b (..., k, n)) + beta * c (..., m, n), on floats. All
 * have one rank, which is 2 unless there are batches that could not be folded into m. `c` is
 * optional, and may be in place. An operand with a codebook is a view of its codes, and `a` has one
 * only if `b` has. */
typedef struct {
    mpsx_view a, b, c, out;
    int64_t m, n, k;
    float alpha, beta;
    const mpsx_codebook *a_codebook, *b_codebook;
    mpsx_precision precision;
} mpsx_matmul_command;

/* out[r, c] = a[r, c] @ b[indices[r, c]], for floats a (R, C, K) and out (R, C, N), and b (E, K,
 * N), which may be codes. `indices` is (R * C,), and valid from 0 to E - 1. */
typedef struct {
    mpsx_view a, b, indices, out;
    const mpsx_codebook *b_codebook;
    mpsx_precision precision;
} mpsx_indexed_matmul_command;

/* The rank is at least 1, and `out` is floats. */
typedef struct {
    mpsx_view codes, out;
    const mpsx_codebook *codebook;
} mpsx_dequantize_command;

/* Three ops that pair an array of shape (..., L, ...) with one of (..., I, ...), where `axis` has L
 * and I. `indices` is (I,), of an integer dtype of 8 bits or more, and valid from -L to L - 1.
 *   gather           out[i] = source[indices[i]]; one dtype, bit for bit
 *   gather gradient  out[j] = the sum of source[i] where indices[i] is j, in a fixed order, plus
 *                    out[j] if `accumulate`; floats
 *   scatter          out[indices[i]] = source[i], the last of repeats winning; one dtype, or floats
 * A gather along is a gather whose `indices` have the shape of `out`, so each line has its own.
 */
typedef struct {
    mpsx_view source, indices, out;
    int32_t axis;
    bool accumulate;
} mpsx_index_command;

/* numpy.pad on one dtype, bit for bit, with a rank of at least 1. ZERO mode arrives as CONSTANT. In
 * that mode `fill` has the shape of `out`, and the host has already written it. Its last stride is
 * 0 or 1, and the others are 0. */
typedef struct {
    mpsx_view source, fill, out;
    const int64_t *before;
    mpsx_edge_mode edge_mode;
} mpsx_pad_command;

/* One value of an expression: a source, a constant, or a function of earlier nodes.
 *
 * A function's arguments have one dtype, or are all floats, but for the bool that MPSX_WHERE starts
 * with. Floats are computed in float32, and then rounded to the node's dtype. A conversion is by
 * the rules of mpsx_kernel_identity. No node is 4-bit. */
enum { MPSX_NODE_SOURCE = 253, MPSX_NODE_CONSTANT, MPSX_NODE_CONVERT };
typedef struct {
    uint8_t function; /* an mpsx_elementwise, or one of the above */
    uint8_t dtype, argument_count;
    uint8_t arguments[3]; /* earlier nodes; for a source or a constant, the first is its number */
} mpsx_node;

enum { MPSX_MAX_NODES = 64, MPSX_MAX_NODE_SOURCES = 8, MPSX_MAX_CONSTANTS = 16 };

/* An expression, whose value is that of its last node. All views have one shape, with merged axes
 * and a rank of at least 1.
 *   elementwise  out = the value, which has its dtype. Its smallest stride is its last. Any
 *                source may be in place.
 *   reduce       The values are joined along each axis on which `out` has a stride of 0, and there
 *                is one. `out` has their dtype, or both are floats. Axes are in the order of the
 *                strides of the largest source. A mean arrives as a sum. */
typedef struct {
    mpsx_view out;
    mpsx_view *sources;
    const mpsx_node *nodes;
    const uint64_t *constants; /* floats as the bits of a float32; integers sign-extended */
    int32_t source_count, node_count, constant_count;
    mpsx_reduction reduction;
} mpsx_expression_command;

/* Ops on each row of source (..., D), floats of rank 2 or more. All but argmax may be in place.
 *   rms norm, layer norm  `weight` and `bias` are optional, and (D,)
 *   softmax, log softmax  a row of -inf gives NaN, as in torch
 *   argmax                takes integers of 8 bits or more too, and bools if the target
 *                         searches them; `out` is (...), int64 or int32 */
typedef struct {
    mpsx_view source, weight, bias, out;
    float epsilon;
    bool seeks_least; /* makes argmax an argmin */
} mpsx_row_command;

/* Rotates pair i of each row of source (..., D), floats of rank 2 or more, by the float32 product
 * of its position and frequencies[i], and copies what lies after the pairs. `positions` is integers
 * (...), and `frequencies` contiguous float32. May be in place. */
typedef struct {
    mpsx_view source, positions, frequencies, out;
    bool interleaved;
} mpsx_rope_command;

/* out (I, D) = rows indices (I,) of table (L, D), as floats. Indices are valid from 0 to L - 1.
 * With a codebook, `table` is a view of its codes. */
typedef struct {
    mpsx_view table, indices, out;
    const mpsx_codebook *codebook;
} mpsx_embedding_command;

/* q (B, H, T, D), k (B, G, S, D), v (B, G, S, E) and out (B, H, T, E) are floats, and head h uses
 * group h / (H / G). D and E are at most MPSX_MAX_HEAD_SIZE.
 *
 * The last key that query t sees is positions[b, t], an integer that is valid from 0 to S - 1.
 * Without `positions` it is min(t, S - 1) if `causal`, and else S - 1. The query sees the `window`
 * keys that end there, less those that the optional `mask` (B, H, T, S) hides by a false or a -inf.
 * The mask's keys are adjacent. Keys and values that a query does not see may hold anything, NaN
 * too. If it sees none, it gives zeros.
 *
 * A score is scale * q . k; then softcap * tanh(score / softcap), unless `softcap` is 0; and then
 * that plus the mask, if the mask is floats.
 *
 * With `tables` (B, W), which is int32 or int64, k and v are N blocks of L keys: (N, G, L, ...). L
 * is a multiple of MPSX_BLOCK_UNIT, S is W * L, and key s of batch b lies in block tables[b, s /
 * L]. Only the entries from the first key that a batch's positions and window allow to the last are
 * read. One that is out of range is a fault, and some block is read in its place. */
#define MPSX_MAX_HEAD_SIZE 512
#define MPSX_BLOCK_UNIT 16
typedef struct {
    mpsx_view q, k, v, positions, mask, tables, out;
    int64_t window; /* from 1 to S */
    float scale, softcap;
    bool causal;
} mpsx_attention_command;

/* S. */
static inline int64_t mpsx_key_count(const mpsx_attention_command *attention) {
    return attention->k.shape[2] * (attention->tables.memory ? attention->tables.shape[1] : 1);
}

/* out (R,), int64 or int32, is a column drawn from each row of logits (R, V), floats with V below
 * 2^31, as mpsx_kernel_sample says. The other views are (R,): `seeds`, `positions` and `top_k` are
 * integers, and the rest floats. core/base/noise.h has the random numbers. */
typedef struct {
    mpsx_view logits, seeds, positions, temperature, top_k, top_p, min_p, out;
} mpsx_sample_command;

/* On each of an image's two axes, tap k of window i lies at i * stride + k * dilation - before. It
 * may lie outside the image, and `before` may be negative. Strides and dilations are below 2^31. */
typedef struct {
    int64_t stride[2], dilation[2], before[2];
} mpsx_taps;

/* out (N, G * O, P, Q) is the convolution of source (N, G * C, H, W), padded with zeros, and weight
 * (G, O, C, R, S), on floats. The optional `bias` (G * O,) is added to it, and then the optional
 * `residual`, which has its shape and may be in place. With `rectify`, what is then negative
 * becomes 0, and NaN stays. */
typedef struct {
    mpsx_view source, weight, bias, residual, out;
    mpsx_taps taps;
    bool rectify;
} mpsx_convolution_command;

static inline double mpsx_convolution_terms(const mpsx_convolution_command *convolution) {
    return (double)mpsx_view_size(&convolution->out) *
           (double)mpsx_shape_size(3, convolution->weight.shape + 2);
}

/* out (N, C, P, Q) is the greatest of the taps of each window of `size` that lie in source (N, C,
 * H, W), or else their sum over the number of taps from `counted_begin` up to `counted_end`.
 * Floats. */
typedef struct {
    mpsx_view source, out;
    mpsx_taps taps;
    int64_t size[2], counted_begin[2], counted_end[2];
    bool takes_greatest;
} mpsx_pooling_command;

/* out (..., K) is the first K elements of each row of source (..., L), in a stable order where NaN
 * is the greatest and the zeros are equal; or their columns, as int64. The rank is 2 or more, and L
 * is below 2^31. Elements keep their dtype and their bits. */
typedef struct {
    mpsx_view source, out;
    bool descending, gives_indices;
} mpsx_sort_command;

/* out is int64: how many of sorted (L,) come before each of `values` in that same order. Those two
 * have one dtype. `values` and `out` have one shape, with axes as for a copy. */
typedef struct {
    mpsx_view sorted, values, out;
    bool counts_equal;
} mpsx_search_command;

/* out (..., L) is the running totals of each row of source (..., L), of rank 2 or more. Either both
 * are floats, and sums are kept in more precision than float32; or `out` is integers, which wrap,
 * and `source` integers or bool. */
typedef struct {
    mpsx_view source, out;
    bool multiplies;
} mpsx_scan_command;

typedef struct {
    _Alignas(8) unsigned char bytes[sizeof(mpsx_custom_kernel_info)];
    int32_t size;
} mpsx_custom_value;

/* The views are in C order, and the last is the destination. A source here may be empty, but even
 * then has memory to bind. The values are the scalars, then the info. */
typedef struct {
    void *function; /* from the back end's compile_custom */
    const mpsx_view *arrays;
    const mpsx_custom_value *values;
    int32_t array_count, value_count;
    uint32_t groups[3], threadgroup[3];
} mpsx_custom_command;

/* X(ID, name, arguments): the command's arguments are an mpsx_<arguments>_command. Each back end
 * expands this into its dispatch, so an op that one of them lacks fails the build. */
#define MPSX_BUILT_IN_OPS(X)                                                                       \
    X(ARGMAX, argmax, row)                                                                         \
    X(ATTENTION, attention, attention)                                                             \
    X(CONVOLUTION, convolution, convolution)                                                       \
    X(COPY, copy, copy)                                                                            \
    X(DEQUANTIZE, dequantize, dequantize)                                                          \
    X(ELEMENTWISE, elementwise, expression)                                                        \
    X(EMBEDDING, embedding, embedding)                                                             \
    X(GATHER, gather, index)                                                                       \
    X(GATHER_ALONG, gather_along, index)                                                           \
    X(GATHER_GRADIENT, gather_gradient, index)                                                     \
    X(INDEXED_MATMUL, indexed_matmul, indexed_matmul)                                              \
    X(LAYER_NORM, layer_norm, row)                                                                 \
    X(LOG_SOFTMAX, log_softmax, row)                                                               \
    X(MATMUL, matmul, matmul)                                                                      \
    X(PAD, pad, pad)                                                                               \
    X(POOLING, pooling, pooling)                                                                   \
    X(REDUCE, reduce, expression)                                                                  \
    X(RMS_NORM, rms_norm, row)                                                                     \
    X(ROPE, rope, rope)                                                                            \
    X(SAMPLE, sample, sample)                                                                      \
    X(SCAN, scan, scan)                                                                            \
    X(SCATTER, scatter, index)                                                                     \
    X(SEARCH, search, search)                                                                      \
    X(SLICE, slice, slice)                                                                         \
    X(SLICE_GRADIENT, slice_gradient, slice_gradient)                                              \
    X(SOFTMAX, softmax, row)                                                                       \
    X(SORT, sort, sort)

#define MPSX_OPS(X) MPSX_BUILT_IN_OPS(X) X(CUSTOM, custom, custom)

typedef enum {
#define X(ID, name, arguments) MPSX_OP_##ID,
    MPSX_OPS(X)
#undef X
} mpsx_op;
