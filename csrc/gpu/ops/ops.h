/* The planner of each op, and what one op's planner offers the others. */
#pragma once

#include "gpu/base/layout.h"

#define X(ID, name, arguments)                                                                     \
    mpsx_status mpsx_gpu_plan_##name(mpsx_gpu_planner *planner,                                    \
                                     const mpsx_##arguments##_command *arguments);
MPSX_BUILT_IN_OPS(X)
#undef X

mpsx_status mpsx_gpu_plan_quantized_matmul(mpsx_gpu_planner *planner,
                                           const mpsx_matmul_command *matmul);

/* A gather whose indices are valid from `lowest`. */
mpsx_status mpsx_gpu_gather_from(mpsx_gpu_planner *planner, const mpsx_index_command *gather,
                                 int64_t lowest);
/* Dequantizes the rows of a matrix that `indices` picks. */
mpsx_status mpsx_gpu_dequantize_rows(mpsx_gpu_planner *planner, const mpsx_dequantize_command *rows,
                                     const mpsx_view *indices);

/* Arguments to move rows of one dtype, in the widest units that they allow, or else of floats.
 * Array 0 is `out` and 1 the source. `axis_stride` is one more stride, which it counts in units. */
CopyArguments mpsx_gpu_move(const mpsx_gpu_planner *planner, const mpsx_view *source,
                            const mpsx_view *out, mpsx_gpu_axes axes, mpsx_gpu_axis columns,
                            int64_t *axis_stride);

/* The same for a gather or a scatter. `walked` is the side that has a slice for each index. */
IndexArguments mpsx_gpu_indexed_move(const mpsx_gpu_planner *planner,
                                     const mpsx_index_command *command, const mpsx_view *walked,
                                     int64_t lowest, int64_t length);
/* Checks the indices, and sets `sorted` to an IndexEntry for each. */
mpsx_status mpsx_gpu_sort_indices(mpsx_gpu_planner *planner, const mpsx_view *view, Indices indices,
                                  mpsx_gpu_buffer *sorted);

/* `whole` is the first of the three stages of a kernel of normalize.h. */
mpsx_status mpsx_gpu_normalize(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id whole,
                               const mpsx_row_command *row, bool takes_logarithm);

/* With `gives_places`, the expression is the maximum, as uint64, of a large source along one axis.
 * The result is then the places of its first extremes. */
mpsx_status mpsx_gpu_reduce(mpsx_gpu_planner *planner, const mpsx_expression_command *expression,
                            bool gives_places, bool seeks_least);
